//! Tensor expressions: kernels of one's own, with what is computed stated apart from how.
//!
//! [`placeholder`], [`compute`], [`reduce`], [`reduce_with`] and [`scan`] define each element of a
//! tensor. A [`Schedule`] says in which order and on which threads the elements are computed, and a
//! [`Kernel`] is its machine code. An extent may be [`named`](crate::named), and then gets its value
//! at each call.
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
mod shader;

pub use kernel::Kernel;
pub use tenon_relay::Anchored;
pub use tenon_te::schedules::automatic;
pub use tenon_te::{
    BinaryOp, Binding, CompareOp, Computation, ComputeError, Expr, GpuTarget, Index, Loop, Nest,
    Operand, Reducer, Schedule, ScheduleError, StageLoops, StageSchedule, Target, Tensor, UnaryOp,
    procedure,
};

use crate::{DType, Scalar};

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

/// A reduction with several results, or with a combiner of one's own. The elements at `i` start as
/// `identity`, which gives them their types, and become `combine(so_far, terms(i, r))` for every `r`
/// below `over`. They are one stage, `name`, with the loops of a [`reduce`].
///
/// `combine` is arithmetic on its operands. The steps that regroup terms need it to be associative
/// and commutative, with `identity` neutral even beside itself. That is tried on small numbers: if
/// it fails, such steps are errors and the terms are taken in row-major order. Passing is no proof.
///
/// ```
/// use tenon::te::{self, CompareOp, Computation, Expr, Kernel, Schedule};
/// use tenon::{Array, DType, Options};
///
/// let x = te::placeholder("x", [1, 4], DType::F32);
/// let first_greatest = |[a, at_a]: [Expr; 2], [b, at_b]: [Expr; 2]| {
///     let is_first_of_tie = b.compare(CompareOp::Eq, &a) & at_b.compare(CompareOp::Lt, &at_a);
///     let wins = b.compare(CompareOp::Gt, &a) | is_first_of_tie;
///     [Expr::select(wins.clone(), b, a), Expr::select(wins, at_b, at_a)]
/// };
/// let identity = [f32::NEG_INFINITY.into(), i32::MAX.into()];
/// let best = te::reduce_with("best", [1], identity, first_greatest, [4], |i, r| {
///     [x.read([&i[0], &r[0]]), Expr::index(&r[0])]
/// });
///
/// let mut schedule = Schedule::new(&Computation::new(&[x], &best))?;
/// schedule.stage("best").vectorize("r0")?;
/// let kernel = Kernel::compile(&schedule, &Options::new())?;
/// let results = kernel.run(&[Array::from_vec(&[1, 4], vec![2f32, 7., 7., 1.])?])?;
/// assert_eq!(results, [Array::vector(vec![7f32]), Array::vector(vec![1])]);
/// # Ok::<(), tenon::Error>(())
/// ```
pub fn reduce_with<const N: usize>(
    name: &str,
    shape: impl IntoIterator<Item = impl Into<Index>>,
    identity: [Scalar; N],
    combine: impl FnOnce([Expr; N], [Expr; N]) -> [Expr; N],
    over: impl IntoIterator<Item = impl Into<Index>>,
    terms: impl FnOnce(&[Index], &[Index]) -> [Expr; N],
) -> [Tensor; N] {
    tenon_te::reduce_with(name, &extents(shape), identity, combine, &extents(over), terms)
}

/// The tensors whose elements at `i` are `step(i, previous)`, cast to `dtypes`, where `previous` are
/// their elements one before on `axis`. Before the first come `initial` of the other coordinates.
/// They are one stage, `name`, whose loops are `i0`, `i1`, ... A `float16` is carried unrounded.
///
/// ```
/// use tenon::te::{self, Computation, Expr, Kernel, Schedule};
/// use tenon::{Array, DType, Options, named};
///
/// let x = te::placeholder("x", [named("n")], DType::F32);
/// let zero = |_: &[_]| [Expr::constant(0f32)];
/// let fading = te::scan("fading", x.shape(), [DType::F32], 0, zero, |i, [h]| [h * 0.5 + x.at(i)]);
///
/// let kernel = Kernel::compile(&Schedule::new(&Computation::new(&[x], &fading))?, &Options::new())?;
/// assert_eq!(kernel.run(&[Array::vector(vec![8f32, 0., 1.])])?, [Array::vector(vec![8f32, 4., 3.])]);
/// # Ok::<(), tenon::Error>(())
/// ```
pub fn scan<const N: usize>(
    name: &str,
    shape: impl IntoIterator<Item = impl Into<Index>>,
    dtypes: [DType; N],
    axis: usize,
    initial: impl FnOnce(&[Index]) -> [Expr; N],
    step: impl FnOnce(&[Index], [Expr; N]) -> [Expr; N],
) -> [Tensor; N] {
    tenon_te::scan(name, &extents(shape), dtypes, axis, initial, step)
}
