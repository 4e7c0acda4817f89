//! Activation functions, in the ways that exporters spell them out, and identities among functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Call, Class, Rule, Term, is_about, rounding, scaled, unscaled};
use crate::ops::BinaryKind::{Add, Multiply, Power};
use crate::ops::{Clip, UnaryKind};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        Rule::rounding("gelu", gelu),
        Rule::rounding("gelu-tanh", gelu_tanh),
        Rule::rounding("hard-swish", hard_swish),
        rounding("sigmoid", "1f / (1f + exp(negative(%x))) => sigmoid(%x)"),
        rounding("sigmoid", "%x / (1f + exp(negative(%x))) => %x * sigmoid(%x)"),
        rounding("roots", "1f / sqrt(%x) => rsqrt(%x)"),
        rounding("roots", "sqrt(%x * %x) => abs(%x) if is_wide_float(%x)"),
        rounding("exponentials", "exp(%x) * exp(%y) => exp(%x + %y) if is_wide_float(%x)"),
        rounding("exponentials", "exp(%x) / exp(%y) => exp(%x - %y) if is_wide_float(%x)"),
        rounding("exponentials", "log(exp(%x)) => %x if is_wide_float(%x)"),
        rounding("log-softmax", "log(nn.softmax(%x, axis=?a)) => nn.log_softmax(%x, axis=?a) if is_wide_float(%x)"),
        rounding("log-softmax", "exp(nn.log_softmax(%x, axis=?a)) => nn.softmax(%x, axis=?a) if is_wide_float(%x)"),
        rounding("log-softmax", "?f@nn.softmax|nn.log_softmax(nn.log_softmax(%x, axis=?a), axis=?a) => ?f(%x) if is_wide_float(%x)"),
    ]
}

/// The ways in which a call is a number times two tensors, however the product is grouped.
fn products<'g>(call: &Call<'g>) -> Vec<([Class<'g>; 2], f64)> {
    let (pairs, outer): (Vec<[Class; 2]>, f64) = match scaled(call) {
        Some((inner, factor)) => (inner.binary(Multiply).collect(), factor),
        None => (call.binary(Multiply).collect(), 1.0),
    };
    // The argument may be a multiple of something itself, so each factor is also tried as it is.
    let readings =
        |x: Class<'g>| [(x, 1.0)].into_iter().chain(x.calls().find_map(|call| scaled(&call)));
    let combinations = |[a, b]: [Class<'g>; 2]| {
        readings(a).flat_map(move |(a, p)| readings(b).map(move |(b, q)| ([a, b], outer * p * q)))
    };
    pairs.into_iter().flat_map(combinations).collect()
}

/// `x`, if the call is `x * (1 + function(u)) / 2` for a `u` that `is_argument` accepts.
fn gated<'g>(
    call: &Call<'g>,
    function: UnaryKind,
    is_argument: fn(Class<'g>, Class<'g>) -> bool,
) -> Option<Class<'g>> {
    products(call).into_iter().find_map(|([x, gate], factor)| {
        let (odd, _) = gate.with_number(Add).filter(|&(_, one)| one == 1.0 && factor == 0.5)?;
        is_argument(odd.unary(function)?, x).then_some(x)
    })
}

/// The number by which `multiple` is a multiple of `x`.
fn ratio(multiple: Class, x: Class) -> Option<f64> {
    let ((a, p), (b, q)) = (unscaled(multiple), unscaled(x));
    (a == b).then_some(p / q)
}

fn gelu(call: &Call) -> Option<Term> {
    let x = gated(call, UnaryKind::Erf, |argument, x| {
        ratio(argument, x).is_some_and(|factor| is_about(factor, FRAC_1_SQRT_2))
    })?;
    Some(Term::unary(UnaryKind::Gelu, x))
}

/// The coefficients of a class as a polynomial in `x`, if it is one of degree 3 or less.
fn polynomial(y: Class, x: Class, depth: usize) -> Option<[f64; 4]> {
    if y == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    } else if let Some(number) = y.number() {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let of = |part: Class| polynomial(part, x, depth.checked_sub(1)?);
    let times = |a: [f64; 4], b: [f64; 4]| {
        let terms = (0..4)
            .flat_map(|i| (0..4).map(move |j| (i + j, a[i] * b[j])))
            .filter(|&(_, product)| product != 0.0);
        terms.into_iter().try_fold([0.0; 4], |mut sum, (power, product)| {
            *sum.get_mut(power)? += product;
            Some(sum)
        })
    };
    y.calls().find_map(|call| {
        if let Some([a, b]) = call.binary(Add).next() {
            let (a, b) = (of(a)?, of(b)?);
            Some(std::array::from_fn(|power| a[power] + b[power]))
        } else if let Some([a, b]) = call.binary(Multiply).next() {
            times(of(a)?, of(b)?)
        } else {
            let (base, exponent) = call
                .with_number(Power)
                .filter(|&(_, exponent)| exponent == 2.0 || exponent == 3.0)?;
            let base = of(base)?;
            (1..exponent as usize).try_fold(base, |product, _| times(product, base))
        }
    })
}

fn gelu_tanh(call: &Call) -> Option<Term> {
    const LINEAR: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let x = gated(call, UnaryKind::Tanh, |argument, x| {
        let expected = [0.0, LINEAR, 0.0, LINEAR * 0.044715];
        polynomial(argument, x, 5).is_some_and(|found| {
            found.into_iter().zip(expected).all(|(found, expected)| is_about(found, expected))
        })
    })?;
    Some(Term::unary(UnaryKind::GeluTanh, x))
}

/// `x * clip(x + 3, 0, 6) / 6` becomes ONNX's form of it, which has no division.
fn hard_swish(call: &Call) -> Option<Term> {
    products(call).into_iter().find_map(|([x, gate], factor)| {
        let (_, shifted) = gate.of::<Clip>().find(|(clip, _)| {
            [clip.a_min, clip.a_max] == [0.0, 6.0] && is_about(factor, 1.0 / 6.0)
        })?;
        shifted[0].with_number(Add).filter(|&(own, shift)| own == x && shift == 3.0)?;
        let line = Term::binary(
            Add,
            Term::binary(Multiply, x, Term::number(x.dtype(), 1.0 / 6.0)),
            Term::number(x.dtype(), 0.5),
        );
        Some(Term::binary(Multiply, x, Term::call(Clip { a_min: 0.0, a_max: 1.0 }, [line])))
    })
}
