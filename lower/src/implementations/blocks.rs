//! The product with weights of a few bits each. A step loads a vector of 32-bit words, and turns
//! one field of them after another into floats, in registers.

use te::schedules::estimate;
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::BlockMatmul;
use tenon_relay::ops::prelude::*;

use super::panels;
use super::tiling::Tiling;
use super::words::Terms;
use crate::selection::Selection;

pub(super) const WORD_BITS: i64 = 32;
/// The vectors across a tile. Each also needs registers for its words, scales and offsets.
const VECTORS: i64 = 2;

pub(super) fn block_matmul(
    op: &BlockMatmul,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    if !has_whole_words(selection, operands) {
        return Ok(None);
    }
    let width = VECTORS * selection.target().lanes();
    selection.builder().compose(operands, |_, [x, codes, scales, zeros]| {
        let tables = [Terms::Bytes.words(codes, 1), scales, zeros];
        let op = PackedBlocks { bits: op.bits, columns: codes.dim(-1) };
        by_rows(x, |rows| rows.apply_with(op, &tables.map(|table| packed(table, width))))
    })
}

pub(super) fn has_whole_words(selection: &Selection, operands: &[NodeId]) -> bool {
    let [x, codes] = [0, 1].map(|position| selection.tensor_type(operands[position]));
    let suits = x.dtype.arithmetic() == DType::F32 && codes.shape[1].exact_div(4).is_some();
    suits && selection.may_regroup() && [&x, &codes].iter().all(|ty| ty.size() != Dim::ZERO)
}

/// A `product` of a `float32` matrix, for an `x` of any rank.
pub(super) fn by_rows<'f>(x: Value<'f>, product: impl FnOnce(Value<'f>) -> Value<'f>) -> Value<'f> {
    let outer = x.dims_to(x.rank() - 1);
    let rows = x.widen().reshape(&[outer.iter().product(), x.dim(-1)]);
    product(rows).split_axis(0, &outer).cast(x.dtype())
}

/// A table in panels, unless it is one number for all.
pub(super) fn packed(table: Value<'_>, width: i64) -> Value<'_> {
    if table.rank() == 0 { table } else { panels::pack(table, width, 0) }
}

/// The scale or the zero of a block and a column.
pub(super) fn of_block(table: &te::Tensor, block: &[Dim], column: &Dim) -> Expr {
    panels::element(table, &[], block, column).cast(DType::F32)
}

attributes! {
    /// The product of `(rows, depth)` with the words `(panel, block, word, width)`. The scales and
    /// the zeros are `(panel, block, width)`.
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
            let [scale, zero] = [2, 3].map(|table| of_block(&operands[table], &r[..1], &i[1]));
            let offset = -zero * &scale;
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
