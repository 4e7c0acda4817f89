//! The common transcendental functions of `float32` as plain arithmetic, which vector code inlines.
//!
//! The coefficients are minimax fits of the relative error, by Lawson's algorithm. NaN, infinities
//! and the sign of zero come out as in C. The test below holds each function to its stated error.

use std::f64::consts::TAU;

use crate::{BinaryOp, CompareOp, DType, Expr, ExprKind, UnaryOp};

/// The approximation of an expression's outermost operation, if it has one.
pub fn approximate(expr: &Expr) -> Option<Expr> {
    match expr.kind() {
        _ if expr.dtype() != DType::F32 => None,
        ExprKind::Unary(UnaryOp::Exp, x) => Some(exp(x)),
        ExprKind::Unary(UnaryOp::Log, x) => Some(log(x)),
        ExprKind::Unary(UnaryOp::Expm1, x) => Some(expm1(x)),
        ExprKind::Unary(UnaryOp::Log1p, x) => Some(log1p(x)),
        ExprKind::Unary(UnaryOp::Tanh, x) => Some(tanh(x)),
        ExprKind::Unary(UnaryOp::Erf, x) => Some(erf(x)),
        ExprKind::Binary(BinaryOp::Pow, x, exponent) => power(x, exponent.as_constant()?.to_f64()),
        _ => None,
    }
}

/// [`BinaryOp::Scale`] of two `float32`, for processors without the instruction. It takes two
/// factors, since the power itself may be out of range.
pub fn scale(x: &Expr, exponent: &Expr) -> Expr {
    let exponent =
        (exponent + ROUNDER).reinterpret(DType::I32) - i64::from((ROUNDER as f32).to_bits());
    let power = |exponent: Expr| ((exponent + 127) << 23).reinterpret(DType::F32);
    let half = &exponent >> 1;
    x * power(&exponent - &half) * power(half)
}

/// Adding this rounds a small number to a whole one, which is left in the low bits.
const ROUNDER: f64 = (3 << 22) as f64;

/// The coefficients are in order of rising power.
fn polynomial(x: &Expr, coefficients: &[f64]) -> Expr {
    let (highest, lower) = coefficients.split_last().expect("there is a coefficient");
    lower.iter().rev().fold(x.literal(*highest), |sum, &next| sum.mul_add(x, next))
}

/// ln 2 in two parts, the first so short that its product with any exponent is exact.
const LN_2: [f64; 2] = [0.693359375, std::f64::consts::LN_2 - 0.693359375];

/// Within 2 ULP.
fn exp(x: &Expr) -> Expr {
    // Beyond these bounds the result is 0 or infinity.
    let vanishes = x.compare(CompareOp::Lt, -104.0);
    let x = x.maximum(-104.0).minimum(89.0);
    let exponent = x.mul_add(std::f64::consts::LOG2_E, ROUNDER) - ROUNDER;
    let rest = exponent.mul_add(-LN_2[1], exponent.mul_add(-LN_2[0], x));
    let series = [1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559];
    // Reaching 0 by underflow takes some processors a hundred cycles, and masked scores all do.
    Expr::select(vanishes, rest.literal(0.0), polynomial(&rest, &series))
        .binary(BinaryOp::Scale, exponent)
}

/// A power whose exponent is a small multiple of 1/4, by products and square roots. Within 4 ULP.
fn power(x: &Expr, exponent: f64) -> Option<Expr> {
    let quarters = 4.0 * exponent.abs();
    if !(-1.0..=4.0).contains(&exponent) || quarters.fract() != 0.0 || quarters == 0.0 {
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
    let used = factors.into_iter().zip(0..).filter(|(_, bit)| (quarters as u32 >> bit) & 1 == 1);
    let product = used.map(|(factor, _)| factor).reduce(|product, factor| product * factor)?;
    Some(if exponent < 0.0 { x.literal(1.0) / product } else { product })
}

/// Within 2 ULP.
fn log(x: &Expr) -> Expr {
    let subnormal = x.compare(CompareOp::Lt, f64::from(f32::MIN_POSITIVE));
    let bits =
        Expr::select(subnormal.clone(), x * f64::from(1 << 23), x.clone()).reinterpret(DType::I32);
    // x is 2^exponent times a mantissa between the square roots of 1/2 and 2.
    let exponent = (&bits - i64::from(std::f32::consts::FRAC_1_SQRT_2.to_bits())) >> 23;
    let f = (bits - (&exponent << 23)).reinterpret(DType::F32) - 1.0;
    let exponent =
        exponent.cast(DType::F32) - Expr::select(subnormal, x.literal(23.0), x.literal(0.0));
    let series = [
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
    let small = polynomial(&f, &series).mul_add(&f * &f, &exponent * LN_2[1]);
    let finite = exponent.mul_add(LN_2[0], small + f);
    let not_positive = Expr::select(
        x.compare(CompareOp::Eq, 0.0),
        x.literal(f64::NEG_INFINITY),
        x.literal(f64::NAN),
    );
    let positive = Expr::select(x.compare(CompareOp::Eq, f64::INFINITY), x.clone(), finite);
    Expr::select(x.compare(CompareOp::Gt, 0.0), positive, not_positive)
}

/// Within 4 ULP. Near 0, where subtracting 1 would cancel, it is Taylor's series.
fn expm1(x: &Expr) -> Expr {
    let series = [1, 2, 6, 24, 120, 720, 5040, 40320].map(|factorial| 1.0 / f64::from(factorial));
    let is_small = x.unary(UnaryOp::Abs).compare(CompareOp::Lt, 0.5);
    Expr::select(is_small, x * polynomial(x, &series), exp(x) - 1.0)
}

/// Within 4 ULP. The quotient makes up for the rounding of `1 + x`.
fn log1p(x: &Expr) -> Expr {
    let sum = x + 1.0;
    let is_own = sum.compare(CompareOp::Eq, 1.0) | x.compare(CompareOp::Eq, f64::INFINITY);
    Expr::select(is_own, x.clone(), log(&sum) * (x / (&sum - 1.0)))
}

/// The first 168 bits of 1/2π, which is 40 more than the greatest `float32` has before its point.
const TURNS_PER_RADIAN: [u32; 7] =
    [0x28be60, 0xdb9391, 0x054a7f, 0x09d5f4, 0x7d4d37, 0x7036d8, 0xa5664f];

/// `x` radians in turns, less whole ones: a multiple of 2⁻¹⁸ and a small rest. Each product with a
/// part of 1/2π is taken exactly, as two floats, so no argument is too large.
fn turns(x: &Expr) -> [Expr; 2] {
    const TO_GRID: f64 = ROUNDER / (1 << 18) as f64;
    let mut sums = [x.literal(0.0), x.literal(0.0)];
    for (part, &bits) in TURNS_PER_RADIAN.iter().enumerate().rev() {
        // A product too small to matter would underflow, which is slow.
        let scale = 0.5f64.powi(12 * part as i32);
        let is_idle = x.unary(UnaryOp::Abs).compare(CompareOp::Lt, 0.5f64.powi(60) / scale / scale);
        let x = Expr::select(is_idle, x.literal(0.0), x.clone()) * scale;
        let factor = f64::from(bits) * scale / f64::from(1 << 24);
        let product = &x * factor;
        for term in [x.mul_add(factor, -&product), product] {
            let fraction = &term - term.unary(UnaryOp::RoundEven);
            let coarse = &fraction + TO_GRID - TO_GRID;
            sums = [&sums[0] + &coarse, &sums[1] + (fraction - coarse)];
        }
    }
    sums
}

/// The sine or cosine of a `float32`, within 4 ULP or 5e-11. It needs a multiply-add that rounds once.
pub fn sinusoid(op: UnaryOp, x: &Expr) -> Expr {
    let [coarse, fine] = turns(x);
    let coarse = if op == UnaryOp::Cos { coarse + 0.25 } else { coarse };
    let halves = coarse.mul_add(2.0, ROUNDER);
    let (coarse, short_tau) = ((&halves - ROUNDER).mul_add(-0.5, coarse), f64::from(TAU as f32));
    let angle = coarse.mul_add(short_tau, coarse.mul_add(TAU - short_tau, fine * TAU));
    let series = [-6i64, 120, -5040, 362880, -39916800, 6227020800].map(|n| 1.0 / n as f64);
    let square = &angle * &angle;
    let sine = (polynomial(&square, &series) * square).mul_add(&angle, &angle);
    let sign = halves.reinterpret(DType::I32) << 31;
    let value = (sine.reinterpret(DType::I32) ^ sign).reinterpret(DType::F32);
    let is_tiny = x.unary(UnaryOp::Abs).compare(CompareOp::Lt, 1e-4);
    let near_zero = if op == UnaryOp::Cos { x.literal(1.0) } else { x.clone() };
    Expr::select(is_tiny, near_zero, value.minimum(1.0).maximum(-1.0))
}

/// An odd function that reaches 1 at `limit`, as `x * p(x²) / q(x²)`. Past the limit the quotient
/// stays fixed, so the product grows beyond 1 and is cut off there.
fn saturating(x: &Expr, limit: f64, p: &[f64], q: &[f64]) -> Expr {
    let square = (x * x).minimum(limit * limit);
    (x * (polynomial(&square, p) / polynomial(&square, q))).minimum(1.0).maximum(-1.0)
}

/// Within 8 ULP.
fn tanh(x: &Expr) -> Expr {
    let p = [1.0, 0.13382687, 0.0034974576, 2.0635824e-05, 1.3384291e-08];
    let q = [1.0, 0.46716008, 0.025884362, 0.00032885175, 7.7902496e-07];
    saturating(x, 9.02, &p, &q)
}

/// Within 8 ULP.
fn erf(x: &Expr) -> Expr {
    let slope = std::f64::consts::FRAC_2_SQRT_PI;
    let p = [slope, 0.1898797, 0.052679334, 0.0037428467, 0.0002843394, 2.053884e-06];
    let q = [1.0, 0.50160944, 0.11389145, 0.014924021, 0.0011569336, 3.8102287e-05];
    saturating(x, 3.92, &p, &q)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Arithmetic, Array, Bindings, Computation, compute, interp, placeholder};

    /// Holds `function` to `bound` ULP of `exact`, over all magnitudes.
    fn check(function: impl Fn(Expr) -> Expr, exact: impl Fn(f64) -> f64, bound: u32) {
        let special =
            [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MIN, f32::MAX];
        let inputs: Vec<f32> =
            (0..=u32::MAX).step_by(16411).map(f32::from_bits).chain(special).collect();
        let x = placeholder("x", &[inputs.len().into()], DType::F32);
        let y = compute("y", x.shape(), DType::F32, |i| function(x.at(i)));
        let computation = Computation::new(std::slice::from_ref(&x), &[y]);
        let results =
            interp::run(&computation, &[Array::vector(inputs.clone())], &Bindings::new()).unwrap();
        for (&input, &found) in inputs.iter().zip(results[0].elements::<f32>().unwrap().iter()) {
            let exact = exact(input.into()) as f32;
            let allowed = if input.is_infinite() || input == 0.0 { 0 } else { bound };
            let close = found.to_bits().abs_diff(exact.to_bits()) <= allowed;
            assert!(
                close && found.is_infinite() == exact.is_infinite()
                    || (exact.is_nan() && found.is_nan()),
                "at {input:e}: {found:e}, not {exact:e}"
            );
        }
    }

    #[test]
    fn functions_stay_within_their_bounds() {
        use UnaryOp::*;
        for (op, bound) in [(Exp, 2), (Log, 2), (Expm1, 4), (Log1p, 4), (Tanh, 8), (Erf, 8)] {
            check(|x| approximate(&x.unary(op)).unwrap(), |x| x.unary(op), bound);
        }
    }

    #[test]
    fn powers_stay_within_their_bound() {
        for exponent in (-4..=16).filter(|&quarters| quarters != 0).map(|n| f64::from(n) / 4.0) {
            check(|x| power(&x, exponent).unwrap(), |x| x.powf(exponent), 4);
        }
    }
}
