//! A stage by itself, with a thread for each result or for each line of a scan.

use super::{Sizes, put_first, stage_tile, thread_each};
use crate::schedules::access::{extent, proper};
use crate::schedules::estimate;
use crate::{Binding, Compute, Index, Loop, Schedule, ScheduleError, Tensor, Var};

/// The edge of a tile that is transposed in shared memory.
const EDGE: i64 = 16;

pub(super) fn schedule(
    schedule: &mut Schedule,
    compute: &Compute,
    sizes: &Sizes,
) -> Result<(), ScheduleError> {
    let name = compute.results[0].name();
    if let Some((source, down, across)) = transposed_read(compute) {
        return transpose(schedule, compute, &source, [down, across]);
    }
    let lines = proper(&compute.axes).filter(|axis| !compute.carrying_axes().contains(axis));
    let lines: Vec<Loop> = lines.map(|axis| Loop::over(name, axis)).collect();
    // The running total is then a register.
    let local = match compute.is_reduction() && !lines.is_empty() {
        true => Some(schedule.stage(name).cache_write()?.name().to_owned()),
        false => None,
    };
    match local.zip(thread_each(schedule, &lines, sizes)?) {
        Some((local, thread)) => schedule.compute_at(&local, &thread),
        None => Ok(()),
    }
}

/// A source that a map reads once, by columns, with the axis along which it is contiguous and the
/// one along which the result is.
fn transposed_read(compute: &Compute) -> Option<(Tensor, &Var, &Var)> {
    compute.as_element()?;
    let mut long = proper(&compute.axes).filter(|axis| estimate(&extent(axis)) >= EDGE);
    let across = long.next_back().filter(|&own| Some(own) == proper(&compute.axes).next_back())?;
    let reads = compute.reads();
    reads.iter().find_map(|(source, at)| {
        let moved_by = |axis: &Var| {
            let mut moved = (0..at.len()).filter(|&own| at[own].mentions(axis));
            let only = moved.next().filter(|_| moved.next().is_none())?;
            (at[only].linear_in(axis)?.0 == Index::ONE).then_some(only)
        };
        let last = source.shape().iter().rposition(|extent| *extent != Index::ONE)?;
        let down = long.clone().find(|axis| moved_by(axis) == Some(last))?;
        let is_simple = reads.iter().filter(|(own, _)| own == source).count() == 1
            && !at.iter().any(Index::reads_data);
        (is_simple && moved_by(across)? != last).then(|| (source.clone(), down, across))
    })
}

fn transpose(
    schedule: &mut Schedule,
    compute: &Compute,
    source: &Tensor,
    edges: [&Var; 2],
) -> Result<(), ScheduleError> {
    let name = compute.results[0].name();
    let copy = schedule.stage(name).cache_read(source.name(), &[])?.name().to_owned();
    let others = compute.axes.iter().filter(|axis| !edges.contains(axis));
    let mut tiles: Vec<Loop> = others.map(|axis| Loop::over(name, axis)).collect();
    let mut threads = Vec::new();
    for edge in edges {
        let [outer, inner] = schedule.split(&Loop::over(name, edge), EDGE)?;
        tiles.push(outer);
        threads.push(inner);
    }
    put_first(schedule, &[&tiles[..], &threads].concat())?;
    tiles.iter().try_for_each(|axis| schedule.bind(axis, Binding::Workgroups))?;
    threads.iter().try_for_each(|axis| schedule.bind(axis, Binding::Threads))?;
    stage_tile(schedule, &copy, &tiles[tiles.len() - 1], source.rank() - 1).map(drop)
}
