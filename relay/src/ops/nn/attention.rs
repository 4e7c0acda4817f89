//! Scaled dot-product attention.

use te::schedules::estimate;

use crate::ops::prelude::*;
use crate::ops::{Matmul, Softmax, SoftmaxKind, UnaryKind};

attributes! {
    /// `matmul(softmax(matmul(queries, keys) * scale + bias), values)`, for queries `(..., S, D)`, keys
    /// `(..., D, T)`, values `(..., T, E)` and a bias that broadcasts to `(..., S, T)`. Where the optional
    /// `keep` is false, `masked_score` replaces the scaled score. The optimiser recognises this in the
    /// operators that it expands to, and compiles it as one kernel.
    pub struct Attention = "nn.attention" {
        /// The factor of the scores.
        scale: f64 = 1.0,
        /// The score where `keep` is false.
        masked_score: f64 = f64::NEG_INFINITY,
        /// Whether weights that are NaN, as in a row with every key masked, count as 0.
        zero_for_nan: bool = false,
    }
}

/// What the exponential and the passes over the scores cost for each score, in multiply-adds.
const SOFTMAX_OPERATIONS: f64 = 20.0;

impl Operator for Attention {
    fn relation(&self, solver: &mut Solver) -> Related {
        require!(
            matches!(solver.operand_count(), 4 | 5),
            "takes queries, keys, values, a bias and perhaps a mask"
        );
        let (queries, keys, values, bias) =
            (solver.float_tensor(0)?, solver.tensor(1)?, solver.tensor(2)?, solver.tensor(3)?);
        let scores = Matmul::new().result(solver, queries, keys)?;
        solver.same_dtype(&scores, bias)?;
        let mut shape = solver.broadcast(&scores.shape, &bias.shape)?;
        if solver.operand_count() == 5 {
            let keep =
                solver.tensor_where(4, "a tensor of bool", |keep| keep.dtype == DType::Bool)?;
            shape = solver.broadcast(&shape, &keep.shape)?;
        }
        require!(
            shape.ends_with(&scores.shape[scores.rank() - 2..]),
            "the bias and the mask must broadcast to the scores, {scores}"
        );
        Ok(Matmul::new().result(solver, &scores.with_shape(shape), values)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(&operands[..4], |builder, [queries, keys, values, bias]| {
            let scores = queries.matmul(keys) * self.scale;
            let kept = operands
                .get(4)
                .map_or(scores, |&keep| builder.value(keep).select(scores, self.masked_score));
            let weights = (kept + bias).apply(Softmax::new(SoftmaxKind::Softmax));
            if self.zero_for_nan {
                weights.unary(UnaryKind::IsNan).select(weights.like(0.0), weights)
            } else {
                weights
            }
            .matmul(values)
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn operations(&self, operands: &[TensorType]) -> Option<f64> {
        let [queries, values] = [0, 2].map(|position| {
            operands[position]
                .shape
                .iter()
                .map(|extent| estimate(extent) as f64)
                .collect::<Vec<_>>()
        });
        let (&[.., depth], &[.., length, width]) = (&queries[..], &values[..]) else { return None };
        Some(
            queries[..queries.len() - 1].iter().product::<f64>()
                * length
                * (depth + width + SOFTMAX_OPERATIONS),
        )
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Attention>("nn.attention(queries, keys, values, bias[, keep])")
            .gives("nn.attention([[1f], [2f]], [[1f, 1f]], [[2f], [4f]], 0f)", "[[3f], [3f]]")
            .gives("nn.attention([[1f]], [[1f, 5f]], [[2f], [4f]], 0f, [True, False])", "[[2f]]")
            .gives(
                "nn.attention([[1f]], [[1f, 5f]], [[2f], [4f]], -inff, zero_for_nan=True)",
                "[[0f]]",
            )
            .fails("nn.attention([[1f]], [[1f]], [[1f]])", "takes queries"),
    );
}
