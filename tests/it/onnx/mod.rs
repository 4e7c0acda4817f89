//! The ONNX importer, on models that are built here.

mod build;
mod control;
mod converters;
mod damage;
mod files;
mod rows;
mod shapes;
