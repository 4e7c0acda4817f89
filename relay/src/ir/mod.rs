//! The data structures of a program.

mod copies;
mod dataflow;
mod graph;
mod merge;
mod module;
mod scopes;

pub use copies::Copies;
pub use dataflow::Dataflow;
pub use graph::{Arm, Function, Graph, Loop, Node, NodeId, NodeKind, Pattern};
pub use module::{Constructor, DataType, Module};
pub use scopes::{Scope, Scopes};
