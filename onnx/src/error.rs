//! Why a file does not become a graph.

use std::fmt::{self, Write};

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
    #[error("the model uses what tenon does not support:{}", list(.0))]
    Unsupported(Vec<Unsupported>),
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

/// One thing that tenon cannot run, and where a model uses it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Unsupported {
    /// The operator, attribute or element type.
    pub what: String,
    /// The first node, input or initializer that uses it.
    pub place: String,
    /// How many use it.
    pub count: usize,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, in {}", self.what, self.place)?;
        if self.count > 1 { write!(f, " and {} more", self.count - 1) } else { Ok(()) }
    }
}

fn list(items: &[Unsupported]) -> String {
    items.iter().fold(String::new(), |mut text, item| {
        let _ = write!(text, "\n  {item}");
        text
    })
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
