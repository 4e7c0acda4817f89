//! Default schedules, worked out from the target and from how each stage reads memory.
//!
//! [`automatic`] schedules any computation. The other functions are its parts, for operators that
//! know a better arrangement of their own stages.

mod access;
mod blocking;
mod complete;
mod cost;
pub mod gpu;
mod group;
mod injective;
mod reduction;
mod scan;
mod sliding;
mod tasks;
mod tile;

pub use crate::index::estimate;
use crate::{Loop, Schedule, ScheduleError, Target};
pub use cost::{is_affine_view, multiply_adds, operation_count};
use group::Group;
pub use tasks::parallelize;
pub use tile::{RegisterTile, accumulate_in_registers};

/// Inlines what is cheap, then schedules every stage whose loops are still untouched: reductions are
/// computed inside their consumers, a row or a tile at a time, with vectors and threads. A stage that
/// has steps of its own keeps them, and gets vectors and threads if they give it none, as
/// does a procedure where its loops allow.
pub fn automatic(schedule: &mut Schedule, target: &Target) -> Result<(), ScheduleError> {
    inline_cheap_stages(schedule)?;
    for position in 0..schedule.stages.len() {
        if schedule.stages[position].compute().is_none() {
            schedule.stages[position].spreads = true;
        } else if !is_untouched(schedule, position) {
            complete::complete(schedule, position, target)?;
        }
    }
    blocking::cut_long_sums(schedule, target)?;
    for name in schedule.stage_names().iter().rev() {
        let Some(root) = untouched(schedule, name) else {
            continue;
        };
        let group = Group::around(schedule, root);
        let last = &group.members[0];
        if last.compute.as_scan().is_some() {
            scan::schedule(schedule, &last.compute, target)?;
        } else if group.is_plain() && sliding::try_schedule(schedule, root)? {
            continue;
        } else if group.is_plain() && group.members.len() == 1 {
            injective::schedule(schedule, last, target)?;
        } else {
            reduction::schedule(schedule, &group, target)?;
        }
    }
    Ok(())
}

/// Puts `first` outermost in their stage, in this order.
fn put_first(schedule: &mut Schedule, first: &[Loop]) -> Result<(), ScheduleError> {
    let Some(stage) = first.first().map(Loop::stage) else { return Ok(()) };
    let before = schedule.nest(stage)?;
    if before.starts_with(first) {
        return Ok(());
    }
    schedule.reorder(first.iter().chain(before.iter().filter(|axis| !first.contains(axis))))
}

fn untouched(schedule: &Schedule, name: &str) -> Option<usize> {
    schedule.find(name).ok().filter(|&position| is_untouched(schedule, position))
}

fn is_untouched(schedule: &Schedule, position: usize) -> bool {
    let stage = &schedule.stages[position];
    let hosts = |other: &crate::schedule::Stage| {
        other.attachment.as_ref().is_some_and(|(host, _)| host == stage.name())
    };
    stage.has_no_steps() && !schedule.stages.iter().any(hosts)
}

/// A stage with at most this many operations is cheaper to compute again than to store.
const CHEAP_OPERATIONS: usize = 2;
/// Even a cheap stage is not copied more often than this, or copies of copies would multiply.
const CHEAP_COPIES: usize = 4;

/// Inlines each stage that is cheap or whose elements would each be computed only once.
fn inline_cheap_stages(schedule: &mut Schedule) -> Result<(), ScheduleError> {
    for position in (0..schedule.stages.len()).rev() {
        let stage = &schedule.stages[position];
        let Some(compute) = stage.compute().filter(|compute| compute.as_element().is_some()) else {
            continue;
        };
        if schedule.outputs.contains(&stage.buffer) || !is_untouched(schedule, position) {
            continue;
        }
        let mut reads = Vec::new();
        let mut is_better_stored = false;
        for reader in &schedule.stages[position + 1..] {
            for (_, at) in reader.reads().into_iter().filter(|(source, _)| *source == stage.buffer)
            {
                // Inside a window, even one that overlaps no other, its reads would be strided.
                is_better_stored |= reader.compute().is_none_or(|reader| {
                    access::is_repeated(reader, &at)
                        || at.iter().any(|at| access::is_window(reader, at))
                });
                if !reads.contains(&at) {
                    reads.push(at);
                }
            }
        }
        let cheap = compute.operations() <= CHEAP_OPERATIONS;
        if !is_better_stored && reads.len() <= if cheap { CHEAP_COPIES } else { 1 }
            || access::is_affine_copy(compute)
        {
            let name = stage.name().to_owned();
            schedule.stage(&name).inline()?;
        }
    }
    Ok(())
}
