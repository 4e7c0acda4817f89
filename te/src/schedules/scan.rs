//! Scans. Each line waits for its own last step, so several lines go side by side.

use super::access::{Accesses, proper};
use super::{estimate, parallelize};
use crate::{Compute, Index, Loop, Schedule, ScheduleError, Target, Var};

/// Neighbouring lines that take their steps together: enough that memory is read in long runs.
const COLUMNS: i64 = 256;
/// Lines that lie far apart and take their steps together. More would compete for one cache set.
const ROWS: i64 = 4;
/// A step of this many operations repays gathering its lanes one by one.
const WORTH_GATHERING: usize = 16;

pub(super) fn schedule(
    schedule: &mut Schedule,
    compute: &Compute,
    target: &Target,
) -> Result<(), ScheduleError> {
    let (name, along) = (compute.results[0].name(), &compute.carrying_axes()[0]);
    let (accesses, steps) = (Accesses::of(compute), Loop::over(name, along));
    let is_after_scan = |axis: &Var| axis > along;
    let mut axes: Vec<&Var> = proper(&compute.axes).filter(|axis| *axis != along).collect();
    let Some(mut outermost) = axes.pop() else { return Ok(()) };
    let is_contiguous = is_after_scan(outermost) || *steps.extent() == Index::ONE;

    // Axes of extent 1 go innermost, out of the way.
    let mut order = schedule.nest(name)?;
    order.sort_by_key(|axis| *axis.extent() == Index::ONE);
    schedule.reorder(&order)?;
    let mut lines = Loop::over(name, outermost);
    while let Some(outer) =
        axes.pop_if(|outer| is_after_scan(outer) && accesses.can_fuse(outer, outermost))
    {
        lines = schedule.fuse(&Loop::over(name, outer), &lines)?;
        outermost = outer;
    }

    // A few lines would be a vector that is mostly masked, and slow to store.
    let are_neighbours =
        is_contiguous && lines.extent().upper_bound().is_none_or(|most| most >= ROWS);
    let is_costly = compute.operations() >= WORTH_GATHERING;
    let width = match (are_neighbours, is_costly) {
        (true, _) => COLUMNS,
        (false, true) => target.lanes(),
        (false, false) => ROWS,
    };
    let together = width.min(estimate(lines.extent()));
    let [groups, within] = schedule.split(&lines, width)?;
    let mut loops: Vec<Loop> = axes.iter().map(|axis| Loop::over(name, axis)).collect();
    loops.push(groups);
    let mut order = schedule.nest(name)?;
    order.retain(|axis| !loops.contains(axis) && *axis != steps && *axis != within);
    schedule.reorder(loops.iter().chain(&order).chain([&steps, &within]))?;
    if are_neighbours || is_costly {
        schedule.vectorize(&within)?;
    } else {
        schedule.unroll(&within)?;
    }
    let each = (compute.operations() as i64 + 2) * together;
    parallelize(schedule, loops, estimate(steps.extent()).saturating_mul(each)).map(drop)
}
