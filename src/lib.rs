//! A tensor compiler in the style of TVM and Relay. It takes ONNX files, Caffe2 nets, Relay text or
//! graphs built in Rust, and generates machine code for the processor that it runs on.
//!
//! ```
//! use tenon::{Array, Model, Options};
//!
//! // `Model::load("resnet18.onnx")` reads a file instead.
//! let model = Model::parse("fn (%x: Tensor[(batch, 2), float32]) { sum(nn.relu(%x), axis=-1) }")?;
//! let compiled = model.compile(&Options::new())?;
//! let x = Array::from_vec(&[2, 2], vec![1f32, -2.0, 3.0, 4.0])?;
//! let results = compiled.run_named([("x", x)])?;
//! assert_eq!(results[0].elements::<f32>()?[..], [1.0, 7.0]);
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | Load, inspect or differentiate a model | [`Model`] |
//! | Run it, from any number of threads | [`Compiled`], [`Session`], [`Options`], [`Cancel`] |
//! | Keep a cache from one run to the next | [`Options::state`], [`Model::with_last`] |
//! | Run it on a GPU | [`Device`], [`adapters`], [`DeviceArray`] |
//! | Save it compiled, and load that | [`Model::save`], [`Compiled::load`] |
//! | Make and read tensors | [`Array`], [`View`], [`files`] |
//! | Give it strings, sequences or maps | [`Compiled::run_values`], [`Value`], [`Signature`] |
//! | Build a program in Rust | [`Graph`], [`ops`] |
//! | Write and schedule a kernel | [`te`] |
//! | Add an operator or a pass | [`ir`], [`Registry`], [`testing`] |
//! | Add a rewrite rule or a cost function | [`rules`] |
//!
//! What these pages show keeps working in every later release. Items that they hide, and the
//! `tenon-*` crates underneath, may change.
//!
//! A few signatures have types of the crates `bytes` 1, `half` 2, `smallvec` 1 and `ndarray` 0.17.
//!
//! The features `cli` (the `tenon` command) and `ndarray` (conversions of [`Array`]) are on by
//! default, and `gpu` is off. The passes report their time as spans of the `tracing` crate.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "some of it serves only the command")
)]

mod boundary;
mod buffer;
mod caffe2;
mod carriers;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compiled;
mod deferred;
mod device;
#[doc(hidden)]
pub mod embedding;
mod error;
mod export;
pub mod files;
mod graph;
pub mod ir;
mod last;
mod model;
mod onnx;
pub mod ops;
mod options;
mod port;
#[cfg(feature = "cli")]
mod random;
pub mod rules;
mod saved;
mod session;
mod spare;
mod stages;
mod state;
pub mod te;
pub mod testing;
mod tuning;
mod value;
mod weights;

pub use boundary::{Signature, ValuePort};
pub use buffer::Buffer;
pub use compiled::Compiled;
pub use device::{DeviceArray, adapters};
pub use error::{Caffe2Error, Diagnostics, Error, InputError, OnnxError, Source};
pub use export::Export;
pub use graph::{Expr, Graph, Operand, named};
pub use model::Model;
pub use options::Options;
pub use port::Port;
pub use session::{Outputs, Request, Session};
pub use stages::Stage;
pub use tenon_gpu::{Adapter, AdapterError};
pub use tenon_lower::{Backend, Device, OptLevel};
pub use tenon_onnx::ValueType;
pub use tenon_relay::{Axes, Dim, Registry, TensorType, Type};
pub use tenon_runtime::{Cancel, Fault, Platform, UnknownPlatform, View};
pub use tenon_te::{Array, ArrayError, DType, Element, Isa, Scalar, bf16, f16};
pub use tuning::{StaleEntry, Tuning};
pub use value::{Map, Strings, Value};

/// The Rust in the manual is compiled and run with the examples of these pages.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/caffe2.md")]
#[doc = include_str!("../docs/generating.md")]
#[doc = include_str!("../docs/gpu.md")]
#[doc = include_str!("../docs/gradients.md")]
#[doc = include_str!("../docs/saved-models.md")]
#[doc = include_str!("../docs/schedules.md")]
#[doc = include_str!("../docs/values.md")]
struct Manual;
