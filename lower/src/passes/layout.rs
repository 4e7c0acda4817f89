//! Keeps an implementation's layout across the network.
//!
//! A channels-last convolution ends in a transpose that restores the order of its axes. Each
//! operator that can work in any order is moved before that transpose, so it travels on until the
//! next convolution's own transpose cancels it. Where none will, it is made before the image grows.

use tenon_relay::ops::{ConvTranspose, Convolution, Reshape};
use tenon_relay::{Dim, Error, Fusion, Graph, NodeId, Op, TensorType, Type};
use tenon_te::schedules::estimate;

use crate::regrouping::parts;
use crate::selection::Selection;

/// Whether each node is better computed in its own layout: it repeats whole rows of an image, as the
/// resize at the end of a network does, and nothing after it would cancel the transpose.
pub(super) fn in_own_layout(graph: &Graph) -> Vec<bool> {
    let (mut own, mut meets_transpose) = (vec![false; graph.len()], vec![false; graph.len()]);
    for (id, node) in graph.iter().rev() {
        let mut meets = meets_transpose[id.index()];
        if let Some(((op, operands), result)) = node.as_call().zip(node.ty.as_tensor()) {
            let operands = || operands.iter().filter_map(|&x| graph[x].ty.as_tensor());
            let read = operands().map(|x| estimate(&x.size())).fold(0, i64::saturating_add);
            own[id.index()] = !meets
                && op.fusion() == Fusion::Injective
                && operands().next().is_some_and(|x| x.shape.last() == result.shape.last())
                && estimate(&result.size()) / 3 > read / 2;
            meets |= op.is::<Convolution>()
                || op.is::<ConvTranspose>()
                || op.permutation(result.rank()).is_some();
        }
        node.kind.operands().iter().for_each(|x| meets_transpose[x.index()] |= meets);
    }
    own
}

/// Makes a call in the layout that one of its operands is held in, if there is one and it can.
pub(super) fn in_held_layout(
    selection: &mut Selection,
    op: &Op,
    operands: &[NodeId],
    result: &Type,
) -> Result<Option<NodeId>, Error> {
    let Some(result) = result.as_tensor() else { return Ok(None) };
    if let Some(order) = op.permutation(result.rank()) {
        let transposed = selection.transposed(operands[0], &order)?;
        selection.hold_if_image(transposed);
        return Ok(Some(transposed));
    }
    if let Some(image) = operands.iter().find_map(|&operand| selection.before_regrouping(operand)) {
        return before_regrouping(selection, op, operands, result, image);
    }
    let held = operands.iter().filter_map(|&operand| selection.held_order(operand));
    let Some(order) = held.max_by_key(Vec::len).filter(|order| order.len() >= result.rank()) else {
        return Ok(None);
    };
    if let Some(keeping) = op.keeping_axes() {
        let kept = keeping.result_type(&[selection.builder().ty(operands[0]).clone()])?;
        let reduced = in_held_layout(selection, &keeping, operands, &kept)?;
        return reduced
            .map(|reduced| selection.builder().reshape(reduced, &result.shape))
            .transpose();
    }
    let types: Vec<TensorType> =
        operands.iter().map(|&operand| selection.tensor_type(operand)).collect();
    let Some(moved) =
        (order.len() == result.rank()).then(|| op.on_transposed(&order, &types)).flatten()
    else {
        return Ok(None);
    };
    let mut transposed = Vec::new();
    for (&operand, ty) in operands.iter().zip(&types) {
        let missing = order.len().saturating_sub(ty.rank());
        transposed.push(if missing > 0 && (ty.rank() == 0 || op.fusion() != Fusion::Elementwise) {
            operand
        } else {
            let aligned = selection
                .builder()
                .reshape(operand, &[vec![Dim::ONE; missing], ty.shape.clone()].concat())?;
            selection.transposed(aligned, &order)?
        });
    }
    let held = selection.builder().call(moved, &transposed)?;
    selection.restored(held, &order).map(Some)
}

/// Makes a call on the `image` that one of its operands was regrouped from, if it is another reshape or
/// element-wise work with numbers for each group.
fn before_regrouping(
    selection: &mut Selection,
    op: &Op,
    operands: &[NodeId],
    result: &TensorType,
    image: NodeId,
) -> Result<Option<NodeId>, Error> {
    let ty = selection.tensor_type(image);
    if op.is::<Reshape>() {
        return selection.regrouped(image, &result.shape).map(Some);
    }
    let parts = parts(&ty.shape, &result.shape).filter(|_| op.ignores_shapes());
    let Some(parts) = parts else { return Ok(None) };
    let mut moved = Vec::new();
    for &operand in operands {
        let own = selection.tensor_type(operand);
        let aligned = [vec![Dim::ONE; result.rank() - own.rank()], own.shape.clone()].concat();
        let varies = |axis: usize| {
            parts.iter().any(|part| part.from == axis && aligned[part.to] != Dim::ONE)
        };
        let extents = |is_kept: &dyn Fn(usize, usize) -> bool| -> Vec<Dim> {
            parts
                .iter()
                .map(
                    |part| if is_kept(part.from, part.to) { part.extent.clone() } else { Dim::ONE },
                )
                .collect()
        };
        let whole =
            |(axis, extent): (usize, &Dim)| if varies(axis) { extent.clone() } else { Dim::ONE };
        let shape: Vec<Dim> = ty.shape.iter().enumerate().map(whole).collect();
        moved.push(match selection.before_regrouping(operand) {
            Some(other)
                if aligned == result.shape && selection.tensor_type(other).shape == ty.shape =>
            {
                other
            }
            _ if own.rank() == 0 => operand,
            _ => {
                let b = selection.builder();
                let cut = b.reshape(operand, &extents(&|_, to| aligned[to] != Dim::ONE))?;
                let spread = b.broadcast_to(cut, &extents(&|from, _| varies(from)))?;
                b.reshape(spread, &shape)?
            }
        });
    }
    let ty = Type::from(result.with_shape(ty.shape));
    let Some(done) = in_held_layout(selection, op, &moved, &ty)? else { return Ok(None) };
    selection.regrouped(done, &result.shape).map(Some)
}
