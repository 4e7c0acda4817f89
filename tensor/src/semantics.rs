//! What each scalar operation means. The interpreter and the constant folder call this table, and
//! generated code either matches it or calls it too.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, Element, Scalar, with_element};

/// An operation on one value. All but the first three are for floats only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the rest are the functions of C's math.h")]
pub enum UnaryOp {
    Neg,
    Abs,
    /// Logical on `bool`, bitwise on integers.
    Not,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// To the nearest integer, and halves to the even one.
    RoundEven,
    Exp,
    Expm1,
    Log,
    Log1p,
    Log2,
    Log10,
    Tanh,
    Erf,
    Sin,
    Cos,
    Tan,
    Sinh,
    Cosh,
    Asin,
    Acos,
    Atan,
    Asinh,
    Acosh,
    Atanh,
}

/// An operation on two values of one type. Integers wrap, and nothing traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// On `bool`, "or".
    Add,
    /// On `bool`, "exclusive or".
    Sub,
    /// On `bool`, "and".
    Mul,
    /// Integers truncate. `x / 0` is 0 and `MIN / -1` is `MIN`.
    Div,
    /// Has the dividend's sign. For integers `x % 0` is 0.
    Rem,
    /// An integer to a negative power is the truncated reciprocal.
    Pow,
    /// NaN if either operand is, and -0 is below 0.
    Min,
    /// NaN if either operand is, and 0 is above -0.
    Max,
    /// Bitwise.
    And,
    /// Bitwise.
    Or,
    /// Bitwise.
    Xor,
    /// A count that is negative, or the width or more, gives 0.
    Shl,
    /// Arithmetic on signed types. A count that is negative, or the width or more, leaves the sign.
    Shr,
    /// `a * 2^b` for floats, where `b` is a whole number between -252 and 254.
    Scale,
    /// On `int32`: the sum of the products of the two signed 16-bit halves.
    DotPairs,
    /// On `int32`: the sum of the products of the four bytes, unsigned in `a` and signed in `b`.
    DotBytes,
    /// As `DotBytes`, but the first two products and the last two are each summed to at most 16 bits,
    /// where they saturate. That changes nothing while the signed bytes are between -64 and 64.
    DotSmallBytes,
}

/// A comparison. With a NaN operand only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CompareOp {
    /// `==`
    Eq,
    /// `!=`
    Ne,
    /// `<`
    Lt,
    /// `<=`
    Le,
    /// `>`
    Gt,
    /// `>=`
    Ge,
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reducer {
    /// The sum; on `bool`, "any".
    Sum,
    /// The product; on `bool`, "all".
    Product,
    /// The least term, or NaN if there is one.
    Min,
    /// The greatest term, or NaN if there is one.
    Max,
    /// The greatest term that is not NaN, with either zero for a tie of zeros. It is cheaper than
    /// `Max`, and enough where a NaN reaches the result by another path, as in softmax.
    MaxNumber,
}

impl fmt::Display for Reducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Reducer::Sum => "sum",
            Reducer::Product => "product",
            Reducer::Min => "min",
            Reducer::Max => "max",
            Reducer::MaxNumber => "max_number",
        })
    }
}

/// The scalar operations on a Rust type. One that the type does not have returns its first operand.
/// Checking a computation refuses such expressions.
pub trait Arithmetic: Element {
    /// Applies `op`.
    fn unary(self, op: UnaryOp) -> Self;
    /// Applies `op`.
    fn binary(self, op: BinaryOp, other: Self) -> Self;
}

macro_rules! integer_arithmetic {
    ($($int:ty),*) => {$(
        #[allow(unused_comparisons, reason = "one body serves signed and unsigned types")]
        impl Arithmetic for $int {
            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                match op {
                    UnaryOp::Neg => self.wrapping_neg(),
                    UnaryOp::Abs if self < 0 => self.wrapping_neg(),
                    UnaryOp::Not => !self,
                    _ => self,
                }
            }

            #[inline(always)]
            fn binary(self, op: BinaryOp, other: Self) -> Self {
                let count = u32::try_from(other as u64).ok().filter(|&count| count < Self::BITS);
                match op {
                    BinaryOp::Add => self.wrapping_add(other),
                    BinaryOp::Sub => self.wrapping_sub(other),
                    BinaryOp::Mul => self.wrapping_mul(other),
                    BinaryOp::Div | BinaryOp::Rem if other == 0 => 0,
                    BinaryOp::Div => self.wrapping_div(other),
                    BinaryOp::Rem => self.wrapping_rem(other),
                    BinaryOp::Pow if other < 0 && self.unary(UnaryOp::Abs) != 1 => 0,
                    BinaryOp::Pow => wrapping_power(self as u64, other as u64) as Self,
                    BinaryOp::Min => self.min(other),
                    BinaryOp::Max => self.max(other),
                    BinaryOp::And => self & other,
                    BinaryOp::Or => self | other,
                    BinaryOp::Xor => self ^ other,
                    BinaryOp::Scale => self,
                    BinaryOp::DotPairs => dot_pairs(self as i32, other as i32) as Self,
                    BinaryOp::DotBytes => dot_bytes(self as i32, other as i32) as Self,
                    BinaryOp::DotSmallBytes => dot_small_bytes(self as i32, other as i32) as Self,
                    BinaryOp::Shl => count.map_or(0, |count| self << count),
                    BinaryOp::Shr => count.map_or(self >> (Self::BITS - 1) >> 1, |count| self >> count),
                }
            }
        }
    )*};
}

integer_arithmetic!(i8, i16, i32, i64, u8, u16, u32, u64);

fn dot_pairs(a: i32, b: i32) -> i32 {
    (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
}

fn dot_bytes(a: i32, b: i32) -> i32 {
    let bytes = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
    bytes.map(|(a, b)| i32::from(a) * i32::from(b as i8)).sum()
}

fn dot_small_bytes(a: i32, b: i32) -> i32 {
    let pair = |kept: i32| dot_bytes(a & kept, b).clamp(i16::MIN.into(), i16::MAX.into());
    pair(0xffff) + pair(!0xffff)
}

fn wrapping_power(mut base: u64, mut exponent: u64) -> u64 {
    let mut power = 1u64;
    while exponent != 0 {
        if exponent & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    power
}

macro_rules! float_arithmetic {
    ($($float:ty),*) => {$(
        impl Arithmetic for $float {
            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                type Math = libm::Libm<$float>;
                match op {
                    UnaryOp::Neg => -self,
                    UnaryOp::Abs => self.abs(),
                    UnaryOp::Not => self,
                    UnaryOp::Sqrt => self.sqrt(),
                    UnaryOp::Floor => self.floor(),
                    UnaryOp::Ceil => self.ceil(),
                    UnaryOp::Trunc => self.trunc(),
                    UnaryOp::RoundEven => self.round_ties_even(),
                    UnaryOp::Exp => Math::exp(self),
                    UnaryOp::Expm1 => Math::expm1(self),
                    UnaryOp::Log => Math::log(self),
                    UnaryOp::Log1p => Math::log1p(self),
                    UnaryOp::Log2 => Math::log2(self),
                    UnaryOp::Log10 => Math::log10(self),
                    UnaryOp::Tanh => Math::tanh(self),
                    UnaryOp::Erf => Math::erf(self),
                    UnaryOp::Sin => Math::sin(self),
                    UnaryOp::Cos => Math::cos(self),
                    UnaryOp::Tan => Math::tan(self),
                    UnaryOp::Sinh => Math::sinh(self),
                    UnaryOp::Cosh => Math::cosh(self),
                    UnaryOp::Asin => Math::asin(self),
                    UnaryOp::Acos => Math::acos(self),
                    UnaryOp::Atan => Math::atan(self),
                    UnaryOp::Asinh => Math::asinh(self),
                    // `libm` takes the magnitude of some large negative numbers.
                    UnaryOp::Acosh if self < 1.0 => Self::NAN,
                    UnaryOp::Acosh => Math::acosh(self),
                    UnaryOp::Atanh => Math::atanh(self),
                }
            }

            #[inline(always)]
            fn binary(self, op: BinaryOp, other: Self) -> Self {
                match op {
                    BinaryOp::Add => self + other,
                    BinaryOp::Sub => self - other,
                    BinaryOp::Mul => self * other,
                    BinaryOp::Div => self / other,
                    BinaryOp::Rem => self % other,
                    // The library's own power of `float32` is often not the nearest.
                    BinaryOp::Pow => libm::pow(self.into(), other.into()) as Self,
                    BinaryOp::Scale if other.is_nan() => other,
                    BinaryOp::Scale => libm::Libm::<$float>::scalbn(self, other as i32),
                    BinaryOp::Min | BinaryOp::Max if self.is_nan() || other.is_nan() => Self::NAN,
                    BinaryOp::Min if other.total_cmp(&self).is_lt() => other,
                    BinaryOp::Max if other.total_cmp(&self).is_gt() => other,
                    _ => self,
                }
            }
        }
    )*};
}

float_arithmetic!(f32, f64);

macro_rules! arithmetic_in_float32 {
    ($($narrow:ty),*) => {$(
        impl Arithmetic for $narrow {
            fn unary(self, op: UnaryOp) -> Self {
                Self::from_f32_const(self.to_f32_const().unary(op))
            }

            fn binary(self, op: BinaryOp, other: Self) -> Self {
                Self::from_f32_const(self.to_f32_const().binary(op, other.to_f32_const()))
            }
        }
    )*};
}

arithmetic_in_float32!(f16, bf16);

impl Arithmetic for bool {
    #[inline(always)]
    fn unary(self, op: UnaryOp) -> Self {
        self ^ (op == UnaryOp::Not)
    }

    #[inline(always)]
    fn binary(self, op: BinaryOp, other: Self) -> Self {
        match op {
            BinaryOp::Add | BinaryOp::Or | BinaryOp::Max => self | other,
            BinaryOp::Mul | BinaryOp::And | BinaryOp::Min => self & other,
            BinaryOp::Sub | BinaryOp::Xor => self ^ other,
            _ => self,
        }
    }
}

impl UnaryOp {
    /// Every operation.
    pub const ALL: &[UnaryOp] = {
        use UnaryOp::*;
        &[
            Neg, Abs, Not, Sqrt, Floor, Ceil, Trunc, RoundEven, Exp, Expm1, Log, Log1p, Log2,
            Log10, Tanh, Erf, Sin, Cos, Tan, Sinh, Cosh, Asin, Acos, Atan, Asinh, Acosh, Atanh,
        ]
    };

    /// The operation on a scalar.
    #[doc(hidden)]
    pub fn apply(self, x: Scalar) -> Scalar {
        with_element!(x.dtype().arithmetic(), T => Scalar::from(x.get::<T>().unary(self)))
            .cast(x.dtype())
    }

    /// Whether the operation is defined on `dtype`.
    #[doc(hidden)]
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            UnaryOp::Neg | UnaryOp::Abs => dtype != DType::Bool,
            UnaryOp::Not => !dtype.is_float(),
            _ => dtype.is_float(),
        }
    }
}

impl BinaryOp {
    /// Every operation.
    pub const ALL: &[BinaryOp] = {
        use BinaryOp::*;
        &[
            Add,
            Sub,
            Mul,
            Div,
            Rem,
            Pow,
            Min,
            Max,
            And,
            Or,
            Xor,
            Shl,
            Shr,
            Scale,
            DotPairs,
            DotBytes,
            DotSmallBytes,
        ]
    };

    /// The operation on two scalars, in the type of the first.
    #[doc(hidden)]
    pub fn apply(self, a: Scalar, b: Scalar) -> Scalar {
        let b = b.cast(a.dtype());
        with_element!(a.dtype().arithmetic(), T => Scalar::from(a.get::<T>().binary(self, b.get())))
            .cast(a.dtype())
    }

    /// Whether the operation is defined on `dtype`.
    #[doc(hidden)]
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Min | BinaryOp::Max => true,
            BinaryOp::Div | BinaryOp::Rem | BinaryOp::Pow => dtype != DType::Bool,
            BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => !dtype.is_float(),
            BinaryOp::Shl | BinaryOp::Shr => dtype.is_int(),
            BinaryOp::Scale => dtype.is_float(),
            BinaryOp::DotPairs | BinaryOp::DotBytes | BinaryOp::DotSmallBytes => {
                dtype == DType::I32
            }
        }
    }
}

impl CompareOp {
    /// The comparison of two values.
    #[inline(always)]
    #[doc(hidden)]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            CompareOp::Eq => a == b,
            CompareOp::Ne => a != b,
            CompareOp::Lt => a < b,
            CompareOp::Le => a <= b,
            CompareOp::Gt => a > b,
            CompareOp::Ge => a >= b,
        }
    }

    /// The comparison of two scalars, in the type of the first.
    #[doc(hidden)]
    pub fn apply(self, a: Scalar, b: Scalar) -> bool {
        let b = b.cast(a.dtype());
        with_element!(a.dtype().arithmetic(), T => self.holds(a.get::<T>(), b.get()))
    }
}

impl Reducer {
    /// The result of reducing no terms.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Reducer::Sum => Scalar::from_i64(dtype, 0),
            Reducer::Product => Scalar::from_i64(dtype, 1),
            Reducer::Min => Scalar::highest(dtype),
            Reducer::Max | Reducer::MaxNumber => Scalar::lowest(dtype),
        }
    }

    /// Takes one more term into the total.
    #[inline(always)]
    #[doc(hidden)]
    pub fn combine<T: Arithmetic>(self, total: T, term: T) -> T {
        match self.operation() {
            Some(op) => total.binary(op, term),
            None if term > total => term,
            None => total,
        }
    }

    /// The operation that combines two terms. `MaxNumber` has none: it is a comparison and a choice.
    #[doc(hidden)]
    pub fn operation(self) -> Option<BinaryOp> {
        match self {
            Reducer::Sum => Some(BinaryOp::Add),
            Reducer::Product => Some(BinaryOp::Mul),
            Reducer::Min => Some(BinaryOp::Min),
            Reducer::Max => Some(BinaryOp::Max),
            Reducer::MaxNumber => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_edges_have_values() {
        assert_eq!(7i32.binary(BinaryOp::Div, 0), 0);
        assert_eq!(i32::MIN.binary(BinaryOp::Div, -1), i32::MIN);
        assert_eq!((-7i8).binary(BinaryOp::Rem, 2), -1);
        assert_eq!((-8i8).binary(BinaryOp::Shr, 9), -1);
        assert_eq!(200u8.binary(BinaryOp::Shr, 8), 0);
        assert_eq!(1i16.binary(BinaryOp::Shl, -1), 0);
        assert_eq!(3i64.binary(BinaryOp::Pow, 4), 81);
        assert_eq!((-1i32).binary(BinaryOp::Pow, -3), -1);
        assert_eq!(2i32.binary(BinaryOp::Pow, -1), 0);
    }

    #[test]
    fn extremes_pass_nan_and_order_zeros() {
        assert!(1f32.binary(BinaryOp::Max, f32::NAN).is_nan());
        assert!(f32::NAN.binary(BinaryOp::Min, 1.0).is_nan());
        assert!((-0f32).binary(BinaryOp::Max, 0.0).is_sign_positive());
        assert!(0f32.binary(BinaryOp::Min, -0.0).is_sign_negative());
    }
}
