//! Tensor expressions: what is computed, apart from how.
//!
//! A [`Computation`] defines tensors by pure expressions over indices. A schedule says in which
//! order and where the work is done, and lowers to loop nests.

#![forbid(unsafe_code)]

pub mod approx;
mod combiner;
mod computation;
mod compute;
mod expr;
mod index;
pub mod interp;
mod lower;
mod print;
mod rewrite;
mod schedule;
pub mod schedules;
mod stmt;
mod tensor;
mod threads;

pub use computation::{Computation, ComputeError};
pub use compute::{Combiner, Compute, Form, Scan, compute, reduce, reduce_with, scan};
pub use expr::{Expr, ExprKind, Operand};
pub use index::{Atom, Bindings, Index, IndexOp, Lookup, Operands, Term, Var};
pub use lower::{LoopProgram, copies_to_unroll, unroll};
pub use rewrite::Rewriter;
pub use schedule::{
    Action, Binding, Loop, Requirement, Schedule, ScheduleError, StageLoops, StageSchedule, Step,
    Window,
};
pub use schedules::gpu::GpuTarget;
pub use stmt::{Assignment, LoopKind, Nest, Stmt};
pub use tenon_tensor::{
    Architecture, Arithmetic, Array, ArrayError, BinaryOp, CompareOp, DType, Element, FloatFormat,
    Isa, Reducer, Scalar, Specials, Target, UnaryOp, bf16, element_count, f16, with_element,
};
pub use tensor::{Definition, Procedure, Tensor, placeholder, procedure};
pub use threads::{forks, has_thread_pool, note_fork};
