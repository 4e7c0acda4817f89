//! Puts a stage inside a consumer's loop, computing only the box that one iteration reads.

use super::clamps::unclamped;
use super::nest::{self, LoopVars, Region};
use crate::schedule::Stage;
use crate::{Compute, Expr, ExprKind, Index, Rewriter, Stmt, Tensor, Var, placeholder};

/// An axis of unknown extent is unlikely to be longer than this.
const LONGEST_FIXED_RANGE: i64 = 1 << 24;

/// Computes `stage` at the start of `body`, which runs only where `facts` are at least 0. It serves
/// every iteration of the loops over `threads`.
pub(super) fn insert(
    stage: &Stage,
    body: &mut Vec<Stmt>,
    facts: &[Index],
    threads: &[Var],
    loop_vars: &mut LoopVars,
) {
    let Some(region) = needed(stage, body, facts, threads) else { return };
    let position = |axis: usize, at: &Index| at - &region.origin[axis];
    let consumers = reading(stage, &region.buffers, &position, body);
    let scope = [nest::build(stage, &region, loop_vars), consumers].concat();
    *body = nest::allocated(&region.buffers, scope);
}

/// The coordinates at which `body` reads the results of `stage`.
pub(super) fn reads(stage: &Stage, body: &[Stmt]) -> Vec<Vec<Index>> {
    let is_own = |source: &Tensor| stage.buffers().any(|buffer| buffer == source);
    Stmt::reads(body).into_iter().filter(|(source, _)| is_own(source)).map(|(_, at)| at).collect()
}

/// The box of `stage` that `body` reads, if it reads any, with buffers that hold just that.
pub(super) fn needed(
    stage: &Stage,
    body: &[Stmt],
    facts: &[Index],
    threads: &[Var],
) -> Option<Region> {
    let reads = Some(reads(stage, body)).filter(|reads| !reads.is_empty())?;
    let inner = [&super::inner_vars(body), threads].concat();
    let scanned = stage.compute().and_then(Compute::as_scan).map(|scan| scan.axis);
    let needed = |(axis, extent): (usize, &Index)| {
        let coordinates: Vec<Index> = reads.iter().map(|at| at[axis].clone()).collect();
        let range = clamped_range(&coordinates, extent, &inner, facts)
            .or_else(|| range(&coordinates, &inner));
        // A length that is a number can be unrolled, even where a formula is provably no longer.
        let is_better = |(start, length): &(Index, Index)| {
            let is_shorter = match (length.as_const(), extent.upper_bound()) {
                (Some(fixed), None) => fixed <= LONGEST_FIXED_RANGE,
                (Some(fixed), Some(most)) => fixed < most,
                (None, _) => !(length - extent).is_nonnegative(),
            };
            is_shorter && start.is_always_defined() && length.is_always_defined()
        };
        // A scan cannot start in the middle.
        let range = range.filter(|range| Some(axis) != scanned && is_better(range));
        range.unwrap_or((Index::ZERO, extent.clone()))
    };
    let (origin, extents): (Vec<_>, Vec<_>) =
        stage.buffer.shape().iter().enumerate().map(needed).unzip();
    let (buffers, corner) = (buffers(stage, &extents), vec![Index::ZERO; extents.len()]);
    Some(Region { origin, extents, buffers, corner })
}

/// A buffer of this shape for each result of `stage`.
pub(super) fn buffers(stage: &Stage, shape: &[Index]) -> Vec<Tensor> {
    let part = |whole: &Tensor| match stage.is_shared {
        true => Tensor::shared(whole, shape),
        false => placeholder(whole.name(), shape, whole.dtype()),
    };
    stage.buffers().map(part).collect()
}

/// `body`, made to read the results of `stage` from `buffers`, with each coordinate at its `position`.
pub(super) fn reading(
    stage: &Stage,
    buffers: &[Tensor],
    position: &dyn Fn(usize, &Index) -> Index,
    body: &[Stmt],
) -> Vec<Stmt> {
    let read_part = |expr: &Expr| {
        let ExprKind::Read(source, at) = expr.kind() else { return None };
        let part = &buffers[stage.buffers().position(|whole| whole == source)?];
        Some(part.read(at.iter().enumerate().map(|(axis, at)| position(axis, at))))
    };
    Rewriter::default().and_replacing(&read_part).stmts(body)
}

/// The start and length of a range that holds all the coordinates as the `inner` loops run. The
/// length depends on symbols only, since it sizes a buffer.
fn range(coordinates: &[Index], inner: &[Var]) -> Option<(Index, Index)> {
    let mut bounds = coordinates.iter().map(|at| at.bounds(&|var| inner.contains(var)));
    let first = bounds.next()??;
    let (low, high) = bounds.try_fold(first, |(low, high), next| {
        let (other_low, other_high) = next?;
        Some((low.minimum(other_low), high.maximum(other_high)))
    })?;
    let length = high - &low + 1;
    let over_symbols = length.vars().iter().all(|var| var.extent().is_none());
    let length = if over_symbols { length } else { length.upper_bound()?.into() };
    Some((low, length.maximum(0)))
}

/// As [`range`], for coordinates on an axis of `extent` that are clamped. They usually lie within
/// the range that they would have without their clamps, or else within that range moved inside.
fn clamped_range(
    coordinates: &[Index],
    extent: &Index,
    inner: &[Var],
    facts: &[Index],
) -> Option<(Index, Index)> {
    let free: Vec<Index> = coordinates.iter().map(unclamped).collect();
    if free == coordinates {
        return None;
    }
    let (start, length) = range(&free, inner)?;
    let holds_all = |start: &Index| {
        coordinates.iter().all(|at| {
            at.bounds(&|var| inner.contains(var)).is_some_and(|(low, high)| {
                [low - start, start + &length - 1 - high]
                    .iter()
                    .all(|margin| margin.is_nonnegative_by_cases(facts))
            })
        })
    };
    let inside = start.minimum(extent - 1).maximum(0);
    [start, inside].into_iter().find(holds_all).map(|start| (start, length))
}
