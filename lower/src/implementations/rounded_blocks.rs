//! The product with weights of a few bits each, in integers. Each block of a row is rounded to bytes, and one
//! field of a vector of words meets four of those at a time.

use te::schedules::estimate;
use te::{BinaryOp, Isa, Reducer, ScheduleError, Target};
use tenon_relay::ops::BlockMatmul;
use tenon_relay::ops::prelude::*;

use super::blocks::{WORD_BITS, by_rows, has_whole_words, of_block, packed};
use super::panels;
use super::tiling::Tiling;
use super::words::Terms;
use crate::selection::Selection;

/// The rows of a tile. The other registers hold the fields of a block.
const ROWS: i64 = 4;
/// The weights of a block that are unpacked at once.
const MOST_AT_ONCE: i64 = 32;

pub(super) fn block_matmul(
    op: &BlockMatmul,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    let target = selection.target().clone();
    let has_instructions = target.byte_dot || target.isa != Isa::Portable && op.bits < 8;
    let bytes = selection.tensor_type(operands[1]).shape[1].as_const();
    let Some(length) = bytes.map(|bytes| bytes * 8 / op.bits) else { return Ok(None) };
    let is_even = length <= MOST_AT_ONCE || length % MOST_AT_ONCE == 0;
    if !(op.may_round && has_instructions && is_even && has_whole_words(selection, operands)) {
        return Ok(None);
    }
    selection.builder().compose(operands, |_, [x, codes, scales, zeros]| {
        let words = Terms::Bytes.words(codes, 1).apply(ByField { bits: op.bits });
        let mut tables = [words, scales, zeros].map(|table| packed(table, target.lanes()));
        tables[0] = panels::in_streams(tables[0]);
        by_rows(x, |rows| {
            let blocks = rows.split_axis(1, &[codes.dim(0), length.into()]);
            let zero = if zeros.rank() == 0 { zeros.cast(DType::F32) } else { rows.like(1.0) };
            let rounded = blocks.apply_with(ToBytes {}, &[zero]);
            let [bytes, step, offset] = [0, 1, 2].map(|field| rounded.field(field));
            let op = RoundedBlocks { bits: op.bits, columns: codes.dim(-1) };
            Terms::Bytes.words(bytes, 2).apply_with(op, &[&[step, offset], &tables[..]].concat())
        })
    })
}

attributes! {
    /// Rounds each block of `(rows, block, element)` to `int8`. It gives those, each block's step, and the sum
    /// of its rounded values times minus the second operand.
    pub struct ToBytes = "kernel.to_bytes" {}
}

impl Operator for ToBytes {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, _] = solver.tensors()?;
        let each = x.without_axes(&[2]);
        Ok(Type::tuple([x.with_dtype(DType::I8), each.clone(), each]))
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let x = &operands[0];
        let buffers: Vec<_> = results.iter().map(|ty| (ty.shape.clone(), ty.dtype)).collect();
        Ok(te::procedure("to_bytes", &buffers, |nest, out| {
            let (bytes, steps, offsets) = (&out[0], &out[1], &out[2]);
            nest.for_all(steps.shape(), |nest, block| {
                let each = |nest: &mut te::Nest, body: &dyn Fn(&mut te::Nest, &[Dim])| {
                    nest.vectorized(&x.shape()[2], |nest, own| {
                        body(nest, &[block, &[own]].concat())
                    })
                };
                // The bits of magnitudes have their order, with NaN last.
                let greatest = nest.variable("greatest", Expr::constant(0));
                each(nest, &|nest, at| {
                    nest.combine(
                        Reducer::Max,
                        &greatest,
                        &[],
                        x.at(at).reinterpret(DType::I32) & i64::from(i32::MAX),
                    )
                });
                let step = greatest.at(&[]).reinterpret(DType::F32) * (1.0 / 127.0);
                nest.store(steps, block, step.maximum(f64::from(f32::MIN_POSITIVE)));
                // Adding this leaves the nearest whole number in the low bits.
                let rounder = f64::from(3 << 22);
                let shifted =
                    |at: &[Dim]| x.at(at) * (Expr::constant(1f32) / steps.at(block)) + rounder;
                each(nest, &|nest, at| nest.store(bytes, at, shifted(at).reinterpret(DType::I32)));
                each(nest, &|nest, at| {
                    nest.combine(Reducer::Sum, offsets, block, shifted(at) - rounder)
                });
                nest.store(
                    offsets,
                    block,
                    offsets.at(block) * steps.at(block) * -operands[1].at(&[]),
                );
            })
        }))
    }
}

attributes! {
    /// Reorders the codes of each word, so that the same field of its four bytes holds four neighbours.
    pub struct ByField = "kernel.by_field" {
        /// The width of a code.
        bits: i64,
    }
}

impl Operator for ByField {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor(0)?.clone().into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each("by_field", &results[0], |i| {
            let word = operands[0].at(i);
            let moved = |nth: i64| {
                ((&word >> (nth * self.bits)) & ((1 << self.bits) - 1))
                    << (nth % 4 * 8 + nth / 4 * self.bits)
            };
            (1..WORD_BITS / self.bits).fold(moved(0), |all, nth| all | moved(nth))
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }
}

attributes! {
    /// The product of the words of bytes `(rows, block, word)` with those of codes `(stream, panel, block, word, width)`.
    /// Between them come each block's step and its sum negated, which is times the zero if there is only one.
    /// After them come the scales and the zeros.
    pub struct RoundedBlocks = "kernel.rounded_block_matmul" {
        /// The width of a code.
        bits: i64,
        /// The columns of the result, which the last panel may exceed.
        columns: Dim,
    }
}

impl Operator for RoundedBlocks {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [bytes, _, _, _, _, _] = solver.tensors()?;
        Ok(TensorType::new([&bytes.shape[0], &self.columns], DType::F32).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let ([bytes, steps, offsets, words, scales, zeros], out) = (operands, &results[0]) else {
            return Err(TypeError::invalid("takes six operands"));
        };
        let (fields, count) = (8 / self.bits, estimate(&words.shape()[3]));
        let at_once = count.min(MOST_AT_ONCE * self.bits / WORD_BITS);
        let terms = [words.shape()[2].clone(), words.shape()[0].clone(), (count / at_once).into()];
        let shape = panels::whole_panels(&out.shape, panels::width(words.shape()));
        let mask = i64::from((((1u32 << self.bits) - 1) * 0x0101_0101) as i32);
        let sum = te::reduce("sum", &shape, out.dtype, Reducer::Sum, &terms, |i, r| {
            let block = &r[1] * &terms[0] + &r[0];
            let dot = |nth: i64| {
                let word = &r[2] * at_once + nth / fields;
                let own = bytes.read([&i[0], &block, &(&word * fields + nth % fields)]);
                let codes = panels::element(words, &r[1..2], &[r[0].clone(), word], &i[1]);
                ((codes >> (nth % fields * self.bits)) & mask).binary(BinaryOp::DotBytes, own)
            };
            let dots = (1..at_once * fields).fold(dot(0), |sum, nth| sum + dot(nth));
            let [step, mut offset] = [steps, offsets].map(|own| own.read([&i[0], &block]));
            let of = |table| of_block(table, std::slice::from_ref(&block), &i[1]);
            if zeros.rank() > 0 {
                offset = offset * of(zeros);
            }
            let offset = Expr::guard(&[-&r[2]], offset, step.literal(0.0));
            dots.cast(out.dtype).mul_add(step, offset) * of(scales)
        });
        each("block_matmul", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (shape, (_, packed)) = (kernel.shape(), kernel.operand(3));
        let sum = kernel.own_loops("sum")?;
        let tiling = Tiling {
            result: kernel.output_loops()?,
            rows: estimate(&shape[0]).clamp(1, ROWS),
            terms: sum.terms.iter().map(|own| own.extent().clone()).collect(),
            sum,
            panels: None,
            row_axis: 0,
            batch_axes: Vec::new(),
            columns: panels::width(&packed),
        };
        tiling.parallel_with(kernel, target, MOST_AT_ONCE / 4)
    }
}
