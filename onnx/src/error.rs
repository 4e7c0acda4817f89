//! Why a file does not become a graph.

use std::fmt;

use rustc_hash::FxHashMap;
use tenon_relay::{TensorType, TypeError};

use crate::Demand;

/// Why a model cannot be imported.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ImportError {
    #[error("the file is truncated: it ends in the middle of the model")]
    Truncated,
    #[error("the file is not an ONNX model: {0}")]
    NotOnnx(String),
    #[error("the model uses what tenon does not support:{0}")]
    Unsupported(Unsupported),
    #[error("tensor {name:?}: {cause}")]
    Tensor { name: String, cause: TensorError },
    #[error("node {node:?} ({}): {cause}", .operator.escape_debug())]
    Node { node: String, operator: String, cause: String },
    #[error("the graph is invalid: {0}")]
    Graph(String),
    #[error("input {name:?} must be {expected}, but is {found}")]
    Replacement { name: String, expected: TensorType, found: TensorType },
    /// Not a fault in the model: the import can be repeated once these are known.
    #[error("{0}")]
    Demand(Demand),
}

/// All that a model uses and tenon cannot run. It prints as a line for each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unsupported {
    /// Each thing, the first place that uses it, and how many more do.
    found: Vec<(String, String, usize)>,
    positions: FxHashMap<String, usize>,
}

impl Unsupported {
    /// Notes one use of an operator, an attribute or a type.
    pub fn report(&mut self, what: String, place: impl FnOnce() -> String) {
        let position = *self.positions.entry(what.clone()).or_insert(self.found.len());
        match self.found.get_mut(position) {
            Some((.., more)) => *more += 1,
            None => self.found.push((what, place(), 0)),
        }
    }

    /// Whether nothing has been reported.
    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.found.iter().try_for_each(|(what, place, more)| {
            write!(f, "\n  {what}, in {place}")?;
            if *more > 0 { write!(f, " and {more} more") } else { Ok(()) }
        })
    }
}

/// Why a tensor in the file has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// tenon has no such element type.
    #[error("element type {0} is not supported")]
    ElementType(String),
    /// An extent is negative, or the extents multiply to more than can be addressed.
    #[error("the shape {0:?} is impossible")]
    Shape(Vec<i64>),
    /// The contents disagree with the shape.
    #[error("its shape needs {expected} bytes of data, but it has {found}")]
    Length {
        /// What the shape and the element type call for.
        expected: usize,
        /// What the file holds.
        found: usize,
    },
    /// The external file is named by an absolute path, or one that climbs out of the folder.
    #[error("its external data {0:?} points outside the model's folder")]
    OutsideFolder(String),
    /// The external file cannot be used.
    #[error("its external data file {location:?} {reason}")]
    External {
        /// The file, as the model names it.
        location: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The parts of a sparse tensor do not fit together.
    #[error("the sparse tensor {0}")]
    Sparse(&'static str),
    /// The bytes are not a `TensorProto`.
    #[error("it is not an ONNX tensor: {0}")]
    NotTensor(String),
}

impl TensorError {
    /// The same as a line in a list of what is not supported.
    pub(crate) fn subject(&self) -> String {
        match self {
            Self::ElementType(name) => format!("element type {name}"),
            other => other.to_string(),
        }
    }
}

/// Why a converter gave up.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// Something is wrong with the node being converted, which the importer goes on to name.
    #[error("{0}")]
    Here(String),
    /// The error already says where it is.
    #[error("{0}")]
    Located(ImportError),
    /// The node must be converted once for each axis that this input may name.
    #[error("its input {0} names another axis from one iteration to the next")]
    VaryingAxis(usize),
}

impl From<ImportError> for Fault {
    fn from(error: ImportError) -> Self {
        Self::Located(error)
    }
}

impl From<TypeError> for Fault {
    fn from(error: TypeError) -> Self {
        Self::Here(error.to_string())
    }
}

impl From<TensorError> for Fault {
    fn from(error: TensorError) -> Self {
        Self::Here(error.to_string())
    }
}

impl From<tenon_relay::Error> for Fault {
    fn from(error: tenon_relay::Error) -> Self {
        Self::Here(match error.operator {
            Some(operator) => format!("{operator}: {}", error.cause),
            None => error.cause.to_string(),
        })
    }
}
