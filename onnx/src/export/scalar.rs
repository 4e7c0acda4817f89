//! tenon's operations on elements, in ONNX's operators. Where those leave an edge open or treat it
//! otherwise, the nodes that are written follow `tensor/src/semantics.rs`.

use std::f64::consts::{LOG2_E, LOG10_E};

use tenon_te::{BinaryOp, CompareOp, DType, Reducer, Scalar, UnaryOp};

use super::writer::{Attribute, Wire, written_type};
use crate::storage::type_code;

impl<'w> Wire<'w> {
    /// The same values in a type that runtimes have kernels for.
    pub fn roomy(self) -> Self {
        self.cast(match self.dtype {
            narrow if !narrow.is_float() && narrow.size() < 4 => DType::I32,
            DType::U32 => DType::I64,
            other => other.arithmetic(),
        })
    }

    /// As [`roomy`](Self::roomy), for work in which only the bits of an integer count.
    pub fn wrapping(self) -> Self {
        if self.dtype == DType::U64 { self.cast(DType::I64) } else { self.roomy() }
    }

    pub fn is_nan(self) -> Self {
        self.to(DType::Bool, "IsNaN", &[], [])
    }

    pub fn compare(self, op: CompareOp, other: Self) -> Self {
        let test = |operator| self.roomy().to(DType::Bool, operator, &[other.roomy()], []);
        match op {
            CompareOp::Eq => test("Equal"),
            CompareOp::Ne if self.dtype.is_float() && self.name() == other.name() => self.is_nan(),
            CompareOp::Ne => test("Equal").op("Not", &[]),
            CompareOp::Lt => test("Less"),
            CompareOp::Le => test("LessOrEqual"),
            CompareOp::Gt => test("Greater"),
            CompareOp::Ge => test("GreaterOrEqual"),
        }
    }

    pub fn is(self, op: CompareOp, value: f64) -> Self {
        self.compare(op, self.like(value))
    }

    /// `then` where this holds, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: Self) -> Self {
        let arms = [then.wrapping(), otherwise.wrapping()];
        self.to(arms[0].dtype, "Where", &arms, []).cast(then.dtype)
    }

    /// An `int64` 0, and a fault of the runtime's wherever this holds.
    pub fn must_not_hold(self) -> Self {
        self.writer.ints([0]).op("Gather", &[self.cast(DType::I64)])
    }

    /// tenon's cast, in which a float saturates and NaN becomes 0.
    pub fn converted(self, dtype: DType) -> Self {
        if !self.dtype.is_float() || !dtype.is_int() {
            return self.cast(dtype);
        }
        let (x, [least, most]) = (self.roomy(), [Scalar::lowest(dtype), Scalar::highest(dtype)]);
        // Both bounds are powers of two or 0, which every float holds.
        let end = most.to_f64() + 1.0;
        let [is_high, is_low] = [x.is(CompareOp::Ge, end), x.is(CompareOp::Lt, least.to_f64())];
        let inside =
            is_high.op("Or", &[is_low]).op("Or", &[x.is_nan()]).select(x.like(0.0), x).cast(dtype);
        is_high.select(self.writer.scalar(most), is_low.select(self.writer.scalar(least), inside))
    }

    /// A `float32` for ONNX's cast to `float8_e8m0fnu`, which ignores the sign and gives NaN just past
    /// either end, where tenon's rounds.
    pub fn within_powers_of_two(self) -> Self {
        let greatest = 2f64.powi(127);
        let is_number =
            self.is(CompareOp::Gt, 0.0).op("And", &[self.is(CompareOp::Lt, 1.5 * greatest)]);
        let inside = self.op("Max", &[self.like(1.0 / greatest)]).op("Min", &[self.like(greatest)]);
        is_number.select(inside, self.like(f64::NAN))
    }

    pub fn reinterpreted(self, dtype: DType) -> Self {
        let dtype = written_type(dtype);
        if self.dtype == dtype || self.dtype.is_int() && dtype.is_int() {
            return self.cast(dtype);
        }
        self.to(dtype, "BitCast", &[], [("to", Attribute::Int(type_code(dtype).into()))])
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        use CompareOp::{Eq, Lt};
        let one = || self.like(1.0);
        match op {
            UnaryOp::Not if self.dtype == DType::Bool => self.op("Not", &[]),
            UnaryOp::Not => {
                self.writer.scalar(Scalar::from_i64(self.dtype, -1)).binary(BinaryOp::Sub, self)
            }
            UnaryOp::Abs if self.dtype.is_int() && !self.dtype.is_signed() => self,
            UnaryOp::Neg | UnaryOp::Abs => {
                self.wrapping().op(&format!("{op:?}"), &[]).cast(self.dtype)
            }
            UnaryOp::Trunc => self.is(Lt, 0.0).select(self.op("Ceil", &[]), self.op("Floor", &[])),
            UnaryOp::RoundEven => self.op("Round", &[]),
            UnaryOp::Log2 => self.op("Log", &[]).op("Mul", &[self.like(LOG2_E)]),
            UnaryOp::Log10 => self.op("Log", &[]).op("Mul", &[self.like(LOG10_E)]),
            // Near 0 these two would lose their digits to the 1.
            UnaryOp::Expm1 => {
                let power = self.op("Exp", &[]);
                let near = self
                    .op("Mul", &[self.like(0.5)])
                    .op("Tanh", &[])
                    .op("Mul", &[power.op("Add", &[one()])]);
                let near = self.op("Abs", &[]).is(Lt, 1e-6).select(self, near);
                self.op("Abs", &[]).is(Lt, 1.0).select(near, power.op("Sub", &[one()]))
            }
            UnaryOp::Log1p => {
                let sum = self.op("Add", &[one()]);
                let lost = self.op("Div", &[sum.op("Sub", &[one()])]);
                let is_own = sum.is(Eq, 1.0).op("Or", &[sum.is(Eq, f64::INFINITY)]);
                is_own.select(self, sum.op("Log", &[]).op("Mul", &[lost]))
            }
            // The rest have the same names.
            _ => self.op(&format!("{op:?}"), &[]),
        }
    }

    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        use BinaryOp::*;
        let wrapping =
            |operator| self.wrapping().op(operator, &[other.wrapping()]).cast(self.dtype);
        match op {
            Add | Or | Max if self.dtype == DType::Bool => self.op("Or", &[other]),
            Mul | And | Min if self.dtype == DType::Bool => self.op("And", &[other]),
            Sub | Xor if self.dtype == DType::Bool => self.op("Xor", &[other]),
            Add => wrapping("Add"),
            Sub => wrapping("Sub"),
            Mul => wrapping("Mul"),
            And => wrapping("BitwiseAnd"),
            Or => wrapping("BitwiseOr"),
            Xor => wrapping("BitwiseXor"),
            Min | Max => self.roomy().op(&format!("{op:?}"), &[other.roomy()]).cast(self.dtype),
            Div if self.dtype.is_float() => self.op("Div", &[other]),
            Rem if self.dtype.is_float() => {
                self.with("Mod", &[other], [("fmod", Attribute::Int(1))])
            }
            Pow if self.dtype.is_float() => self.op("Pow", &[other]),
            Div | Rem => self.roomy().divided(op, other.roomy()).cast(self.dtype),
            Pow => self.integer_power(other),
            Shl | Shr => self.shifted(op, other),
            _ => {
                self.writer.fail(format!("its compute uses {op:?}, which ONNX lacks"));
                self
            }
        }
    }

    /// A runtime may trap on the divisors 0 and -1, so it never sees those.
    fn divided(self, op: BinaryOp, divisor: Self) -> Self {
        let is_safe = divisor.known.is_some_and(|own| !matches!(own.to_i64(), 0 | -1));
        let is_zero = divisor.is(CompareOp::Eq, 0.0);
        let is_special = if self.dtype.is_signed() {
            is_zero.op("Or", &[divisor.is(CompareOp::Eq, -1.0)])
        } else {
            is_zero
        };
        let safe = if is_safe { divisor } else { is_special.select(divisor.like(1.0), divisor) };
        let quotient = self.op("Div", &[safe]);
        match op {
            BinaryOp::Rem => self.binary(BinaryOp::Sub, quotient.binary(BinaryOp::Mul, safe)),
            _ if is_safe => quotient,
            _ => is_special.select(self.binary(BinaryOp::Mul, divisor), quotient),
        }
    }

    /// By squaring, since `Pow` may round and does not wrap.
    fn integer_power(self, exponent: Self) -> Self {
        let (mut base, known) =
            (self.wrapping(), exponent.known.map(Scalar::to_i64).filter(|&own| own > 0));
        let bits = known.map_or(8 * self.dtype.size() as u32, |own| own.ilog2() + 1);
        let (mut power, mut rest) = (base.like(1.0), exponent.cast(DType::U64));
        for _ in 0..bits {
            let is_odd = rest.op("Mod", &[rest.like(2.0)]).cast(DType::Bool);
            power = is_odd.select(power.op("Mul", &[base]), power);
            (base, rest) = (
                base.op("Mul", &[base]),
                rest.with("BitShift", &[rest.like(1.0)], [("direction", Attribute::Text("RIGHT"))]),
            );
        }
        let is_unit = self.unary(UnaryOp::Abs).is(CompareOp::Eq, 1.0);
        let vanishes = exponent.is(CompareOp::Lt, 0.0).op("And", &[is_unit.op("Not", &[])]);
        vanishes.select(power.like(0.0), power).cast(self.dtype)
    }

    /// `BitShift` takes only unsigned numbers, and counts below their width.
    fn shifted(self, op: BinaryOp, count: Self) -> Self {
        let (bits, count) = (self.cast(DType::I64), count.cast(DType::I64));
        let width = 8.0 * self.dtype.size() as f64;
        let is_within = count.is(CompareOp::Ge, 0.0).op("And", &[count.is(CompareOp::Lt, width)]);
        let count = is_within.select(count, count.like(0.0)).cast(DType::U64);
        let shift = |bits: Self, direction| {
            let moved = bits.cast(DType::U64).with(
                "BitShift",
                &[count],
                [("direction", Attribute::Text(direction))],
            );
            is_within.select(moved.cast(DType::I64), bits.like(0.0))
        };
        let result = match op {
            BinaryOp::Shl => shift(bits, "LEFT"),
            _ if !self.dtype.is_signed() => shift(bits, "RIGHT"),
            _ => {
                let complemented =
                    |x: Self| bits.is(CompareOp::Lt, 0.0).select(x.unary(UnaryOp::Not), x);
                complemented(shift(complemented(bits), "RIGHT"))
            }
        };
        result.cast(self.dtype)
    }

    /// One of ONNX's own reductions.
    pub fn reduced_by(self, operator: &str, axes: &[usize], keeps_axes: bool) -> Self {
        let (axes, keeps) =
            (axes.iter().map(|&axis| axis as i64), ("keepdims", Attribute::Int(keeps_axes.into())));
        if operator == "ReduceSum" || self.writer.opset >= 18 {
            return self.with(operator, &[self.writer.ints(axes)], [keeps]);
        }
        self.with(operator, &[], [("axes", Attribute::Ints(axes.collect())), keeps])
    }

    pub fn reduced(self, reducer: Reducer, axes: &[usize], keeps_axes: bool) -> Self {
        let by = |x: Self, operator| x.reduced_by(operator, axes, keeps_axes);
        let any = |flags: Self| by(flags.roomy(), "ReduceMax").is(CompareOp::Gt, 0.0);
        let extreme = if reducer == Reducer::Min { "ReduceMin" } else { "ReduceMax" };
        let result = match reducer {
            _ if axes.is_empty() => self,
            Reducer::Product | Reducer::Min if self.dtype == DType::Bool => {
                any(self.op("Not", &[])).op("Not", &[])
            }
            _ if self.dtype == DType::Bool => any(self),
            Reducer::Sum => by(self.wrapping(), "ReduceSum"),
            Reducer::Product => by(self.wrapping(), "ReduceProd"),
            Reducer::MaxNumber if self.dtype.is_float() => {
                by(self.is_nan().select(self.like(f64::NEG_INFINITY), self), extreme)
            }
            _ if self.dtype.is_float() => {
                let x = self.roomy();
                any(x.is_nan()).select(x.like(f64::NAN), by(x, extreme))
            }
            _ if self.dtype == DType::U64 => by(self.in_signed_order(), extreme).in_signed_order(),
            // The extreme of nothing is that of the narrow type.
            _ => {
                let bound = self.writer.scalar(reducer.identity(self.dtype)).roomy();
                by(self.roomy(), extreme).op(&extreme["Reduce".len()..], &[bound])
            }
        };
        result.cast(self.dtype)
    }

    /// `uint64`s as `int64`s in the same order. It is its own inverse.
    pub fn in_signed_order(self) -> Self {
        self.cast(DType::I64).op("Add", &[self.writer.scalar(i64::MIN)])
    }
}
