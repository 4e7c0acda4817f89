//! The Caffe2 reader, on nets that are built here.

mod build;
mod command;
mod files;
mod nets;
mod rows;
