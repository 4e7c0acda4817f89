//! Conversions of storage formats as arithmetic on their bits, for code that has no instruction for them.

use tenon_te::{CompareOp, DType, Expr, FloatFormat, Specials, placeholder};

const INFINITY: i64 = 0x7f80_0000;
const QUIET: i64 = 1 << 22;

/// An expression of one operand, to whose value the caller binds it.
pub struct Conversion {
    pub operand: Expr,
    pub result: Expr,
}

/// From a code of `dtype` to its value. A NaN becomes quiet, as it does in the instruction for `float16`.
pub fn decoding(dtype: DType) -> Conversion {
    let operand = placeholder("code", &[], dtype.unsigned()).at(&[]);
    let (code, spare) = (operand.cast(DType::I32), i64::from(32 - dtype.bits()));
    let result = match dtype.float_format() {
        Some(format) => widened(format, code).reinterpret(DType::F32),
        None if dtype.is_signed() => (code << spare >> spare).cast(dtype.arithmetic()),
        None => low_bits(&code, dtype).cast(dtype.arithmetic()),
    };
    Conversion { operand, result }
}

/// From a value to the code of `dtype` that it rounds or wraps to.
pub fn encoding(dtype: DType) -> Conversion {
    let operand = placeholder("value", &[], dtype.arithmetic()).at(&[]);
    let code = match dtype.float_format() {
        Some(format) => narrowed(format, operand.reinterpret(DType::I32)),
        None => low_bits(&operand.cast(DType::I32), dtype),
    };
    Conversion { operand, result: code.cast(dtype.unsigned()) }
}

fn low_bits(word: &Expr, dtype: DType) -> Expr {
    word & ((1i64 << dtype.bits()) - 1)
}

fn above(x: &Expr, limit: i64, if_above: Expr, otherwise: Expr) -> Expr {
    Expr::select(x.compare(CompareOp::Gt, limit), if_above, otherwise)
}

fn word(value: i64) -> Expr {
    Expr::constant(value as i32)
}

/// What `float32` has more than a format: bits of mantissa, and bias of the exponent.
fn extras(format: FloatFormat) -> [i64; 2] {
    [i64::from(23 - format.mantissa_bits), i64::from(127 - format.bias) << 23]
}

/// The distance between a format's subnormal numbers.
fn least_step(format: FloatFormat) -> f64 {
    2f64.powi(1 - format.bias - format.mantissa_bits as i32)
}

/// The bits of the `float32` that a code stands for.
fn widened(format: FloatFormat, code: Expr) -> Expr {
    let ([shift, extra_bias], sign_bit) = (extras(format), i64::from(format.sign_bit()));
    let (greatest, nan) = (i64::from(format.greatest_code()), word(INFINITY | QUIET));
    if format.specials == Specials::PowersOfTwo {
        return above(&code, greatest, nan, (&code << shift).maximum(QUIET));
    }
    if extra_bias == 0 {
        return code << shift;
    }
    let size = &code & (sign_bit - 1);
    let subnormal = (size.cast(DType::F32) * least_step(format)).reinterpret(DType::I32);
    let finite =
        above(&size, (1 << format.mantissa_bits) - 1, (&size << shift) + extra_bias, subnormal);
    let unsigned = match format.specials {
        Specials::Ieee => {
            let special = (&size << shift) | INFINITY;
            above(&size, greatest, above(&size, greatest + 1, &special | QUIET, special), finite)
        }
        Specials::HighestIsNan => above(&size, greatest, nan, finite),
        Specials::NegativeZeroIsNan => {
            Expr::select(code.compare(CompareOp::Eq, sign_bit), nan, finite)
        }
        Specials::None | Specials::PowersOfTwo => finite,
    };
    unsigned | ((code ^ &size) << i64::from(31 - sign_bit.ilog2()))
}

/// The code that is nearest to the `float32` with these bits.
fn narrowed(format: FloatFormat, bits: Expr) -> Expr {
    let ([shift, extra_bias], sign_bit) = (extras(format), i64::from(format.sign_bit()));
    let (overflow, bits_of) =
        (i64::from(format.overflow_code()), |x: f64| i64::from((x as f32).to_bits()));
    if format.specials == Specials::PowersOfTwo {
        // The least power is subnormal, and half way from it to the next is not half way in bits.
        let nearest =
            above(&bits, QUIET * 3 / 2 - 1, (bits.minimum(INFINITY) + QUIET) >> shift, word(0));
        return above(&bits, 0, nearest, word(overflow));
    }
    let size = &bits & 0x7fff_ffff;
    let kept = &size >> shift;
    // Just under half a unit is added, and all of it to an odd number.
    let rounded = &size + ((1 << (shift - 1)) - 1 - extra_bias) + (&kept & 1);
    let mut number = (rounded >> shift).minimum(overflow);
    if extra_bias != 0 {
        // Beside this power, a `float32` has the unit of the format's subnormal numbers.
        let power = least_step(format) * f64::from(1 << 23);
        let subnormal =
            (size.reinterpret(DType::F32) + power).reinterpret(DType::I32) - bits_of(power);
        number = above(&size, bits_of(2f64.powi(1 - format.bias)), number, subnormal);
    }
    let sign = (bits >> i64::from(31 - sign_bit.ilog2())) & sign_bit;
    match format.specials {
        Specials::Ieee => {
            let mantissa = (1i64 << format.mantissa_bits) - 1;
            above(&size, INFINITY, (kept & mantissa) | (overflow | (QUIET >> shift)), number) | sign
        }
        Specials::NegativeZeroIsNan => above(&number, 0, &number | sign, word(0)),
        Specials::None => above(&size, INFINITY, word(0), number | sign),
        Specials::HighestIsNan | Specials::PowersOfTwo => number | sign,
    }
}
