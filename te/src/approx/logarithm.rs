//! Logarithms, and the inverse hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_2};

use super::{
    bits_of, by_type, if_less, is_single, ln_2, mantissa_bits, odd, polynomial, rounder, series,
};
use crate::{CompareOp, DType, Expr, UnaryOp};

/// The exponent `e` and the fraction `f` of a positive `x = 2^e * (1 + f)`, where `1 + f` lies
/// between the square roots of 1/2 and 2.
fn decomposed(x: &Expr) -> [Expr; 2] {
    let (digits, least) =
        (mantissa_bits(x), by_type(x, f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let bits = bits_of(&if_less(x, least, x * (1u64 << digits) as f64, x.clone()));
    let exponent = (&bits - bits_of(&x.literal(FRAC_1_SQRT_2))) >> digits;
    let fraction = (bits - (&exponent << digits)).reinterpret(x.dtype()) - 1.0;
    let exponent = match is_single(x) {
        true => exponent.cast(DType::F32),
        false => (exponent + bits_of(&x.literal(rounder(x)))).reinterpret(DType::F64) - rounder(x),
    };
    [exponent - if_less(x, least, x.literal(digits as f64), x.literal(0.0)), fraction]
}

/// `log(1 + f) - f` for such a fraction, plus `extra`.
fn correction(f: &Expr, extra: Expr) -> Expr {
    if !is_single(f) {
        return atanh_correction(f, 10) + extra;
    }
    let fitted = [
        -0.5,
        0.3333333,
        -0.2500082,
        0.20001227,
        -0.16623357,
        0.14201757,
        -0.13160183,
        0.12761576,
        -0.07634497,
    ];
    polynomial(f, &fitted).mul_add(f * f, extra)
}

/// The same from `log(1 + f) = 2 atanh(f / (2 + f))`, of whose series each term gains five bits.
fn atanh_correction(f: &Expr, terms: i32) -> Expr {
    let ratio = f / (f + 2.0);
    let square = &ratio * &ratio;
    series(&square, 1..=terms, |n| 2.0 / f64::from(2 * n + 1)).mul_add(&square, -f) * ratio
}

/// `finite`, or the logarithm of an `x` that is not positive or not finite.
fn with_edges(x: &Expr, finite: Expr) -> Expr {
    let not_positive = Expr::select(
        x.compare(CompareOp::Eq, 0.0),
        x.literal(f64::NEG_INFINITY),
        x.literal(f64::NAN),
    );
    let positive = Expr::select(x.compare(CompareOp::Eq, f64::INFINITY), x.clone(), finite);
    Expr::select(x.compare(CompareOp::Gt, 0.0), positive, not_positive)
}

/// Within 2 ULP.
pub(super) fn log(x: &Expr) -> Expr {
    let ([exponent, f], [high, low]) = (decomposed(x), ln_2(x));
    with_edges(x, exponent.mul_add(high, correction(&f, &exponent * low) + f))
}

/// Within 2 ULP, and exact for a power of two.
pub(super) fn log2(x: &Expr) -> Expr {
    let [exponent, f] = decomposed(x);
    with_edges(x, (correction(&f, x.literal(0.0)) + f).mul_add(LOG2_E, exponent))
}

/// The logarithm to the base 2 of a `float32`, as a `float64` that has 38 right bits.
pub(super) fn precise_log2(x: &Expr) -> Expr {
    let [exponent, f] = decomposed(x);
    let [exponent, f] = [with_edges(x, exponent), f].map(|part| part.cast(DType::F64));
    (atanh_correction(&f, 6) + f).mul_add(LOG2_E, exponent)
}

/// Of a `float32`, within 1 ULP, and exact for a power of ten.
pub(super) fn log10(x: &Expr) -> Expr {
    (precise_log2(x) * LOG10_2).cast(DType::F32)
}

/// Within 4 ULP. The quotient makes up for the rounding of `1 + x`.
pub(super) fn log1p(x: &Expr) -> Expr {
    let sum = x + 1.0;
    let is_own = sum.compare(CompareOp::Eq, 1.0) | x.compare(CompareOp::Eq, f64::INFINITY);
    Expr::select(is_own, x.clone(), log(&sum) * (x / (&sum - 1.0)))
}

/// `log1p(excess)`, or `log(2 * x)` where `x` is so large that the two are the same. The excess may
/// then have overflowed.
fn log_of_about_twice(x: &Expr, excess: Expr) -> Expr {
    let large = (8u64 << mantissa_bits(x)) as f64;
    log1p(&if_less(x, large, excess, x.clone()))
        + if_less(x, large, x.literal(0.0), x.literal(LN_2))
}

/// Within 4 ULP.
pub(super) fn asinh(x: &Expr) -> Expr {
    odd(x, |size| {
        let hypotenuse = size.mul_add(size, 1.0).unary(UnaryOp::Sqrt);
        log_of_about_twice(size, (size / (hypotenuse + 1.0)).mul_add(size, size))
    })
}

/// Within 4 ULP.
pub(super) fn acosh(x: &Expr) -> Expr {
    let above = x - 1.0;
    let excess = (&above * (x + 1.0)).unary(UnaryOp::Sqrt) + above;
    if_less(x, 1.0, x.literal(f64::NAN), log_of_about_twice(x, excess))
}

/// Within 4 ULP.
pub(super) fn atanh(x: &Expr) -> Expr {
    odd(x, |size| log1p(&(size * 2.0 / (x.literal(1.0) - size))) * 0.5)
}
