//! The scalar semantics of `te`, in vector instructions.
//!
//! A `bool` is a mask. A narrow integer fills its lane, extended by its sign. Operations that have
//! no vector form here give `None`, and their loop stays scalar.

use tenon_te::{BinaryOp, CompareOp, DType, Isa, Reducer, Scalar, UnaryOp};

use super::builder::Builder;
use super::ir::{Binary, Compare, Logic, Op, Unary, Value};

const SIGN: u32 = 1 << 31;

impl Builder<'_> {
    pub fn number(&mut self, value: Scalar) -> Value {
        match value.dtype() {
            DType::Bool => self.constant_mask(value.get()),
            DType::F32 => self.splat(value.bits() as u32),
            _ => self.splat(value.to_i64() as u32),
        }
    }

    /// The bits that every lane of a constant has.
    fn splat_bits(&self, value: Value) -> Option<u32> {
        self.block.constant(value).map(|lanes| lanes[0])
    }

    /// Cuts a lane down to an integer type.
    fn wrap(&mut self, x: Value, dtype: DType) -> Value {
        let spare = 32 - 8 * dtype.size() as u8;
        if spare == 0 {
            x
        } else if dtype.is_signed() {
            let high = self.unary(Unary::ShiftLeft(spare), x);
            self.unary(Unary::ShiftRightSigned(spare), high)
        } else {
            self.with_bits(Binary::And, x, u32::MAX >> spare)
        }
    }

    /// From the form in which an element is loaded to the form in which it is computed with.
    pub fn decode(&mut self, stored: Value, dtype: DType) -> Option<Value> {
        Some(match dtype {
            DType::Bool => self.convert(stored, DType::U8, DType::Bool)?,
            DType::F16 => self.half(Unary::FromHalf, stored)?,
            _ => stored,
        })
    }

    /// The inverse of [`decode`](Self::decode).
    pub fn encode(&mut self, value: Value, dtype: DType) -> Option<Value> {
        Some(match dtype {
            DType::Bool => self.convert(value, DType::Bool, DType::U8)?,
            DType::F16 => self.half(Unary::ToHalf, value)?,
            _ => value,
        })
    }

    pub fn half(&mut self, conversion: Unary, x: Value) -> Option<Value> {
        (self.target.isa != Isa::Portable).then(|| self.unary(conversion, x))
    }

    pub fn apply_unary(&mut self, op: UnaryOp, dtype: DType, x: Value) -> Option<Value> {
        Some(match (op, dtype) {
            (UnaryOp::Not, DType::Bool) => self.not(x),
            (UnaryOp::Neg, DType::F32) => self.with_bits(Binary::Xor, x, SIGN),
            (UnaryOp::Abs, DType::F32) => self.with_bits(Binary::And, x, !SIGN),
            (UnaryOp::Sqrt, _) => self.unary(Unary::Sqrt, x),
            (UnaryOp::Floor, _) => self.unary(Unary::Floor, x),
            (UnaryOp::Ceil, _) => self.unary(Unary::Ceil, x),
            (UnaryOp::Trunc, _) => self.unary(Unary::Trunc, x),
            (UnaryOp::RoundEven, _) => self.unary(Unary::RoundEven, x),
            (UnaryOp::Not, _) => {
                let flipped = self.with_bits(Binary::Xor, x, u32::MAX);
                self.wrap(flipped, dtype)
            }
            (UnaryOp::Neg, _) => {
                let zero = self.splat(0);
                self.apply_binary(BinaryOp::Sub, dtype, zero, x)?
            }
            (UnaryOp::Abs, _) if dtype.is_signed() => {
                let negated = self.apply_unary(UnaryOp::Neg, dtype, x)?;
                self.binary(Binary::Max, x, negated)
            }
            (UnaryOp::Abs, _) => x,
            _ => return None,
        })
    }

    pub fn apply_binary(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        a: Value,
        b: Value,
    ) -> Option<Value> {
        use BinaryOp::*;
        let instruction = match (dtype, op) {
            (DType::Bool, Add | Or | Max) => return Some(self.pure(Op::Logic(Logic::Or, a, b))),
            (DType::Bool, Mul | And | Min) => return Some(self.pure(Op::Logic(Logic::And, a, b))),
            (DType::Bool, _) => return Some(self.pure(Op::Logic(Logic::Xor, a, b))),
            (DType::F32, Min | Max) => return Some(self.float_extreme(op, a, b)),
            (DType::F32, Add) => Binary::FloatAdd,
            (DType::F32, Sub) => Binary::FloatSub,
            (DType::F32, Mul) => Binary::FloatMul,
            (DType::F32, Div) => Binary::FloatDiv,
            (DType::F32, Scale) => Binary::FloatScale,
            (_, Shl | Shr) => return self.shift(op, dtype, a, b),
            (_, Add) => Binary::Add,
            (_, Sub) => Binary::Sub,
            (_, Mul) => Binary::Mul,
            (DType::U32, Min) => Binary::UnsignedMin,
            (DType::U32, Max) => Binary::UnsignedMax,
            (_, Min) => Binary::Min,
            (_, Max) => Binary::Max,
            (_, And) => Binary::And,
            (_, Or) => Binary::Or,
            (_, Xor) => Binary::Xor,
            (_, DotPairs) => Binary::DotPairs,
            _ => return None,
        };
        let result = self.binary(instruction, a, b);
        Some(if matches!(op, Add | Sub | Mul) { self.wrap(result, dtype) } else { result })
    }

    fn shift(&mut self, op: BinaryOp, dtype: DType, x: Value, count: Value) -> Option<Value> {
        let count =
            self.splat_bits(count).filter(|&count| (count as usize) < 8 * dtype.size())? as u8;
        Some(match op {
            BinaryOp::Shl => {
                let shifted = self.unary(Unary::ShiftLeft(count), x);
                self.wrap(shifted, dtype)
            }
            _ if dtype.is_signed() => self.unary(Unary::ShiftRightSigned(count), x),
            _ => self.unary(Unary::ShiftRight(count), x),
        })
    }

    /// The instructions give their second operand for NaN and for a tie of zeros.
    fn float_extreme(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let greatest = op == BinaryOp::Max;
        let instruction = if greatest { Binary::FloatGreater } else { Binary::FloatLesser };
        let (bound, x) = if self.splat_bits(a).is_some() { (a, b) } else { (b, a) };
        let first = self.binary(instruction, bound, x);
        let winning_zero = if greatest { 0 } else { SIGN };
        match self.splat_bits(bound) {
            Some(bits) if bits != winning_zero && !f32::from_bits(bits).is_nan() => return first,
            Some(0) => return self.with_bits(Binary::FloatAdd, first, 0),
            _ => {}
        }
        let second = self.binary(instruction, x, bound);
        if !greatest {
            // The bits of a NaN survive an "or", and so does the sign of -0.
            return self.binary(Binary::Or, first, second);
        }
        let ordered = self.binary(Binary::And, first, second);
        let (unordered, nan) =
            (self.compare(Compare::Unordered, a, b), self.splat(f32::NAN.to_bits()));
        self.select(unordered, nan, ordered)
    }

    pub fn combine(
        &mut self,
        reducer: Reducer,
        dtype: DType,
        total: Value,
        term: Value,
    ) -> Option<Value> {
        match reducer.operation() {
            None if dtype == DType::F32 => Some(self.binary(Binary::FloatGreater, term, total)),
            op => self.apply_binary(op.unwrap_or(BinaryOp::Max), dtype, total, term),
        }
    }

    pub fn apply_compare(
        &mut self,
        op: CompareOp,
        dtype: DType,
        a: Value,
        b: Value,
    ) -> Option<Value> {
        let [a, b] = match dtype {
            DType::F32 => return Some(self.compare(Compare::Float(op), a, b)),
            DType::U32 => [a, b].map(|x| self.with_bits(Binary::Xor, x, SIGN)),
            _ => [self.encode(a, dtype)?, self.encode(b, dtype)?],
        };
        let mask = match op {
            CompareOp::Eq | CompareOp::Ne => self.compare(Compare::Equal, a, b),
            CompareOp::Gt | CompareOp::Le => self.compare(Compare::Greater, a, b),
            _ => self.compare(Compare::Greater, b, a),
        };
        Some(if matches!(op, CompareOp::Ne | CompareOp::Le | CompareOp::Ge) {
            self.not(mask)
        } else {
            mask
        })
    }

    pub fn choose(&mut self, dtype: DType, mask: Value, if_set: Value, if_clear: Value) -> Value {
        if dtype != DType::Bool {
            return self.select(mask, if_set, if_clear);
        }
        let difference = self.pure(Op::Logic(Logic::Xor, if_set, if_clear));
        let chosen = self.pure(Op::Logic(Logic::And, mask, difference));
        self.pure(Op::Logic(Logic::Xor, if_clear, chosen))
    }

    pub fn convert(&mut self, x: Value, from: DType, to: DType) -> Option<Value> {
        let zero = self.splat(0);
        Some(match (from, to) {
            (DType::Bool, _) => {
                let one = self.number(Scalar::from_i64(to, 1));
                self.select(x, one, zero)
            }
            (DType::U8 | DType::U16, DType::Bool) => self.compare(Compare::Greater, x, zero),
            (_, DType::Bool) => self.apply_compare(CompareOp::Ne, from, x, zero)?,
            (DType::U32, DType::F32) | (DType::F32, DType::U32) => return None,
            (_, DType::F32) => self.unary(Unary::IntToFloat, x),
            (DType::F32, _) => self.saturate(x, to),
            _ if from.size() < to.size() && (to.is_signed() || !from.is_signed()) => x,
            _ => self.wrap(x, to),
        })
    }

    fn saturate(&mut self, x: Value, to: DType) -> Value {
        let [low, high] = [Scalar::lowest(to), Scalar::highest(to)]
            .map(|bound| self.number(bound.cast(DType::F32)));
        let above = self.binary(Binary::FloatGreater, x, low);
        let whole = if to == DType::I32 {
            // The greatest int32 is no float, so it cannot be reached by clamping.
            let (whole, most) = (self.unary(Unary::FloatToInt, above), self.splat(i32::MAX as u32));
            let overflows = self.compare(Compare::Float(CompareOp::Ge), x, high);
            self.select(overflows, most, whole)
        } else {
            let clamped = self.binary(Binary::FloatLesser, above, high);
            self.unary(Unary::FloatToInt, clamped)
        };
        if !to.is_signed() {
            return whole;
        }
        let (nan, zero) = (self.compare(Compare::Unordered, x, x), self.splat(0));
        self.select(nan, zero, whole)
    }
}
