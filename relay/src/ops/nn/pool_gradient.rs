//! The gradients of pools, and the positions of their maxima.

use te::{CompareOp, Index, Reducer};

use super::layout::Layout;
use super::pool::{Pool, PoolKind};
use super::window::{Window, inside};
use crate::ops::prelude::*;

keywords! {
    /// The operators that are derived from a pool and share its attributes.
    pub enum PoolCompanionKind {
        /// The gradient of a maximum pool with respect to `x`. It all goes to each window's first
        /// maximum. Like the other two of this family, it serves one to three spatial axes.
        MaxGradient = "nn.max_pool2d_grad",
        /// The gradient of an average pool with respect to `x`.
        AverageGradient = "nn.avg_pool2d_grad",
        /// Where the first maximum of each window is: an `int64` row-major position among the
        /// spatial axes.
        MaxPosition = "nn.max_pool_position",
    }
}

attributes! {
    /// A pool's gradient, or the positions of its maxima.
    pub struct PoolCompanion = kind: PoolCompanionKind {
        /// The window's extent on each spatial axis.
        pool_size: Vec<Dim>,
        /// As for the pool.
        strides: Vec<i64> = Vec::new(),
        /// As for the pool.
        dilation: Vec<i64> = Vec::new(),
        /// As for the pool.
        padding: Vec<Dim> = Vec::new(),
        /// As for the pool.
        layout: Option<String> = None,
        /// As for the pool.
        out_layout: Option<String> = None,
        /// As for the pool.
        ceil_mode: bool = false,
        /// As for the pool.
        count_include_pad: bool = false,
    }
}

impl PoolCompanion {
    /// The companion of a pool in canonical form.
    pub fn of(kind: PoolCompanionKind, pool: &Pool) -> Self {
        let Pool {
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
            ..
        } = pool.clone();
        Self {
            kind,
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
        }
    }

    fn pool(&self) -> Result<Pool, TypeError> {
        let Self {
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
            ..
        } = self.clone();
        let kind = PoolKind::of(self.kind != PoolCompanionKind::AverageGradient, pool_size.len())?;
        Ok(Pool {
            kind,
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
        })
    }
}

impl Operator for PoolCompanion {
    fn relation(&self, solver: &mut Solver) -> Related {
        if self.kind == PoolCompanionKind::MaxPosition {
            let x = solver.tensor(0)?;
            return Ok(self.pool()?.result(solver, x)?.with_dtype(DType::I64).into());
        }
        let x = solver.float_tensor(1)?;
        let pooled = self.pool()?.result(solver, x)?;
        solver.require_type(0, &pooled)?;
        Ok(x.clone().into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, out) = (&operands[operands.len() - 1], &results[0]);
        let sliding = self.pool()?.over(x.shape())?;
        if self.kind == PoolCompanionKind::MaxPosition {
            let position = |place: &[Index], cell: &[Index]| {
                Index::flatten(&sliding.spatial(&sliding.source(place, cell)), &sliding.extents)
            };
            return Ok(vec![sliding.winners(x, &out.shape, DType::I64, position)]);
        }
        let (gradient, sizes) = (&operands[0], sliding.sizes());
        // Vectors have no lanes for 64 bits.
        let is_small =
            sizes.iter().product::<Dim>().as_const().is_some_and(|cells| cells < i32::MAX.into());
        let dtype = if is_small { DType::I32 } else { DType::I64 };
        let winners =
            sliding.winners(x, gradient.shape(), dtype, |_, cell| Index::flatten(cell, &sizes));
        // Each element gathers from the windows that have it under one of their cells.
        let taps: Vec<Dim> = sliding.windows.iter().map(Window::taps).collect();
        let sum = te::reduce("pool_grad", &out.shape, out.dtype, Reducer::Sum, &taps, |i, r| {
            let (mut place, mut cells, mut conditions) = (i.to_vec(), Vec::new(), Vec::new());
            for ((&axis, window), tap) in sliding.axes.iter().zip(&sliding.windows).zip(r) {
                let [own, cell, exists] = window.reaching(&i[axis], tap);
                place[axis] = own;
                cells.push(cell);
                conditions.push(exists);
            }
            conditions.extend(inside(&sliding.spatial(&place), &sliding.spatial(gradient.shape())));
            let whole = gradient.at(&place);
            let zero = whole.literal(0.0);
            let whole = Expr::guard(&conditions, whole, zero.clone());
            if self.kind == PoolCompanionKind::MaxGradient {
                let winner = winners.at(&place);
                let winner = Expr::guard(&conditions, winner.clone(), winner.literal(0.0));
                let own = Expr::index(Index::flatten(&cells, &sizes)).cast(dtype);
                Expr::select(winner.compare(CompareOp::Eq, own), whole, zero)
            } else {
                let divisor = sliding.divisor(
                    &sliding.spatial(&place),
                    self.count_include_pad,
                    whole.dtype(),
                );
                whole / divisor
            }
        });
        Ok(vec![sum])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        let is_gradient = self.kind != PoolCompanionKind::MaxPosition && self.out_layout.is_none();
        let layout = Layout::of_data(&self.layout, self.pool_size.len()).ok()?.transposed(order)?;
        is_gradient.then(|| Self { layout: layout.unless_logical(), ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        if operand == 1 {
            return Ok(None);
        }
        b.compose_gradient(call, |[_, x], _, gradient| {
            if self.kind == PoolCompanionKind::AverageGradient {
                return Ok(gradient.apply(self.pool()?));
            }
            let layout = Layout::of_data(&self.layout, self.pool_size.len())?;
            let winners = layout
                .to_logical(x.apply(Self { kind: PoolCompanionKind::MaxPosition, ..self.clone() }));
            let [positions, gradient] = [winners, layout.to_logical(gradient)]
                .map(|each| each.merge_axes(2, self.pool_size.len()));
            // A window that lies wholly in the padding has no winner.
            let found = positions.lt(&gradient.dim(2));
            let picked = found.select(gradient.gather(found.select(positions, 0), 2), 0.0);
            layout.to_stored(picked.reshape(&winners.shape()))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    let companion = |kind: PoolCompanionKind, operands: &str| {
        Definition::new::<PoolCompanion>(&format!("{}({operands})", kind.keyword())).doc(kind.doc())
    };
    registry.add(companion(PoolCompanionKind::MaxGradient, "gradient, x").gives(
        "nn.max_pool2d_grad([[[[1f, 10f]]]], [[[[1f, 3f, 3f]]]], pool_size=[1, 2])",
        "[[[[0f, 11f, 0f]]]]",
    ));
    registry.add(companion(PoolCompanionKind::AverageGradient, "gradient, x").gives(
        "nn.avg_pool2d_grad([[[[2f, 10f]]]], [[[[1f, 3f, 3f]]]], pool_size=[1, 2])",
        "[[[[1f, 6f, 5f]]]]",
    ));
    registry.add(
        companion(PoolCompanionKind::MaxPosition, "x")
            .gives("nn.max_pool_position([[[4f, 3f, 5f]]], pool_size=[2])", "[[[0i64, 2i64]]]"),
    );
}
