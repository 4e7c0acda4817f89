//! The Caffe2 reader of tenon: from a predict net and its init net to an ONNX model in memory.
//!
//! [`Net::decode`] reads one file. [`Nets::new`] drops what no output needs, and reports all that is
//! unsupported at once. A net declares no types, so [`Nets::translate`] is given those of the inputs.

#![forbid(unsafe_code)]

mod blob;
mod call;
mod error;
mod external;
mod graph;
mod liveness;
mod net;
mod nets;
mod operators;
mod proto;
mod survey;
mod text;

pub use error::Error;
pub use external::External;
pub use net::Net;
pub use nets::{Given, Nets};
pub use operators::supported_operators;
pub use text::binary_form;
