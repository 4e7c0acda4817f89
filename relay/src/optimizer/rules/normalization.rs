//! Layer normalisation, RMS normalisation and softmax, spelled out.

use super::weights::along;
use super::{Call, Class, Rule, Term};
use crate::ops::BinaryKind::{Add, Divide, Multiply, Power, Subtract};
use crate::ops::{
    BroadcastTo, LayerNorm, Reduce, ReduceKind, RmsNorm, Softmax, SoftmaxKind, UnaryKind,
};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::rounding("layer-norm", layer_norm),
        Rule::rounding("rms-norm", rms_norm),
        Rule::rounding("norm-takes-scale", norm_takes_scale),
        Rule::rounding("norm-takes-shift", norm_takes_shift),
        Rule::rounding("softmax", softmax),
    ]
}

/// What a class reduces, and along which one axis, which it keeps.
fn reduced(total: Class, kind: ReduceKind) -> Option<(Class, usize)> {
    total.of::<Reduce>().find_map(|(reduce, x)| match reduce.axes(x[0].rank()).ok()?[..] {
        [axis] if reduce.kind == kind && reduce.keepdims => Some((x[0], axis)),
        _ => None,
    })
}

/// `x`, the axis and epsilon, if the call is `x / sqrt(mean(x²) + epsilon)`.
fn over_root_mean_square<'g>(call: &Call<'g>) -> Option<(Class<'g>, usize, f64)> {
    let root = |inverse: Class<'g>| {
        let reciprocal = || {
            inverse.binary(Divide).find(|[one, _]| one.number() == Some(1.0))?[1]
                .unary(UnaryKind::Sqrt)
        };
        inverse.unary(UnaryKind::Rsqrt).or_else(reciprocal)
    };
    let quotients = call.binary(Divide).map(|[x, root]| (x, root.unary(UnaryKind::Sqrt)));
    quotients.chain(call.binary(Multiply).map(|[x, inverse]| (x, root(inverse)))).find_map(
        |(x, radicand)| {
            let (mean, epsilon) = radicand?.with_number(Add)?;
            let (squares, axis) = reduced(mean, ReduceKind::Mean)?;
            let is_square = squares.binary(Multiply).any(|pair| pair == [x, x])
                || squares.with_number(Power) == Some((x, 2.0));
            is_square.then_some((x, axis, epsilon))
        },
    )
}

fn filled(x: Class, axis: usize, value: f64) -> Term {
    Term::call(BroadcastTo::to(&x.shape()[axis..=axis]), [Term::number(x.dtype(), value)])
}

fn layer_norm(call: &Call) -> Option<Term> {
    let (centred, axis, epsilon) = over_root_mean_square(call)?;
    let [x, _] = centred
        .binary(Subtract)
        .find(|&[x, mean]| reduced(mean, ReduceKind::Mean) == Some((x, axis)))?;
    Some(Term::call(
        LayerNorm { axis: axis as i64, epsilon, ..LayerNorm::new() },
        [x.into(), filled(x, axis, 1.0), filled(x, axis, -0.0)],
    ))
}

fn rms_norm(call: &Call) -> Option<Term> {
    let (x, axis, epsilon) = over_root_mean_square(call)?;
    Some(Term::call(RmsNorm { axis: axis as i64, epsilon }, [x.into(), filled(x, axis, 1.0)]))
}

/// A normalisation among the calls of `normalized` whose operand at `position` is still neutral,
/// with `vector` in that place.
fn with_vector(normalized: Class, position: usize, vector: Class) -> Option<Term> {
    let neutral = |(own, operand): (usize, &Class)| {
        own < position || operand.number() == Some(if own == 1 { 1.0 } else { 0.0 })
    };
    let replaced = |call: Call| {
        let axis = call
            .of::<LayerNorm>()
            .map(|norm| norm.axis)
            .or(call.of::<RmsNorm>().map(|norm| norm.axis))? as usize;
        let vector = along(vector, (axis, normalized.rank()), (0, 1))
            .filter(|_| call.operands.iter().enumerate().all(neutral))?;
        let mut operands: Vec<Term> = call.operands.iter().map(|&operand| operand.into()).collect();
        *operands.get_mut(position)? = vector;
        Some(Term::call(call.op.clone(), operands))
    };
    // A layer normalisation is also the RMS normalisation of something centred, but does more of the work.
    let mut calls: Vec<Call> = normalized.calls().collect();
    calls.sort_by_key(|call| !call.op.is::<LayerNorm>());
    calls.into_iter().find_map(replaced)
}

fn norm_takes_scale(call: &Call) -> Option<Term> {
    call.binary(Multiply).find_map(|[normalized, scale]| with_vector(normalized, 1, scale))
}

fn norm_takes_shift(call: &Call) -> Option<Term> {
    call.binary(Add).find_map(|[normalized, shift]| with_vector(normalized, 2, shift))
}

/// Without the maximum subtracted the quotient overflows where softmax does not, so it is left alone.
fn softmax(call: &Call) -> Option<Term> {
    let [exponentials, total] = call.binary(Divide).next()?;
    let (_, axis) = reduced(total, ReduceKind::Sum).filter(|&(terms, _)| terms == exponentials)?;
    let [x, _] = exponentials
        .unary(UnaryKind::Exp)?
        .binary(Subtract)
        .find(|&[x, greatest]| reduced(greatest, ReduceKind::Max) == Some((x, axis)))?;
    Some(Term::call(Softmax { kind: SoftmaxKind::Softmax, axis: axis as i64 }, [x]))
}
