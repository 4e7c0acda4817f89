//! Division of integers, for which vectors have no instruction, by multiplying.

use tenon_te::{BinaryOp, CompareOp, DType, Scalar};

use super::builder::Builder;
use super::ir::Width::{self, W8, W16, W32, W64};
use super::ir::{Binary, Unary, Value};
use super::range::{Range, integer};

impl Builder<'_> {
    /// The quotient or the remainder of `a`, which lies in `range`, by `b`.
    pub fn divide(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        a: Value,
        b: Value,
        range: Range,
    ) -> Option<Value> {
        let width = Some(self.width(dtype)).filter(|&width| width != W8)?;
        let (zero, divisor) = (self.splat(width, 0), self.splat_bits(width, b));
        let quotient = match divisor {
            Some(0) => return Some(zero),
            Some(bits) => {
                self.by_constant(width, a, integer(Scalar::from_bits(dtype, bits)), range)
            }
            None => self.by_reciprocal(dtype, a, b)?,
        };
        let result = if op == BinaryOp::Div {
            // Only the least number's quotient by -1 is out of range.
            if dtype.is_signed() { self.wrap(quotient, dtype) } else { quotient }
        } else {
            let whole = self.multiply(width, quotient, b)?;
            self.binary(Binary::Sub, width, a, whole)
        };
        if divisor.is_some() {
            return Some(result);
        }
        let is_zero = self.apply_compare(CompareOp::Eq, dtype, b, zero)?;
        Some(self.select(width, is_zero, zero, result))
    }

    /// In floats of twice the size. The reciprocal leaves the loops in which `b` does not change. It
    /// is raised by more than two roundings can take away, and by less than would reach the next quotient.
    fn by_reciprocal(&mut self, dtype: DType, a: Value, b: Value) -> Option<Value> {
        let (float, excess) = match dtype.size() {
            1 | 2 => (DType::F32, 0.5f64.powi(20)),
            4 => (DType::F64, 0.5f64.powi(40)),
            _ => return None,
        };
        let width = self.width_if_held(float)?;
        let (a, b) = (self.convert(a, dtype, float)?, self.convert(b, dtype, float)?);
        let raised = self.number(Scalar::from_f64(float, 1.0 + excess));
        let reciprocal = self.binary(Binary::FloatDiv, width, raised, b);
        let quotient = self.binary(Binary::FloatMul, width, a, reciprocal);
        Some(match width {
            W64 => self.truncate_to_words(quotient),
            _ => self.unary(Unary::FloatToInt, W32, quotient),
        })
    }

    fn by_constant(&mut self, width: Width, a: Value, divisor: i128, range: Range) -> Value {
        let most = range.start().unsigned_abs().max(range.end().unsigned_abs());
        let quotient = if *range.start() < 0 {
            let sign = self.signs(width, a);
            let size = self.negate_where(width, sign, a);
            let quotient = self.unsigned_quotient(width, size, divisor.unsigned_abs(), most);
            self.negate_where(width, sign, quotient)
        } else {
            self.unsigned_quotient(width, a, divisor.unsigned_abs(), most)
        };
        let zero = self.splat(width, 0);
        if divisor < 0 { self.binary(Binary::Sub, width, zero, quotient) } else { quotient }
    }

    /// Granlund and Montgomery's method, for an `a` of at most `most`.
    fn unsigned_quotient(&mut self, width: Width, a: Value, divisor: u128, most: u128) -> Value {
        if divisor.is_power_of_two() {
            return self.unary(Unary::ShiftRight(divisor.ilog2() as u8), width, a);
        }
        let holds = |part: &Width| *part <= width && most >> part.bits() == 0;
        for part in [W16, W32, W64].into_iter().filter(holds) {
            for shift in 0..part.bits() {
                let scale = 1u128 << (part.bits() + shift);
                let factor = scale.div_ceil(divisor);
                if factor >> part.bits() == 0 && (factor * divisor - scale) * most < scale {
                    let high = self.high_product(width, part, a, factor as u64);
                    return self.unary(Unary::ShiftRight(shift), width, high);
                }
            }
        }
        // The factor has one bit too many, which stands for adding `a`, in halves so as not to overflow.
        let shift = divisor.ilog2();
        let factor = (((2 << shift) - divisor) << width.bits()) / divisor + 1;
        let high = self.high_product(width, width, a, factor as u64);
        let rest = self.binary(Binary::Sub, width, a, high);
        let rest = self.unary(Unary::ShiftRight(1), width, rest);
        let half = self.binary(Binary::Add, width, rest, high);
        self.unary(Unary::ShiftRight(shift as u8), width, half)
    }

    /// The upper half of the unsigned product of two numbers that fit a `part` of a lane.
    fn high_product(&mut self, width: Width, part: Width, a: Value, factor: u64) -> Value {
        if part == W16 {
            let factor = self.splat(width, factor);
            return self.binary(Binary::MulHigh, W16, a, factor);
        }
        let high = |this: &mut Self, x| this.unary(Unary::ShiftRight(32), W64, x);
        let times = |this: &mut Self, x, by| this.with_bits(Binary::MulLowWords, W64, x, by);
        let lowest = times(self, a, factor);
        let lowest = high(self, lowest);
        if (width, part) == (W64, W32) {
            return lowest;
        }
        let upper = high(self, a);
        let middle = times(self, upper, factor);
        if part == W32 {
            return self.blend(lowest, middle, 0xaaaa);
        }
        let middle = self.binary(Binary::Add, W64, middle, lowest);
        let (other, highest) = (times(self, a, factor >> 32), times(self, upper, factor >> 32));
        let rest = self.with_bits(Binary::And, W64, middle, u32::MAX.into());
        let other = self.binary(Binary::Add, W64, other, rest);
        [middle, other].into_iter().fold(highest, |sum, own| {
            let carry = high(self, own);
            self.binary(Binary::Add, W64, sum, carry)
        })
    }
}
