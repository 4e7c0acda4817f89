//! What nearly every operator's file uses.

pub use tenon_te::{self as te, DType, Expr, Scalar};

pub use crate::{
    Access, Anchored, AttributeValue, Attributes, Axes, Backward, Builder, Definition, Dim, Error,
    Fusion, NodeId, Op, Operator, Registry, Solver, TensorType, Type, TypeError, Value, attributes,
    keywords, require, resolve_axis,
};

/// What a relation gives.
pub type Related = Result<Type, TypeError>;

/// What an expansion or a gradient rule gives.
pub type Built = Result<Option<NodeId>, Error>;

/// What a compute gives.
pub type Computed = Result<Vec<te::Tensor>, TypeError>;

/// The compute of an operator with one stage, whose element at `i` is `element(i)`.
pub fn each(name: &str, result: &TensorType, element: impl FnOnce(&[Dim]) -> Expr) -> Computed {
    Ok(vec![te::compute(name, &result.shape, result.dtype, element)])
}
