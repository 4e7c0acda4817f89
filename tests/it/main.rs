//! The tests of the public API and the command.

mod checking;
mod command;
mod endurance;
mod examples;
mod extending;
mod gradients;
mod guard_pages;
mod implementations;
mod language;
mod limits;
mod manual;
mod onnx;
mod operators;
mod process;
mod random;
mod repl;
mod saved_files;
mod stages;
mod stored;
mod support;
mod text;
mod tuning;
mod user_files;
