//! The product with weights of a few bits each. A step loads a vector of 32-bit words, and turns
//! one field of them after another into floats, in registers.

use te::schedules::estimate;
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::BlockMatmul;
use tenon_relay::ops::prelude::*;

use super::panels::{self, Tiling};
use super::words::Terms;
use crate::selection::Selection;

const WORD_BITS: i64 = 32;
/// The vectors across a tile. Each also needs registers for its words, scales and offsets.
const VECTORS: i64 = 2;

pub(super) fn block_matmul(
    op: &BlockMatmul,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    let [x, codes] = [0, 1].map(|position| selection.tensor_type(operands[position]));
    let suits = x.dtype.arithmetic() == DType::F32 && codes.shape[1].exact_div(4).is_some();
    if !suits || !selection.may_regroup() || [&x, &codes].iter().any(|ty| ty.size() == Dim::ZERO) {
        return Ok(None);
    }
    let width = VECTORS * selection.target().lanes();
    selection.builder().compose(operands, |_, [x, codes, scales, zeros]| {
        let (scales, outer) = (scales.widen(), x.dims_to(x.rank() - 1));
        let tables = [Terms::Bytes.words(codes, 1), scales, -(zeros.widen() * scales)];
        let rows = x.widen().reshape(&[outer.iter().product(), x.dim(-1)]);
        let op = PackedBlocks { bits: op.bits, columns: codes.dim(-1) };
        let product = rows.apply_with(op, &tables.map(|table| panels::pack(table, width, 0)));
        product.split_axis(0, &outer).cast(x.dtype())
    })
}

attributes! {
    /// The product of `(rows, depth)` with the words `(panel, block, word, width)`. A weight is
    /// `code * scale + offset`, and those two are `(panel, block, width)`.
    pub struct PackedBlocks = "kernel.block_matmul" {
        /// The width of a code.
        bits: i64,
        /// The columns of the result, which the last panel may exceed.
        columns: Dim,
    }
}

impl Operator for PackedBlocks {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, _, _, _] = solver.tensors()?;
        Ok(x.with_extent(1, &self.columns).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, words, out) = (&operands[0], &operands[1], &results[0]);
        let shape = panels::whole_panels(&out.shape, panels::width(words.shape()));
        let terms = [&words.shape()[1..3], &[(WORD_BITS / self.bits).into()]].concat();
        let sum = te::reduce("sum", &shape, out.dtype, Reducer::Sum, &terms, |i, r| {
            let shift = Expr::index(&r[2] * self.bits).cast(DType::I32);
            let code =
                (panels::element(words, &[], &r[..2], &i[1]) >> shift) & ((1 << self.bits) - 1);
            let [scale, offset] =
                [2, 3].map(|table| panels::element(&operands[table], &[], &r[..1], &i[1]));
            x.at(&[i[0].clone(), Dim::flatten(r, &terms)])
                * code.cast(out.dtype).mul_add(scale, offset)
        });
        each("block_matmul", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (shape, (_, packed)) = (kernel.shape(), kernel.operand(1));
        let tiling = Tiling {
            result: kernel.output_loops()?,
            rows: estimate(&shape[0]).clamp(1, target.registers() / (2 * VECTORS)),
            sum: kernel.own_loops("sum")?,
            terms: packed[1..3].to_vec(),
            panels: None,
            row_axis: 0,
            batch_axes: Vec::new(),
            columns: panels::width(&packed),
        };
        tiling.parallel(kernel, target)?;
        kernel.unroll(&tiling.sum.terms[2])
    }
}
