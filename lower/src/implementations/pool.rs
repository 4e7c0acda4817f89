//! A pool as one along each axis in turn, which takes the sum of the window's sides, not their product.

use tenon_relay::Type;
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Pool, PoolKind, Window};

use crate::selection::Selection;

/// What another pass costs, in cells.
const PASS: i64 = 4;
/// Cells that lie further apart are loaded one by one, and cost no more.
const LONGEST_STRIDE: i64 = 4;

pub(super) fn pool(op: &Pool, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let x = selection.tensor_type(operands[0]);
    let order = selection.held_order(operands[0]).filter(|order| order.len() == x.rank());
    let moved = order.as_ref().map(|order| op.transposed(order, std::slice::from_ref(&x)));
    let Some(op) = moved.as_ref().map_or(Some(op), |moved| moved.as_ref()?.downcast_ref()) else {
        return Ok(None);
    };
    // A mean of means rounds twice.
    let may_round = matches!(x.dtype, DType::F32 | DType::F64) && selection.may_regroup();
    if !(op.kind.is_max() || may_round) || !is_quicker_apart(&op.windows()?, op.layout.is_none()) {
        return Ok(None);
    }
    let Pool {
        kind,
        pool_size,
        strides,
        dilation,
        padding,
        layout,
        ceil_mode,
        count_include_pad,
        ..
    } = op.clone();
    let is_max = kind.is_max();
    let apart = PoolByAxes {
        is_max,
        pool_size,
        strides,
        dilation,
        padding,
        layout,
        ceil_mode,
        count_include_pad,
    };
    let Some(order) = order else { return selection.builder().call(apart, operands).map(Some) };
    let held = selection.transposed(operands[0], &order)?;
    let pooled = selection.builder().call(apart, &[held])?;
    selection.restored(pooled, &order).map(Some)
}

fn is_quicker_apart(windows: &[Window], along_rows: bool) -> bool {
    let sizes: Option<Vec<i64>> = windows.iter().map(|window| window.size.as_const()).collect();
    let Some([before @ .., last @ (2..)]) = sizes.as_deref() else { return false };
    let stride = windows[before.len()].stride;
    // A cell of a row is picked out of several vectors, which are masked at its ends.
    let cell = if along_rows { 2 * stride.min(LONGEST_STRIDE) + 1 } else { 1 };
    let earlier: i64 = before.iter().filter(|&&size| size > 1).map(|size| size + PASS).sum();
    earlier.saturating_mul(stride) < (before.iter().product::<i64>() - 1) * last * cell
}

attributes! {
    /// A pool, with the attributes of one in canonical form.
    pub struct PoolByAxes = "kernel.pool" {
        /// Whether it takes the maximum, or else the average.
        is_max: bool,
        /// One for each spatial axis.
        pool_size: Vec<Dim>,
        /// One for each spatial axis.
        strides: Vec<i64>,
        /// One for each spatial axis.
        dilation: Vec<i64>,
        /// Before each spatial axis, then after each.
        padding: Vec<Dim>,
        /// Unless the channels come first.
        layout: Option<String>,
        /// Whether a last window may overhang the padding.
        ceil_mode: bool,
        /// Whether an average counts the cells in the padding.
        count_include_pad: bool,
    }
}

impl PoolByAxes {
    /// The pool along each axis on which the window does something, with the type that it gives.
    fn passes(&self, x: TensorType) -> Result<Vec<(Pool, TensorType)>, TypeError> {
        let windows =
            Window::for_each_axis(&self.pool_size, &self.strides, &self.dilation, &self.padding)?;
        let kind = PoolKind::of(self.is_max, windows.len())?;
        let still =
            Window { size: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO, after: Dim::ZERO };
        let (mut passes, mut ty) = (Vec::new(), x);
        for (axis, window) in windows.iter().enumerate().filter(|(_, window)| **window != still) {
            let mut own = vec![still.clone(); windows.len()];
            own[axis] = window.clone();
            let (layout, Self { ceil_mode, count_include_pad, .. }) = (self.layout.clone(), self);
            let (ceil_mode, count_include_pad) = (*ceil_mode, *count_include_pad);
            let pool = Pool { layout, ceil_mode, count_include_pad, ..Pool::sliding(kind, &own) };
            ty = Op::from(pool.clone()).result_type(&[Type::from(ty)])?.tensors()[0].clone();
            passes.push((pool, ty.clone()));
        }
        Ok(passes)
    }
}

impl Operator for PoolByAxes {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        Ok(self.passes(x.clone())?.pop().map_or_else(|| x.clone(), |(_, ty)| ty).into())
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let passes = self.passes(TensorType::new(operands[0].shape(), operands[0].dtype()))?;
        passes.into_iter().try_fold(operands.to_vec(), |x, (pool, ty)| pool.compute(&x, &[ty]))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }
}
