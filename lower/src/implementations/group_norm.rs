//! A normalisation of groups of channels, in the layout that a convolution left them in.
//!
//! It arrives as a norm of rows that a reshape has made of an image, which would need the channels first.
//! Instead each channel is summed where it lies, and only those sums are gathered into groups.

use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{BroadcastTo, LayerNorm, permuted};

use crate::regrouping::{Part, in_order, parts};
use crate::selection::Selection;

pub(super) fn group_norm(op: &LayerNorm, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let (rows, image) =
        (selection.tensor_type(operands[0]), selection.before_reshapes(operands[0]));
    let shape = selection.tensor_type(image).shape;
    let number = |vector: NodeId| match selection.graph()[vector].as_call()? {
        (op, &[one]) if op.is::<BroadcastTo>() && selection.tensor_type(one).rank() == 0 => {
            Some(one)
        }
        _ => None,
    };
    let (Some(order), Some(parts), DType::F32) =
        (selection.held_order(image), parts(&shape, &rows.shape), rows.dtype)
    else {
        return Ok(None);
    };
    let parts = permuted(&parts, &in_order(&parts, |part| part.from, &order));
    let grouped: Vec<usize> =
        (0..parts.len()).filter(|&own| parts[own].to == op.axis as usize).collect();
    let is_summed =
        |axis: usize| parts.iter().all(|part| part.from != axis || part.to == op.axis as usize);
    let places: Vec<usize> = (0..order.len() - 1).filter(|&own| is_summed(order[own])).collect();
    // Rows that lie together already are best left whole.
    if grouped.first().is_none_or(|&first| first + 1 == parts.len()) {
        return Ok(None);
    }
    let (Some(gamma), Some(beta)) = (number(operands[1]), number(operands[2])) else {
        return Ok(None);
    };
    let held = selection.transposed(image, &order)?;
    let normalised =
        selection.builder().compose(&[held, gamma, beta], |builder, [x, gamma, beta]| {
            let is_place = |from: usize| places.iter().any(|&place| order[place] == from);
            let extent =
                |part: &Part| if is_place(part.from) { Dim::ONE } else { part.extent.clone() };
            let channels: Vec<Dim> = parts.iter().map(extent).collect();
            let count = builder.dim(&rows.shape[op.axis as usize]).cast(DType::F32);
            let group_mean = |terms| {
                let sums = if places.is_empty() { terms } else { Value::sum(terms, &places) };
                (sums.reshape(&channels).sum(&grouped) / count, sums.shape())
            };
            let (mean, small) = group_mean(x);
            let mean = mean.broadcast_to(&channels).reshape(&small);
            // This is not the difference below, so that neither has to be stored.
            let (variance, _) = group_mean((mean - x) * (mean - x));
            let scale = x.like(1.0) / (variance + op.epsilon).sqrt();
            let standard = (x - mean) * scale.broadcast_to(&channels).reshape(&small);
            standard * gamma + beta
        })?;
    let Some(normalised) = normalised else { return Ok(None) };
    let restored = selection.restored(normalised, &order)?;
    selection.regrouped(restored, &rows.shape).map(Some)
}
