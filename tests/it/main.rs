//! The tests of the public API and the command.

mod endurance;
mod guard_pages;
mod onnx;
mod operators;
mod process;
mod random;
mod saved_files;
