//! Keeps an implementation's layout across the network.
//!
//! A channels-last convolution ends in a transpose that restores the order of its axes. Each
//! operator that can work in any order is moved before that transpose, so it travels on until the
//! next convolution's own transpose cancels it.

use super::Selection;
use crate::ops::{inverse_permutation, is_reshape, permuted};
use crate::{Dim, Error, Fusion, NodeId, Op, TensorType, Type};

impl Selection<'_> {
    /// The operand and the order of a transpose.
    fn as_transpose(&self, id: NodeId) -> Option<(NodeId, Vec<usize>)> {
        let (op, operands) = self.builder.node(id).as_call()?;
        let order = op.permutation(self.builder.ty(id).as_tensor()?.rank())?;
        Some((operands[0], order))
    }

    /// `x` with its axes in `order`. A transpose of a transpose is one, or none.
    pub fn transposed(&mut self, x: NodeId, order: &[usize]) -> Result<NodeId, Error> {
        let (source, order) = match self.as_transpose(x) {
            Some((source, inner)) => (source, order.iter().map(|&axis| inner[axis]).collect()),
            None => (x, order.to_vec()),
        };
        let shape = self.tensor_type(source).shape;
        if is_reshape(&shape, &order) {
            return self.builder.reshape(source, &permuted(&shape, &order));
        }
        self.builder.transpose(source, &order)
    }

    /// The value of which `held` is the [`transposed`](Self::transposed) form. Later operators work
    /// on `held` where they can.
    pub fn restored(&mut self, held: NodeId, order: &[usize]) -> Result<NodeId, Error> {
        let restored = self.transposed(held, &inverse_permutation(order))?;
        if restored != held && self.as_transpose(restored).is_some() {
            self.restoring.insert(restored);
        }
        Ok(restored)
    }

    /// The order of axes in which an implementation left `x`, if that is not its own.
    pub fn held_order(&self, x: NodeId) -> Option<Vec<usize>> {
        let (_, restore) = self.as_transpose(x).filter(|_| self.restoring.contains(&x))?;
        Some(inverse_permutation(&restore))
    }

    /// Makes a call in the layout that one of its operands is held in, if there is one and it can.
    pub(super) fn in_held_layout(
        &mut self,
        op: &Op,
        operands: &[NodeId],
        result: &Type,
    ) -> Result<Option<NodeId>, Error> {
        let Some(result) = result.as_tensor() else { return Ok(None) };
        if let Some(order) = op.permutation(result.rank()) {
            return self.transposed(operands[0], &order).map(Some);
        }
        let held = operands.iter().filter_map(|&operand| self.held_order(operand));
        let Some(order) = held.max_by_key(Vec::len).filter(|order| order.len() >= result.rank())
        else {
            return Ok(None);
        };
        if let Some(keeping) = op.keeping_axes() {
            let kept = keeping.result_type(&[self.builder.ty(operands[0]).clone()])?;
            let reduced = self.in_held_layout(&keeping, operands, &kept)?;
            return reduced.map(|reduced| self.builder.reshape(reduced, &result.shape)).transpose();
        }
        let types: Vec<TensorType> =
            operands.iter().map(|&operand| self.tensor_type(operand)).collect();
        let Some(moved) =
            (order.len() == result.rank()).then(|| op.on_transposed(&order, &types)).flatten()
        else {
            return Ok(None);
        };
        let mut transposed = Vec::new();
        for (&operand, ty) in operands.iter().zip(&types) {
            let missing = order.len().saturating_sub(ty.rank());
            transposed.push(
                if missing > 0 && (ty.rank() == 0 || op.fusion() != Fusion::Elementwise) {
                    operand
                } else {
                    let aligned = self
                        .builder
                        .reshape(operand, &[vec![Dim::ONE; missing], ty.shape.clone()].concat())?;
                    self.transposed(aligned, &order)?
                },
            );
        }
        let held = self.builder.call(moved, &transposed)?;
        self.restored(held, &order).map(Some)
    }
}
