//! Tensor expressions: kernels of one's own, with what is computed stated apart from how.
//!
//! [`placeholder`], [`compute`] and [`reduce`] define each element of a tensor. A [`Schedule`] says
//! in which order and on which threads the elements are computed, and a [`Kernel`] is its machine
//! code. An extent may be [`named`](crate::named), and then gets its value at each call.
//!
//! ```
//! use tenon::te::{self, Computation, Kernel, Reducer, Schedule};
//! use tenon::{Array, DType, Options, named};
//!
//! let (rows, columns) = (named("rows"), named("columns"));
//! let x = te::placeholder("x", [&rows, &columns], DType::F32);
//! let sums = te::reduce("sums", [&rows], DType::F32, Reducer::Sum, [&columns], |i, r| {
//!     x.read([&i[0], &r[0]])
//! });
//!
//! let mut schedule = Schedule::new(&Computation::new(&[x], &[sums]))?;
//! schedule.stage("sums").parallel("i0")?.vectorize("r0")?;
//! assert!(schedule.stage("sums").inline().unwrap_err().to_string().contains("is an output"));
//!
//! let kernel = Kernel::compile(&schedule, &Options::new())?;
//! println!("{}", kernel.loops());
//! let results = kernel.run(&[Array::from_vec(&[2, 3], vec![1f32, 2., 3., 4., 5., 6.])?])?;
//! assert_eq!(results[0].elements::<f32>()?[..], [6.0, 15.0]);
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! An [`Expr`] has Rust's arithmetic operators, and functions such as `exp` through
//! [`unary`](Expr::unary). A number takes the type of the expression beside it.
//!
//! No kernel reaches outside its buffers. A read that cannot be proved in range is checked when the
//! kernel is called or as it runs, and is then an error.

mod kernel;

pub use kernel::Kernel;
pub use tenon_relay::Anchored;
pub use tenon_te::schedules::automatic;
pub use tenon_te::{
    BinaryOp, CompareOp, Computation, ComputeError, Expr, Index, Loop, Nest, Operand, Reducer,
    Schedule, ScheduleError, StageLoops, StageSchedule, Target, Tensor, UnaryOp, procedure,
};

use crate::DType;

fn extents(list: impl IntoIterator<Item = impl Into<Index>>) -> Vec<Index> {
    list.into_iter().map(Into::into).collect()
}

/// An input.
pub fn placeholder(
    name: &str,
    shape: impl IntoIterator<Item = impl Into<Index>>,
    dtype: DType,
) -> Tensor {
    tenon_te::placeholder(name, &extents(shape), dtype)
}

/// The tensor whose element at `i` is `element(i)`, cast to `dtype`. Its loops are `i0`, `i1`, ...
///
/// ```
/// use tenon::{DType, te};
///
/// let x = te::placeholder("x", [10], DType::F32);
/// let steps = te::compute("steps", [9], DType::F32, |i| x.read([&i[0] + 1]) - x.at(i));
/// assert_eq!(steps.operands(), [x]);
/// ```
pub fn compute(
    name: &str,
    shape: impl IntoIterator<Item = impl Into<Index>>,
    dtype: DType,
    element: impl FnOnce(&[Index]) -> Expr,
) -> Tensor {
    tenon_te::compute(name, &extents(shape), dtype, element)
}

/// The tensor whose element at `i` combines `term(i, r)` for every `r` below `over`. Its loops are
/// `i0`, `i1`, ... and `r0`, `r1`, ... A `float16` reduction rounds only its result.
pub fn reduce(
    name: &str,
    shape: impl IntoIterator<Item = impl Into<Index>>,
    dtype: DType,
    reducer: Reducer,
    over: impl IntoIterator<Item = impl Into<Index>>,
    term: impl FnOnce(&[Index], &[Index]) -> Expr,
) -> Tensor {
    tenon_te::reduce(name, &extents(shape), dtype, reducer, &extents(over), term)
}
