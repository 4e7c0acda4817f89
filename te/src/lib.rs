//! Tensor expressions: what is computed, apart from how.
//!
//! A [`Computation`] defines tensors by pure expressions over indices. A schedule says in which
//! order and where the work is done, and lowers to loop nests.

#![forbid(unsafe_code)]

pub mod approx;
mod array;
mod computation;
mod dtype;
mod expr;
mod index;
pub mod interp;
mod lower;
#[cfg(feature = "ndarray")]
mod ndarray;
mod print;
mod rewrite;
mod scalar;
mod schedule;
pub mod schedules;
mod semantics;
mod stmt;
mod target;
mod tensor;
mod threads;

pub use array::{Array, ArrayError, element_count};
pub use computation::{Computation, ComputeError};
pub use dtype::{DType, Element};
pub use expr::{Expr, ExprKind, Operand};
pub use half::f16;
pub use index::{Atom, Bindings, Index, IndexOp, Lookup, Operands, Term, Var};
pub use lower::{LoopProgram, Requirement, unroll};
pub use rewrite::Rewriter;
pub use scalar::Scalar;
pub use schedule::{Action, Schedule, ScheduleError, StageSchedule, Step};
pub use semantics::{Arithmetic, BinaryOp, CompareOp, Reducer, UnaryOp};
pub use stmt::{LoopKind, Nest, Stmt};
pub use target::{Isa, Target};
pub use tensor::{Compute, Definition, Procedure, Tensor, compute, placeholder, procedure, reduce};
pub use threads::has_thread_pool;
