//! Keeps an implementation's layout across the network.
//!
//! A channels-last convolution ends in a transpose that restores the order of its axes. Each
//! operator that can work in any order is moved before that transpose, so it travels on until the
//! next convolution's own transpose cancels it.

use super::Selection;
use crate::ops::{
    Concatenate, LayerNorm, Layout, Pad, Pool, PoolCompanion, PoolCompanionKind, Reduce, RmsNorm,
    Slice, Softmax, Take, Transpose,
};
use crate::ops::{inverse_permutation, permuted, spatial_letters};
use crate::{Axes, Dim, Error, Fusion, NodeId, Op, TensorType, Type};

/// The operator that does on transposed operands what `op` does on the operands themselves. Those
/// of a lower rank than the result are broadcast if it is element-wise, and else left as they are.
pub(super) fn on_transposed(op: &Op, operands: &[TensorType], order: &[usize]) -> Option<Op> {
    let back = inverse_permutation(order);
    let moved = |axis: i64| back.get(usize::try_from(axis).ok()?).map(|&axis| axis as i64);
    let reordered = |items: &[i64]| order.iter().map(|&axis| items[axis]).collect();
    if op.fusion() == Fusion::Elementwise
        && op.symbols().is_empty()
        && !op.is::<crate::ops::BroadcastTo>()
    {
        Some(op.clone())
    } else if operands.first()?.rank() != order.len() {
        None
    } else if let Some(join) = op.downcast_ref::<Concatenate>() {
        Some(Concatenate { axis: moved(join.axis)? }.into())
    } else if let Some(pad) = op.downcast_ref::<Pad>() {
        Some(
            Pad {
                pad_width: order.iter().map(|&axis| pad.pad_width[axis].clone()).collect(),
                ..pad.clone()
            }
            .into(),
        )
    } else if let Some(Slice { begin, size, strides }) = op.downcast_ref() {
        Some(
            Slice {
                begin: permuted(begin, order),
                size: permuted(size, order),
                strides: reordered(strides),
            }
            .into(),
        )
    } else if let Some(reduce) = op.downcast_ref::<Reduce>().filter(|reduce| reduce.keepdims) {
        let mut axes: Vec<usize> =
            reduce.axes(order.len()).ok()?.into_iter().map(|axis| back[axis]).collect();
        axes.sort_unstable();
        Some(Reduce { axis: Axes::of(&axes), exclude: false, ..reduce.clone() }.into())
    } else if let Some(softmax) = op.downcast_ref::<Softmax>() {
        Some(Softmax { axis: moved(softmax.axis)?, ..softmax.clone() }.into())
    } else if let Some(norm) = op.downcast_ref::<LayerNorm>().filter(|_| order.len() > 1) {
        Some(LayerNorm { axis: moved(norm.axis)?, ..norm.clone() }.into())
    } else if let Some(norm) = op.downcast_ref::<RmsNorm>().filter(|_| order.len() > 1) {
        Some(RmsNorm { axis: moved(norm.axis)?, ..norm.clone() }.into())
    } else if let Some(take) =
        op.downcast_ref::<Take>().filter(|take| take.batch_dims == 0 && operands[1].rank() == 1)
    {
        (order.len() > 1).then_some(Take { axis: Some(moved(take.axis?)?), ..take.clone() }.into())
    } else if let Some(pool) =
        op.downcast_ref::<Pool>().filter(|pool| pool.kind.rank() + 2 == order.len())
    {
        Some(Pool { layout: layout_after(&pool.layout, order)?, ..pool.clone() }.into())
    } else if let Some(pool) =
        op.downcast_ref::<PoolCompanion>().filter(|pool| pool.pool_size.len() + 2 == order.len())
    {
        let is_gradient = pool.kind != PoolCompanionKind::MaxPosition && pool.out_layout.is_none();
        let layout = layout_after(&pool.layout, order).filter(|_| is_gradient)?;
        Some(PoolCompanion { layout, ..pool.clone() }.into())
    } else {
        None
    }
}

/// A pool's `layout` attribute, for data that is transposed.
fn layout_after(layout: &Option<String>, order: &[usize]) -> Option<Option<String>> {
    let logical = format!("NC{}", spatial_letters(order.len() - 2));
    let letters: Vec<char> = layout.as_ref().unwrap_or(&logical).chars().collect();
    let moved: String = order.iter().map(|&axis| letters[axis]).collect();
    Some(Layout::parse(&moved, &logical).ok()?.unless_logical())
}

/// Whether a transpose leaves the elements in their order, because it moves only axes of extent 1.
pub(crate) fn is_reshape(shape: &[Dim], order: &[usize]) -> bool {
    order.iter().filter(|&&axis| shape[axis] != Dim::ONE).is_sorted()
}

impl Selection<'_> {
    /// The operand and the order of a transpose.
    fn as_transpose(&self, id: NodeId) -> Option<(NodeId, Vec<usize>)> {
        let (op, operands) = self.builder.node(id).as_call()?;
        let order = op.downcast_ref::<Transpose>()?.order(self.tensor_type(id).rank()).ok()?;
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
        if let Some(transpose) = op.downcast_ref::<Transpose>() {
            return self.transposed(operands[0], &transpose.order(result.rank())?).map(Some);
        }
        let held = operands.iter().filter_map(|&operand| self.held_order(operand));
        let Some(order) = held.max_by_key(Vec::len).filter(|order| order.len() >= result.rank())
        else {
            return Ok(None);
        };
        if let Some(reduce) = op.downcast_ref::<Reduce>().filter(|reduce| !reduce.keepdims) {
            let keeping = Op::new(Reduce { keepdims: true, ..reduce.clone() });
            let kept = keeping.result_type(&[self.builder.ty(operands[0]).clone()])?;
            let reduced = self.in_held_layout(&keeping, operands, &kept)?;
            return reduced.map(|reduced| self.builder.reshape(reduced, &result.shape)).transpose();
        }
        let types: Vec<TensorType> =
            operands.iter().map(|&operand| self.tensor_type(operand)).collect();
        let Some(moved) =
            on_transposed(op, &types, &order).filter(|_| order.len() == result.rank())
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
