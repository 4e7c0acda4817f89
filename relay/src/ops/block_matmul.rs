//! A product with weights of a few bits each, which are never unpacked in memory.

use te::Reducer;

use crate::ops::prelude::*;

attributes! {
    /// `x`, of shape (..., K), times a matrix (K, N) that is quantised in blocks of rows. `codes` is
    /// `uint8` of shape (blocks, bytes, N), and each byte holds consecutive rows, least bits first.
    /// A weight is `(code - zero) * scale`, where `scales` are floats of the shape (blocks, N), and
    /// `zeros` are numbers of that shape, or one for all.
    pub struct BlockMatmul = "qnn.block_matmul" {
        /// The width of a code: 1, 2, 4 or 8.
        bits: i64,
        /// Whether each block of a row of `x` may be rounded to 255 even steps, for integer dot products.
        may_round: bool = false,
    }
}

impl Operator for BlockMatmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        require!([1, 2, 4, 8].contains(&self.bits), "bits must be 1, 2, 4 or 8");
        let x = solver
            .tensor_where(0, "floats of rank 1 or more", |x| x.rank() > 0 && x.dtype.is_float())?;
        let codes = solver.tensor_where(1, "uint8 of rank 3", |codes| {
            codes.rank() == 3 && codes.dtype == DType::U8
        })?;
        let (blocks, bytes, columns) = (&codes.shape[0], &codes.shape[1], &codes.shape[2]);
        solver.require_extent(x, x.rank() - 1, blocks * bytes * (8 / self.bits))?;
        let (scales, zeros) = (solver.float_tensor(2)?, solver.tensor(3)?);
        let table = TensorType::new([blocks, columns], scales.dtype);
        solver.require_type(2, &table)?;
        if zeros.rank() > 0 {
            solver.require_type(3, &table.with_dtype(zeros.dtype))?;
        }
        Ok(x.with_extent(x.rank() - 1, columns).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, codes, scales, zeros, out) =
            (&operands[0], &operands[1], &operands[2], &operands[3], &results[0]);
        let per_byte = 8 / self.bits;
        Ok(vec![te::reduce(
            "block_matmul",
            &out.shape,
            out.dtype,
            Reducer::Sum,
            &codes.shape()[..2],
            |i, r| {
                let (row, column) = i.split_at(i.len() - 1);
                let (byte, block) =
                    (codes.at(&[r, column].concat()).cast(DType::I32), [&r[..1], column].concat());
                let (first, zero) = (
                    (&r[0] * &codes.shape()[1] + &r[1]) * per_byte,
                    zeros.at_broadcast(&block).cast(out.dtype.arithmetic()),
                );
                let term = |field: i64| {
                    let code = (&byte >> (field * self.bits)) & ((1 << self.bits) - 1);
                    x.at(&[row, &[&first + field]].concat()) * (code.cast(zero.dtype()) - &zero)
                };
                (1..per_byte).fold(term(0), |sum, field| sum + term(field))
                    * scales.at(&block).cast(zero.dtype())
            },
        )])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<BlockMatmul>("qnn.block_matmul(x, codes, scales, zeros)")
            .not_differentiable("its weights are packed")
            // 33 holds the codes 1 and 2, and 240 holds 0 and 15.
            .gives(
                "qnn.block_matmul([1f, 10f], [[[33u8, 240u8]]], [[1f, 0.5f]], [[0f, 8f]], bits=4)",
                "[21f, 31f]",
            )
            .gives("qnn.block_matmul([1f, 10f], [[[33u8]]], [[2f16]], 8u8, bits=4)", "[-134f]"),
    );
}
