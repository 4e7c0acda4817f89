//! Whether what an operator offers for another layout gives the same values.

use tenon_relay::ops::inverse_permutation;
use tenon_relay::{Builder, Error, Fusion, NodeId, TensorType};

use crate::Model;

/// The model with each call of `name` made on operands whose axes are rotated, if any call allows that.
pub(super) fn with_axes_rotated(model: &Model, name: &str) -> Result<Option<Model>, crate::Error> {
    let mut has_changed = false;
    let rotated = model.rewrite(|b, call| {
        let rotated = rotated_call(b, call, name)?;
        has_changed |= rotated.is_some();
        Ok(rotated)
    })?;
    Ok(has_changed.then_some(rotated))
}

fn rotated_call(b: &mut Builder, call: NodeId, name: &str) -> Result<Option<NodeId>, Error> {
    let node = b.node(call).clone();
    let Some((op, operands)) = node.as_call().filter(|(op, _)| op.name() == name) else {
        return Ok(None);
    };
    match op.expand(b, operands) {
        Ok(None) if op.fusion() != Fusion::Elementwise => {}
        // It may expand to its canonical form, which is the one that the passes ask.
        Ok(Some(canonical)) => return rotated_call(b, canonical, name),
        _ => return Ok(None),
    }
    let types: Option<Vec<TensorType>> = operands.iter().map(|&x| b.tensor(x).ok()).collect();
    let rank = node.ty.as_tensor().map(TensorType::rank).filter(|&rank| rank > 1);
    let Some((types, rank)) = types.zip(rank) else { return Ok(None) };
    // Unlike a reversal, a rotation of three axes or more differs from its inverse.
    let order: Vec<usize> = (1..rank).chain([0]).collect();
    let Some(moved) = op.on_transposed(&order, &types) else { return Ok(None) };
    let mut rotated = operands.to_vec();
    for (operand, _) in rotated.iter_mut().zip(&types).filter(|(_, ty)| ty.rank() == rank) {
        *operand = b.transpose(*operand, &order)?;
    }
    let held = b.call(moved, &rotated)?;
    b.transpose(held, &inverse_permutation(&order)).map(Some)
}
