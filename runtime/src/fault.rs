//! What can stop a run, and where.

use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What went wrong while a program ran.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Fault {
    #[error("index {index} is out of range for an axis of extent {extent}")]
    Index { index: i64, extent: i64 },
    #[error("there is not enough memory for {bytes} bytes")]
    Memory { bytes: usize },
    #[error("the GPU has not enough memory for {bytes} more bytes")]
    DeviceMemory { bytes: usize },
    /// The model must be compiled again, which opens the adapter anew.
    #[error("the GPU was lost, as when its driver is reset or a kernel runs too long: {reason}")]
    DeviceLost { reason: String },
    /// The driver, or the layer above it, has refused what tenon asked for.
    #[error("the GPU's driver failed: {reason}")]
    Driver { reason: String },
    #[error("sizes {left} and {right} must be equal")]
    Unequal { left: i64, right: i64 },
    #[error("a size is negative or past the limit of {limit} elements")]
    Size { limit: i64 },
    #[error("an extent cannot be {extent}")]
    NegativeExtent { extent: i64 },
    #[error("the extent {extent} is negative or too large")]
    Extent { extent: String },
    #[error("the dimension `{name}` has no value: no input gives it one")]
    Unbound { name: String },
    #[error("with these dimensions, {requirement}")]
    Unmet { requirement: String },
    #[error("with these dimensions, the index {index} overflows 64 bits")]
    Overflow { index: String },
    #[error("a pass gives a slice of the shape {found:?} for a stack of {expected:?}")]
    Slice { expected: Vec<usize>, found: Vec<usize> },
    #[error("no arm of this match accepts the value")]
    NoMatch,
    #[error("the depth of recursion is past the limit of {limit}")]
    Depth { limit: usize },
    /// The plan was not made for these shapes or values, and there is no compiler to make another.
    #[error("these inputs need code that was not compiled in advance")]
    NotCompiled,
    /// A fault that none of the others describes, and that a well-typed program does not meet.
    #[error("{0}")]
    Invalid(String),
}

/// The place in a model that an instruction came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// Nothing was recorded.
    #[default]
    Unknown,
    /// These bytes of source text.
    Text(Range<usize>),
    /// A node of an imported model.
    Name(Arc<str>),
    /// A line of Rust. Only the process that built the model has its [`Location`].
    Code(Arc<str>, #[serde(skip)] Option<&'static Location<'static>>),
}

/// A fault, and the call that met it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Failure {
    /// What went wrong.
    pub fault: Fault,
    /// The operator that was called, if it was in a call.
    pub operator: Option<Arc<str>>,
    /// Where.
    pub origin: Origin,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.origin {
            Origin::Name(name) => write!(f, "node {name:?}: ")?,
            Origin::Code(line, _) => write!(f, "{line}: ")?,
            Origin::Unknown | Origin::Text(_) => {}
        }
        self.operator.iter().try_for_each(|operator| write!(f, "{operator}: "))?;
        self.fault.fmt(f)
    }
}

/// Why a run has no results.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// There are too few inputs or too many, or one does not have the type of its port.
    #[error("{0}")]
    Inputs(String),
    /// The program failed.
    #[error(transparent)]
    Failed(Box<Failure>),
    /// An assumption of the plan does not hold. A compiler may be able to do without it.
    #[error(transparent)]
    Unmet(Box<Failure>),
    /// The run was stopped from outside.
    #[error("the run was cancelled")]
    Cancelled,
    /// The error of a [`Specializer`](crate::Specializer) or a [`Routine`](crate::plan::Routine).
    #[error(transparent)]
    Compiler(Box<dyn Error + Send + Sync>),
}

impl Fault {
    /// The same fault, outside any call of an operator.
    pub(crate) fn at(self, origin: &Origin) -> Failure {
        Failure { fault: self, operator: None, origin: origin.clone() }
    }
}

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

impl From<Fault> for RunError {
    fn from(fault: Fault) -> Self {
        fault.at(&Origin::Unknown).into()
    }
}
