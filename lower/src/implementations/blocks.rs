//! The product with weights of a few bits each. A step loads a vector of 32-bit words, and turns
//! one field of them after another into floats, in registers. For more rows than one such tile has, a
//! panel is turned into floats once, in the cache.

use std::slice;

use te::schedules::estimate;
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::BlockMatmul;
use tenon_relay::ops::prelude::*;

use super::panels;
use super::tiling::{Tiling, sum_in_registers};
use super::words::Terms;
use crate::selection::Selection;

pub(super) const WORD_BITS: i64 = 32;
/// The vectors across a tile. Each also needs registers for its words, scales and offsets.
const VECTORS: i64 = 2;
/// The most rows that are multiplied as the words are read.
const FEW_ROWS: i64 = 4;
/// The rows of the highest tile. Named rows need a copy of it for each remainder.
const MOST_ROWS: i64 = 8;
/// The tiles that share a panel of floats.
const BAND: i64 = 40;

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
        let (blocks, fields) = (&words.shape()[1], WORD_BITS / self.bits);
        let length = &words.shape()[2] * fields;
        let weight = |block: &Dim, at: &Dim, column: &Dim| {
            let word = panels::element(words, &[], &[block.clone(), at.floor_div(fields)], column);
            let shift = Expr::index(at.modulo(fields) * self.bits).cast(DType::I32);
            let [scale, zero] =
                [2, 3].map(|table| of_block(&operands[table], slice::from_ref(block), column));
            let offset = -zero * &scale;
            ((word >> shift) & ((1 << self.bits) - 1)).cast(out.dtype).mul_add(scale, offset)
        };
        let left = |row: &Dim, block: &Dim, at: &Dim| x.at(&[row.clone(), block * &length + at]);
        // In any run, one of the two sums has no terms.
        let [few, many] = ways(&out.shape[0]).map(|is_taken| blocks * is_taken);
        let mut sums = Vec::new();
        if few != Dim::ZERO {
            let terms = [few, words.shape()[2].clone(), fields.into()];
            sums.push(te::reduce("few", &shape, out.dtype, Reducer::Sum, &terms, |i, r| {
                let at = &r[1] * fields + &r[2];
                left(&i[0], &r[0], &at) * weight(&r[0], &at, &i[1])
            }));
        }
        if many != Dim::ZERO {
            let terms = [many, length.clone()];
            let whole = [&terms, &shape[1..]].concat();
            let floats = te::compute("floats", &whole, out.dtype, |i| weight(&i[0], &i[1], &i[2]));
            sums.push(te::reduce("many", &shape, out.dtype, Reducer::Sum, &terms, |i, r| {
                left(&i[0], &r[0], &r[1]) * floats.at(&[r, &i[1..]].concat())
            }));
        }
        each("block_matmul", out, |i| {
            sums.iter().map(|sum| sum.at(i)).reduce(|a, b| a + b).expect("one way is taken")
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (shape, (_, packed)) = (kernel.shape(), kernel.operand(1));
        let [has_few, has_many] = ways(&shape[0]).map(|is_taken| is_taken != Dim::ZERO);
        let (fields, columns) = (WORD_BITS / self.bits, panels::width(&packed));
        let sum = kernel.own_loops(if has_many { "many" } else { "few" })?;
        let most_rows = if has_many { target.registers() / VECTORS - 2 } else { FEW_ROWS };
        let rows = estimate(&shape[0]).clamp(1, most_rows.min(MOST_ROWS));
        let tiling = Tiling {
            result: kernel.output_loops()?,
            rows,
            terms: sum.terms[..2].iter().map(|own| own.extent().clone()).collect(),
            sum,
            panels: None,
            row_axis: 0,
            batch_axes: Vec::new(),
            columns,
        };
        if !has_many {
            tiling.parallel(kernel, target)?;
            return kernel.unroll(&tiling.sum.terms[2]);
        }
        let operations = estimate(&(&packed[1] * &packed[2] * fields * columns));
        let [panel, tile] = tiling.by_panels(kernel, target, BAND * rows, operations)?;
        let floats = kernel.own_loops("floats")?;
        kernel.compute_at(&floats.stage, &panel)?;
        let [_, field] = kernel.split(&floats.axes[1], fields)?;
        kernel.unroll(&field)?;
        kernel.vectorize(&floats.axes[2])?;
        if has_few {
            let few = kernel.own_loops("few")?;
            sum_in_registers(kernel, &few, &tile, 0, 1)?;
            kernel.unroll(&few.terms[2])?;
        }
        Ok(())
    }
}

/// For the way of few rows and that of many, 1 if it is taken and otherwise 0.
fn ways(rows: &Dim) -> [Dim; 2] {
    let are_many = rows.floor_div(FEW_ROWS + 1).minimum(1);
    [Dim::ONE - &are_many, are_many]
}
