//! A tensor-expression compiler in the style of TVM and Relay.

#[doc(hidden)]
pub mod cli;
mod compiled;
mod error;
#[doc(hidden)]
pub mod files;
mod host;
mod model;
mod onnx;
mod options;
mod random;
mod segment;
pub mod testing;

pub use compiled::Compiled;
pub use error::{Diagnostics, Error, InputError, Source};
pub use model::{Model, Port};
pub use onnx::OnnxError;
pub use options::{Backend, OptLevel, Options};
pub use segment::Stage;
pub use tenon_relay::{Dim, Registry, TensorType, Type};
pub use tenon_te::{Array, DType, Element, Isa, Scalar};
