//! What makes and runs models: the whole library, or the runtime alone.

use std::path::Path;

#[cfg(feature = "compiler")]
mod compiler;
#[cfg(not(feature = "compiler"))]
mod runtime;

#[cfg(feature = "compiler")]
pub use compiler::{Compiled, Session, compile, load, save};
#[cfg(not(feature = "compiler"))]
pub use runtime::{Compiled, Session, compile, load, save};

/// What is to be compiled.
#[cfg_attr(not(feature = "compiler"), allow(dead_code))]
pub enum Source<'a> {
    File(&'a Path),
    Onnx(&'a [u8]),
    Text(&'a str),
}
