//! The ONNX importer, on models that are built here.

pub mod build;
mod classic;
mod command;
mod control;
mod converters;
mod damage;
mod export;
mod files;
mod fourier;
mod gradients;
mod guesses;
mod interface;
mod invalid;
mod narrow;
mod ranks;
mod rows;
mod sequences;
mod shapes;
mod strings;
mod training;
mod trees;
mod values;
