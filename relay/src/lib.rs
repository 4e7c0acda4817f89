//! The graph IR of tenon: its types, its text format, its operators and its optimiser.
//!
//! A program is a [`Module`] of functions whose nodes live in one [`Graph`]. It is either read
//! from text or made with a [`Builder`], and in both cases each [`Operator`]'s relation gives the
//! types. Before it is compiled it is cut into straight-line pieces of primitives, each a
//! [`Dataflow`].

#![forbid(unsafe_code)]

mod builder;
mod error;
mod formula;
mod gradient;
mod infer;
mod ir;
pub mod limits;
mod operator;
pub mod ops;
pub mod optimizer;
mod rewrite;
mod specialize;
pub mod tensor_record;
pub mod text;

pub use builder::{Builder, Element, Known};
pub use error::{Error, TypeError};
pub use formula::{Axis, Formula, Operand, Value};
pub use gradient::{gradient, gradient_targets};
pub use ir::{
    Arm, Constructor, Copies, DataType, Dataflow, Dim, Function, FunctionType, Graph, Module, Node,
    NodeId, NodeKind, Origin, Pattern, Scope, Scopes, Span, Substitution, TensorType, Type,
};
pub use operator::{
    Access, Anchored, Assumption, AttributeError, AttributeType, AttributeValue, Attributes, Axes,
    Backward, Condition, Definition, Example, Field, Fusion, Op, Operator, Outcome, Registry,
    Solver, computation_of, nearest_name, resolve_axis,
};
pub use rewrite::{Captures, DataflowPattern, rewrite};
pub use specialize::{Specialized, specialize};
pub use tenon_te as te;
