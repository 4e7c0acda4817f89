//! Convolution of each channel by itself, a few neighbouring results at a time, which share their
//! loads. A small window is written out, and a larger one is a loop over its rows.

mod blocks;

use te::schedules::{estimate, parallelize};
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

use super::borders::Bordered;
use super::convolution::Shapes;
use super::tiling::{passing, sum_in_registers};

/// The largest window that is written out.
const MOST_CELLS: i64 = 9;
/// The longest row of a larger window that is written out.
const MOST_CELLS_IN_ROW: i64 = 32;
/// Windows that lie a multiple of this many bytes apart evict each other's lines before the second half is read.
const EVICTING_PITCH: i64 = 1024;

attributes! {
    /// The convolution of `(batch, place..., channel)` with `(cell..., channel)`.
    pub struct Depthwise = "kernel.depthwise" {
        /// One for each spatial axis.
        strides: Vec<i64>,
        /// One for each spatial axis.
        dilation: Vec<i64>,
        /// Before each spatial axis, then after each.
        padding: Vec<Dim>,
        /// Whether the input and the result are `(batch, channel, place...)` instead.
        channels_first: bool,
        /// The channels of a block, if it reads copies of those.
        block: Option<i64>,
    }
}

/// Whether an operator's schedule also works on a few rows, inside the product that follows it.
pub(crate) fn can_feed(op: &Op) -> bool {
    op.downcast_ref::<Depthwise>().is_some_and(|own| !own.channels_first && own.block.is_none())
}

impl Depthwise {
    pub(super) fn is_small(cells: &Dim) -> bool {
        cells.as_const().is_some_and(|cells| cells <= MOST_CELLS)
    }

    /// The weight is in `OIHW` order.
    pub(super) fn apply<'f>(
        x: Value<'f>,
        weight: Value<'f>,
        shapes: &Shapes,
        channels_first: bool,
        dtype: DType,
    ) -> Value<'f> {
        let (strides, dilation, padding) = Window::attributes(&shapes.windows);
        let is_copied = !channels_first && blocks::repay_copying(shapes, x.dtype());
        let block = is_copied.then(|| blocks::channels(shapes));
        x.apply_with(
            Depthwise { strides, dilation, padding, channels_first, block },
            &[weight.cast(dtype).squeeze(1).move_axis(0, -1)],
        )
    }

    fn windows(&self, weight: &[Dim]) -> Result<Vec<Window>, TypeError> {
        Window::for_each_axis(
            &weight[..self.strides.len()],
            &self.strides,
            &self.dilation,
            &self.padding,
        )
    }

    fn first_spatial_axis(&self) -> usize {
        if self.channels_first { 2 } else { 1 }
    }
}

impl Operator for Depthwise {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, weight] = solver.tensors()?;
        let mut result = x.with_dtype(weight.dtype);
        for (window, axis) in self.windows(&weight.shape)?.iter().zip(self.first_spatial_axis()..) {
            result.shape[axis] = window.count(&x.shape[axis], false);
        }
        Ok(result.into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, weight) = (&operands[0], &operands[1]);
        let (windows, sizes) =
            (self.windows(weight.shape())?, &weight.shape()[..self.strides.len()]);
        let first = self.first_spatial_axis();
        let image = Bordered { image: x, windows: &windows, first };
        let copies = self.block.map(|_| {
            let weights = te::compute("weights", weight.shape(), weight.dtype(), |i| weight.at(i));
            (image.copy(weight.dtype()), weights)
        });
        let factors = |i: &[Dim], cell: &[Dim]| {
            let mut source = i.to_vec();
            for ((window, cell), axis) in windows.iter().zip(cell).zip(first..) {
                source[axis] = window.source(&i[axis], cell);
            }
            let channel = &i[if self.channels_first { 1 } else { i.len() - 1 }];
            let cell = [cell, std::slice::from_ref(channel)].concat();
            match &copies {
                None => (image.at(&source).cast(weight.dtype()), weight.at(&cell)),
                Some((padded, weights)) => (padded.at(&image.in_copy(&source)), weights.at(&cell)),
            }
        };
        let (out, cells) = (&results[0], sizes.iter().product());
        if !self.channels_first {
            let sum = te::reduce("sum", &out.shape, out.dtype, Reducer::Sum, sizes, |i, r| {
                let (element, weight) = factors(i, r);
                element * weight
            });
            return each("depthwise", out, |i| sum.at(i));
        }
        each("depthwise", out, |i| {
            let zero = Expr::constant(Scalar::from_i64(out.dtype, 0));
            (0..estimate(&cells)).fold(zero, |sum, number| {
                let (element, weight) = factors(i, &Dim::from(number).unflatten(sizes));
                if out.dtype.is_float() {
                    element.mul_add(weight, sum)
                } else {
                    element * weight + sum
                }
            })
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn access(&self, operand: usize) -> Access {
        if operand == 0 { Access::Repeated } else { Access::Stored }
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        match self.channels_first {
            true => along_rows(kernel),
            false => along_channels(self, kernel, target),
        }
    }
}

/// The schedule for channels that come first. The neighbours lie above one another.
fn along_rows(kernel: &mut Anchored) -> Result<(), ScheduleError> {
    let (stage, shape) = (kernel.output(), kernel.shape());
    let (last, down) = (shape.len() - 1, shape.len() - 2);
    let divides = |count: &i64| shape[down].exact_div(*count).is_some();
    let neighbours = [4, 7, 5, 6, 3].into_iter().find(divides).unwrap_or(4);
    let mut outer = kernel.output_loops()?.axes;
    let [groups, neighbour] = kernel.split(&outer[down], neighbours)?;
    kernel.reorder([&outer[last], &neighbour])?;
    kernel.vectorize(&outer[last])?;
    kernel.unroll(&neighbour)?;
    outer.splice(down.., [groups]);
    let operations = kernel.operations(&stage) as i64 * estimate(&shape[last]) * neighbours;
    parallelize(kernel, outer, operations).map(drop)
}

fn along_channels(
    op: &Depthwise,
    kernel: &mut Anchored,
    target: &Target,
) -> Result<(), ScheduleError> {
    let (sum, shape, (weights, weight)) =
        (kernel.own_loops("sum")?, kernel.shape(), kernel.operand(1));
    let (last, across, sizes) = (shape.len() - 1, shape.len() - 2, &weight[..weight.len() - 1]);
    // Each neighbour takes a register for its sum and one for its element.
    let mut fitting = (5..=8).rev().filter(|count| 2 * count < target.registers());
    let neighbours = fitting.find(|count| shape[across].exact_div(*count).is_some());
    let pitch = &shape[last] * (op.strides[across - 1] * 4);
    let takes_lines = op.block.is_none()
        && !target.vector_fills_cache_line()
        && target.has_fused_multiply_add()
        && pitch.exact_div(EVICTING_PITCH).is_some();
    let (neighbours, channels) = match takes_lines {
        true => (4, 2 * target.lanes()),
        false => (neighbours.unwrap_or(7), target.lanes()),
    };
    let mut outer = kernel.output_loops()?.axes;
    let [groups, neighbour] = kernel.split(&outer[across], neighbours)?;
    let [vectors, lanes] = kernel.split(&outer[last], channels)?;
    kernel.reorder([&vectors, &neighbour, &lanes])?;
    kernel.unroll(&neighbour)?;
    kernel.vectorize(&lanes)?;
    outer.splice(across.., [groups]);
    let cells: Dim = sizes.iter().product();
    if let Some(block) = op.block {
        outer.push(vectors);
        let [block, vectors] = blocks::cut(kernel, outer, neighbours, block / channels)?;
        sum_in_registers(kernel, &sum, &vectors, across, last)?;
        blocks::copy_at(kernel, &block)?;
    } else {
        let outer = parallelize(kernel, outer, estimate(&(&cells * &shape[last] * neighbours)))?;
        // Each neighbour is a short stream of its own, which the processor does not foresee.
        let own = [kernel.operand(0).0, kernel.output()];
        for image in passing(kernel, &weights, target)
            .iter()
            .filter(|name| !takes_lines && own.contains(name))
        {
            kernel.prefetch(&vectors, image, &outer[across])?;
        }
        sum_in_registers(kernel, &sum, &vectors, across, last)?;
    }
    let unrolled = match sizes[sizes.len() - 1].as_const() {
        _ if Depthwise::is_small(&cells) => 0,
        Some(..=MOST_CELLS_IN_ROW) => sizes.len() - 1,
        _ => sizes.len(),
    };
    sum.terms[unrolled..].iter().try_for_each(|term| kernel.unroll(term))
}
