//! Transposed convolution as an ordinary one.
//!
//! The results at each phase of the stride are a convolution with every stride-th cell, so all the
//! phases are one convolution with that many times the channels, and no product is with a zero.
//! Where zeros would have to fill in, and could meet a NaN, it is done [the other way](super::overlap).

use tenon_relay::Graph;
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{
    Binary, BinaryKind, Cast, ConvTranspose, Convolution, Transpose, Window, is_reshape,
};

use super::convolution::{channels_last, fastest};
use super::overlap;
use crate::selection::Selection;

pub(super) fn transposed_convolution(
    op: &ConvTranspose,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    let [x, weight] = [0, 1].map(|position| selection.tensor_type(operands[position]));
    let windows = op.windows(&weight.shape)?;
    // A kernel that the stride does not divide is filled up with zeros, which would spread a NaN.
    let may_fill = !op.out_dtype.unwrap_or(x.dtype).is_float();
    let has_phases = |window: &Window| {
        window.stride == 1
            || (window.dilation == 1
                && (may_fill || window.size.exact_div(window.stride).is_some()))
    };
    let axes = windows.iter().zip(&x.shape[2..]).zip(&op.output_padding);
    let axes: Vec<Axis> =
        axes.map(|((window, extent), extra)| Axis::new(window, extent, extra)).collect();
    if [&x, &weight].iter().any(|operand| operand.size() == Dim::ZERO) {
        return Ok(None);
    }
    let pads = |axis: &Axis| axis.sliding.before != Dim::ZERO || axis.sliding.after != Dim::ZERO;
    let may_pad = || may_fill || magnitude(selection.graph(), operands[1], MOST_STEPS).is_some();
    if !windows.iter().all(has_phases) || (axes.iter().any(pads) && !may_pad()) {
        if selection.gpu().is_some() {
            return Ok(None);
        }
        return overlap::apply(op, selection, operands, &windows);
    }

    let filters = selection
        .builder()
        .compose(&operands[1..], |_, [weight]| filters(weight, op.groups, &windows))?;
    let Some(filters) = filters else { return Ok(None) };
    let sliding: Vec<Window> = axes.iter().map(|axis| axis.sliding.clone()).collect();
    let plain =
        Convolution { out_dtype: op.out_dtype, ..Convolution::sliding(&sliding, op.groups)? };
    let phases = match selection.gpu() {
        Some(_) => selection.builder().call(plain, &[operands[0], filters])?,
        None => fastest(plain, selection, [operands[0], filters])?,
    };
    if windows.iter().zip(&axes).all(|(window, axis)| window.stride == 1 && axis.start == Dim::ZERO)
        && axes.iter().map(|axis| &axis.extent).eq(&selection.tensor_type(phases).shape[2..])
    {
        return Ok(Some(phases));
    }
    let order = channels_last(x.rank());
    let held = selection.transposed(phases, &order)?;
    let result = selection.builder().compose(&[held], |_, [phases]| {
        let whole = interleaved(phases, op.groups, &weight.shape[1], &windows);
        axes.iter().zip(1..).fold(whole, |whole, (own, axis)| {
            whole.slice(axis, &own.start, &own.start + &own.extent)
        })
    })?;
    result.map(|result| selection.restored(result, &order)).transpose()
}

/// How far a weight is followed back to the constants that it is made from.
const MOST_STEPS: usize = 8;

/// A bound on the size of a node's elements, if they are certain to be finite.
fn magnitude(graph: &Graph, id: NodeId, steps: usize) -> Option<f64> {
    let of = |operand: NodeId| magnitude(graph, operand, steps.checked_sub(1)?);
    let bound = match (graph[id].as_constant(), graph[id].as_call()) {
        // The bits of magnitudes are in their order, with NaN last.
        (Some(array), _) => match array.elements::<f32>() {
            Ok(all) => {
                f32::from_bits(all.iter().fold(0, |most, x| x.abs().to_bits().max(most))).into()
            }
            Err(_) => f64::from_bits(array.scalars().map(|x| x.to_f64().abs().to_bits()).max()?),
        },
        (_, Some((op, &[x]))) if op.is_view() || op.is::<Transpose>() || op.is::<Cast>() => of(x)?,
        (_, Some((op, &[a, b]))) => match op.downcast_ref::<Binary>()?.kind {
            BinaryKind::Multiply => of(a)? * of(b)?,
            BinaryKind::Add | BinaryKind::Subtract => of(a)? + of(b)?,
            _ => return None,
        },
        _ => return None,
    };
    Scalar::from_f64(graph.tensor_type(id).dtype, bound)
        .to_f64()
        .is_finite()
        .then_some(bound)
        .filter(|bound| bound.is_finite())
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
    if is_reshape(&split.shape(), &order) { split } else { split.transpose(&order) }
        .reshape(&merged)
}
