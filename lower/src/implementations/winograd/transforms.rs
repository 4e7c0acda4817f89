//! To the points and back.

use te::CompareOp;
use tenon_relay::ops::prelude::*;

/// With 0 and infinity, plus and minus these are the points for `m = 4`. They are exact in binary,
/// and lose about a quarter as much to rounding as the usual 1 and 2.
const NEAR: f64 = 0.625;
const FAR: f64 = 1.5;

/// An input row's values at the points.
pub(super) fn evaluate(d: &[Expr]) -> Vec<Expr> {
    if let [d0, d1, d2, d3] = d {
        return vec![d0 - d2, d1 + d2, d2 - d1, d3 - d1];
    }
    let (near, far) = (NEAR * NEAR, FAR * FAR);
    let outer = |first: usize| {
        d[first].mul_add(near * far, d[first + 2].mul_add(-(near + far), &d[first + 4]))
    };
    let pair = |point: f64, other_square: f64| {
        let (even, odd) = (d[2].mul_add(-other_square, &d[4]), d[1].mul_add(-other_square, &d[3]));
        [odd.mul_add(point, &even), odd.mul_add(-point, even)]
    };
    [&[outer(0)][..], &pair(NEAR, far), &pair(FAR, near), &[outer(1)]].concat()
}

/// A weight row's values at the points, with the divisors of the interpolation folded in.
pub(super) fn evaluate_weight(g: &[Expr], tile: i64) -> Vec<Expr> {
    let at = |point: f64, divisor: f64| {
        g[2].mul_add(point, &g[1]).mul_add(point, &g[0]) * (1.0 / divisor)
    };
    if tile == 2 {
        return vec![g[0].clone(), at(1.0, 2.0), at(-1.0, 2.0), g[2].clone()];
    }
    let (near, far) = (NEAR * NEAR, FAR * FAR);
    let (by_near, by_far) = (2.0 * near * (near - far), 2.0 * far * (far - near));
    vec![
        &g[0] * (1.0 / (near * far)),
        at(NEAR, by_near),
        at(-NEAR, by_near),
        at(FAR, by_far),
        at(-FAR, by_far),
        g[2].clone(),
    ]
}

/// A row of results from the products at the points.
pub(super) fn interpolate(m: &[Expr]) -> Vec<Expr> {
    let (near_sum, near_difference) = (&m[1] + &m[2], &m[1] - &m[2]);
    if m.len() == 4 {
        return vec![&m[0] + near_sum, near_difference + &m[3]];
    }
    let (far_sum, far_difference) = (&m[3] + &m[4], &m[3] - &m[4]);
    vec![
        &m[0] + &near_sum + &far_sum,
        far_difference.mul_add(FAR, &near_difference * NEAR),
        far_sum.mul_add(FAR * FAR, near_sum * (NEAR * NEAR)),
        far_difference.mul_add(FAR.powi(3), near_difference.mul_add(NEAR.powi(3), &m[5])),
    ]
}

/// Element `at` of a transformed line of `size`. Once the loop over `at` is unrolled the choice is
/// gone, and the elements share their work.
pub(super) fn transformed(
    size: i64,
    element: impl Fn(Dim) -> Expr,
    transform: impl Fn(&[Expr]) -> Vec<Expr>,
    at: &Dim,
) -> Expr {
    let line: Vec<Expr> = (0..size).map(Dim::from).map(element).collect();
    let numbered =
        transform(&line).into_iter().zip(0..).reduce(|(earlier, _), (choice, number)| {
            (Expr::select(Expr::index(at).compare(CompareOp::Eq, number), choice, earlier), number)
        });
    numbered.expect("a transform has results").0
}
