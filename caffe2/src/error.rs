//! Why nets do not become a model.

use tenon_onnx::Unsupported;

/// Why a net cannot be read or translated.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("the file is truncated, or is not a Caffe2 net: {0}")]
    Binary(String),
    #[error("line {line}, column {column}: {cause}")]
    Text { line: usize, column: usize, cause: String },
    #[error("the net uses what tenon does not support:{0}")]
    Unsupported(Unsupported),
    #[error("{place}: {cause}")]
    Operator { place: String, cause: String },
    #[error("{0}")]
    Interface(String),
}
