//! Powers.

use super::exponential::power_of_two;
use super::logarithm::precise_log2;
use super::{bits_of, inverse_factorial, is_single, series};
use crate::{CompareOp, DType, Expr, UnaryOp};

pub(super) fn power(x: &Expr, exponent: &Expr) -> Option<Expr> {
    let constant = exponent.as_constant();
    if x.dtype().is_int() {
        let exponent = u64::try_from(constant?.to_i64()).ok()?;
        return Some(by_squaring(x.clone(), exponent).unwrap_or_else(|| x.literal(1.0)));
    }
    let simple = constant.and_then(|exponent| by_quarters(x, exponent.to_f64()));
    simple.or_else(|| is_single(x).then(|| by_logarithm(x, exponent)))
}

/// Nothing for an exponent of 0.
fn by_squaring(x: Expr, exponent: u64) -> Option<Expr> {
    let squares = std::iter::successors(Some(x), |last| Some(last * last));
    product_of(squares.take((u64::BITS - exponent.leading_zeros()) as usize), exponent)
}

/// Of the factors whose bits are set.
fn product_of(factors: impl Iterator<Item = Expr>, bits: u64) -> Option<Expr> {
    let used = factors.zip(0..).filter(|(_, bit)| (bits >> bit) & 1 == 1);
    used.map(|(factor, _)| factor).reduce(|product, factor| product * factor)
}

/// For a small multiple of 1/4, by products and square roots. Within 4 ULP.
fn by_quarters(x: &Expr, exponent: f64) -> Option<Expr> {
    let quarters = 4.0 * exponent.abs();
    if !(-1.0..=4.0).contains(&exponent) || quarters.fract() != 0.0 {
        return None;
    }
    let base = if exponent.fract() == 0.0 {
        x.clone()
    } else {
        // Such powers ignore the sign of a zero or an infinity, which square roots do not.
        let is_lowest = x.compare(CompareOp::Eq, f64::NEG_INFINITY);
        Expr::select(is_lowest, x.literal(f64::INFINITY), x + 0.0)
    };
    let (root, square) = (base.unary(UnaryOp::Sqrt), &base * &base);
    let factors = [root.unary(UnaryOp::Sqrt), root, base, square.clone(), &square * &square];
    let product = product_of(factors.into_iter(), quarters as u64)?;
    Some(if exponent < 0.0 { x.literal(1.0) / product } else { product })
}

/// Of `float32`, within 1 ULP, and exact where the power is a `float32`.
fn by_logarithm(x: &Expr, y: &Expr) -> Expr {
    let size = x.unary(UnaryOp::Abs);
    let logarithm = (precise_log2(&size) * y.cast(DType::F64)).maximum(-160.0).minimum(160.0);
    let whole = logarithm.unary(UnaryOp::RoundEven);
    let rest = (logarithm - &whole) * std::f64::consts::LN_2;
    let power = (series(&rest, 0..=9, inverse_factorial) * power_of_two(&whole)).cast(DType::F32);

    let is_whole = |y: &Expr| y.unary(UnaryOp::Trunc).compare(CompareOp::Eq, y);
    let is_odd = is_whole(y) & !is_whole(&(y * 0.5));
    let signed = (bits_of(&power) | (bits_of(x) ^ bits_of(&size))).reinterpret(DType::F32);
    let is_complex =
        x.compare(CompareOp::Lt, 0.0) & x.compare(CompareOp::Ne, f64::NEG_INFINITY) & !is_whole(y);
    let real = Expr::select(is_complex, x.literal(f64::NAN), Expr::select(is_odd, signed, power));
    // Here the logarithm is 0 times an infinity or a NaN.
    let is_endless = y.unary(UnaryOp::Abs).compare(CompareOp::Eq, f64::INFINITY);
    let is_one = y.compare(CompareOp::Eq, 0.0)
        | Expr::select(is_endless, size, x.clone()).compare(CompareOp::Eq, 1.0);
    Expr::select(is_one, x.literal(1.0), real)
}
