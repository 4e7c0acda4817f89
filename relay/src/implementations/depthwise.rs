//! Convolution of each channel by itself. The window is written out, so that neighbouring results
//! share their loads, and the padding is masks.

use te::schedules::{estimate, parallelize};
use te::{ScheduleError, Target};

use super::convolution::Shapes;
use super::panels::{axis, loops};
use crate::ops::Window;
use crate::ops::prelude::*;

/// The largest window that is written out.
const MOST_CELLS: i64 = 81;
/// How many neighbours are computed together, in order of preference.
const NEIGHBOURS: [i64; 5] = [4, 7, 5, 6, 3];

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

impl Depthwise {
    pub(super) fn suits(shapes: &Shapes) -> bool {
        shapes.cells().as_const().is_some_and(|cells| cells <= MOST_CELLS)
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
        each("depthwise", &results[0], |i| {
            let channel = &i[if self.channels_first { 1 } else { i.len() - 1 }];
            let zero = Expr::constant(Scalar::from_i64(weight.dtype(), 0));
            (0..estimate(&sizes.iter().product())).fold(zero, |sum, number| {
                let mut cell = Dim::from(number).unflatten(sizes);
                let (mut source, mut inside) = (i.to_vec(), Vec::new());
                for ((window, cell), axis) in
                    windows.iter().zip(&cell).zip(self.first_spatial_axis()..)
                {
                    source[axis] = window.source(&i[axis], cell);
                    inside.extend([source[axis].clone(), &x.shape()[axis] - 1 - &source[axis]]);
                }
                cell.push(channel.clone());
                let element = x.at(&source);
                let element =
                    Expr::guard(&inside, element.clone(), element.literal(0.0)).cast(sum.dtype());
                if sum.dtype().is_float() {
                    element.mul_add(weight.at(&cell), sum)
                } else {
                    element * weight.at(&cell) + sum
                }
            })
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, _: &Target) -> Result<(), ScheduleError> {
        let (stage, shape) = (kernel.output(), kernel.shape());
        let (last, across) = (shape.len() - 1, shape.len() - 2);
        let divides = |count: &i64| shape[across].exact_div(*count).is_some();
        let neighbours = NEIGHBOURS.into_iter().find(divides).unwrap_or(NEIGHBOURS[0]);
        let inner = [axis(last), format!("{}i", axis(across))];
        kernel
            .stage(&stage)
            .split(&axis(across), neighbours)?
            .vectorize(&inner[0])?
            .unroll(&inner[1])?;
        // Along a row the masks differ from vector to vector, so those are best written out inside.
        if !self.channels_first {
            kernel.stage(&stage).reorder(&inner)?;
        }
        let mut outer = loops(&shape, 0..across);
        let mut operations = kernel.operations(&stage) as i64 * estimate(&shape[last]);
        if self.strides.len() == 1 {
            outer.push((format!("{}o", axis(across)), shape[across].ceil_div(neighbours)));
            operations *= neighbours;
        } else {
            operations *= estimate(&shape[across]);
        }
        parallelize(kernel, &stage, &outer, operations).map(drop)
    }
}
