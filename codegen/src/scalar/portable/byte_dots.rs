//! Dot products of bytes on AArch64. Cranelift has no operation for them, but it finds `sdot` and
//! `usdot` in one tree of widening products and pairwise sums.

use cranelift_codegen::ir::types::{I8X16, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use tenon_runtime::processor::Level;

use super::Inliner;
use crate::vector::ir;

impl Inliner<'_, '_> {
    /// `total` plus, in each lane, the four products of the unsigned bytes of `a` with the signed ones of `b`.
    pub(super) fn dot_bytes_add(&mut self, a: ir::Value, b: ir::Value, total: ir::Value) -> Value {
        let ([left, right], total) = ([a, b].map(|x| self.get(x, I8X16)), self.get(total, I32X4));
        if self.context.level.includes(Level::I8mm) {
            return self.dot_tree(left, false, right, total);
        }
        if self.block.greatest_byte(a) <= i8::MAX as u8 {
            return self.dot_tree(left, true, right, total);
        }
        // No two signed bytes add up to 255, so an unsigned one is twice its half and its lowest bit.
        let [half, bit] = match self.halved {
            Some((own, parts)) if own == a => parts,
            _ => {
                let half = self.b.ins().ushr_imm_u(left, 1);
                let rest = self.b.ins().isub(left, half);
                [half, self.b.ins().isub(rest, half)]
            }
        };
        self.halved = Some((a, [half, bit]));
        [half, half, bit].into_iter().fold(total, |sum, part| self.dot_tree(part, true, right, sum))
    }

    fn dot_tree(&mut self, a: Value, is_signed: bool, b: Value, total: Value) -> Value {
        let [low, high] = [false, true].map(|is_high| {
            let mut widened = |x, is_signed| match (is_signed, is_high) {
                (true, false) => self.b.ins().swiden_low(x),
                (true, true) => self.b.ins().swiden_high(x),
                (false, false) => self.b.ins().uwiden_low(x),
                (false, true) => self.b.ins().uwiden_high(x),
            };
            let (a, b) = (widened(a, is_signed), widened(b, true));
            let products = self.b.ins().imul(a, b);
            let (first, second) =
                (self.b.ins().swiden_low(products), self.b.ins().swiden_high(products));
            self.b.ins().iadd_pairwise(first, second)
        });
        let sums = self.b.ins().iadd_pairwise(low, high);
        self.b.ins().iadd(sums, total)
    }
}
