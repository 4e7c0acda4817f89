//! Reductions, with the stages before and after them.

use super::access::{Accesses, cheapest_for_vectors, extent, proper};
use super::group::{Group, Member};
use super::{RegisterTile, accumulate_in_registers, estimate, parallelize, put_first};
use crate::{Index, Loop, Schedule, ScheduleError, Target, Var};

/// A window with at most this many terms is unrolled.
const SMALL_WINDOW: i64 = 9;
/// A longer row of such windows is taken in pieces, which stay in the first-level cache.
const LONGEST_ROW: i64 = 1024;

pub(super) fn schedule(
    schedule: &mut Schedule,
    group: &Group,
    target: &Target,
) -> Result<(), ScheduleError> {
    let last = proper(&group.members[0].compute.axes)
        .next_back()
        .filter(|last| group.shared.contains(last));
    let suits_columns = |last: &&Var| {
        group.members.iter().filter(|member| member.compute.is_reduction()).all(|member| {
            let accesses = Accesses::of(&member.compute);
            let cost = |axis: &Var, reduces| accesses.cost_along(axis, reduces, target.lanes());
            let across = member.axis(last).map_or(f64::INFINITY, |axis| cost(axis, false));
            member.free_terms().all(|axis| across <= cost(axis, true))
        })
    };
    match last.filter(suits_columns) {
        Some(last) if has_small_windows(group, last) => by_windows(schedule, group, last),
        Some(last) => by_tiles(schedule, group, last, target),
        None => by_rows(schedule, group, target),
    }
}

/// The operations for one value of the shared axes.
fn row_operations(group: &Group) -> i64 {
    let member_operations = |member: &Member| {
        let own = member
            .compute
            .axes
            .iter()
            .filter(|axis| !group.is_shared(member, axis))
            .chain(&member.compute.reduce_axes);
        own.fold(member.compute.operations() as i64 + 1, |all, axis| {
            all.saturating_mul(estimate(&extent(axis)))
        })
    };
    group.members.iter().map(member_operations).fold(0, i64::saturating_add)
}

/// Makes tasks of the consumer's `loops`, which go outermost in this order, and computes the other
/// members in the innermost of them.
fn nest_in_tasks(
    schedule: &mut Schedule,
    group: &Group,
    loops: Vec<Loop>,
    operations: i64,
) -> Result<(), ScheduleError> {
    put_first(schedule, &loops)?;
    let Some(innermost) = parallelize(schedule, loops, operations)?.pop() else { return Ok(()) };
    group.members[1..].iter().try_for_each(|member| schedule.compute_at(&member.name, &innermost))
}

/// One row at a time, each stage with vectors along its own best axis.
fn by_rows(schedule: &mut Schedule, group: &Group, target: &Target) -> Result<(), ScheduleError> {
    let rows = group.shared.iter().map(|axis| group.members[0].loop_over(axis)).collect();
    nest_in_tasks(schedule, group, rows, row_operations(group))?;
    for member in &group.members {
        let accesses = Accesses::of(&member.compute);
        let is_own = |axis: &&Var| !group.is_shared(member, axis);
        let last = proper(&member.compute.axes).next_back().filter(is_own);
        let candidates = last.into_iter().chain(member.free_terms().rev());
        let cost = |axis: &Var| accesses.vector_cost(axis, target.lanes());
        let Some(best) = cheapest_for_vectors(candidates, cost) else { continue };
        if Some(best) == last && member.compute.is_reduction() && is_small_window(member) {
            write_out(schedule, member, &member.loop_over(best))?;
        } else {
            let (best, mut order) = (member.loop_over(best), schedule.nest(&member.name)?);
            order.sort_by_key(|axis| *axis == best);
            schedule.reorder(&order)?;
            schedule.vectorize(&best)?;
        }
    }
    Ok(())
}

fn is_small_window(member: &Member) -> bool {
    let terms: Index = member.compute.reduce_axes.iter().map(extent).product();
    matches!(terms.as_const(), Some(1..=SMALL_WINDOW))
}

/// Whether every reduction has few terms, and shares no loads among its rows.
fn has_small_windows(group: &Group, last: &Var) -> bool {
    group.members.iter().all(is_small_window) && row_axis(group, last).is_none()
}

/// Vectors along `row`, each with all its terms written out.
fn write_out(schedule: &mut Schedule, member: &Member, row: &Loop) -> Result<(), ScheduleError> {
    let terms: Vec<Loop> =
        member.compute.reduce_axes.iter().map(|axis| member.loop_over(axis)).collect();
    let mut outer = schedule.nest(&member.name)?;
    outer.retain(|axis| axis != row && !terms.contains(axis));
    schedule.reorder(outer.iter().chain([row]).chain(&terms))?;
    schedule.vectorize(row)?;
    terms.iter().try_for_each(|axis| schedule.unroll(axis))
}

/// One row at a time, each vector of it with all its terms.
fn by_windows(schedule: &mut Schedule, group: &Group, last: &Var) -> Result<(), ScheduleError> {
    let mut loops: Vec<Loop> =
        group.shared.iter().map(|axis| group.members[0].loop_over(axis)).collect();
    let mut row = loops.pop().expect("the last axis is shared");
    if loops.is_empty() || row.extent().upper_bound().is_none_or(|most| most > LONGEST_ROW) {
        let [pieces, within] = schedule.split(&row, LONGEST_ROW)?;
        loops.push(pieces);
        row = within;
    }
    let operations = row_operations(group).saturating_mul(estimate(&extent(last)).min(LONGEST_ROW));
    nest_in_tasks(schedule, group, loops, operations)?;
    for (position, member) in group.members.iter().enumerate() {
        if position > 0 {
            row =
                member.loop_over(member.axis(last).expect("every member follows the shared axes"));
        }
        write_out(schedule, member, &row)?;
    }
    Ok(())
}

/// One tile at a time, with vectors along the consumer's last axis in every stage.
fn by_tiles(
    schedule: &mut Schedule,
    group: &Group,
    last: &Var,
    target: &Target,
) -> Result<(), ScheduleError> {
    let down = row_axis(group, last);
    let RegisterTile { rows, columns } =
        RegisterTile::for_reduction(group.widest_type(), target, down, last);
    let (mut loops, mut tile) = (Vec::new(), Vec::new());
    for axis in &group.shared {
        let whole = group.members[0].loop_over(axis);
        if axis == last || Some(axis) == down {
            let [outer, inner] =
                schedule.split(&whole, if axis == last { columns } else { rows })?;
            loops.push(outer);
            tile.push(inner);
        } else {
            loops.push(whole);
        }
    }
    let operations =
        row_operations(group).saturating_mul(rows * columns.min(estimate(&extent(last))));
    nest_in_tasks(schedule, group, loops, operations)?;
    for (position, member) in group.members.iter().enumerate() {
        // A producer computes one tile at a time, so its whole loops are the tile's.
        if position > 0 {
            let follower =
                |shared| member.axis(shared).expect("every member follows the shared axes");
            tile = down
                .into_iter()
                .chain([last])
                .map(|axis| member.loop_over(follower(axis)))
                .collect();
        }
        let (vectorized, unrolled) = tile.split_last().expect("the last axis is shared");
        accumulate_in_registers(schedule, unrolled, vectorized)?;
        if down.is_none() && is_small_window(member) {
            for axis in proper(&member.compute.reduce_axes) {
                schedule.unroll(&member.loop_over(axis))?;
            }
        }
    }
    Ok(())
}

/// The axis along which a contraction reads the same vectors again.
fn row_axis<'a>(group: &'a Group, last: &Var) -> Option<&'a Var> {
    let member = group.members.iter().find(|member| member.is_contraction())?;
    let accesses = Accesses::of(&member.compute);
    let across = member.axis(last)?;
    group
        .shared
        .iter()
        .rev()
        .filter(|axis| *axis != last)
        .find(|axis| member.axis(axis).is_some_and(|down| accesses.shares_vectors(down, across)))
}
