//! Products and convolutions. A workgroup computes a tile of the result, each thread a few rows and
//! columns of it in registers, from slabs of the two factors that they stage together.

use super::{GpuTarget, Sizes, count, fuse_all, put_first, stage_tile, untouched};
use crate::schedule::Product;
use crate::schedules::access::{extent, proper};
use crate::{Binding, Compute, Index, Loop, Schedule, ScheduleError, Var};

/// With less of an extent, staging saves too few reads.
const SMALLEST_EXTENT: i64 = 4;
/// The threads along each side of a workgroup.
const SQUARE: [i64; 2] = [16, 16];
const DEPTH: i64 = 16;
/// A large GPU has about this many multiprocessors, and tiles shrink until each has one.
const FEWEST_TILES: i64 = 128;

/// A product that is worth tiling, with the extents that are assumed for its batch, rows and columns.
fn tiled(compute: &Compute) -> Option<(Product, [i64; 3])> {
    let product = Product::of(compute)?;
    let extents = [0, 1, 2].map(|group| count(&product.pick(group, &compute.axes)));
    let least = extents[1].min(extents[2]).min(count(&compute.reduce_axes));
    (least >= SMALLEST_EXTENT && extents[0] > 0).then_some((product, extents))
}

/// The threads that it would have with tiles of a good size, if it is a product that is tiled.
pub(super) fn threads(compute: &Compute) -> Option<i64> {
    tiled(compute)
        .map(|(_, extents)| tiles(extents, [2, 2]).saturating_mul(SQUARE[0] * SQUARE[1]) / 4)
}

fn tiles([batch, rows, columns]: [i64; 3], registers: [i64; 2]) -> i64 {
    let along = |extent: i64, side: usize| (extent - 1) / (SQUARE[side] * registers[side]) + 1;
    batch.saturating_mul(along(rows, 0)).saturating_mul(along(columns, 1))
}

/// The most rows and columns for a thread that neither leave a GPU idle nor compute much padding.
/// Threads next to each other take other columns, so more of those would collide in shared memory.
fn registers(extents: [i64; 3]) -> [i64; 2] {
    let fits = |registers: &[i64; 2]| {
        let wastes = |side: usize| {
            let (extent, tile) = (extents[1 + side], SQUARE[side] * registers[side]);
            registers[side] > 1 && (tile - 1 - (extent - 1) % tile) * 3 > extent
        };
        !wastes(0) && !wastes(1)
    };
    let candidates = [[8, 4], [4, 4], [4, 2], [2, 4], [2, 2], [1, 4], [4, 1], [1, 2], [2, 1]];
    let mut fitting = candidates.into_iter().filter(fits);
    let busy = fitting.find(|own| tiles(extents, *own) >= FEWEST_TILES * (1 + own[0] / 8));
    busy.or(Some([2, 2]).filter(fits)).unwrap_or([1, 1])
}

pub(super) fn try_schedule(
    schedule: &mut Schedule,
    position: usize,
    target: &GpuTarget,
    sizes: &Sizes,
) -> Result<(), ScheduleError> {
    let Some(compute) = schedule.stages[position].compute().cloned() else { return Ok(()) };
    let Some((product, extents)) = tiled(&compute) else { return Ok(()) };
    let (square, registers) =
        (sizes.square.unwrap_or(SQUARE), sizes.registers.unwrap_or(registers(extents)));
    let [rows, columns] = [0, 1].map(|side| square[side] * registers[side]);
    let slab_bytes =
        |depth: i64| depth * (rows + columns + 8) * compute.results[0].dtype().size().max(4) as i64;
    let is_shallow = count(&compute.reduce_axes) <= DEPTH / 2;
    let halved = is_shallow || slab_bytes(DEPTH) > target.shared_bytes;
    let depth = sizes.depth.unwrap_or(if halved { DEPTH / 2 } else { DEPTH });

    let name = compute.results[0].name();
    let epilogue = epilogue(schedule, position, &compute);
    let sums = schedule.stage(name).as_product([rows, columns, depth])?.name().to_owned();
    let factors = [position, position + 1].map(|own| schedule.stages[own].name().to_owned());
    if epilogue.is_some() {
        schedule.stage(name).inline()?;
    }
    let axes =
        epilogue.map_or_else(|| Ok(schedule.loops_of(name)?.axes), Ok::<_, ScheduleError>)?;

    let groups = [0, 1, 2].map(|group| product.pick(group, &axes));
    let groups = groups.map(|mut own| {
        own.retain(|axis| *axis.extent() != Index::ONE);
        own
    });
    put_first(schedule, &groups.concat())?;
    let (mut workgroups, mut threads, mut own) = (Vec::new(), Vec::new(), Vec::new());
    workgroups.extend(fuse_all(schedule, &groups[0])?);
    for side in 0..2 {
        let all = fuse_all(schedule, &groups[1 + side])?.expect("a product has rows and columns");
        let [blocks, within] = schedule.split(&all, registers[side])?;
        let [tile, thread] = schedule.split(&blocks, square[side])?;
        workgroups.push(tile);
        threads.push(thread);
        own.push(within);
    }
    put_first(schedule, &[&workgroups[..], &threads, &own].concat())?;
    workgroups.iter().try_for_each(|axis| schedule.bind(axis, Binding::Workgroups))?;
    threads.iter().try_for_each(|axis| schedule.bind(axis, Binding::Threads))?;
    own.iter().try_for_each(|axis| schedule.unroll(axis))?;

    schedule.compute_at(&sums, &threads[1])?;
    let loops = schedule.loops_of(&sums)?;
    let [slabs, step] = schedule.split(&loops.terms[0], depth)?;
    schedule.reorder([&slabs, &step].into_iter().chain(&loops.axes[1..]))?;
    loops.axes[1..].iter().try_for_each(|axis| schedule.unroll(axis))?;
    for (side, factor) in factors.iter().enumerate() {
        let innermost = proper(&compute.reduce_axes).next_back();
        let across = &compute.axes[product.groups[1 + side][product.groups[1 + side].len() - 1]];
        let reads = product.factors[side].reads();
        let step_along = |axis: &Var| {
            let steps = reads.iter().filter_map(|(source, at)| source.offset(at).linear_in(axis));
            steps.filter_map(|(step, _)| step.as_const()).filter(|&step| step > 0).min()
        };
        let is_along_depth =
            innermost.and_then(step_along) == Some(1) && !matches!(step_along(across), Some(1 | 2));
        stage_tile(schedule, factor, &slabs, if is_along_depth { 1 } else { 2 })?;
    }
    Ok(())
}

/// If one map is all that reads the product, each element at its own place, then the loop of that
/// map for each of the product's axes.
fn epilogue(schedule: &Schedule, position: usize, product: &Compute) -> Option<Vec<Loop>> {
    let result = &product.results[0];
    let mut readers = schedule.stages[position + 1..].iter().filter(|own| own.reads_from(result));
    let reader =
        readers.next().filter(|_| readers.next().is_none() && !schedule.is_output(position))?;
    untouched(schedule, reader.name())?;
    let map = reader.compute().filter(|own| own.as_element().is_some())?;
    let mut reads =
        map.reads().into_iter().filter(|(source, _)| source == result).map(|(_, at)| at);
    let at = reads.next()?;
    let is_unit = |axis: &Var| extent(axis) == Index::ONE;
    let follower = |(own, at): (&Var, &Index)| match is_unit(own) {
        true => Some(own.clone()),
        false => at.as_var().filter(|axis| extent(axis) == extent(own)).cloned(),
    };
    let followers: Vec<Var> = product.axes.iter().zip(&at).map(follower).collect::<Option<_>>()?;
    let is_one_to_one = proper(&map.axes).all(|axis| followers.contains(axis))
        && proper(&map.axes).count() == proper(&followers).count();
    (reads.all(|other| other == at) && is_one_to_one)
        .then(|| followers.iter().map(|axis| Loop::over(reader.name(), axis)).collect())
}
