//! Puts a stage inside a consumer's loop, computing only the box that one iteration reads.

use super::nest::{self, LoopVars, Region};
use crate::schedule::Stage;
use crate::{Expr, ExprKind, Index, Rewriter, Stmt, Var, placeholder};

/// Computes `stage` at the start of `body`.
pub(super) fn insert(stage: &Stage, body: &mut Vec<Stmt>, loop_vars: &mut LoopVars) {
    let whole = &stage.buffer;
    let mut reads = Stmt::reads(body);
    reads.retain(|(buffer, _)| buffer == whole);
    if reads.is_empty() {
        return;
    }
    let inner = super::inner_vars(body);
    let needed = |(axis, extent): (usize, &Index)| {
        let range = range(reads.iter().map(|(_, at)| &at[axis]), &inner);
        // A length that is a number can be unrolled, even where a formula is provably no longer.
        let is_better = |(_, length): &(Index, Index)| {
            !(length - extent).is_nonnegative()
                || (length.as_const().is_some() && extent.upper_bound().is_none())
        };
        range.filter(is_better).unwrap_or((Index::ZERO, extent.clone()))
    };
    let (origin, shape): (Vec<_>, Vec<_>) = whole.shape().iter().enumerate().map(needed).unzip();
    let region = Region { buffer: placeholder(whole.name(), &shape, whole.dtype()), origin };

    let read_region = |expr: &Expr| match expr.kind() {
        ExprKind::Read(buffer, at) if buffer == whole => {
            let positions = at.iter().zip(&region.origin).map(|(at, origin)| at - origin);
            Some(region.buffer.at(&positions.collect::<Vec<_>>()))
        }
        _ => None,
    };
    let consumers = Rewriter::default().and_replacing(&read_region).stmts(body);
    let scope = [nest::build(stage, &region, loop_vars), consumers].concat();
    *body = vec![Stmt::Allocate { buffer: region.buffer.clone(), body: scope }];
}

/// The start and length of a range that holds all the coordinates as the `inner` loops run. The
/// length depends on symbols only, since it sizes a buffer.
fn range<'a>(
    coordinates: impl Iterator<Item = &'a Index>,
    inner: &[Var],
) -> Option<(Index, Index)> {
    let mut bounds = coordinates.map(|coordinate| coordinate.bounds(&|var| inner.contains(var)));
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
