//! Transposed convolution as an ordinary one.
//!
//! The results at each phase of the stride are a convolution with every stride-th cell, so all the
//! phases are one convolution with that many times the channels, and no product is with a zero.

use super::convolution::{channels_last, convolution};
use crate::ops::prelude::*;
use crate::ops::{ConvTranspose, Convolution, Window};

pub(crate) fn transposed_convolution(
    op: &ConvTranspose,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    let [x, weight] = [0, 1].map(|position| selection.tensor_type(operands[position]));
    let windows = op.windows(&weight.shape)?;
    // A kernel that the stride does not divide is filled up with zeros, which spread infinities.
    let may_fill = selection.may_regroup() || !op.out_dtype.unwrap_or(x.dtype).is_float();
    let has_phases = |window: &Window| {
        window.stride == 1
            || (window.dilation == 1
                && (may_fill || window.size.exact_div(window.stride).is_some()))
    };
    let axes = windows.iter().zip(&x.shape[2..]).zip(&op.output_padding);
    let axes: Vec<Axis> =
        axes.map(|((window, extent), extra)| Axis::new(window, extent, extra)).collect();
    if !windows.iter().all(has_phases)
        || [&x, &weight].iter().any(|operand| operand.size() == Dim::ZERO)
    {
        return Ok(None);
    }

    let filters = selection
        .builder()
        .formula(&operands[1..], |_, [weight]| filters(weight, op.groups, &windows))?;
    let Some(filters) = filters else { return Ok(None) };
    let sliding: Vec<Window> = axes.iter().map(|axis| axis.sliding.clone()).collect();
    let plain =
        Convolution { out_dtype: op.out_dtype, ..Convolution::sliding(&sliding, op.groups)? };
    let phases = match convolution(&plain, selection, &[operands[0], filters])? {
        Some(implemented) => implemented,
        None => selection.builder().call(plain, &[operands[0], filters])?,
    };
    if windows.iter().zip(&axes).all(|(window, axis)| window.stride == 1 && axis.start == Dim::ZERO)
        && axes.iter().map(|axis| &axis.extent).eq(&selection.tensor_type(phases).shape[2..])
    {
        return Ok(Some(phases));
    }
    let order = channels_last(x.rank());
    let held = selection.transposed(phases, &order)?;
    let result = selection.builder().formula(&[held], |_, [phases]| {
        let whole = interleaved(phases, op.groups, &weight.shape[1], &windows);
        axes.iter().zip(1..).fold(whole, |whole, (own, axis)| {
            whole.slice(axis, &own.start, &own.start + &own.extent)
        })
    })?;
    result.map(|result| selection.restored(result, &order)).transpose()
}

/// One spatial axis of the ordinary convolution.
struct Axis {
    sliding: Window,
    /// The part of its interleaved phases that is the result.
    start: Dim,
    extent: Dim,
}

impl Axis {
    fn new(window: &Window, input: &Dim, output_padding: &Dim) -> Axis {
        let extent = window.transposed_count(input) + output_padding;
        let reach = (window.taps() - 1) * window.dilation;
        // Places that would be cut off whole are not computed.
        let skipped = window.before.floor_div(window.stride).minimum(&reach);
        let start = &window.before - &skipped * window.stride;
        let after = ((&start + &extent).ceil_div(window.stride) - input + &skipped).maximum(0);
        Axis {
            sliding: Window {
                size: window.taps(),
                stride: 1,
                before: reach - skipped,
                after,
                ..*window
            },
            start,
            extent,
        }
    }
}

/// From `(group * input, output, cell...)` to `(group * phase... * output, input, tap...)`.
fn filters<'f>(weight: Value<'f>, groups: i64, windows: &[Window]) -> Value<'f> {
    let (rank, inputs, outputs) = (windows.len(), weight.dim(0).floor_div(groups), weight.dim(1));
    let mut split = vec![groups.into(), inputs.clone(), outputs.clone()];
    split.extend(windows.iter().flat_map(|window| [window.taps(), window.stride.into()]));
    let filled = windows.iter().zip(2..).fold(weight, |weight, (window, axis)| {
        weight.pad(axis, 0, window.taps() * window.stride - &window.size, 0.0)
    });
    let pairs = |first: usize| (0..rank).map(move |axis| first + 2 * axis);
    let order: Vec<usize> = [0].into_iter().chain(pairs(4)).chain([2, 1]).chain(pairs(3)).collect();
    let filters = filled.reshape(&split).transpose(&order).merge_axes(0, rank + 2);
    (0..rank).fold(filters, |filters, axis| filters.flip(axis + 2))
}

/// From `(batch, place..., group * phase... * output)` to `(batch, place * phase..., group * output)`.
fn interleaved<'f>(phases: Value<'f>, groups: i64, outputs: &Dim, windows: &[Window]) -> Value<'f> {
    let (rank, shape) = (windows.len(), phases.shape());
    let strides = || windows.iter().map(|window| Dim::from(window.stride));
    let channels: Vec<Dim> =
        [groups.into()].into_iter().chain(strides()).chain([outputs.clone()]).collect();
    let pairs = (1..=rank).flat_map(|axis| [axis, axis + rank + 1]);
    let order: Vec<usize> = [0].into_iter().chain(pairs).chain([rank + 1, 2 * rank + 2]).collect();
    let extents = shape[1..].iter().zip(strides()).map(|(places, stride)| places * stride);
    let merged: Vec<Dim> =
        [shape[0].clone()].into_iter().chain(extents).chain([outputs * groups]).collect();
    let split = phases.split_axis(rank + 1, &channels);
    if crate::passes::is_reshape(&split.shape(), &order) { split } else { split.transpose(&order) }
        .reshape(&merged)
}
