//! The scalar semantics of `te`, in vector instructions.
//!
//! A `bool` is a mask. A narrow integer fills its lane, extended by its sign. Operations that have
//! no form in a block's lanes give `None`.

use tenon_te::{BinaryOp, CompareOp, DType, Isa, Reducer, Scalar, UnaryOp};

use super::builder::Builder;
use super::ir::Width::{self, W8, W16, W32, W64};
use super::ir::{Binary, Compare, Logic, Op, Unary, Value};

impl Builder<'_> {
    pub fn number(&mut self, value: Scalar) -> Value {
        match value.dtype() {
            DType::Bool => self.constant_mask(value.get()),
            dtype if dtype.is_signed() => self.splat(self.width(dtype), value.to_i64() as u64),
            dtype => self.splat(self.width(dtype), value.bits()),
        }
    }

    /// Cuts a lane down to an integer type.
    pub fn wrap(&mut self, x: Value, dtype: DType) -> Value {
        let (width, own) = (self.width(dtype), Width::of(dtype));
        let spare = width.bits() - own.bits();
        if spare == 0 {
            x
        } else if dtype.is_signed() {
            let high = self.unary(Unary::ShiftLeft(spare), width, x);
            self.unary(Unary::ShiftRightSigned(spare), width, high)
        } else {
            self.with_bits(Binary::And, width, x, own.all_ones())
        }
    }

    /// Whether a lane of this type is too large for signed instructions.
    fn needs_unsigned(&self, dtype: DType) -> bool {
        dtype.is_int() && !dtype.is_signed() && self.width(dtype) == Width::of(dtype)
    }

    /// All ones in the lanes that are negative, and otherwise 0.
    pub fn signs(&mut self, width: Width, x: Value) -> Value {
        if matches!(width, W16 | W32) || self.target.isa == Isa::Avx512 {
            return self.unary(Unary::ShiftRightSigned(width.bits() - 1), width, x);
        }
        let zero = self.splat(width, 0);
        self.on_halves([x], |[x]| Op::Compare(Compare::Greater, width, zero, x))
    }

    pub fn negate_where(&mut self, width: Width, signs: Value, x: Value) -> Value {
        let flipped = self.binary(Binary::Xor, width, x, signs);
        self.binary(Binary::Sub, width, flipped, signs)
    }

    pub fn apply_unary(&mut self, op: UnaryOp, dtype: DType, x: Value) -> Option<Value> {
        let width = self.width(dtype);
        Some(match op {
            UnaryOp::Not if dtype == DType::Bool => self.not(x),
            UnaryOp::Neg if dtype.is_float() => self.negate(width, x),
            UnaryOp::Abs if dtype.is_float() => {
                self.with_bits(Binary::And, width, x, !width.sign_bit())
            }
            UnaryOp::Sqrt => self.unary(Unary::Sqrt, width, x),
            UnaryOp::Floor => self.unary(Unary::Floor, width, x),
            UnaryOp::Ceil => self.unary(Unary::Ceil, width, x),
            UnaryOp::Trunc => self.unary(Unary::Trunc, width, x),
            UnaryOp::RoundEven => self.unary(Unary::RoundEven, width, x),
            UnaryOp::Not => {
                let flipped = self.with_bits(Binary::Xor, width, x, u64::MAX);
                self.wrap(flipped, dtype)
            }
            UnaryOp::Neg => {
                let zero = self.splat(width, 0);
                self.apply_binary(BinaryOp::Sub, dtype, zero, x)?
            }
            UnaryOp::Abs if dtype.is_signed() => {
                let negated = self.apply_unary(UnaryOp::Neg, dtype, x)?;
                self.apply_binary(BinaryOp::Max, dtype, x, negated)?
            }
            UnaryOp::Abs => x,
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
        let (width, is_float) = (self.width(dtype), dtype.is_float());
        let instruction = match op {
            Add | Or | Max if dtype == DType::Bool => return Some(self.logic(Logic::Or, a, b)),
            Mul | And | Min if dtype == DType::Bool => return Some(self.logic(Logic::And, a, b)),
            _ if dtype == DType::Bool => return Some(self.logic(Logic::Xor, a, b)),
            Min | Max if is_float => return Some(self.float_extreme(op, dtype, a, b)),
            Add if is_float => Binary::FloatAdd,
            Sub if is_float => Binary::FloatSub,
            Mul if is_float => Binary::FloatMul,
            Div if is_float => Binary::FloatDiv,
            Scale => Binary::FloatScale,
            Shl | Shr => return self.shift(op, dtype, a, b),
            Mul => return self.multiply(width, a, b).map(|product| self.wrap(product, dtype)),
            Min | Max if width == W64 => {
                let order = if op == Max { CompareOp::Gt } else { CompareOp::Lt };
                let takes_first = self.apply_compare(order, dtype, a, b)?;
                return Some(self.select(W64, takes_first, a, b));
            }
            Add => Binary::Add,
            Sub => Binary::Sub,
            Min if self.needs_unsigned(dtype) => Binary::UnsignedMin,
            Max if self.needs_unsigned(dtype) => Binary::UnsignedMax,
            Min => Binary::Min,
            Max => Binary::Max,
            And => Binary::And,
            Or => Binary::Or,
            Xor => Binary::Xor,
            DotPairs => Binary::DotPairs,
            DotSmallBytes => return self.small_byte_dot(a, b),
            _ => return None,
        };
        let result = self.binary(instruction, width, a, b);
        Some(if matches!(op, Add | Sub) { self.wrap(result, dtype) } else { result })
    }

    /// The low bits of the product of integers.
    pub fn multiply(&mut self, width: Width, a: Value, b: Value) -> Option<Value> {
        let (a, b) = if self.block.constant(a).is_some() { (b, a) } else { (a, b) };
        let factor = self.splat_bits(width, b);
        match (width, factor) {
            (W8, _) => return None,
            (_, Some(factor)) if factor.is_power_of_two() => {
                return Some(self.unary(Unary::ShiftLeft(factor.ilog2() as u8), width, a));
            }
            (W16 | W32, _) => return Some(self.binary(Binary::Mul, width, a, b)),
            (W64, _) => {}
        }
        let mut crossed = |high: Value, low: Value| {
            let high = self.unary(Unary::ShiftRight(32), W64, high);
            self.binary(Binary::MulLowWords, W64, high, low)
        };
        let first = crossed(a, b);
        let second = factor.is_none_or(|factor| factor >> 32 != 0).then(|| crossed(b, a));
        let middle = second.map_or(first, |second| self.binary(Binary::Add, W64, first, second));
        let middle = self.unary(Unary::ShiftLeft(32), W64, middle);
        let low = self.binary(Binary::MulLowWords, W64, a, b);
        Some(self.binary(Binary::Add, W64, low, middle))
    }

    fn shift(&mut self, op: BinaryOp, dtype: DType, x: Value, count: Value) -> Option<Value> {
        let width = Some(self.width(dtype)).filter(|&width| width != W8)?;
        let keeps_sign = op == BinaryOp::Shr && dtype.is_signed();
        if keeps_sign && width == W64 {
            let signs = self.signs(W64, x);
            let flipped = self.binary(Binary::Xor, W64, x, signs);
            let shifted = self.shift(op, DType::U64, flipped, count)?;
            return Some(self.binary(Binary::Xor, W64, shifted, signs));
        }
        let last = width.bits() - 1;
        let shifted = match (self.splat_bits(width, count), op) {
            (Some(count), _) if keeps_sign => {
                self.unary(Unary::ShiftRightSigned(count.min(last.into()) as u8), width, x)
            }
            (Some(count), _) if count > last.into() => self.splat(width, 0),
            (Some(count), BinaryOp::Shl) => self.unary(Unary::ShiftLeft(count as u8), width, x),
            (Some(count), _) => self.unary(Unary::ShiftRight(count as u8), width, x),
            _ if width == W16 || self.target.isa == Isa::Portable => return None,
            _ if keeps_sign => self.binary(Binary::ShiftRightSigned, width, x, count),
            (_, BinaryOp::Shl) => self.binary(Binary::ShiftLeft, width, x, count),
            _ => self.binary(Binary::ShiftRight, width, x, count),
        };
        Some(if op == BinaryOp::Shl { self.wrap(shifted, dtype) } else { shifted })
    }

    /// Flips the sign of floats, or else takes back the flip that gave them.
    fn negate(&mut self, width: Width, x: Value) -> Value {
        let sign = self.splat(width, width.sign_bit());
        let halves = self.halves(x).map(|half| match *self.block.op(half) {
            Op::Binary(Binary::Xor, _, before, own) if own == sign => before,
            Op::Binary(Binary::Permute, _, order, source) if width == W32 => {
                let negated = self.negate(width, source);
                self.binary(Binary::Permute, W32, order, negated)
            }
            _ => self.binary(Binary::Xor, width, half, sign),
        });
        self.pair(halves)
    }

    /// The bits of a NaN survive an "or", and so does the sign of -0.
    fn least(&mut self, width: Width, a: Value, b: Value) -> Value {
        let [first, second] =
            [(a, b), (b, a)].map(|(a, b)| self.binary(Binary::FloatLesser, width, a, b));
        self.binary(Binary::Or, width, first, second)
    }

    /// The instructions give their second operand for NaN and for a tie of zeros.
    fn float_extreme(&mut self, op: BinaryOp, dtype: DType, a: Value, b: Value) -> Value {
        let (width, greatest) = (Width::of(dtype), op == BinaryOp::Max);
        let instruction = if greatest { Binary::FloatGreater } else { Binary::FloatLesser };
        let (bound, x) = if self.splat_bits(width, a).is_some() { (a, b) } else { (b, a) };
        let first = self.binary(instruction, width, bound, x);
        let winning_zero = if greatest { 0 } else { width.sign_bit() };
        let is_nan = |bits| Scalar::from_bits(dtype, bits).to_f64().is_nan();
        let identity = if greatest { Scalar::lowest(dtype) } else { Scalar::highest(dtype) };
        match self.splat_bits(width, bound) {
            Some(bits) if bits == identity.bits() => return x,
            Some(bits) if bits != winning_zero && !is_nan(bits) => return first,
            Some(0) => return self.with_bits(Binary::FloatAdd, width, first, 0),
            _ => {}
        }
        // A total that a loop carries would wait for the changes of sign.
        let is_carried = |value| *self.block.op(self.halves(value)[0]) == Op::Carried;
        if !greatest {
            return self.least(width, a, b);
        } else if !is_carried(a) && !is_carried(b) {
            let [a, b] = [a, b].map(|x| self.negate(width, x));
            let least = self.least(width, a, b);
            return self.negate(width, least);
        }
        let second = self.binary(instruction, width, x, bound);
        let ordered = self.binary(Binary::And, width, first, second);
        let unordered = self.compare(Compare::Unordered, width, a, b);
        let nan = self.number(Scalar::from_f64(dtype, f64::NAN));
        self.select(width, unordered, nan, ordered)
    }

    pub fn combine(
        &mut self,
        reducer: Reducer,
        dtype: DType,
        total: Value,
        term: Value,
    ) -> Option<Value> {
        let dtype = dtype.arithmetic();
        match reducer.operation() {
            None if dtype.is_float() => {
                Some(self.binary(Binary::FloatGreater, Width::of(dtype), term, total))
            }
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
        let (width, is_order) = (self.width(dtype), !matches!(op, CompareOp::Eq | CompareOp::Ne));
        let [a, b] = if dtype.is_float() {
            return Some(self.compare(Compare::Float(op), width, a, b));
        } else if is_order && self.needs_unsigned(dtype) {
            [a, b].map(|x| self.with_bits(Binary::Xor, width, x, width.sign_bit()))
        } else if dtype == DType::Bool {
            [self.convert(a, dtype, DType::U8)?, self.convert(b, dtype, DType::U8)?]
        } else {
            [a, b]
        };
        let mask = match op {
            CompareOp::Eq | CompareOp::Ne => self.compare(Compare::Equal, width, a, b),
            CompareOp::Gt | CompareOp::Le => self.compare(Compare::Greater, width, a, b),
            _ => self.compare(Compare::Greater, width, b, a),
        };
        Some(if matches!(op, CompareOp::Ne | CompareOp::Le | CompareOp::Ge) {
            self.not(mask)
        } else {
            mask
        })
    }

    pub fn choose(&mut self, dtype: DType, mask: Value, if_set: Value, if_clear: Value) -> Value {
        if dtype != DType::Bool {
            return self.select(self.width(dtype), mask, if_set, if_clear);
        }
        let difference = self.logic(Logic::Xor, if_set, if_clear);
        let chosen = self.logic(Logic::And, mask, difference);
        self.logic(Logic::Xor, if_clear, chosen)
    }
}
