//! Convolution with too few channels in a group to fill a vector. The channels stay first, and the
//! vectors run along the rows of the image.

use te::schedules::estimate;
use te::{Reducer, Target};
use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

use super::convolution::Shapes;

/// Elements that lie further apart take longer to load than to multiply.
const LONGEST_STRIDE: i64 = 2;

attributes! {
    /// The convolution without padding of `(batch, group, input, place...)` with
    /// `(group, input, cell..., output)`, as `(batch, group, output, place...)`.
    pub struct RowConv = "kernel.conv_rows" {
        /// One for each spatial axis.
        strides: Vec<i64>,
        /// One for each spatial axis.
        dilation: Vec<i64>,
    }
}

impl RowConv {
    /// Whether rows fill enough more of a vector than channels do to repay two transposes.
    pub(super) fn suits(shapes: &Shapes, target: &Target) -> bool {
        let last = shapes.windows.len() - 1;
        let (outputs, stride) = (estimate(&shapes.outputs), shapes.windows[last].stride);
        let filled = estimate(&shapes.places[last]).min(target.lanes());
        stride <= LONGEST_STRIDE && 2 * outputs <= filled && shapes.cells() != Dim::ONE
    }

    /// Of a channels-first image and a weight in `OIHW` order.
    pub(super) fn apply<'f>(x: Value<'f>, weight: Value<'f>, shapes: &Shapes) -> Value<'f> {
        let (strides, dilation, _) = Window::attributes(&shapes.windows);
        let by_group = |channels: &Dim| [shapes.groups.into(), channels.clone()];
        let x = shapes.padded(x, true).split_axis(1, &by_group(&shapes.inputs));
        let weight = weight.split_axis(0, &by_group(&shapes.outputs)).move_axis(1, -1);
        x.apply_with(RowConv { strides, dilation }, &[weight]).merge_axes(1, 2)
    }

    fn windows(&self, weight: &[Dim]) -> Result<Vec<Window>, TypeError> {
        Window::for_each_axis(&weight[2..weight.len() - 1], &self.strides, &self.dilation, &[])
    }
}

impl Operator for RowConv {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, weight] = solver.tensors()?;
        let mut result = x.with_extent(2, &weight.shape[weight.rank() - 1]);
        for (window, axis) in self.windows(&weight.shape)?.iter().zip(3..) {
            result.shape[axis] = window.count(&x.shape[axis], false);
        }
        Ok(result.into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, weight, out) = (&operands[0], &operands[1], &results[0]);
        let (windows, terms) =
            (self.windows(weight.shape())?, &weight.shape()[1..weight.rank() - 1]);
        let sum = te::reduce("sum", &out.shape, out.dtype, Reducer::Sum, terms, |i, r| {
            let places = windows.iter().zip(&i[3..]).zip(&r[1..]);
            let source: Vec<Dim> =
                places.map(|((window, place), cell)| window.source(place, cell)).collect();
            x.at(&[&i[..2], &r[..1], &source].concat())
                * weight.at(&[&i[1..2], r, &i[2..3]].concat())
        });
        each("conv", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }
}
