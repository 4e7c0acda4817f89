//! Elementary functions as plain arithmetic, which scalar and vector code both inline.
//!
//! A list of coefficients is a minimax fit of the relative error, by Lawson's algorithm, and the other
//! series are Taylor's. NaN, infinities and the sign of zero come out as in C. The tests hold each
//! function to its stated error.

mod circular;
mod exponential;
mod logarithm;
mod power;
#[cfg(test)]
mod tests;

use crate::{BinaryOp, CompareOp, DType, Expr, ExprKind, UnaryOp};
pub use exponential::{scale, weight};

/// The approximation of an expression's outermost operation, if it has one. Those of `float32` that
/// work in `float64` are `log10`, the sine, cosine and tangent, and a power that is not a small constant.
pub fn approximate(expr: &Expr) -> Option<Expr> {
    use UnaryOp::*;
    let (op, x) = match expr.kind() {
        ExprKind::Unary(op, x) => (*op, x),
        ExprKind::Binary(BinaryOp::Pow, x, exponent) => return power::power(x, exponent),
        ExprKind::Binary(BinaryOp::Add, power, one) => {
            let ExprKind::Unary(Exp, x) = power.kind() else { return None };
            return (one.as_constant()? == 1f32.into()).then(|| exponential::exp_plus_one(x));
        }
        _ => return None,
    };
    Some(match op {
        Exp => exponential::exp(x),
        Expm1 => exponential::expm1(x),
        Sinh => exponential::sinh(x),
        Cosh => exponential::cosh(x),
        Tanh => exponential::tanh(x),
        Log => logarithm::log(x),
        Log1p => logarithm::log1p(x),
        Log2 => logarithm::log2(x),
        Asinh => logarithm::asinh(x),
        Acosh => logarithm::acosh(x),
        Atanh => logarithm::atanh(x),
        Atan => circular::atan(x),
        Asin => circular::asin(x),
        Acos => circular::acos(x),
        Log10 if is_single(x) => logarithm::log10(x),
        Erf if is_single(x) => exponential::erf(x),
        Sin | Cos if is_single(x) => circular::sinusoid(op, x),
        Tan if is_single(x) => circular::sinusoid(Sin, x) / circular::sinusoid(Cos, x),
        _ => return None,
    })
}

/// Whether an expression's outermost operation is an elementary function, or a polynomial that is
/// written out.
pub fn is_polynomial(expr: &Expr) -> bool {
    const LONG: usize = 4;
    fn inner<'a>(expr: &&'a Expr) -> Option<&'a Expr> {
        match expr.kind() {
            ExprKind::MulAdd(inner, _, coefficient) => coefficient.as_constant().map(|_| inner),
            _ => None,
        }
    }
    std::iter::successors(Some(expr), inner).nth(LONG).is_some() || approximate(expr).is_some()
}

fn is_single(x: &Expr) -> bool {
    x.dtype() == DType::F32
}

/// The first for `float32`, and the second for `float64`.
fn by_type<T>(x: &Expr, single: T, double: T) -> T {
    if is_single(x) { single } else { double }
}

/// The bits that a float keeps of its mantissa.
fn mantissa_bits(x: &Expr) -> i64 {
    by_type(x, 23, 52)
}

fn bits_of(x: &Expr) -> Expr {
    x.reinterpret(by_type(x, DType::I32, DType::I64))
}

/// Adding this rounds a small number to a whole one, which is left in the low bits.
fn rounder(x: &Expr) -> f64 {
    (3u64 << (mantissa_bits(x) - 1)) as f64
}

/// ln 2 in two parts, the first so short that its product with any exponent is exact.
fn ln_2(x: &Expr) -> [f64; 2] {
    const SHORT: f64 = 0.693359375;
    by_type(x, [SHORT, std::f64::consts::LN_2 - SHORT], [SHORT, -2.1219444005469057e-4])
}

/// The coefficients are in order of rising power.
fn polynomial(x: &Expr, coefficients: &[f64]) -> Expr {
    let (highest, lower) = coefficients.split_last().expect("there is a coefficient");
    lower.iter().rev().fold(x.literal(*highest), |sum, &next| sum.mul_add(x, next))
}

/// The polynomial with a `coefficient` for each of these numbers.
fn series(x: &Expr, numbers: std::ops::RangeInclusive<i32>, coefficient: fn(i32) -> f64) -> Expr {
    polynomial(x, &numbers.map(coefficient).collect::<Vec<_>>())
}

fn inverse_factorial(n: i32) -> f64 {
    1.0 / (1..=n).map(f64::from).product::<f64>()
}

/// An odd function, given its value for the size of `x`.
fn odd(x: &Expr, of_size: impl FnOnce(&Expr) -> Expr) -> Expr {
    let size = x.unary(UnaryOp::Abs);
    (bits_of(&of_size(&size)) | (bits_of(x) ^ bits_of(&size))).reinterpret(x.dtype())
}

/// `below` where `x` is less than `limit`, and else `otherwise`.
fn if_less(x: &Expr, limit: f64, below: Expr, otherwise: Expr) -> Expr {
    Expr::select(x.compare(CompareOp::Lt, limit), below, otherwise)
}
