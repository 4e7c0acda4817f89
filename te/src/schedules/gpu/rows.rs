//! Reductions with the stages that use them, a row at a time, as in a pool, a softmax or a norm.

use super::{FEWEST_THREADS, Sizes, count, fuse_all, put_first, suits_workgroups, thread_each};
use crate::schedules::access::{extent, proper};
use crate::schedules::group::{Group, Member};
use crate::{Binding, Index, Loop, Schedule, ScheduleError, Var};

/// A producer that has more elements in a row is computed whole, beforehand.
const MOST_KEPT: i64 = 32;
/// A row with more results is too much for one thread, unless the rows alone keep a GPU busy.
const MOST_SERIAL: i64 = 64;

/// Schedules the whole group, or only its last stage as a reduction by workgroups. Says whether it did.
pub(super) fn try_schedule(
    schedule: &mut Schedule,
    group: &Group,
    sizes: &Sizes,
) -> Result<bool, ScheduleError> {
    let (last, producers) = (&group.members[0], &group.members[1..]);
    let is_small = |member: &Member| {
        let kept: Index = own_axes(group, member).map(extent).product();
        kept.upper_bound().is_some_and(|most| most <= MOST_KEPT)
    };
    let is_plain = !last.compute.is_reduction();
    if !producers.is_empty() && producers.iter().all(is_small) && is_plain {
        let rows: Vec<Loop> = group.shared.iter().map(|axis| last.loop_over(axis)).collect();
        if producers.iter().any(is_collective) {
            return by_workgroups(schedule, group, &rows, sizes).map(|()| true);
        }
        if count(own_axes(group, last)) <= MOST_SERIAL || count(&group.shared) >= FEWEST_THREADS {
            let thread = thread_each(schedule, &rows, sizes)?.expect("a group has rows");
            producers.iter().try_for_each(|member| schedule.compute_at(&member.name, &thread))?;
            return Ok(true);
        }
    }
    if !is_collective(last) {
        return Ok(false);
    }
    for axis in &last.compute.axes {
        schedule.bind(&last.loop_over(axis), Binding::Workgroups)?;
    }
    spread(schedule, last, &last.compute.reduce_axes, threads_for(last, sizes)).map(|()| true)
}

fn own_axes<'a>(group: &'a Group, member: &'a Member) -> impl Iterator<Item = &'a Var> {
    proper(&member.compute.axes).filter(|axis| !group.is_shared(member, axis))
}

fn is_collective(member: &Member) -> bool {
    !member.is_ordered && suits_workgroups(&member.compute)
}

/// A thread should have a few terms of its own, since combining the threads' totals costs more.
fn threads_for(member: &Member, sizes: &Sizes) -> i64 {
    let terms = &member.compute.reduce_axes;
    let is_known = terms.iter().all(|axis| extent(axis).upper_bound().is_some());
    let wanted = if is_known { (count(terms) / 4).clamp(32, 256) } else { 128 };
    sizes.threads.unwrap_or((wanted as u64).next_power_of_two() as i64)
}

fn by_workgroups(
    schedule: &mut Schedule,
    group: &Group,
    rows: &[Loop],
    sizes: &Sizes,
) -> Result<(), ScheduleError> {
    let collective = group.members.iter().filter(|member| is_collective(member));
    let threads = collective.map(|member| threads_for(member, sizes)).max().unwrap_or(1);
    put_first(schedule, rows)?;
    rows.iter().try_for_each(|axis| schedule.bind(axis, Binding::Workgroups))?;
    for (position, member) in group.members.iter().enumerate() {
        if position > 0 {
            schedule.share_at(&member.name, &rows[rows.len() - 1])?;
        }
        let axes = match is_collective(member) {
            true => member.compute.reduce_axes.clone(),
            false => own_axes(group, member).cloned().collect(),
        };
        spread(schedule, member, &axes, threads)?;
    }
    Ok(())
}

/// Deals the points of `axes` out to the threads in turn, so that neighbours read neighbours.
fn spread(
    schedule: &mut Schedule,
    member: &Member,
    axes: &[Var],
    threads: i64,
) -> Result<(), ScheduleError> {
    let loops: Vec<Loop> = axes.iter().map(|axis| member.loop_over(axis)).collect();
    let nest = schedule.nest(&member.name)?;
    let Some(first) = nest.iter().position(|axis| loops.contains(axis)) else { return Ok(()) };
    if !nest[first..].starts_with(&loops) {
        let others = nest[first..].iter().filter(|axis| !loops.contains(axis));
        schedule.reorder(loops.iter().chain(others))?;
    }
    let all = fuse_all(schedule, &loops)?.expect("there is a first loop");
    let [turns, thread] = schedule.split(&all, threads)?;
    schedule.reorder([&thread, &turns])?;
    schedule.bind(&thread, Binding::Threads)
}
