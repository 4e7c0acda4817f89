//! The ONNX importer, on models that are built here.

pub mod build;
mod control;
mod converters;
mod damage;
mod export;
mod files;
mod fourier;
mod gradients;
mod interface;
mod invalid;
mod ranks;
mod rows;
mod sequences;
mod shapes;
