//! Why nets do not become a model.

use std::fmt;

/// Why a net cannot be read or translated.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("the file is truncated, or is not a Caffe2 net: {0}")]
    Binary(String),
    #[error("line {line}, column {column}: {cause}")]
    Text { line: usize, column: usize, cause: String },
    #[error("the net uses what tenon does not support:{}", lines(.0))]
    Unsupported(Vec<Unsupported>),
    #[error("{place}: {cause}")]
    Operator { place: String, cause: String },
    #[error("{0}")]
    Interface(String),
}

/// One thing that tenon cannot run, and where the nets use it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Unsupported {
    /// The operator, argument or engine.
    pub what: String,
    /// The first operator that uses it.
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

fn lines(items: &[Unsupported]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}
