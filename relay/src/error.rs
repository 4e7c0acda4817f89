//! What can be wrong with a program, and where.

use std::fmt;

use tenon_te::DType;

use crate::{Dim, Origin, TensorType, Type};

/// Why a call or an expression has no type.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum TypeError {
    #[error("takes {expected} operand(s), but was given {found}")]
    Arity { expected: usize, found: usize },
    #[error("operand {operand} must be {expected}, but has type {found}")]
    Operand { operand: usize, expected: String, found: Type },
    #[error("axis {axis} is out of range: expected an axis from {} to {}", -(*.rank as i64), *.rank as i64 - 1)]
    AxisOutOfRange { axis: i64, rank: usize },
    #[error("axis {axis} is given twice")]
    RepeatedAxis { axis: usize },
    #[error("axis {axis} must have extent {expected}, but the operand has type {found}")]
    Extent { axis: usize, expected: Dim, found: TensorType },
    #[error("{what} must agree, but one is {left} and the other is {right}")]
    Dimensions { what: String, left: Dim, right: Dim },
    #[error("shapes {left} and {right} do not broadcast: {left_extent} is not {right_extent}")]
    Broadcast { left: String, right: String, left_extent: Dim, right_extent: Dim },
    #[error("the operands must have one element type, but have {left} and {right}; add a `cast`")]
    ElementTypes { left: DType, right: DType },
    #[error("expected {expected}, but found {found}")]
    Mismatch { expected: Type, found: Type },
    #[error("the value of operand {operand} must be known when compiling")]
    ValueNeeded { operand: usize },
    /// The relation can say nothing until more types are known.
    #[error("the type of operand {operand} cannot be inferred; annotate it")]
    Unresolved { operand: usize },
    #[error("{what} is past the limit of {limit}")]
    Limit { what: String, limit: u64 },
    #[error("{0}")]
    Syntax(String),
    /// The program is right, and a pass, a schedule or the code generator is not.
    #[error("{0}")]
    Compiler(String),
    #[error("has no gradient")]
    NoGradient,
    #[error("{0}")]
    Invalid(String),
}

impl TypeError {
    /// A fault that none of the other variants describes.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }

    /// Says that `what` is larger than `limit` allows.
    pub fn limit(what: impl Into<String>, limit: usize) -> Self {
        Self::Limit { what: what.into(), limit: limit as u64 }
    }
}

/// Returns a [`TypeError::Invalid`] with the formatted message unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::TypeError::Invalid(format!($($message)+)).into());
        }
    };
}

/// A fault in a program, with the place where it was made.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub struct Error {
    /// What is wrong.
    pub cause: Box<TypeError>,
    /// The operator that was called, if the fault is in a call.
    pub operator: Option<String>,
    /// The source text or imported node at fault.
    pub origin: Origin,
}

impl Error {
    /// A fault at `origin`.
    pub fn new(cause: TypeError, origin: Origin) -> Self {
        Self { cause: Box::new(cause), operator: None, origin }
    }

    /// The same fault, blamed on a call of `operator`.
    pub fn in_call(self, operator: &str, origin: &Origin) -> Self {
        Self { operator: Some(operator.to_owned()), origin: origin.clone(), ..self }
    }
}

impl From<TypeError> for Error {
    fn from(cause: TypeError) -> Self {
        Self::new(cause, Origin::Unknown)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.origin {
            Origin::Name(name) => write!(f, "node {name:?}: ")?,
            Origin::Code(line) => write!(f, "{line}: ")?,
            Origin::Unknown | Origin::Text(_) => {}
        }
        if let Some(operator) = &self.operator {
            write!(f, "{operator}: ")?;
        }
        self.cause.fmt(f)
    }
}
