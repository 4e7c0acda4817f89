//! Where each element is read often, a block of the image is first copied, with its borders and only a few
//! of its channels. The copy stays in the first-level cache, and needs no masks.

use te::schedules::{estimate, parallelize};
use te::{Loop, ScheduleError};
use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

use crate::implementations::convolution::Shapes;

/// The most results that a block has down and across, and its most channels.
const HEIGHT: i64 = 14;
const WIDTH: i64 = 56;
const CHANNELS: i64 = 32;
/// Fewer blocks than this would leave threads idle, so they get half the channels.
const ENOUGH_BLOCKS: i64 = 16;
/// The longest row of a window whose masks fit in the registers.
const MOST_MASKED_CELLS: i64 = 5;
/// Pixels that lie a multiple of this many bytes apart compete for two of the cache's sets, or one.
const CLASHING_PITCH: i64 = 2048;
/// A larger image comes from so far that it is better read in order, if masks allow.
const NEAR_BYTES: i64 = 2 << 20;

/// The results that a block has along each of the last spatial axes.
fn sides(spatial_rank: usize) -> Vec<i64> {
    if spatial_rank == 1 { vec![HEIGHT * WIDTH] } else { vec![HEIGHT, WIDTH] }
}

/// Whether each element of a block would be read often enough.
pub(super) fn repay_copying(shapes: &Shapes, dtype: DType) -> bool {
    let sides = sides(shapes.windows.len()).into_iter().rev().chain(std::iter::repeat(1));
    let reads_along = |((window, places), side): ((&Window, &Dim), i64)| {
        let (results, cells) = (estimate(places).min(side) as f64, estimate(&window.size) as f64);
        let last = (results - 1.0) * window.stride as f64 + (cells - 1.0) * window.dilation as f64;
        results * cells / (last + 1.0)
    };
    let reads: f64 =
        shapes.windows.iter().zip(&shapes.places).rev().zip(sides).map(reads_along).product();
    let row = estimate(&shapes.windows[shapes.windows.len() - 1].size);
    let pitch = shapes.groups.saturating_mul(dtype.size() as i64);
    let bytes = estimate(&shapes.places.iter().product()).saturating_mul(pitch);
    let fewest_reads = if pitch % CLASHING_PITCH == 0 { 2.5 } else { 8.0 };
    if row > MOST_MASKED_CELLS {
        reads >= 1.0
    } else {
        reads >= fewest_reads && bytes <= NEAR_BYTES
    }
}

/// How many channels a block has.
pub(super) fn channels(shapes: &Shapes) -> i64 {
    let sides = sides(shapes.places.len()).into_iter().rev().chain(std::iter::repeat(1));
    let parts = shapes.places.iter().rev().zip(sides).map(|(places, side)| places.ceil_div(side));
    let blocks = parts.product::<Dim>() * Dim::from(shapes.groups).ceil_div(CHANNELS);
    if estimate(&blocks) < ENOUGH_BLOCKS { CHANNELS / 2 } else { CHANNELS }
}

/// Makes a task of each block. The last two `loops` go across the groups of `neighbours` and the vectors
/// of channels, of which a block has `vectors`. Gives the loop over the blocks, and the innermost in one.
pub(super) fn cut(
    kernel: &mut Anchored,
    mut loops: Vec<Loop>,
    neighbours: i64,
    vectors: i64,
) -> Result<[Loop; 2], ScheduleError> {
    let mut sides = sides(loops.len() - 2);
    let across = sides.len() - 1;
    sides[across] /= neighbours;
    sides.push(vectors);
    let (first, mut within) = (loops.len() - sides.len(), Vec::new());
    for (axis, most) in loops[first..].iter_mut().zip(sides) {
        // Blocks of nearly one size end together on several threads.
        let parts = axis.extent().ceil_div(most).maximum(1).as_const();
        let side = parts.map_or(most, |parts| estimate(&axis.extent().ceil_div(parts)).max(1));
        let [blocks, inner] = kernel.split(axis, side)?;
        *axis = blocks;
        within.push(inner);
    }
    kernel.reorder(loops.iter().chain(&within))?;
    let loops = parallelize(kernel, loops, HEIGHT * WIDTH * CHANNELS)?;
    Ok([&loops, &within].map(|nest| nest[nest.len() - 1].clone()))
}

/// Starts each `block` with its copies. The cells of the weights would clash as the pixels do.
pub(super) fn copy_at(kernel: &mut Anchored, block: &Loop) -> Result<(), ScheduleError> {
    for name in ["padded", "weights"] {
        let copy = kernel.own_loops(name)?;
        kernel.compute_at(&copy.stage, block)?;
        kernel.vectorize(&copy.axes[copy.axes.len() - 1])?;
    }
    Ok(())
}
