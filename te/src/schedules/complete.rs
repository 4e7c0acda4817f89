//! Gives vectors and threads to a stage whose own steps say nothing of them.

use super::access::{Accesses, cheapest_for_vectors, extent};
use super::tasks::TASK_OPERATIONS;
use super::{RegisterTile, accumulate_in_registers, estimate, parallelize};
use crate::lower::over_loops;
use crate::schedule::Storage;
use crate::{Compute, Index, Loop, LoopKind, Schedule, ScheduleError, Target, Var};

/// Work that the steps left on one thread stays there unless it makes this many tasks.
const FEWEST_TASKS: i64 = 16;

pub(super) fn complete(
    schedule: &mut Schedule,
    position: usize,
    target: &Target,
) -> Result<(), ScheduleError> {
    let has = |schedule: &Schedule, kind| {
        schedule.stages[position].loops.iter().any(|axis| axis.kind == kind)
    };
    if !has(schedule, LoopKind::Vectorized) {
        add_vectors(schedule, position, target)?;
    }
    if !has(schedule, LoopKind::Parallel) && schedule.stages[position].attachment.is_none() {
        add_threads(schedule, position)?;
    }
    Ok(())
}

/// Whether a step refers to a loop, which must then stay as it is.
fn is_named(schedule: &Schedule, position: usize, axis: &str) -> bool {
    let own = &schedule.stages[position];
    own.specialized.as_deref() == Some(axis)
        || schedule.stages.iter().any(|stage| {
            stage.attachment.as_ref().is_some_and(|(host, at)| host == own.name() && at == axis)
                || matches!(&stage.storage, Some(Storage::At(host, at)) if host == own.name() && at == axis)
                || stage.prefetches.iter().any(|hint| hint.axis == axis || hint.ahead == axis)
        })
}

fn add_vectors(
    schedule: &mut Schedule,
    position: usize,
    target: &Target,
) -> Result<(), ScheduleError> {
    let stage = &schedule.stages[position];
    let (name, loops) = (stage.name().to_owned(), stage.loops.clone());
    let ((vars, element, values), dtype) = (over_loops(stage), stage.buffer.dtype());
    let previous =
        stage.compute().and_then(Compute::as_scan).map_or(&[][..], |scan| &scan.previous);
    let reads = Accesses::of_exprs(&values, previous);
    let mut all = Accesses::of_exprs(&values, previous);
    all.offsets.push(element);
    let is_fixed = |level: &usize| {
        loops[*level].kind == LoopKind::Parallel
            || is_named(schedule, position, &loops[*level].name)
    };
    let first_free = (0..loops.len()).rfind(is_fixed).map_or(0, |level| level + 1);
    let free: Vec<usize> = (first_free..loops.len())
        .filter(|&level| {
            loops[level].kind == LoopKind::Serial
                && extent(&vars[level]) != Index::ONE
                && !(loops[level].carries && stage.ordered.is_some())
        })
        .collect();
    let cost = |level: usize| all.cost_along(&vars[level], loops[level].carries, target.lanes());
    let Some(across) = cheapest_for_vectors(free.iter().rev().copied(), cost) else {
        return Ok(());
    };
    let is_outside_terms =
        |level: usize| !loops[level].carries && loops[level..].iter().any(|inner| inner.carries);
    let handle = |level: usize| Loop::over(&name, &vars[level]);
    if !is_outside_terms(across) || loops.iter().any(|axis| axis.kind == LoopKind::Unrolled) {
        return schedule.vectorize(&handle(across));
    }

    // One vector of sums would wait for each addition, so a tile of them goes inside the reduction.
    let down = free.iter().rev().copied().find(|&level| {
        level != across
            && is_outside_terms(level)
            && reads.shares_vectors(&vars[level], &vars[across])
    });
    let tile =
        RegisterTile::for_reduction(dtype, target, down.map(|down| &vars[down]), &vars[across]);
    let mut inner_half =
        |level, factor| schedule.split(&handle(level), factor).map(|[_, inner]| inner);
    let rows = down.map(|down| inner_half(down, tile.rows)).transpose()?;
    let columns = inner_half(across, tile.columns)?;
    accumulate_in_registers(schedule, rows.as_slice(), &columns)
}

fn add_threads(schedule: &mut Schedule, position: usize) -> Result<(), ScheduleError> {
    let stage = &schedule.stages[position];
    let (name, (vars, ..)) = (stage.name().to_owned(), over_loops(stage));
    let is_shared = |inner: usize| matches!(schedule.stages[inner].storage, Some(Storage::Root));
    if stages_within(schedule, position).any(is_shared) {
        return Ok(());
    }
    let work = work_within(schedule, position);
    let can_share = |level: &usize| {
        stage.loops[*level].kind == LoopKind::Serial && !stage.loops[*level].carries
    };
    let mut outer: Vec<Loop> = Vec::new();
    for var in (0..vars.len()).take_while(can_share).map(|level| &vars[level]) {
        if is_named(schedule, position, var.name()) {
            // It cannot be split, so each iteration is a task.
            if work >= FEWEST_TASKS * TASK_OPERATIONS
                && outer.iter().all(|axis| *axis.extent() == Index::ONE)
            {
                outer.push(Loop::over(&name, var));
                return parallelize(schedule, outer, TASK_OPERATIONS).map(drop);
            }
            break;
        }
        outer.push(Loop::over(&name, var));
    }
    if work < FEWEST_TASKS * TASK_OPERATIONS {
        return Ok(());
    }
    let each = outer.iter().fold(work, |work, axis| work / estimate(axis.extent()).max(1));
    parallelize(schedule, outer, each).map(drop)
}

/// A stage, and those that are computed inside it.
fn stages_within(schedule: &Schedule, root: usize) -> impl Iterator<Item = usize> {
    (0..=root).filter(move |&position| {
        let around = schedule.enclosing_loops(position).unwrap_or_default();
        around.last().is_some_and(|&(stage, _)| stage == root)
    })
}

/// The operations of those.
fn work_within(schedule: &Schedule, root: usize) -> i64 {
    let computes =
        stages_within(schedule, root).filter_map(|position| schedule.stages[position].compute());
    let work = computes.map(|compute| {
        let extents = compute
            .axes
            .iter()
            .chain(&compute.reduce_axes)
            .map(|axis: &Var| estimate(&extent(axis)));
        extents.fold(compute.operations() as i64 + 1, i64::saturating_mul)
    });
    work.fold(0, i64::saturating_add)
}
