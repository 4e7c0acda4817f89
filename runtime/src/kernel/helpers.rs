//! The functions that generated code calls for rare operations.

use serde::{Deserialize, Serialize};
use tenon_tensor::{BinaryOp, DType, Scalar, UnaryOp};

/// A function whose address the loader puts into the code.
///
/// The first three take an operation and a type, as positions in their lists, and the bits of two
/// operands. The others are those of C, for processors that lack the instructions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is named after its operation")]
pub enum Helper {
    Unary,
    Binary,
    Cast,
    CeilF32,
    CeilF64,
    FloorF32,
    FloorF64,
    TruncF32,
    TruncF64,
    NearestF32,
    NearestF64,
    FmaF32,
    FmaF64,
}

extern "C" fn unary(op: usize, dtype: usize, x: u64, _: u64) -> u64 {
    UnaryOp::ALL[op].apply(Scalar::from_bits(DType::ALL[dtype], x)).bits()
}

extern "C" fn binary(op: usize, dtype: usize, a: u64, b: u64) -> u64 {
    let [a, b] = [a, b].map(|bits| Scalar::from_bits(DType::ALL[dtype], bits));
    BinaryOp::ALL[op].apply(a, b).bits()
}

extern "C" fn cast(to: usize, from: usize, x: u64, _: u64) -> u64 {
    Scalar::from_bits(DType::ALL[from], x).cast(DType::ALL[to]).bits()
}

/// The address of a float's method, in C's convention.
macro_rules! method {
    ($float:ident::$method:ident($($operand:ident),*)) => {{
        extern "C" fn helper($($operand: $float),*) -> $float {
            $float::$method($($operand),*)
        }
        helper as *const ()
    }};
}

impl Helper {
    pub(super) fn address(self) -> *const () {
        match self {
            Self::Unary => unary as *const (),
            Self::Binary => binary as *const (),
            Self::Cast => cast as *const (),
            Self::CeilF32 => method!(f32::ceil(x)),
            Self::CeilF64 => method!(f64::ceil(x)),
            Self::FloorF32 => method!(f32::floor(x)),
            Self::FloorF64 => method!(f64::floor(x)),
            Self::TruncF32 => method!(f32::trunc(x)),
            Self::TruncF64 => method!(f64::trunc(x)),
            Self::NearestF32 => method!(f32::round_ties_even(x)),
            Self::NearestF64 => method!(f64::round_ties_even(x)),
            Self::FmaF32 => method!(f32::mul_add(a, b, c)),
            Self::FmaF64 => method!(f64::mul_add(a, b, c)),
        }
    }
}
