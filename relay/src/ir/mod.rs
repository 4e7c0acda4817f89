//! The data structures of a program.

mod copies;
mod dataflow;
mod graph;
mod merge;
mod module;
mod scopes;
mod types;

pub use copies::Copies;
pub use dataflow::Dataflow;
pub use graph::{Arm, Function, Graph, Node, NodeId, NodeKind, Origin, Pattern, Span};
pub use module::{Constructor, DataType, Module};
pub use scopes::{Scope, Scopes};
pub use types::{Dim, FunctionType, Substitution, TensorType, Type};
pub(crate) use types::{ShownDim, formula_size, has_unwieldy_size, is_unwieldy, shape_text};
