//! Transposed convolution as a product and an overlapping sum.
//!
//! A pointwise convolution gives each place of the input its whole patch of results. Each result then
//! adds up the patches that cover it, so it reads nothing that its window does not hold.

use te::schedules::{accumulate_in_registers, estimate, parallelize};
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{ConvTranspose, Convolution, Window, inside};

use super::convolution::{channels_last, fastest};
use crate::selection::Selection;

/// With more phases of the strides than this, their sums are not kept in registers together.
const MOST_PHASES: i64 = 9;
/// The loops over the patches are written out if that makes no more loads than this.
const MOST_LOADS: i64 = 64;

pub(super) fn apply(
    op: &ConvTranspose,
    selection: &mut Selection,
    operands: &[NodeId],
    windows: &[Window],
) -> Built {
    let [x, weight] = [0, 1].map(|position| selection.tensor_type(operands[position]));
    let (rank, dtype) = (windows.len(), op.out_dtype.unwrap_or(x.dtype));
    let patch = [&[op.groups.into()], &weight.shape[2..], &weight.shape[1..2]].concat();
    let filters = selection.builder().compose(&operands[1..], |_, [weight]| {
        let inputs = weight.dim(0).floor_div(op.groups);
        let order: Vec<usize> = [0].into_iter().chain(3..rank + 3).chain([2, 1]).collect();
        let by_cell =
            weight.cast(dtype).split_axis(0, &[op.groups.into(), inputs]).transpose(&order);
        by_cell.merge_axes(0, rank + 2).along(0, rank + 2)
    })?;
    let Some(filters) = filters else { return Ok(None) };
    let point = Window::for_each_axis(&vec![Dim::ONE; rank], &[], &[], &[])?;
    let pointwise = Convolution {
        out_dtype: Some(dtype.arithmetic()).filter(|&wide| wide != dtype),
        ..Convolution::sliding(&point, op.groups)?
    };
    let data = selection.builder().cast(operands[0], dtype)?;
    let (patches, order) =
        (fastest(pointwise, selection, [data, filters])?, channels_last(x.rank()));
    let held = selection.transposed(patches, &order)?;
    let (strides, dilation, padding) = Window::attributes(windows);
    let result = selection.builder().compose(&[held], |_, [patches]| {
        let sum =
            OverlapAdd { strides, dilation, padding, output_padding: op.output_padding.clone() };
        patches.split_axis(rank + 1, &patch).apply(sum).merge_axes(rank + 1, 2).cast(dtype)
    })?;
    result.map(|result| selection.restored(result, &order)).transpose()
}

attributes! {
    /// Adds up the patches `(batch, place..., group, cell..., output)`, as `(batch, place..., group,
    /// output)`.
    pub struct OverlapAdd = "kernel.overlap_add" {
        /// One for each spatial axis.
        strides: Vec<i64>,
        /// One for each spatial axis.
        dilation: Vec<i64>,
        /// Cut from before each spatial axis, then from after each.
        padding: Vec<Dim>,
        /// Added after each spatial axis.
        output_padding: Vec<Dim>,
    }
}

impl OverlapAdd {
    fn windows(&self, patches: &[Dim]) -> Result<Vec<Window>, TypeError> {
        let sizes = &patches[self.strides.len() + 2..patches.len() - 1];
        Window::for_each_axis(sizes, &self.strides, &self.dilation, &self.padding)
    }
}

impl Operator for OverlapAdd {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [patches] = solver.tensors()?;
        let mut shape = vec![patches.shape[0].clone()];
        for (axis, window) in self.windows(&patches.shape)?.iter().enumerate() {
            shape.push(
                window.transposed_count(&patches.shape[axis + 1]) + &self.output_padding[axis],
            );
        }
        shape.extend([shape.len(), patches.rank() - 1].map(|axis| patches.shape[axis].clone()));
        Ok(patches.with_shape(shape).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (patches, out) = (&operands[0], &results[0]);
        let (windows, rank) = (self.windows(patches.shape())?, self.strides.len());
        let taps: Vec<Dim> = windows.iter().map(Window::taps).collect();
        let sum = te::reduce("sum", &out.shape, out.dtype, Reducer::Sum, &taps, |i, r| {
            let reached: Vec<[Dim; 3]> =
                (0..rank).map(|axis| windows[axis].reaching(&i[axis + 1], &r[axis])).collect();
            let [places, cells, exists] = [0, 1, 2]
                .map(|part| reached.iter().map(|own| own[part].clone()).collect::<Vec<_>>());
            let term =
                patches
                    .at(&[&i[..1], &places, &i[rank + 1..=rank + 1], &cells, &i[rank + 2..]]
                        .concat());
            let conditions = [exists, inside(&places, &patches.shape()[1..])].concat();
            Expr::guard(&conditions, term.clone(), term.literal(0.0))
        });
        each("overlap_add", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (axes, sum) = (kernel.output_loops()?.axes, kernel.own_loops("sum")?);
        let (shape, (_, patches)) = (kernel.shape(), kernel.operand(0));
        let windows = self.windows(&patches).expect("the compute has the same windows");
        // With a place for each phase written out, it is known which cells reach it.
        let (rank, phases) =
            (windows.len(), self.strides.iter().copied().fold(1, i64::saturating_mul));
        let together = |stride: i64| if phases <= MOST_PHASES { stride } else { 1 };
        let (mut outer, mut inner) = (axes[..1].to_vec(), Vec::new());
        for (axis, &stride) in axes[1..].iter().zip(&self.strides) {
            let [places, phase] = kernel.split(axis, together(stride))?;
            outer.push(places);
            inner.push(phase);
        }
        let (group, output) = (rank + 1, rank + 2);
        let [vectors, lanes] = kernel.split(&axes[output], target.lanes())?;
        kernel.reorder(outer.iter().chain([&axes[group], &vectors]).chain(&inner))?;
        kernel.vectorize(&lanes)?;
        inner.iter().try_for_each(|phase| kernel.unroll(phase))?;

        let taps: Dim = windows.iter().map(Window::taps).product();
        let loads = &taps * together(phases);
        let operations =
            estimate(&(&loads * &shape[group] * shape[output].maximum(target.lanes())));
        let outer = parallelize(kernel, outer, operations)?;
        kernel.specialize(&outer[rank])?;
        kernel.compute_at(&sum.stage, &vectors)?;
        accumulate_in_registers(kernel, &sum.axes[1..=rank], &sum.axes[output])?;
        if loads.as_const().is_some_and(|loads| loads <= MOST_LOADS) {
            sum.terms[..rank].iter().try_for_each(|tap| kernel.unroll(tap))?;
        }
        Ok(())
    }
}
