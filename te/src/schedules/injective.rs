//! Stages with no reduction.

use super::access::{Accesses, extent, operations, proper};
use super::group::Member;
use super::tasks::TASK_OPERATIONS;
use super::{estimate, parallelize};
use crate::{Index, Schedule, ScheduleError, Target, Var};

/// Four neighbouring strided loads become contiguous loads and shuffles.
const TRANSPOSED_TOGETHER: i64 = 4;
/// The edge of a transposed tile, in vectors: its lines stay in the first-level cache.
const TRANSPOSED_VECTORS: i64 = 4;

pub(super) fn schedule(
    schedule: &mut Schedule,
    stage: &Member,
    target: &Target,
) -> Result<(), ScheduleError> {
    let (name, accesses) = (stage.name.as_str(), Accesses::of(&stage.compute));
    let mut axes: Vec<&Var> = proper(&stage.compute.axes).collect();
    let Some(mut last) = axes.pop() else { return Ok(()) };
    let mut cost = (operations(&stage.compute.body) + accesses.offsets.len() + 1) as i64;

    // Axes of extent 1 are left innermost, out of the way.
    let mut order = schedule.loop_names(name);
    order.sort_by_key(|name| !proper(&stage.compute.axes).any(|axis| axis.name() == name));
    if order != schedule.loop_names(name) {
        schedule.stage(name).reorder(&order)?;
    }

    let mut row = (last.name().to_owned(), extent(last));
    let mut outermost = last;
    while let Some(outer) = axes.pop_if(|outer| accesses.can_fuse(outer, outermost)) {
        schedule.stage(name).fuse(outer.name(), &row.0)?;
        row = (format!("{}_{}", outer.name(), row.0), extent(outer) * row.1);
        outermost = outer;
    }
    // Rows too short to gather into vectors are scattered from vectors along the axis before them.
    let is_contiguous = |axis: &Var| {
        let strides = accesses.strides(axis);
        strides.is_some_and(|all| all.iter().all(|stride| matches!(stride.as_const(), Some(0 | 1))))
    };
    if row.1.as_const().is_some_and(|length| (1..target.lanes() / 2).contains(&length))
        && !is_contiguous(last)
        && let Some(along) =
            axes.pop_if(|axis| is_contiguous(axis) && estimate(&extent(axis)) >= target.lanes())
    {
        schedule.stage(name).unroll(&row.0)?;
        (cost, row) = (cost * estimate(&row.1).max(1), (along.name().to_owned(), extent(along)));
        last = along;
    }
    let mut loops: Vec<(String, Index)> =
        axes.iter().map(|axis| (axis.name().to_owned(), extent(axis))).collect();

    if let Some(across) =
        transposed_axis(&accesses, &axes, last).filter(|_| estimate(&row.1) >= target.lanes() / 2)
    {
        let (down, across_extent) = loops.remove(across);
        let edge = target.lanes() * TRANSPOSED_VECTORS;
        schedule
            .stage(name)
            .split(&down, edge)?
            .split(&format!("{down}i"), TRANSPOSED_TOGETHER)?
            .split(&row.0, edge)?;
        loops.extend([
            (format!("{down}o"), across_extent.ceil_div(edge)),
            (format!("{}o", row.0), row.1.ceil_div(edge)),
        ]);
        let inner = [format!("{down}io"), format!("{}i", row.0), format!("{down}ii")];
        let order: Vec<&String> = loops.iter().map(|(name, _)| name).chain(&inner).collect();
        schedule.stage(name).reorder(&order)?.vectorize(&inner[1])?.unroll(&inner[2])?;
        let tile = parallelize(schedule, name, &loops, cost * edge * edge)?;
        // Guarded loads cannot be transposed together.
        return match tile.filter(|_| !accesses.conditions.is_empty()) {
            Some(tile) => schedule.stage(name).specialize(&tile).map(drop),
            None => Ok(()),
        };
    }

    let piece = ((TASK_OPERATIONS / cost).max(256) as u64).next_power_of_two() as i64;
    let short = row
        .1
        .as_const()
        .map_or(!loops.is_empty() && estimate(&row.1) < piece, |length| length < 2 * piece);
    if short {
        schedule.stage(name).vectorize(&row.0)?;
        return parallelize(schedule, name, &loops, cost.saturating_mul(estimate(&row.1)))
            .map(drop);
    }
    schedule.stage(name).split(&row.0, piece)?.vectorize(&format!("{}i", row.0))?;
    loops.push((format!("{}o", row.0), row.1.ceil_div(piece)));
    parallelize(schedule, name, &loops, TASK_OPERATIONS).map(drop)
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
