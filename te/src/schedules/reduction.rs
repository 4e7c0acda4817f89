//! Reductions, with the stages before and after them.

use super::access::{Accesses, extent, operations, proper};
use super::group::{Group, Member};
use super::{RegisterTile, accumulate_in_registers, estimate, parallelize};
use crate::{Index, Schedule, ScheduleError, Target, Var};

/// The vectors across a tile that is no product: enough independent chains to hide latency.
pub(super) const COLUMN_VECTORS: i64 = 4;
/// A window with at most this many terms is unrolled.
const SMALL_WINDOW: i64 = 9;

pub(super) fn schedule(
    schedule: &mut Schedule,
    group: &Group,
    target: &Target,
) -> Result<(), ScheduleError> {
    let last = proper(&group.members[0].compute.axes)
        .next_back()
        .filter(|last| group.shared.contains(last));
    let suits_columns = |last: &&Var| {
        group.members.iter().filter(|member| member.compute.reducer.is_some()).all(|member| {
            let accesses = Accesses::of(&member.compute);
            let cost = |axis: &Var, reduces| accesses.cost_along(axis, reduces, target.lanes());
            let across = member.axis(last).map_or(f64::INFINITY, |axis| cost(axis, false));
            proper(&member.compute.reduce_axes).all(|axis| across <= cost(axis, true))
        })
    };
    match last.filter(suits_columns) {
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
        own.fold(operations(&member.compute.body) as i64 + 1, |all, axis| {
            all.saturating_mul(estimate(&extent(axis)))
        })
    };
    group.members.iter().map(member_operations).fold(0, i64::saturating_add)
}

/// Moves `outer` to the outside of a stage, in this order.
fn put_outermost(
    schedule: &mut Schedule,
    stage: &str,
    outer: &[(String, Index)],
) -> Result<(), ScheduleError> {
    let before = schedule.loop_names(stage);
    let mut order: Vec<String> = outer.iter().map(|(name, _)| name.clone()).collect();
    order.extend(
        before.iter().filter(|name| outer.iter().all(|(outer, _)| outer != *name)).cloned(),
    );
    if order == before { Ok(()) } else { schedule.stage(stage).reorder(&order).map(drop) }
}

fn attach(
    schedule: &mut Schedule,
    group: &Group,
    axis: Option<String>,
) -> Result<(), ScheduleError> {
    let Some(axis) = axis else { return Ok(()) };
    let root = &group.members[0].name;
    group.members[1..]
        .iter()
        .try_for_each(|member| schedule.stage(&member.name).compute_at(root, &axis).map(drop))
}

/// One row at a time, each stage with vectors along its own best axis.
fn by_rows(schedule: &mut Schedule, group: &Group, target: &Target) -> Result<(), ScheduleError> {
    let root = &group.members[0].name;
    let loops: Vec<_> =
        group.shared.iter().map(|axis| (axis.name().to_owned(), extent(axis))).collect();
    put_outermost(schedule, root, &loops)?;
    let innermost = parallelize(schedule, root, &loops, row_operations(group))?;
    attach(schedule, group, innermost)?;
    for member in &group.members {
        let accesses = Accesses::of(&member.compute);
        let is_own = |axis: &&Var| !group.is_shared(member, axis);
        let last = proper(&member.compute.axes).next_back().filter(is_own);
        let candidates = last.into_iter().chain(proper(&member.compute.reduce_axes).rev());
        let cost = |axis: &Var| accesses.vector_cost(axis, target.lanes());
        if let Some(best) =
            candidates.min_by(|a, b| cost(a).total_cmp(&cost(b))).filter(|best| cost(best) < 1.0)
        {
            let mut order = schedule.loop_names(&member.name);
            order.sort_by_key(|name| name == best.name());
            schedule.stage(&member.name).reorder(&order)?.vectorize(best.name())?;
        }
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
    let root = &group.members[0].name;
    let down = row_axis(group, last);
    let (rows, columns) = match down {
        Some(down) => {
            let tile = RegisterTile::choose(target, &extent(down), &extent(last), i64::MAX);
            (tile.rows, tile.columns)
        }
        None => (1, target.lanes() * COLUMN_VECTORS),
    };
    let mut loops = Vec::new();
    for axis in &group.shared {
        let factor =
            if axis == last { Some(columns) } else { (Some(axis) == down).then_some(rows) };
        loops.push(match factor {
            None => (axis.name().to_owned(), extent(axis)),
            Some(factor) => {
                schedule.stage(root).split(axis.name(), factor)?;
                (format!("{axis}o"), extent(axis).ceil_div(factor))
            }
        });
    }
    put_outermost(schedule, root, &loops)?;
    let operations =
        row_operations(group).saturating_mul(rows * columns.min(estimate(&extent(last))));
    let innermost = parallelize(schedule, root, &loops, operations)?;
    attach(schedule, group, innermost)?;
    for (position, member) in group.members.iter().enumerate() {
        let inner = |shared: &Var| {
            let suffix = if position == 0 { "i" } else { "" };
            format!(
                "{}{suffix}",
                member.axis(shared).expect("every member follows the shared axes")
            )
        };
        let unrolled = down.map(inner);
        accumulate_in_registers(
            schedule,
            &member.name,
            unrolled.as_deref().as_slice(),
            &inner(last),
        )?;
        let terms: Index = member.compute.reduce_axes.iter().map(extent).product();
        if down.is_none() && matches!(terms.as_const(), Some(1..=SMALL_WINDOW)) {
            for axis in proper(&member.compute.reduce_axes) {
                schedule.stage(&member.name).unroll(axis.name())?;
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
