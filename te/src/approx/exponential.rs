//! The exponential, the hyperbolic functions and the error function.

use super::{
    bits_of, by_type, if_less, inverse_factorial, is_single, ln_2, mantissa_bits, odd, polynomial,
    rounder, series,
};
use crate::{BinaryOp, DType, Expr, UnaryOp};

/// 2 to a whole power, which must give a normal number.
pub(super) fn power_of_two(exponent: &Expr) -> Expr {
    let biased = exponent + (rounder(exponent) + by_type(exponent, 127.0, 1023.0));
    (bits_of(&biased) << mantissa_bits(exponent)).reinterpret(exponent.dtype())
}

/// [`BinaryOp::Scale`], for processors without the instruction. It takes two factors, since the power
/// itself may be out of range.
pub fn scale(x: &Expr, exponent: &Expr) -> Expr {
    if !is_single(x) {
        let half = (exponent * 0.5).unary(UnaryOp::Floor);
        return x * power_of_two(&(exponent - &half)) * power_of_two(&half);
    }
    // The low bits hold the exponent with the bias of both factors, and the shifts drop the others.
    let biased = bits_of(&(exponent + (rounder(x) + 254.0)));
    let power = |biased: Expr| (biased << 23).reinterpret(DType::F32);
    let half = &biased >> 1;
    x * power(&biased - &half) * power(half)
}

/// `x` as a whole multiple of ln 2 and a rest.
fn reduced(x: &Expr) -> [Expr; 2] {
    let exponent = x.mul_add(std::f64::consts::LOG2_E, rounder(x)) - rounder(x);
    let rest = rest_after(&exponent, x);
    [exponent, rest]
}

/// `x - exponent * ln 2`, in two steps of which the first is exact.
fn rest_after(exponent: &Expr, x: &Expr) -> Expr {
    let [high, low] = ln_2(x);
    exponent.mul_add(-low, exponent.mul_add(-high, x))
}

const NEAR_ONE: [f64; 7] =
    [1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559];

/// The exponential of such a rest.
fn near_one(rest: &Expr) -> Expr {
    if is_single(rest) {
        polynomial(rest, &NEAR_ONE)
    } else {
        series(rest, 0..=13, inverse_factorial)
    }
}

/// Past this, even half of the exponential is infinite.
fn overflow(x: &Expr) -> f64 {
    by_type(x, 90.0, 711.0)
}

/// Within 2 ULP.
pub(super) fn exp(x: &Expr) -> Expr {
    let underflow = by_type(x, -104.0, -746.0);
    let [exponent, rest] = reduced(&x.maximum(underflow).minimum(overflow(x)));
    // Reaching 0 by underflow takes some processors a hundred cycles, and masked scores all do.
    if_less(x, underflow, x.literal(0.0), near_one(&rest)).binary(BinaryOp::Scale, exponent)
}

/// For a `float32`, the multiple of ln 2 as in [`reduced`], and 2 to `shift` more than that, which
/// must be a normal number or the first power below those. That one comes out as 0.
fn multiple_and_power(x: &Expr, shift: i32) -> [Expr; 2] {
    let offset = rounder(x) + f64::from(127 + shift);
    let biased = x.mul_add(std::f64::consts::LOG2_E, offset);
    [&biased - offset, (bits_of(&biased) << 23).reinterpret(DType::F32)]
}

/// `exp(x) + 1` of a `float32`, as in a sigmoid. It has the bits of the two steps, but needs no care
/// for exponentials that vanish beside the 1.
pub(super) fn exp_plus_one(x: &Expr) -> Expr {
    let x = x.maximum(-80.0).minimum(88.9);
    // Half the power is finite wherever the result is.
    let [exponent, half] = multiple_and_power(&x, -1);
    let rest = rest_after(&exponent, &x);
    polynomial(&rest, &NEAR_ONE.map(|coefficient| 2.0 * coefficient)).mul_add(half, 1.0)
}

/// The weight of a softmax: the exponential of a `float32` that is not positive, halved up to 32 times.
/// Its error is below 2 ULP of the weight of 0, and what would not be a normal number is 0.
pub fn weight(x: &Expr, halvings: u32) -> Expr {
    use std::f64::consts::LN_2;
    let x = x.maximum(f64::from(halvings as i32 - 127) * LN_2);
    let [exponent, power] = multiple_and_power(&x, -(halvings as i32));
    near_one(&exponent.mul_add(-LN_2, &x)) * power
}

/// Within 4 ULP.
pub(super) fn expm1(x: &Expr) -> Expr {
    let size = x.unary(UnaryOp::Abs);
    if is_single(x) {
        return if_less(&size, 0.5, x * series(x, 1..=8, inverse_factorial), exp(x) - 1.0);
    }
    if_less(&size, 1e-17, x.clone(), half_expm1(&x.maximum(-40.0).minimum(710.0)) * 2.0)
}

/// For a `float64` from -40 to 710. It is halved so that the power of two stays finite.
fn half_expm1(x: &Expr) -> Expr {
    let [exponent, rest] = reduced(x);
    let power = power_of_two(&(exponent - 1.0));
    let fraction = series(&rest, 2..=13, inverse_factorial).mul_add(&rest * &rest, &rest);
    fraction.mul_add(&power, &power - 0.5)
}

/// Half the exponential of a number that is not negative, which overflows no sooner than it must.
fn half_exp(size: &Expr) -> Expr {
    let [exponent, rest] = reduced(&size.minimum(overflow(size)));
    near_one(&rest).binary(BinaryOp::Scale, exponent - 1.0)
}

/// Within 4 ULP.
pub(super) fn cosh(x: &Expr) -> Expr {
    let half = half_exp(&x.unary(UnaryOp::Abs));
    x.literal(0.25) / &half + half
}

/// Within 4 ULP.
pub(super) fn sinh(x: &Expr) -> Expr {
    odd(x, |size| {
        let near_zero =
            series(&(size * size), 0..=by_type(x, 4, 8), |n| inverse_factorial(2 * n + 1));
        let half = half_exp(size);
        if_less(size, 1.0, size * near_zero, &half - x.literal(0.25) / &half)
    })
}

/// An odd function that reaches 1 at `limit`, as `x * p(x²) / q(x²)`. Past the limit the quotient
/// stays fixed, so the product grows beyond 1 and is cut off there.
fn saturating(x: &Expr, limit: f64, p: &[f64], q: &[f64]) -> Expr {
    let square = (x * x).minimum(limit * limit);
    (x * (polynomial(&square, p) / polynomial(&square, q))).minimum(1.0).maximum(-1.0)
}

/// Within 8 ULP.
pub(super) fn tanh(x: &Expr) -> Expr {
    if !is_single(x) {
        return odd(x, |size| {
            let half = half_expm1(&(size.minimum(20.0) * 2.0));
            &half / (&half + 1.0)
        });
    }
    let p = [1.0, 0.13382687, 0.0034974576, 2.0635824e-05, 1.3384291e-08];
    let q = [1.0, 0.46716008, 0.025884362, 0.00032885175, 7.7902496e-07];
    saturating(x, 9.02, &p, &q)
}

/// Of a `float32`, within 8 ULP.
pub(super) fn erf(x: &Expr) -> Expr {
    let slope = std::f64::consts::FRAC_2_SQRT_PI;
    let p = [slope, 0.1898797, 0.052679334, 0.0037428467, 0.0002843394, 2.053884e-06];
    let q = [1.0, 0.50160944, 0.11389145, 0.014924021, 0.0011569336, 3.8102287e-05];
    saturating(x, 3.92, &p, &q)
}
