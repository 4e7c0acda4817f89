//! Keeps an implementation's layout across the network.
//!
//! A channels-last convolution ends in a transpose that restores the order of its axes. Each
//! operator that can work in any order is moved before that transpose, so it travels on until the
//! next convolution's own transpose cancels it.

use tenon_relay::{Dim, Error, Fusion, NodeId, Op, TensorType, Type};

use crate::selection::Selection;

/// Makes a call in the layout that one of its operands is held in, if there is one and it can.
pub(super) fn in_held_layout(
    selection: &mut Selection,
    op: &Op,
    operands: &[NodeId],
    result: &Type,
) -> Result<Option<NodeId>, Error> {
    let Some(result) = result.as_tensor() else { return Ok(None) };
    if let Some(order) = op.permutation(result.rank()) {
        return selection.transposed(operands[0], &order).map(Some);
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
