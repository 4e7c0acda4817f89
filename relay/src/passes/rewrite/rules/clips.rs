//! `clip`, which `nn.relu` is, and `minimum` and `maximum` with a number.

use tenon_te::{Arithmetic, BinaryOp};

use super::{Call, Rule, Term};
use crate::ops::{BinaryKind, Clip};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::exact("bound-is-clip", bound_is_clip),
        Rule::exact("clips-merge", clips_merge),
        Rule::exact("clip-is-open", clip_is_open),
    ]
}

const OPEN: Clip = Clip { a_min: f64::NEG_INFINITY, a_max: f64::INFINITY };

fn bound_is_clip(call: &Call) -> Option<Term> {
    let below = call.with_number(BinaryKind::Maximum).map(|(x, a_min)| (x, Clip { a_min, ..OPEN }));
    let (x, clip) = below.or_else(|| {
        call.with_number(BinaryKind::Minimum).map(|(x, a_max)| (x, Clip { a_max, ..OPEN }))
    })?;
    (is_ordered(&clip) && x.dtype() != tenon_te::DType::Bool).then(|| Term::call(clip, [x]))
}

/// With a NaN for a bound, or crossed bounds, a clip is not the nearest point of an interval.
fn is_ordered(clip: &Clip) -> bool {
    clip.a_min <= clip.a_max && clip.a_min.total_cmp(&clip.a_max).is_le()
}

fn clips_merge(call: &Call) -> Option<Term> {
    let outer = call.of::<Clip>().filter(|clip| is_ordered(clip))?;
    let (inner, x) = call.operands[0].of::<Clip>().find(|(clip, _)| is_ordered(clip))?;
    let clipped =
        |bound: f64| bound.binary(BinaryOp::Min, outer.a_max).binary(BinaryOp::Max, outer.a_min);
    Some(Term::call(Clip { a_min: clipped(inner.a_min), a_max: clipped(inner.a_max) }, x))
}

fn clip_is_open(call: &Call) -> Option<Term> {
    call.of::<Clip>().filter(|clip| **clip == OPEN).map(|_| call.operands[0].into())
}
