//! ONNX for tenon: from the bytes of a file to a typed graph, and [back](Export).
//!
//! [`Model::decode`] reads the container and surveys the model, so that all it cannot support is
//! reported at once. [`Model::import`] turns each node into calls of Relay operators.
//! Named dimensions become symbols, and so do extents that are computed from data.
//!
//! A few operands decide an axis or a rank, and so must be known when importing. If one depends on
//! an input, the import stops with a [`Demand`], and is repeated once that input has arrived.

#![forbid(unsafe_code)]

pub mod any_text;
mod assembly;
mod convert;
mod converter;
mod custom;
mod demand;
mod differentiated;
mod domain;
mod environment;
mod error;
mod export;
mod external;
mod host;
mod import;
mod importer;
mod inference;
mod inputs;
mod item;
mod literals;
mod model;
mod node;
mod order;
mod packed;
mod pattern;
pub mod proto;
mod prune;
mod scope;
mod shared;
mod specialization;
mod storage;
mod strings;
mod survey;
mod tensor;
mod value_type;

pub use assembly::Assembly;
pub use convert::{NEWEST_OPSET, OWN_DOMAIN, SupportedOperator, supported_operators};
pub use demand::Demand;
pub use environment::Environment;
pub use error::{ImportError, TensorError, Unsupported};
pub use export::{Export, OutputValues};
pub use import::Imported;
pub use inference::Inference;
pub use inputs::{Form, Input};
pub use model::Model;
pub use specialization::Specialization;
pub use storage::type_code;
pub use strings::{Numbering, RunStrings, StringTable, string_tensor};
pub use tensor::{decode_tensor, encode_tensor};
pub use value_type::ValueType;
