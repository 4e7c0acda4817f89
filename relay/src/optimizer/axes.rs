//! What the axes of a call have to do with those of its operands.

use smallvec::SmallVec;

use super::{Call, Class, Term};
use crate::ops::{
    Attention, BinaryKind, BlockMatmul, BroadcastTo, Concatenate, ConvGeometry, Convolution,
    LayerNorm, Matmul, Pad, Pool, Reduce, Reshape, RmsNorm, Softmax, Take, Window, spatial_axes,
};
use crate::{Dim, Fusion, Op};

/// For each operand, its axis that runs beside some axis of the result, or `None` if it is the same
/// all along that.
pub(super) type Beside = SmallVec<[Option<usize>; 3]>;

/// Whether each element of the result comes from the operands' elements there, whatever the shape.
pub(super) fn is_elementwise(call: &Call) -> bool {
    call.op.fusion() == Fusion::Elementwise
        && !call.op.states_shape()
        && !call.op.is_random()
        && !call.result.is_constant()
}

/// Whether a call is a matrix product or a convolution.
pub(super) fn is_product(call: &Call) -> bool {
    call.op.is::<Matmul>() || call.op.is::<Convolution>()
}

/// Whether a call's arithmetic is all in `float32` or `float64`. `float16` has too little range and
/// precision to be regrouped.
pub(super) fn regroups(call: &Call) -> bool {
    let dtype = call.result.dtype();
    dtype.is_float() && dtype.size() > 2 && call.operands.iter().all(|own| own.dtype() == dtype)
}

/// The geometry of a convolution in whose layouts no axis is cut into blocks.
pub(super) fn geometry(call: &Call) -> Option<ConvGeometry> {
    let geometry = call
        .of::<Convolution>()?
        .geometry(call.operands[0].shape(), call.operands[1].shape())
        .ok()?;
    let ranks = [call.operands[0], call.operands[1], call.result].map(Class::rank);
    (ranks == [geometry.data_shape.len(); 3]).then_some(geometry)
}

/// Whether each place reads the element at that place, and no other.
pub(super) fn is_pointwise(window: &Window) -> bool {
    window.size == Dim::ONE && window.stride == 1 && is_unpadded(window)
}

pub(super) fn is_unpadded(window: &Window) -> bool {
    window.before == Dim::ZERO && window.after == Dim::ZERO
}

/// The axis of a product's result that has the output channels, and that of its weight.
pub(super) fn output_channels(call: &Call) -> Option<(usize, usize)> {
    if let Some(product) = call.of::<Matmul>() {
        let back = if product.transpose_b { 2 } else { 1 };
        return Some((call.result.rank() - 1, call.operands[1].rank() - back));
    }
    let geometry = call
        .of::<Convolution>()?
        .geometry(call.operands[0].shape(), call.operands[1].shape())
        .ok()?;
    (geometry.out.block(1) == 1 && geometry.kernel.block(0) == 1)
        .then(|| (geometry.out.position(1), geometry.kernel.position(0)))
}

/// The axis of a product's first operand that has the input channels, and that of its weight.
pub(super) fn input_channels(call: &Call) -> Option<(usize, usize)> {
    if let Some(product) = call.of::<Matmul>() {
        let [a, b] = [call.operands[0].rank(), call.operands[1].rank()];
        return Some((
            a - 1 - usize::from(product.transpose_a),
            b - 2 + usize::from(product.transpose_b),
        ));
    }
    let geometry = geometry(call)?;
    let on_weight = match call.of::<Convolution>()?.groups {
        1 => 1,
        groups if geometry.kernel_shape[..2] == [groups.into(), Dim::ONE] => 0,
        _ => return None,
    };
    Some((geometry.data.position(1), geometry.kernel.position(on_weight)))
}

/// Whether `x`, broadcast to `rank` axes, is the same along all of them but `axis`.
pub(super) fn varies_only_along(x: Class, axis: usize, rank: usize) -> bool {
    let is_fixed =
        |(own, extent): (usize, &Dim)| *extent == Dim::ONE || own + rank - x.rank() == axis;
    x.rank() <= rank && x.shape().iter().enumerate().all(is_fixed)
}

/// `x`, which must vary along the axis `from` of `from_rank` at most, as a tensor that varies along
/// the axis `to` of `to_rank`.
pub(super) fn along(
    x: Class,
    (from, from_rank): (usize, usize),
    (to, to_rank): (usize, usize),
) -> Option<Term> {
    let mut shape = vec![Dim::ONE; to_rank];
    shape[to] = x.ty().size();
    varies_only_along(x, from, from_rank).then(|| Term::from(x).reshape(&shape))
}

/// The order that exchanges the last two of `rank` axes.
pub(super) fn last_two_swapped(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

/// For each axis of `merged`, the run of axes of `shape` that it stands for.
pub(super) fn runs(shape: &[Dim], merged: &[Dim]) -> Option<Vec<Vec<usize>>> {
    let mut start = 0;
    let mut runs = Vec::new();
    for extent in merged {
        let end = (start..=shape.len())
            .find(|&end| shape[start..end].iter().product::<Dim>() == *extent)?;
        runs.push((start..end).collect::<Vec<_>>());
        start = end;
    }
    runs.last_mut()?.extend(start..shape.len());
    shape[start..].iter().all(|extent| *extent == Dim::ONE).then_some(runs)
}

/// How the operands run beside an axis of the result, if each position on that axis is computed from
/// the same position of those operands alone, and in the same way. Positions can then be picked,
/// repeated or joined before the call instead of after it, with the operator of [`resized`].
pub(super) fn beside(call: &Call, axis: usize) -> Option<Beside> {
    let (operands, shape) = (&call.operands, call.result.shape());
    let from_end = shape.len() - axis;
    let broadcast =
        |x: &Class| x.rank().checked_sub(from_end).filter(|&own| x.shape()[own] == shape[axis]);
    let only = |position: usize, own: usize| {
        Some((0..operands.len()).map(|other| (other == position).then_some(own)).collect())
    };
    let found: Beside = if is_elementwise(call) || call.op.is::<BroadcastTo>() {
        operands.iter().map(broadcast).collect()
    } else if let Some(product) = call.of::<Matmul>() {
        match from_end {
            1 => only(1, output_channels(call)?.1)?,
            2 => only(0, operands[0].rank() - 2 + usize::from(product.transpose_a))?,
            _ => operands.iter().map(broadcast).collect(),
        }
    } else if let Some(convolution) = call.of::<Convolution>() {
        let ConvGeometry { data, kernel, out, windows, .. } = geometry(call)?;
        match (0..shape.len()).find(|&logical| out.position(logical) == axis)? {
            1 if convolution.groups == 1 => only(1, kernel.position(0))?,
            logical if logical == 0 || (logical > 1 && is_pointwise(&windows[logical - 2])) => {
                only(0, data.position(logical))?
            }
            _ => return None,
        }
    } else if call.op.is::<Attention>() {
        // The keys and the values have no axis of queries.
        let has_axis = |position: usize| from_end > 2 || !matches!(position, 1 | 2);
        let of = |(position, x)| broadcast(x).filter(|_| has_axis(position));
        Some(operands.iter().enumerate().map(of).collect()).filter(|_| from_end > 1)?
    } else if let Some(join) = call.of::<Concatenate>() {
        Some(operands.iter().map(|_| Some(axis)).collect()).filter(|_| join.axis != axis as i64)?
    } else {
        only(0, source_axis(call, axis)?)?
    };
    found.iter().any(Option::is_some).then_some(found)
}

/// As [`beside`], for the operators that keep axes of their first operand alone.
fn source_axis(call: &Call, axis: usize) -> Option<usize> {
    let (x, shape) = (*call.operands.first()?, call.result.shape());
    let normalized = call.of::<Softmax>().map(|own| own.axis);
    let normalized = normalized.or(call.of::<LayerNorm>().map(|own| own.axis));
    if let Some(own) = normalized.or(call.of::<RmsNorm>().map(|own| own.axis)) {
        (own != axis as i64).then_some(axis)
    } else if call.op.is::<BlockMatmul>() {
        (axis + 1 < shape.len()).then_some(axis)
    } else if let Some(order) = call.op.permutation(shape.len()) {
        Some(order[axis])
    } else if let Some(reduce) = call.of::<Reduce>() {
        let reduced = reduce.axes(x.rank()).ok()?;
        let mut kept = (0..x.rank()).filter(|own| reduce.keepdims || !reduced.contains(own));
        kept.nth(axis).filter(|own| !reduced.contains(own))
    } else if let Some(pool) = call.of::<Pool>() {
        let spatial = spatial_axes(x.ty(), &pool.layout, &None, pool.kind.rank()).ok()?;
        (!spatial.contains(&axis) && x.rank() == spatial.len() + 2).then_some(axis)
    } else if let Some(pad) = call.of::<Pad>() {
        (pad.pad_width[axis] == [Dim::ZERO, Dim::ZERO]).then_some(axis)
    } else if let Some(take) = call.of::<Take>() {
        let keeps_axes = take.batch_dims == 0 && call.operands[1].rank() == 1;
        (keeps_axes && take.axis != Some(axis as i64)).then_some(axis)
    } else if call.op.is::<Reshape>() {
        let around = |shape: &[Dim], axis: usize| {
            [&shape[..axis], &shape[axis + 1..]].map(|dims| dims.iter().product::<Dim>())
        };
        let is_same = |&own: &usize| {
            x.shape()[own] == shape[axis] && around(x.shape(), own) == around(shape, axis)
        };
        (0..x.rank()).find(is_same).filter(|_| call.result.ty().size() != Dim::ZERO)
    } else {
        None
    }
}

/// The operator that does the same as a call, for a result of this shape.
pub(super) fn resized(call: &Call, shape: &[Dim]) -> Op {
    if call.op.is::<Reshape>() {
        Reshape::to(shape).into()
    } else if call.op.is::<BroadcastTo>() {
        BroadcastTo::to(shape).into()
    } else {
        call.op.clone()
    }
}

/// Whether a call is linear in the operand at `position`, when the others stay as they are.
pub(super) fn is_linear_in(call: &Call, position: usize) -> bool {
    let is = |kind| call.binary(kind).next().is_some();
    let moves = call.op.is::<Reshape>() || call.op.permutation(call.result.rank()).is_some();
    regroups(call)
        && (is_product(call)
            || moves
            || is(BinaryKind::Multiply)
            || (is(BinaryKind::Divide) && position == 0))
}

/// Whether a class is a product, perhaps scaled. Its rounding error is then already in proportion to
/// its size, so separating it from the other terms of a sum brings no new cancellation.
pub(super) fn is_rounded(x: Class) -> bool {
    let is_plain = |x: Class| x.calls().any(|call| is_product(&call));
    let scaled = [BinaryKind::Multiply, BinaryKind::Divide].map(|kind| x.with_number(kind));
    is_plain(x) || scaled.into_iter().flatten().any(|(inner, _)| is_plain(inner))
}
