//! The algebra of integers. They wrap, which keeps the laws of a ring; floats have none of these.

use super::{Call, Rule, Term};
use crate::ops::BinaryKind::*;
use crate::ops::BroadcastTo;

pub fn rules() -> Vec<Rule> {
    let on_integers = |rule: fn(&Call) -> Option<Term>| {
        move |call: &Call| call.result.dtype().is_int().then(|| rule(call)).flatten()
    };
    vec![
        Rule::exact("integer-common-factor", on_integers(common_factor)),
        Rule::exact("integer-constants-gather", on_integers(constants_gather)),
        Rule::exact("integer-zero", on_integers(zero)),
        Rule::exact("integer-terms-cancel", on_integers(terms_cancel)),
    ]
}

fn common_factor(call: &Call) -> Option<Term> {
    [Add, Subtract].into_iter().find_map(|kind| {
        let [left, right] = call.binary(kind).next()?;
        let mut pairs = left
            .binary(Multiply)
            .flat_map(|first| right.binary(Multiply).map(move |second| (first, second)));
        let ([factor, a], [_, b]) = pairs.find(|(first, second)| first[0] == second[0])?;
        Some(Term::binary(Multiply, factor, Term::binary(kind, a, b)))
    })
}

/// Regrouping is limited to this case, since in general it would swamp the e-graph.
fn constants_gather(call: &Call) -> Option<Term> {
    [Add, Multiply, BitwiseAnd, BitwiseOr, BitwiseXor].into_iter().find_map(|kind| {
        let [inner, second] = call
            .binary(kind)
            .find(|[inner, second]| second.is_constant() && !inner.is_constant())?;
        let [x, first] = inner.binary(kind).find(|[_, first]| first.is_constant())?;
        let is_small = |constant: super::Class| constant.ty().size() == crate::Dim::ONE;
        (is_small(first) || is_small(second) || first.shape() == second.shape())
            .then(|| Term::binary(kind, x, Term::binary(kind, first, second)))
    })
}

fn zero(call: &Call) -> Option<Term> {
    let annihilated = [Multiply, BitwiseAnd]
        .into_iter()
        .flat_map(|kind| call.binary(kind))
        .any(|[_, other]| other.number() == Some(0.0));
    let cancelled =
        [Subtract, BitwiseXor].into_iter().flat_map(|kind| call.binary(kind)).any(|[a, b]| a == b);
    (annihilated || cancelled).then(|| {
        Term::call(BroadcastTo::to(call.result.shape()), [Term::number(call.result.dtype(), 0.0)])
    })
}

fn terms_cancel(call: &Call) -> Option<Term> {
    [(Subtract, Add), (Add, Subtract), (BitwiseXor, BitwiseXor)].into_iter().find_map(
        |(outer, inner)| {
            call.binary(outer).find_map(|[both, term]| {
                Some(both.binary(inner).find(|[_, own]| *own == term)?[0].into())
            })
        },
    )
}
