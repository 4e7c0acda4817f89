//! Stencils of stencils: a stage of which its one reader needs a few neighbouring rows at a time
//! slides down that reader's rows, and so never leaves the cache.

use super::access::{extent, proper};
use super::{estimate, is_untouched, parallelize};
use crate::lower::unclamped_along;
use crate::{Index, Loop, Schedule, ScheduleError, Var};

/// The rows of a task. Those that two tasks both need are computed twice.
const ROWS_PER_TASK: i64 = 32;
/// A stage with fewer elements stays in the cache anyway.
const FEWEST_ELEMENTS: i64 = 1 << 16;
/// Shorter rows would not repay the start of their loops.
const SHORTEST_ROW: i64 = 64;

/// Schedules the stage at `root` and the stages that can slide in it, if there are any.
pub(super) fn try_schedule(schedule: &mut Schedule, root: usize) -> Result<bool, ScheduleError> {
    let Some(compute) = schedule.stages[root].compute() else { return Ok(false) };
    let (name, axes) = (compute.results[0].name(), proper(&compute.axes).collect::<Vec<_>>());
    let [ref outer @ .., down, along] = axes[..] else { return Ok(false) };
    let sliding: Vec<(String, Loop)> =
        (0..root).filter_map(|producer| row_of(schedule, producer, root, [down, along])).collect();
    if sliding.is_empty() || estimate(&extent(along)) < SHORTEST_ROW {
        return Ok(false);
    }

    let mut trial = schedule.clone();
    let [strips, rows] = trial.split(&Loop::over(name, down), ROWS_PER_TASK)?;
    let (mut tasks, row): (Vec<Loop>, _) =
        (outer.iter().map(|axis| Loop::over(name, axis)).collect(), Loop::over(name, along));
    tasks.push(strips);
    let mut others = trial.nest(name)?;
    others.retain(|axis| !tasks.contains(axis) && *axis != rows && *axis != row);
    trial.reorder(tasks.iter().chain([&rows]).chain(&others).chain([&row]))?;
    trial.vectorize(&row)?;
    let operations = (compute.operations() as i64 + 1) * ROWS_PER_TASK;
    let operations = operations.saturating_mul(estimate(row.extent()));
    let strip = parallelize(&mut trial, tasks, operations)?.pop().expect("there are strips");
    for (producer, row) in &sliding {
        trial.compute_at(producer, &rows)?;
        trial.store_at(producer, &strip)?;
        trial.vectorize(row)?;
    }
    // Only lowering knows whether the windows do slide.
    let slides = trial.lower().is_ok();
    if slides {
        *schedule = trial;
    }
    Ok(slides)
}

/// The name and the last loop of `producer`, if it is large and only `root` reads it, in several
/// rows as that goes `down`, and along them as that goes `along` its own.
fn row_of(
    schedule: &Schedule,
    producer: usize,
    root: usize,
    [down, along]: [&Var; 2],
) -> Option<(String, Loop)> {
    let stage = &schedule.stages[producer];
    let compute = stage.compute().filter(|compute| compute.as_element().is_some())?;
    let mut readers = (0..schedule.stages.len())
        .filter(|&reader| schedule.stages[reader].reads_from(&stage.buffer));
    let is_large = stage.buffer.size().upper_bound().is_none_or(|size| size >= FEWEST_ELEMENTS);
    if !is_large
        || !is_untouched(schedule, producer)
        || schedule.is_output(producer)
        || (readers.next(), readers.next()) != (Some(root), None)
    {
        return None;
    }
    let mut reads = schedule.stages[root].reads();
    reads.retain(|(source, _)| *source == stage.buffer);
    let last = proper(&compute.axes).next_back()?;
    let columns = compute.axes.iter().position(|axis| axis == last)?;
    let rows = reads[0].1.iter().position(|at| at.mentions(down))?;
    let follows = reads.iter().all(|(_, at)| {
        at.iter().all(|at| !at.reads_data())
            && at[rows].vars().iter().all(|var| var == down || var.extent().is_none())
            && at[rows].mentions(down)
            && at[columns].mentions(along)
    });
    let row = |at: &[Index]| unclamped_along(&at[rows], down);
    let gaps = reads.iter().map(|(_, at)| (row(at) - row(&reads[0].1)).as_const());
    let widest = gaps.collect::<Option<Vec<_>>>()?.into_iter().map(i64::saturating_abs).max()?;
    let overlaps = (1..ROWS_PER_TASK / 4).contains(&widest);
    (follows && overlaps).then(|| (stage.name().to_owned(), Loop::over(stage.name(), last)))
}
