//! The graph IR of tenon: its types, its text format, its operators and its optimiser.
//!
//! A program is a [`Module`] of functions whose nodes live in one [`Graph`]. It is either read
//! from text or made with a [`Builder`], and in both cases each [`Operator`]'s relation gives the
//! types. Before it is compiled it is cut into straight-line pieces of primitives, each a
//! [`Dataflow`].

#![forbid(unsafe_code)]

mod attribute;
mod builder;
mod error;
mod gradient;
mod infer;
mod ir;
pub mod limits;
mod operator;
pub mod ops;
pub mod optimizer;
mod origin;
mod primitives;
mod rewrite;
mod specialize;
mod spelling;
pub mod tensor_record;
pub mod text;
mod types;

pub use attribute::{
    AttributeError, AttributeType, AttributeValue, Attributes, Axes, Field, resolve_axis,
};
pub use builder::{Builder, Element, Known, OpenLoop, Pass, Repeated};
pub use error::{Error, TypeError};
pub use gradient::{gradient, gradient_targets};
pub use ir::{
    Arm, Constructor, Copies, DataType, Dataflow, Function, Graph, Loop, Module, Node, NodeId,
    NodeKind, Pattern, Scope, Scopes,
};
pub use operator::{
    Access, Anchored, Assumption, Backward, Condition, Definition, Example, Fusion, HostFunction,
    Op, Operator, Outcome, Registry, Solver, computation_of,
};
pub use ops::value::{Axis, Operand, SharedBuilder, Value};
pub use optimizer::{Captures, DataflowPattern, PatternError};
pub use origin::{Origin, Span};
pub use primitives::{Obstacle, Primitives};
pub use rewrite::rewrite;
pub use specialize::{Specialized, specialize, specialize_to_compile};
pub use spelling::nearest_name;
pub use tenon_te as te;
pub use types::{Dim, FunctionType, Substitution, TensorType, Type, broadcast_extent};
