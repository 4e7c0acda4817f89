//! Conversions of `float16` as arithmetic on its bits, for code that has no instruction for them.

use tenon_te::{CompareOp, DType, Expr, placeholder};

/// What `float32` has more than `float16`: bits of mantissa, and bias of the exponent.
const EXTRA_BITS: i64 = 13;
const EXTRA_BIAS: i64 = 112 << 23;
const LEAST_NORMAL: f32 = 1.0 / (1 << 14) as f32;

/// An expression of one operand, to whose value the caller binds it.
pub struct Conversion {
    pub operand: Expr,
    pub result: Expr,
}

fn above(x: &Expr, limit: i64, if_above: Expr, otherwise: Expr) -> Expr {
    Expr::select(x.compare(CompareOp::Gt, limit), if_above, otherwise)
}

/// From the bits, as `uint16`, to `float32`. A NaN becomes quiet, as it does in the instruction.
pub fn widening() -> Conversion {
    let operand = placeholder("bits", &[], DType::U16).at(&[]);
    let bits = operand.cast(DType::I32);
    let size = &bits & 0x7fff;
    let normal = (&size << EXTRA_BITS) + EXTRA_BIAS;
    let special = &normal + EXTRA_BIAS;
    let special = above(&size, 0x7c00, &special | (1 << 22), special);
    let subnormal = size.cast(DType::F32) * f64::from(LEAST_NORMAL / 1024.0);
    let finite = above(&size, 0x3ff, normal, subnormal.reinterpret(DType::I32));
    let result = above(&size, 0x7bff, special, finite) | ((bits ^ &size) << 16);
    Conversion { operand, result: result.reinterpret(DType::F32) }
}

/// From `float32` to the bits of the nearest `float16`.
pub fn narrowing() -> Conversion {
    let operand = placeholder("value", &[], DType::F32).at(&[]);
    let (bits, bits_of) = (operand.reinterpret(DType::I32), |x: f32| i64::from(x.to_bits()));
    let size = &bits & 0x7fff_ffff;
    let kept = &size >> EXTRA_BITS;
    // Just under half a unit is added, and all of it to an odd number.
    let normal = ((&size + (0xfff - EXTRA_BIAS) + (&kept & 1)) >> EXTRA_BITS).minimum(0x7c00);
    // Beside a half, a `float32` has the unit of a subnormal `float16`.
    let subnormal = (size.reinterpret(DType::F32) + 0.5).reinterpret(DType::I32) - bits_of(0.5);
    let number = above(&size, bits_of(LEAST_NORMAL), normal, subnormal);
    let unsigned = above(&size, bits_of(f32::INFINITY), (kept & 0x3ff) | 0x7e00, number);
    Conversion { operand, result: (unsigned | ((bits >> 16) & 0x8000)).cast(DType::U16) }
}
