//! Long reductions, cut into parts: for more threads, and so that a sum of floats does not drift.

use super::{
    FEWEST_THREADS, LONGEST_CHAIN, Sizes, count, fuse_all, prefers_workgroups, products, untouched,
};
use crate::schedules::access::{extent, is_contraction};
use crate::{Action, Compute, Index, Schedule, ScheduleError, Step};

/// As in the processor's implementation, the depth of a product is cut only from here on.
const DEEPEST_PRODUCT: i64 = 1 << 15;
/// A thread with fewer terms spends its time on other things.
const SHORTEST_CHAIN: i64 = 64;
const WORKGROUP_THREADS: i64 = 256;
/// A part is a multiple of this, so that its slabs and turns are whole.
const WHOLE_TERMS: u64 = 32;

pub(super) fn cut_long_reductions(
    schedule: &mut Schedule,
    sizes: &Sizes,
) -> Result<(), ScheduleError> {
    let mut pending: Vec<_> =
        schedule.stage_names().into_iter().map(|own| (own, Some(sizes))).collect();
    while let Some((name, sizes)) = pending.pop() {
        let Some(stage) = untouched(schedule, &name).map(|own| &schedule.stages[own]) else {
            continue;
        };
        let free = stage.compute().filter(|own| own.is_reduction() && stage.ordered.is_none());
        let Some((factor, position)) = free.and_then(|compute| cut(compute, sizes)) else {
            continue;
        };
        let terms = schedule.loops_of(&name)?.terms;
        let all = fuse_all(schedule, &terms)?.expect("it has terms to cut");
        let action = Action::Rfactor { axis: all.name().to_owned(), factor, position };
        schedule.apply(Step { stage: name.clone(), action })?;
        // A count of parts that is not known would be cut for ever.
        pending.extend(all.extent().upper_bound().map(|_| (name, None)));
    }
    Ok(())
}

/// The terms of a part and the place of the parts' axis, if a reduction should be cut. Without
/// `sizes`, it adds up the parts of another, and needs no more threads.
fn cut(compute: &Compute, sizes: Option<&Sizes>) -> Option<(i64, Option<usize>)> {
    let tiled = products::threads(compute);
    let is_collective = tiled.is_none() && prefers_workgroups(compute);
    let sharing = if is_collective { WORKGROUP_THREADS } else { 1 };
    let terms: Index = compute.reduce_axes.iter().map(extent).product();
    let length = match terms.upper_bound() {
        // The depth of a product is seldom that long, so one that is not known is left whole.
        None if is_contraction(compute) => return None,
        None if is_collective => 4 * SHORTEST_CHAIN * sharing,
        None => LONGEST_CHAIN / 2,
        Some(..=1) => return None,
        Some(terms) => {
            let threads = tiled.unwrap_or(count(&compute.axes).saturating_mul(sharing)).max(1);
            let shortest = SHORTEST_CHAIN * if tiled.is_some() { 4 } else { sharing };
            let busy = (FEWEST_THREADS / threads).min(terms / shortest);
            let parts = sizes.map_or(1, |sizes| sizes.parts.unwrap_or(busy)).max(1);
            let longest = if tiled.is_some() { DEEPEST_PRODUCT } else { LONGEST_CHAIN * sharing };
            let length = ((terms - 1) / parts + 1).min(longest) as u64;
            Some(length.next_multiple_of(WHOLE_TERMS) as i64).filter(|&own| own < terms)?
        }
    };
    // Neighbouring threads must find their terms side by side, here and among the parts.
    Some((length, (!is_collective).then_some(0)))
}
