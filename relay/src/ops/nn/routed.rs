//! Products in which each row chooses its own matrix, as in a mixture of experts.

use te::{Index, Reducer};

use crate::ops::prelude::*;

attributes! {
    /// Row `t` of `x`, (T, K), times the transpose of the matrix `experts[t]` of `weights`, (E, N, K). The
    /// other matrices are not read, and a number out of range is an error.
    ///
    /// With `bits`, the weights are `uint8` of the shape (E, N, K * bits / 8), least bits first. One is then
    /// `(code - zero) * scale`, where `scales` and `zeros` are (E, N, blocks), and the blocks divide K evenly.
    pub struct RoutedDense = "nn.routed_dense" {
        /// The width of a code: 1, 2, 4 or 8.
        bits: Option<i64> = None,
    }
}

impl Operator for RoutedDense {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver
            .tensor_where(0, "a matrix of floats", |x| x.rank() == 2 && x.dtype.is_float())?;
        solver.require_type(1, &TensorType::new([&x.shape[0]], DType::I64))?;
        let weights = solver.tensor_of_rank(2, 3)?;
        let operands = if self.bits.is_some() { 5 } else { 3 };
        require!(
            solver.operand_count() == operands,
            "takes scales and zeros only together with bits"
        );
        let Some(bits) = self.bits else {
            require!(weights.dtype.is_float(), "without bits, the weights must be floats");
            solver.require_extent(x, 1, weights.shape[2].clone())?;
            return Ok(x.with_extent(1, &weights.shape[1]).into());
        };
        require!([1, 2, 4, 8].contains(&bits), "bits must be 1, 2, 4 or 8");
        require!(weights.dtype == DType::U8, "with bits, the weights must be uint8");
        let (scales, zeros) = (solver.tensor_of_rank(3, 3)?, solver.tensor(4)?);
        let table = weights.with_extent(2, &scales.shape[2]);
        solver.require_type(3, &table.with_dtype(scales.dtype))?;
        solver.require_type(4, &table.with_dtype(zeros.dtype))?;
        let blocks = table.shape[2].as_const().filter(|&blocks| blocks > 0);
        let is_even = blocks.is_some_and(|blocks| weights.shape[2].exact_div(blocks).is_some());
        require!(is_even, "the blocks of {scales} must divide the bytes of {weights}");
        solver.require_extent(x, 1, &weights.shape[2] * (8 / bits))?;
        Ok(x.with_extent(1, &weights.shape[1]).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, weights, out) = (&operands[0], &operands[2], &results[0]);
        let (bytes, wide) = (&weights.shape()[2], out.dtype.arithmetic());
        let blocks = operands.get(3).map_or(Dim::ONE, |scales| scales.shape()[2].clone());
        let terms = [blocks.clone(), bytes.floor_div(blocks)];
        Ok(vec![te::reduce("routed", &out.shape, out.dtype, Reducer::Sum, &terms, |i, r| {
            let expert = Index::lookup(operands[1].at(&i[..1]), &weights.shape()[0]);
            let along = Dim::flatten(r, &terms);
            let weight = weights.read([&expert, &i[1], &along]);
            let Some(bits) = self.bits else { return x.read([&i[0], &along]) * weight.cast(wide) };
            let [scale, zero] =
                [3, 4].map(|own| operands[own].read([&expert, &i[1], &r[0]]).cast(wide));
            let term = |field: i64| {
                let code = (weight.cast(DType::I32) >> (field * bits)) & ((1 << bits) - 1);
                x.read([&i[0], &(&along * (8 / bits) + field)]) * (code.cast(wide) - &zero)
            };
            (1..8 / bits).fold(term(0), |sum, field| sum + term(field)) * scale
        })])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<RoutedDense>("nn.routed_dense(x, experts, weights[, scales, zeros])")
            .not_differentiable("it serves only inference")
            .gives(
                "nn.routed_dense([[1f, 2f], [3f, 4f]], [1i64, 0i64], [[[1f, 1f]], [[10f, 100f]]])",
                "[[210f], [7f]]",
            )
            // 33 holds the codes 1 and 2.
            .gives(
                "nn.routed_dense([[1f, 10f]], [0i64], [[[33u8]]], [[[2f]]], [[[8u8]]], bits=4)",
                "[[-134f]]",
            ),
    );
}
