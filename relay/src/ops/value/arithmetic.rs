//! The element-wise operators, reductions and products of a [`Value`].

use std::ops;

use tenon_te::{Array, DType, Scalar};

use super::Value;
use crate::Dim;
use crate::ops::{BinaryKind, Clip, Matmul, ReduceKind, Scan, ScanKind, UnaryKind};

/// The second operand of an operation: a value, or a number or a dimension that takes the first
/// one's element type.
pub trait Operand<'f> {
    /// The operand as a value, given the first operand.
    fn beside(self, first: Value<'f>) -> Value<'f>;
}

impl<'f> Operand<'f> for Value<'f> {
    fn beside(self, _: Value<'f>) -> Value<'f> {
        self
    }
}

impl<'f> Operand<'f> for f64 {
    fn beside(self, first: Value<'f>) -> Value<'f> {
        first.like(self)
    }
}

impl<'f> Operand<'f> for i64 {
    fn beside(self, first: Value<'f>) -> Value<'f> {
        first.builder.constant(Array::scalar(Scalar::from_i64(first.dtype(), self)))
    }
}

impl<'f> Operand<'f> for &Dim {
    fn beside(self, first: Value<'f>) -> Value<'f> {
        first.builder.dim(self).cast(first.dtype())
    }
}

macro_rules! methods {
    ($family:ident: $($method:ident $kind:ident),*) => {$(methods!(@$family $method $kind);)*};
    (@unary $method:ident $kind:ident) => {
        #[doc = concat!("Applies [`UnaryKind::", stringify!($kind), "`].")]
        pub fn $method(self) -> Self {
            self.unary(UnaryKind::$kind)
        }
    };
    (@binary $method:ident $kind:ident) => {
        #[doc = concat!("Applies [`BinaryKind::", stringify!($kind), "`].")]
        pub fn $method(self, other: impl Operand<'f>) -> Self {
            self.binary(BinaryKind::$kind, other)
        }
    };
    (@reduce $method:ident $kind:ident) => {
        #[doc = concat!("Applies [`ReduceKind::", stringify!($kind), "`] to `axes`, which stay with extent 1.")]
        pub fn $method(self, axes: &[usize]) -> Self {
            self.reduce(ReduceKind::$kind, axes, true)
        }
    };
}

impl<'f> Value<'f> {
    /// A scalar constant of the same element type.
    pub fn like(self, value: f64) -> Self {
        self.builder.scalar(self.dtype(), value)
    }

    /// The same numbers in another type.
    pub fn cast(self, dtype: DType) -> Self {
        self.then(|b, x| b.cast(x, dtype))
    }

    /// `float16` as `float32`, so that the steps that follow do not round. Other types stay.
    pub fn widen(self) -> Self {
        self.cast(self.dtype().arithmetic())
    }

    /// Applies a function to each element.
    pub fn unary(self, kind: UnaryKind) -> Self {
        self.then(|b, x| b.unary(kind, x))
    }

    /// Applies a function to each pair of elements, which are broadcast.
    pub fn binary(self, kind: BinaryKind, other: impl Operand<'f>) -> Self {
        let other = other.beside(self).id;
        self.then(|b, x| b.binary(kind, x, other))
    }

    /// Reduces exactly these axes.
    pub fn reduce(self, kind: ReduceKind, axes: &[usize], keepdims: bool) -> Self {
        self.then(|b, x| b.reduce(kind, x, axes, keepdims))
    }

    /// `if_true` where this holds, and `if_false` elsewhere.
    pub fn select(self, if_true: Self, if_false: impl Operand<'f>) -> Self {
        let if_false = if_false.beside(if_true);
        self.then(|b, condition| b.select(condition, if_true.id, if_false.id))
    }

    /// Each element limited to a range.
    pub fn clip(self, least: f64, greatest: f64) -> Self {
        self.apply(Clip { a_min: least, a_max: greatest })
    }

    /// The running totals along an axis.
    pub fn cumsum(self, axis: usize) -> Self {
        self.apply(Scan { axis: Some(axis as i64), ..Scan::new(ScanKind::Sum) })
    }

    /// The product of the matrices in the last two axes.
    pub fn matmul(self, other: Self) -> Self {
        self.apply_with(Matmul::new(), &[other])
    }

    /// The product with the transposes of the matrices of `other`.
    pub fn matmul_transposed(self, other: Self) -> Self {
        self.apply_with(Matmul::transposing(false, true), &[other])
    }

    methods!(unary: abs Abs, exp Exp, expm1 Expm1, log Log, log1p Log1p, sqrt Sqrt, tanh Tanh);
    methods!(unary: sigmoid Sigmoid, sin Sin, cos Cos, floor Floor, ceil Ceil, round Round);
    methods!(unary: round_even RoundEven);
    methods!(binary: maximum Maximum, minimum Minimum, pow Power, floor_div FloorDivide);
    methods!(binary: floor_mod FloorMod, eq Equal, ne NotEqual, lt Less, le LessEqual);
    methods!(binary: gt Greater, ge GreaterEqual);
    methods!(reduce: sum Sum, mean Mean, max Max, min Min, any Any);
}

macro_rules! operators {
    ($($trait:ident $method:ident $kind:ident),*) => {$(
        impl<'f, T: Operand<'f>> ops::$trait<T> for Value<'f> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(BinaryKind::$kind, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Mod);
operators!(BitAnd bitand BitwiseAnd, BitOr bitor BitwiseOr, Shl shl LeftShift, Shr shr RightShift);

impl<'f> ops::Sub<Value<'f>> for f64 {
    type Output = Value<'f>;
    fn sub(self, other: Value<'f>) -> Value<'f> {
        other.like(self) - other
    }
}

impl<'f> ops::Div<Value<'f>> for f64 {
    type Output = Value<'f>;
    fn div(self, other: Value<'f>) -> Value<'f> {
        other.like(self) / other
    }
}

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(UnaryKind::Negative)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(UnaryKind::LogicalNot)
    }
}
