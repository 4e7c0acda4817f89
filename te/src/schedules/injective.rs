//! Stages with no reduction.

use super::access::{Accesses, extent, proper};
use super::group::Member;
use super::tasks::TASK_OPERATIONS;
use super::{estimate, parallelize};
use crate::{Index, Loop, Schedule, ScheduleError, Target, Var};

/// Four neighbouring strided loads become contiguous loads and shuffles.
const TRANSPOSED_TOGETHER: i64 = 4;
/// The edge of a transposed tile, in vectors: its lines stay in the first-level cache.
const TRANSPOSED_VECTORS: i64 = 4;
/// More rows than this, a power of two apart, would compete for one cache set.
const ROWS_TOGETHER: i64 = 4;

pub(super) fn schedule(
    schedule: &mut Schedule,
    stage: &Member,
    target: &Target,
) -> Result<(), ScheduleError> {
    let (name, accesses) = (stage.name.as_str(), Accesses::of(&stage.compute));
    let mut axes: Vec<&Var> = proper(&stage.compute.axes).collect();
    let Some(mut last) = axes.pop() else { return Ok(()) };
    let mut cost = (stage.compute.operations() + accesses.offsets.len() + 1) as i64;

    // Axes of extent 1 are left innermost, out of the way.
    let mut order = schedule.nest(name)?;
    let is_single = |axis: &Loop| *axis.extent() == Index::ONE;
    if !order.is_sorted_by_key(is_single) {
        order.sort_by_key(is_single);
        schedule.reorder(&order)?;
    }

    let mut row = stage.loop_over(last);
    let mut outermost = last;
    let whole_row = schedule.separate_rows(name).map(Index::from);
    while Some(row.extent()) != whole_row.as_ref()
        && let Some(outer) = axes.pop_if(|outer| accesses.can_fuse(outer, outermost))
    {
        row = schedule.fuse(&stage.loop_over(outer), &row)?;
        outermost = outer;
    }
    // Rows too short to gather into vectors, or to store under a mask, are scattered from vectors along the axis before them.
    let is_contiguous = |axis: &Var| {
        let strides = accesses.strides(axis);
        strides.is_some_and(|all| all.iter().all(|stride| matches!(stride.as_const(), Some(0 | 1))))
    };
    if row.extent().as_const().is_some_and(|length| (1..target.lanes() / 2).contains(&length))
        && !(is_contiguous(last) && stage.compute.results[0].dtype().size() == 4)
        && let Some(along) =
            axes.pop_if(|axis| is_contiguous(axis) && estimate(&extent(axis)) >= target.lanes())
    {
        schedule.unroll(&row)?;
        (cost, row) = (cost * estimate(row.extent()).max(1), stage.loop_over(along));
        last = along;
    }
    let mut loops: Vec<Loop> = axes.iter().map(|axis| stage.loop_over(axis)).collect();

    if let Some(across) = transposed_axis(&accesses, &axes, last)
        .filter(|_| estimate(row.extent()) >= target.lanes() / 2)
    {
        let edge = target.lanes() * TRANSPOSED_VECTORS;
        let [tiles_down, down] = schedule.split(&loops.remove(across), edge)?;
        let [groups, together] = schedule.split(&down, TRANSPOSED_TOGETHER)?;
        let [tiles_along, along] = schedule.split(&row, edge)?;
        loops.extend([tiles_down, tiles_along]);
        schedule.reorder(loops.iter().chain([&groups, &along, &together]))?;
        schedule.vectorize(&along)?;
        schedule.unroll(&together)?;
        let tile = parallelize(schedule, loops, cost * edge * edge)?.pop();
        // Guarded loads cannot be transposed together.
        return match tile.filter(|_| !accesses.conditions.is_empty()) {
            Some(tile) => schedule.specialize(&tile),
            None => Ok(()),
        };
    }

    // Elements that are found one by one share that work with those in the next rows.
    if accesses.strides(last).is_none()
        && let Some(down) = axes.iter().rposition(|axis| accesses.moves_rigidly(axis, last))
    {
        let [groups, together] = schedule.split(&loops.remove(down), ROWS_TOGETHER)?;
        loops.insert(down, groups);
        schedule.reorder(loops.iter().chain([&row, &together]))?;
        schedule.unroll(&together)?;
        let operations = (cost * ROWS_TOGETHER).saturating_mul(estimate(row.extent()));
        return parallelize(schedule, loops, operations).map(drop);
    }

    let piece = ((TASK_OPERATIONS / cost).max(256) as u64).next_power_of_two() as i64;
    let short = row
        .extent()
        .as_const()
        .map_or(!loops.is_empty() && estimate(row.extent()) < piece, |length| length < 2 * piece);
    if short {
        schedule.vectorize(&row)?;
        return parallelize(schedule, loops, cost.saturating_mul(estimate(row.extent()))).map(drop);
    }
    let [pieces, within] = schedule.split(&row, piece)?;
    schedule.vectorize(&within)?;
    loops.push(pieces);
    parallelize(schedule, loops, TASK_OPERATIONS).map(drop)
}

/// The position among `outer` of the axis along which a read that strides along `last` is contiguous.
fn transposed_axis(accesses: &Accesses, outer: &[&Var], last: &Var) -> Option<usize> {
    let strided = accesses
        .strides(last)?
        .iter()
        .position(|stride| !matches!(stride.as_const(), Some(-1..=1)))?;
    outer.iter().rposition(|axis| {
        accesses.strides(axis).is_some_and(|strides| strides[strided] == Index::ONE)
    })
}
