//! Sums of dot products of bytes.
//!
//! Without an instruction for those, products are summed in 16 bits. That is exact only while the unsigned
//! bytes are known to be small, as the fields of packed weights are.

use tenon_te::{BinaryOp, Expr, ExprKind, Isa};

use super::builder::Builder;
use super::ir::Width::{W16, W32};
use super::ir::{Binary, Op, Value};

/// A longer sum is left to be added up part by part.
const MOST_TERMS: usize = 256;

/// The operands of each term, if `expr` is a sum of such products.
pub fn terms(expr: &Expr) -> Option<Vec<[&Expr; 2]>> {
    let (mut open, mut terms) = (vec![expr], Vec::new());
    while let Some(part) = open.pop() {
        match part.kind() {
            _ if open.len() + terms.len() > MOST_TERMS => return None,
            ExprKind::Binary(BinaryOp::Add, a, b) if part.dtype().is_int() => open.extend([b, a]),
            ExprKind::Binary(BinaryOp::DotBytes, a, b) => terms.push([a, b]),
            _ => return None,
        }
    }
    Some(terms)
}

impl Builder<'_> {
    /// The sum of the products of each pair of unsigned and signed bytes.
    pub fn byte_dots(&mut self, terms: &[[Value; 2]]) -> Option<Value> {
        if self.target.byte_dot {
            let zero = self.splat(W32, 0);
            return Some(
                terms.iter().fold(zero, |sum, &[a, b]| self.pure(Op::DotBytesAdd(a, b, sum))),
            );
        }
        let greatest = terms.iter().map(|&[a, _]| self.block.greatest_byte(a)).max()?;
        let together = i16::MAX as usize / (2 * 128 * usize::from(greatest.max(1)));
        if together == 0 || self.target.isa == Isa::Portable {
            return None;
        }
        let (ones, mut total) = (self.splat(W16, 1), None);
        for group in terms.chunks(together) {
            let mut narrow = None;
            for &[a, b] in group {
                let pairs = self.binary(Binary::DotBytePairs, W16, a, b);
                narrow =
                    Some(narrow.map_or(pairs, |sum| self.binary(Binary::Add, W16, sum, pairs)));
            }
            let wide = self.binary(Binary::DotPairs, W32, narrow?, ones);
            total = Some(total.map_or(wide, |sum| self.binary(Binary::Add, W32, sum, wide)));
        }
        total
    }

    /// [`BinaryOp::DotSmallBytes`].
    pub fn small_byte_dot(&mut self, a: Value, b: Value) -> Option<Value> {
        (self.target.isa != Isa::Portable).then(|| {
            let (pairs, ones) = (self.binary(Binary::DotBytePairs, W16, a, b), self.splat(W16, 1));
            self.binary(Binary::DotPairs, W32, pairs, ones)
        })
    }
}
