//! Casts between element types.

use tenon_te::{BinaryOp, CompareOp, DType, Scalar};

use super::builder::Builder;
use super::ir::Width::{self, W32, W64};
use super::ir::{Access, Binary, Compare, Op, Unary, Value};

/// Adding this to a whole `float64` below 2⁵¹ leaves it in the low bits, as an integer.
const ROUNDER: f64 = (3u64 << 51) as f64;
const WORD: f64 = (1u64 << 32) as f64;

impl Builder<'_> {
    /// The `float32` values of the bits of `float16`, by the instruction.
    pub fn widen_half(&mut self, bits: Value) -> Value {
        match *self.block.op(bits) {
            Op::Unary(Unary::ToHalf, _, x) => self.unary(Unary::RoundToHalf, W32, x),
            Op::Load(access)
                if access.can_convert()
                    && !self.written.contains(&self.pointees[&access.address.base]) =>
            {
                self.stable_load(Op::Load(Access { converts: true, ..access }))
            }
            _ => self.unary(Unary::FromHalf, W32, bits),
        }
    }

    /// The bits of the nearest `float16`, by the instruction.
    pub fn narrow_to_half(&mut self, x: Value) -> Value {
        match *self.block.op(x) {
            Op::Unary(Unary::RoundToHalf, _, unrounded) => self.narrow_to_half(unrounded),
            _ => self.unary(Unary::ToHalf, W32, x),
        }
    }

    pub fn convert(&mut self, x: Value, from: DType, to: DType) -> Option<Value> {
        let (source, width) = (self.width_if_held(from)?, self.width_if_held(to)?);
        let zero = self.splat(W32, 0);
        Some(match (from, to) {
            _ if from == to => x,
            (DType::Bool, _) => {
                let one = self.number(Scalar::from_i64(to, 1));
                self.select(width, x, one, zero)
            }
            (_, DType::Bool) => self.apply_compare(CompareOp::Ne, from, x, zero)?,
            (DType::F32, DType::F64) => self.widen(Unary::FloatToDouble, x),
            (DType::F64, DType::F32) => {
                let narrowed = self.unary(Unary::DoubleToFloat, W64, x);
                let [lower, upper] = self.halves(narrowed);
                self.binary(Binary::JoinHalves, W32, lower, upper)
            }
            (DType::F32, DType::U32 | DType::I64 | DType::U64) => {
                let wide = self.convert(x, from, DType::F64)?;
                self.convert(wide, DType::F64, to)?
            }
            (DType::F32, _) => self.saturate_float(x, to),
            (DType::F64, _) => self.saturate_double(x, to)?,
            (DType::U32, DType::F32) => {
                let parts = [
                    self.unary(Unary::ShiftRight(16), W32, x),
                    self.with_bits(Binary::And, W32, x, 0xffff),
                ];
                let [high, low] = parts.map(|part| self.unary(Unary::IntToFloat, W32, part));
                let unit = self.number(Scalar::from(65536f32));
                self.mul_add(W32, high, unit, low)
            }
            (DType::I64 | DType::U64, DType::F32) => {
                let exact = self.with_sticky_bit(x, from)?;
                let wide = self.long_to_double(exact, from);
                self.convert(wide, DType::F64, to)?
            }
            (_, DType::F32) => self.unary(Unary::IntToFloat, W32, x),
            (DType::I64 | DType::U64, DType::F64) => self.long_to_double(x, from),
            (DType::U32, DType::F64) => {
                let wide = self.widen(Unary::ZeroExtend, x);
                let biased = self.with_bits(Binary::Or, W64, wide, ROUNDER.to_bits());
                self.with_bits(Binary::FloatSub, W64, biased, ROUNDER.to_bits())
            }
            (_, DType::F64) => self.widen(Unary::IntToDouble, x),
            _ if source < width && from.is_signed() => self.widen(Unary::SignExtend, x),
            _ if source < width => self.widen(Unary::ZeroExtend, x),
            _ if source > width => {
                let low = self.low_words(x);
                self.wrap(low, to)
            }
            _ if from.size() < to.size() && (to.is_signed() || !from.is_signed()) => x,
            _ => self.wrap(x, to),
        })
    }

    /// A number that `float64` holds exactly, and that has the same nearest `float32`.
    fn with_sticky_bit(&mut self, x: Value, dtype: DType) -> Option<Value> {
        const DROPPED: u64 = 0x7ff;
        let low = self.with_bits(Binary::And, W64, x, DROPPED);
        let carried = self.with_bits(Binary::Add, W64, low, DROPPED);
        let marked = self.binary(Binary::Or, W64, x, carried);
        let sticky = self.with_bits(Binary::And, W64, marked, !DROPPED);
        let centred = self.with_bits(Binary::Add, W64, x, u64::from(dtype.is_signed()) << 52);
        let (high, zero) = (self.unary(Unary::ShiftRight(53), W64, centred), self.splat(W64, 0));
        let is_exact = self.apply_compare(CompareOp::Eq, dtype, high, zero)?;
        Some(self.select(W64, is_exact, x, sticky))
    }

    /// Each half becomes the mantissa of a large number, so that only the last addition rounds.
    fn long_to_double(&mut self, x: Value, dtype: DType) -> Value {
        let (low_base, high_base) = (2f64.powi(52), 2f64.powi(84));
        let high_base = high_base + if dtype.is_signed() { 2f64.powi(63) } else { 0.0 };
        let low = self.with_bits(Binary::And, W64, x, u32::MAX.into());
        let low = self.with_bits(Binary::Or, W64, low, low_base.to_bits());
        let high = self.unary(Unary::ShiftRight(32), W64, x);
        let high = self.with_bits(Binary::Xor, W64, high, high_base.to_bits());
        let high = self.with_bits(Binary::FloatSub, W64, high, (high_base + low_base).to_bits());
        self.binary(Binary::FloatAdd, W64, high, low)
    }

    /// The low 32 bits of the whole part of a `float64` below 2⁵¹.
    pub fn truncate_to_words(&mut self, x: Value) -> Value {
        let whole = self.unary(Unary::Trunc, W64, x);
        let biased = self.with_bits(Binary::FloatAdd, W64, whole, ROUNDER.to_bits());
        self.low_words(biased)
    }

    /// `x` where it is a number, and otherwise 0.
    fn unless_nan(&mut self, width: Width, test: Value, x: Value) -> Value {
        let is_number = self.compare(Compare::Float(CompareOp::Eq), width, test, test);
        let zero = self.splat(width, 0);
        self.select(width, is_number, x, zero)
    }

    fn saturate_float(&mut self, x: Value, to: DType) -> Value {
        let [low, high] = [Scalar::lowest(to), Scalar::highest(to)]
            .map(|bound| self.number(bound.cast(DType::F32)));
        let above = self.binary(Binary::FloatGreater, W32, x, low);
        let whole = if to == DType::I32 {
            // The greatest int32 is no float, so it cannot be reached by clamping.
            let whole = self.unary(Unary::FloatToInt, W32, above);
            let most = self.number(Scalar::highest(to));
            let overflows = self.compare(Compare::Float(CompareOp::Ge), W32, x, high);
            self.select(W32, overflows, most, whole)
        } else {
            let clamped = self.binary(Binary::FloatLesser, W32, above, high);
            self.unary(Unary::FloatToInt, W32, clamped)
        };
        if to.is_signed() { self.unless_nan(W32, x, whole) } else { whole }
    }

    fn saturate_double(&mut self, x: Value, to: DType) -> Option<Value> {
        let [low, high] = [Scalar::lowest(to), Scalar::highest(to)]
            .map(|bound| self.number(bound.cast(DType::F64)));
        let x = self.unless_nan(W64, x, x);
        let above = self.binary(Binary::FloatGreater, W64, x, low);
        if to.size() <= 4 {
            let clamped = self.binary(Binary::FloatLesser, W64, above, high);
            return Some(self.truncate_to_words(clamped));
        }
        let whole = self.unary(Unary::Trunc, W64, above);
        let upper = self.with_bits(Binary::FloatMul, W64, whole, WORD.recip().to_bits());
        let (upper, unit) = (self.unary(Unary::Floor, W64, upper), self.number((-WORD).into()));
        let lower = self.mul_add(W64, upper, unit, whole);
        let [upper, lower] = [upper, lower]
            .map(|part| self.with_bits(Binary::FloatAdd, W64, part, ROUNDER.to_bits()));
        let upper = self.unary(Unary::ShiftLeft(32), W64, upper);
        let lower = self.with_bits(Binary::And, W64, lower, u32::MAX.into());
        let joined = self.apply_binary(BinaryOp::Or, to, upper, lower)?;
        let most = self.number(Scalar::highest(to));
        let overflows = self.compare(Compare::Float(CompareOp::Ge), W64, x, high);
        Some(self.select(W64, overflows, most, joined))
    }
}
