//! How a stage's expression walks through memory.

use super::estimate;
use crate::lower::unclamped_along;
use crate::{Compute, Expr, ExprKind, Index, Tensor, Var};

/// The axes that have more than one value.
pub(super) fn proper(axes: &[Var]) -> impl DoubleEndedIterator<Item = &Var> + Clone {
    axes.iter().filter(|axis| axis.extent() != Some(&Index::ONE))
}

pub(super) fn extent(axis: &Var) -> Index {
    axis.extent().cloned().unwrap_or_default()
}

/// Whether several points of `reader` read the element at `at`, because some axis does not move it
/// or two move it alike, as in a sliding window.
pub(super) fn is_repeated(reader: &Compute, at: &[Index]) -> bool {
    // The blocks of a long sum are windows that do not overlap.
    let is_block = |at: &Index| {
        let mut moving = reader.axes.iter().filter(|axis| at.mentions(axis));
        let (Some(block), None) = (moving.next(), moving.next()) else { return false };
        let within = at.linear_in(block).and_then(|(step, rest)| Some((step, rest.upper_bound()?)));
        within.is_some_and(|(step, last)| step.as_const() > Some(last)) && at.is_nonnegative()
    };
    let slides = |at: &Index| is_window(reader, at) && !is_block(at);
    let mut axes = proper(&reader.axes).chain(proper(&reader.reduce_axes));
    axes.any(|axis| !at.iter().any(|at| at.mentions(axis))) || at.iter().any(slides)
}

/// Whether it is a reduction that reads the same elements for several results.
pub(super) fn is_contraction(compute: &Compute) -> bool {
    compute.reads().iter().any(|(_, at)| {
        at.iter().any(|at| moves_with(at, &compute.reduce_axes)) && is_repeated(compute, at)
    })
}

/// Whether a coordinate moves both with the results of `reader` and with its terms.
pub(super) fn is_window(reader: &Compute, coordinate: &Index) -> bool {
    moves_with(coordinate, &reader.axes) && moves_with(coordinate, &reader.reduce_axes)
}

fn moves_with(coordinate: &Index, axes: &[Var]) -> bool {
    axes.iter().any(|axis| coordinate.mentions(axis))
}

/// The first of the `candidates` for a vectorized loop that costs least, if it beats scalar code.
pub(super) fn cheapest_for_vectors<T: Copy>(
    candidates: impl Iterator<Item = T>,
    cost: impl Fn(T) -> f64,
) -> Option<T> {
    let costed = candidates.map(|candidate| (cost(candidate), candidate));
    costed.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 < 1.0).map(|best| best.1)
}

/// Whether it only moves elements, by constant steps along each axis and by 1 along the last.
pub(super) fn is_affine_copy(compute: &Compute) -> bool {
    let Some(ExprKind::Read(source, at)) = compute.as_element().map(Expr::kind) else {
        return false;
    };
    let offset = source.offset(at);
    let keeps_rows = |axis| offset.linear_in(axis).is_some_and(|(stride, _)| stride == Index::ONE);
    compute.axes.iter().all(|axis| offset.linear_in(axis).is_some())
        && proper(&compute.axes).next_back().is_none_or(keeps_rows)
}

/// The offsets that a stage reads and the conditions of its guards.
pub(super) struct Accesses {
    pub offsets: Vec<Index>,
    pub conditions: Vec<Index>,
}

impl Accesses {
    pub fn of(compute: &Compute) -> Accesses {
        Accesses::of_exprs(&compute.values, compute.as_scan().map_or(&[], |scan| &scan.previous))
    }

    /// What a scan has `carried` is not read from memory.
    pub fn of_exprs(exprs: &[Expr], carried: &[Tensor]) -> Accesses {
        let (mut offsets, mut conditions) = (Vec::new(), Vec::new());
        Expr::visit_all(exprs, &mut |part| match part.kind() {
            ExprKind::Read(source, _) if carried.contains(source) => {}
            ExprKind::Read(source, at) => offsets.push(source.offset(at)),
            _ => conditions.extend_from_slice(part.indices()),
        });
        Accesses { offsets, conditions }
    }

    /// The step of each read along `axis`, if all of them and the guards move linearly away from
    /// clamped edges.
    pub fn strides(&self, axis: &Var) -> Option<Vec<Index>> {
        let stride = |index: &Index| {
            Some(index.linear_in(axis).or_else(|| unclamped_along(index, axis).linear_in(axis))?.0)
        };
        self.conditions.iter().try_for_each(|condition| stride(condition).map(drop))?;
        self.offsets.iter().map(stride).collect()
    }

    /// Whether there are no guards, and every read moves along `down` by a step that `along` does not change.
    pub fn moves_rigidly(&self, down: &Var, along: &Var) -> bool {
        let is_rigid =
            |offset: &Index| offset.linear_in(down).is_some_and(|(step, _)| !step.mentions(along));
        self.conditions.is_empty() && self.offsets.iter().all(is_rigid)
    }

    /// The time per element with vectors along `axis`, relative to scalar code.
    pub fn vector_cost(&self, axis: &Var, lanes: i64) -> f64 {
        let Some(strides) = self.strides(axis) else { return 1.0 };
        // Elements that lie close together are shuffled out of whole vectors.
        let loading = |stride: &Index| match stride.as_const() {
            Some(0 | 1) => 0.0,
            Some(close @ -2..=2) => close.abs() as f64 * 0.75,
            _ => lanes as f64 * 0.7,
        };
        let used = estimate(&extent(axis)).clamp(1, lanes) as f64;
        (1.0 + strides.iter().map(loading).sum::<f64>() / strides.len().max(1) as f64) / used
    }

    /// As [`vector_cost`](Self::vector_cost). Vectors along a reduction must be summed across their
    /// lanes in the end.
    pub fn cost_along(&self, axis: &Var, reduces: bool, lanes: i64) -> f64 {
        let folding = if reduces { 4.0 / estimate(&extent(axis)).max(1) as f64 } else { 0.0 };
        self.vector_cost(axis, lanes) + folding
    }

    /// Whether some vectors along `across` are the same for every value of `down`.
    pub fn shares_vectors(&self, down: &Var, across: &Var) -> bool {
        self.strides(down).zip(self.strides(across)).is_some_and(|(down, across)| {
            let mut steps = down.iter().zip(&across);
            steps.any(|(down, across)| *down == Index::ZERO && *across != Index::ZERO)
        })
    }

    /// Whether one loop over both axes would move every read and guard linearly.
    pub fn can_fuse(&self, outer: &Var, inner: &Var) -> bool {
        self.offsets.iter().chain(&self.conditions).all(|index| {
            match (index.linear_in(outer), index.linear_in(inner)) {
                (Some((long, _)), Some((short, _))) => long == short * extent(inner),
                _ => false,
            }
        })
    }
}
