//! The ONNX importer, on models that are built here.

pub mod build;
mod control;
mod converters;
mod damage;
mod files;
mod interface;
mod rows;
mod shapes;
