//! The tests of the public API and the command.

mod onnx;
mod operators;
