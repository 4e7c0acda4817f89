//! Convolution of each channel by itself, a few neighbouring results at a time, which share their
//! loads. A small window is written out, and a larger one is a loop over its rows.

use te::schedules::{estimate, parallelize};
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

use super::convolution::Shapes;
use super::tiling::{passing, sum_in_registers};

/// The largest window that is written out.
const MOST_CELLS: i64 = 9;
/// The longest row of a larger window whose padding is masks. A longer one takes a padded copy.
const MOST_MASKED_CELLS: i64 = 5;
/// The longest row of a larger window that is written out.
const MOST_CELLS_IN_ROW: i64 = 32;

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
    }
}

/// Whether an operator's schedule also works on a few rows, inside the product that follows it.
pub(crate) fn can_feed(op: &Op) -> bool {
    op.downcast_ref::<Depthwise>().is_some_and(|own| !own.channels_first)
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
        let row = shapes.windows.last().and_then(|window| window.size.as_const());
        let is_narrow = row.is_some_and(|cells| cells <= MOST_MASKED_CELLS);
        let (x, padding) = match Self::is_small(&shapes.cells()) || is_narrow {
            true => (x, padding),
            false => (shapes.padded(x, channels_first), Vec::new()),
        };
        x.apply_with(
            Depthwise { strides, dilation, padding, channels_first },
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
        let factors = |i: &[Dim], cell: &[Dim]| {
            let (mut source, mut inside) = (i.to_vec(), Vec::new());
            for ((window, cell), axis) in windows.iter().zip(cell).zip(self.first_spatial_axis()..)
            {
                source[axis] = window.source(&i[axis], cell);
                inside.extend([source[axis].clone(), &x.shape()[axis] - 1 - &source[axis]]);
            }
            let channel = &i[if self.channels_first { 1 } else { i.len() - 1 }];
            let element = x.at(&source);
            let inside = if self.padding.is_empty() { &[] } else { &inside[..] };
            let element = Expr::guard(inside, element.clone(), element.literal(0.0));
            let weight = weight.at(&[cell, std::slice::from_ref(channel)].concat());
            (element.cast(weight.dtype()), weight)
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

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        if self.channels_first { along_rows(kernel) } else { along_channels(kernel, target) }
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
    kernel.vectorize(&outer[last])?;
    kernel.unroll(&neighbour)?;
    outer.splice(down.., [groups]);
    let operations = kernel.operations(&stage) as i64 * estimate(&shape[last]) * neighbours;
    parallelize(kernel, outer, operations).map(drop)
}

fn along_channels(kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
    let (sum, shape, (weights, weight)) =
        (kernel.own_loops("sum")?, kernel.shape(), kernel.operand(1));
    let (last, across, sizes) = (shape.len() - 1, shape.len() - 2, &weight[..weight.len() - 1]);
    // Each neighbour takes a register for its sum and one for its element.
    let mut fitting = (5..=8).rev().filter(|count| 2 * count < target.registers());
    let neighbours = fitting.find(|count| shape[across].exact_div(*count).is_some());
    let neighbours = neighbours.unwrap_or(7);
    let mut outer = kernel.output_loops()?.axes;
    let [groups, neighbour] = kernel.split(&outer[across], neighbours)?;
    let [vectors, lanes] = kernel.split(&outer[last], target.lanes())?;
    kernel.reorder([&vectors, &neighbour, &lanes])?;
    kernel.unroll(&neighbour)?;
    kernel.vectorize(&lanes)?;
    outer.splice(across.., [groups]);
    let cells: Dim = sizes.iter().product();
    let outer = parallelize(kernel, outer, estimate(&(&cells * &shape[last] * neighbours)))?;
    // Each neighbour is a short stream of its own, which the processor does not foresee.
    let own = [kernel.operand(0).0, kernel.output()];
    for image in passing(kernel, &weights, target).iter().filter(|name| own.contains(name)) {
        kernel.prefetch(&vectors, image, &outer[across])?;
    }
    sum_in_registers(kernel, &sum, &vectors, across, last)?;
    let unrolled = match sizes[sizes.len() - 1].as_const() {
        _ if Depthwise::is_small(&cells) => 0,
        Some(..=MOST_CELLS_IN_ROW) => sizes.len() - 1,
        _ => sizes.len(),
    };
    sum.terms[unrolled..].iter().try_for_each(|term| kernel.unroll(term))
}
