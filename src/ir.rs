//! The graph of a model, for defining operators and writing passes.
//!
//! A [`Module`] holds typed [`Node`]s in an order where operands come first, so a walk is a loop:
//!
//! ```
//! let model = tenon::Model::parse("fn (%x: Tensor[(3), float32]) { exp(negative(%x)) }")?;
//! let calls = model.module().graph.iter().filter_map(|(_, node)| node.as_call());
//! assert_eq!(calls.map(|(op, _)| op.name()).collect::<Vec<_>>(), ["negative", "exp"]);
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! [`Model::rewrite`](crate::Model::rewrite) replaces calls, and a [`DataflowPattern`] finds them.
//! An operator is a struct declared with [`attributes!`] that implements [`Operator`], and a
//! [`Definition`] in a [`Registry`](crate::Registry).

pub use tenon_relay::{
    Access, Arm, AttributeError, AttributeType, AttributeValue, Attributes, Axes, Backward,
    Builder, Captures, Constructor, DataType, DataflowPattern, Definition, Error, Example, Field,
    Function, FunctionType, Fusion, Graph, Loop, Module, Node, NodeId, NodeKind, Op, Operator,
    Origin, Outcome, Pattern, Solver, Span, TypeError, attributes, keywords, limits, require,
    resolve_axis,
};
