//! Sines and cosines, and the inverse circular functions.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, SQRT_2, TAU};

use super::{bits_of, by_type, if_less, inverse_factorial, odd, rounder, series};
use crate::{CompareOp, DType, Expr, UnaryOp};

/// The first 196 bits of 1/2π, in parts whose product with a `float32` is exact in `float64`.
const TURNS_PER_RADIAN: [u32; 7] =
    [0x28be60d, 0xb939105, 0x4a7f09d, 0x5f47d4d, 0x377036d, 0x8a5664f, 0x10e4107];
const BITS_OF_A_PART: i32 = 28;
/// With the later parts, not even the greatest `float32` makes a turn.
const PARTS_THAT_TURN: usize = 5;

/// A `float32` of radians in turns, less whole ones, as a `float64`. No argument is too large.
fn turns(x: &Expr) -> Expr {
    let x = x.cast(DType::F64);
    let part = |(number, &bits): (usize, &u32)| {
        f64::from(bits) * 0.5f64.powi(BITS_OF_A_PART * (number as i32 + 1))
    };
    let parts: Vec<f64> = TURNS_PER_RADIAN.iter().enumerate().map(part).collect();
    let (large, small) = parts.split_at(PARTS_THAT_TURN);
    large.iter().rfold(&x * small.iter().sum::<f64>(), |sum, &part| {
        let term = &x * part;
        sum + (&term - term.unary(UnaryOp::RoundEven))
    })
}

/// The sine or cosine of a `float32`, within 1 ULP or 1e-15.
pub(super) fn sinusoid(op: UnaryOp, x: &Expr) -> Expr {
    let turns = if op == UnaryOp::Cos { turns(x) + 0.25 } else { turns(x) };
    let halves = turns.mul_add(2.0, rounder(&turns));
    let angle = (&halves - rounder(&turns)).mul_add(-0.5, &turns) * TAU;
    let sine = series(&-(&angle * &angle), 0..=6, |n| inverse_factorial(2 * n + 1)) * angle;
    let value =
        (bits_of(&sine) ^ (bits_of(&halves) << 63)).reinterpret(DType::F64).cast(DType::F32);
    if op == UnaryOp::Cos {
        value
    } else {
        Expr::select(x.compare(CompareOp::Eq, 0.0), x.clone(), value)
    }
}

/// The angle of the point `(x, y)`, where neither is negative and at most one is infinite.
fn angle_of(x: &Expr, y: &Expr) -> Expr {
    // The point is turned back by a multiple of 45 degrees, to within half of that of the axis.
    let slope = SQRT_2 - 1.0;
    let [is_flat, is_steep] = [(x, y), (y, x)].map(|(a, b)| b.compare(CompareOp::Lt, a * slope));
    let by_sector = |flat: Expr, diagonal: Expr, steep: Expr| {
        Expr::select(is_flat.clone(), flat, Expr::select(is_steep.clone(), steep, diagonal))
    };
    let tangent = by_sector(y.clone(), y - x, -x) / by_sector(x.clone(), x + y, y.clone());
    let square = -(&tangent * &tangent);
    let rest = series(&square, 1..=by_type(x, 8, 19), |n| 1.0 / f64::from(2 * n + 1)) * square;
    let turned = by_sector(x.literal(0.0), x.literal(FRAC_PI_4), x.literal(FRAC_PI_2));
    turned + rest.mul_add(&tangent, &tangent)
}

/// Within 4 ULP.
pub(super) fn atan(x: &Expr) -> Expr {
    odd(x, |size| angle_of(&x.literal(1.0), size))
}

/// The other leg of a right triangle whose hypotenuse is 1.
fn other_leg(size: &Expr) -> Expr {
    ((size.literal(1.0) - size) * (size + 1.0)).unary(UnaryOp::Sqrt)
}

/// Within 4 ULP.
pub(super) fn asin(x: &Expr) -> Expr {
    odd(x, |size| angle_of(&other_leg(size), size))
}

/// Within 4 ULP.
pub(super) fn acos(x: &Expr) -> Expr {
    let size = x.unary(UnaryOp::Abs);
    let acute = angle_of(&size, &other_leg(&size));
    if_less(x, 0.0, x.literal(2.0 * FRAC_PI_2) - &acute, acute)
}
