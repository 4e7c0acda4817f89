//! `clip`, which `nn.relu` is, and `minimum` and `maximum` with a number.

use tenon_te::{Arithmetic, BinaryOp, DType};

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
    is_ordered(&clip, x.dtype()).then(|| Term::call(clip, [x]))
}

/// With a NaN for a bound, or crossed bounds, a clip is not the nearest point of an interval. Nor
/// is it for `bool`, to which negative and positive bounds alike are cast as true.
fn is_ordered(clip: &Clip, dtype: DType) -> bool {
    dtype != DType::Bool && clip.a_min <= clip.a_max && clip.a_min.total_cmp(&clip.a_max).is_le()
}

fn clips_merge(call: &Call) -> Option<Term> {
    let dtype = call.result.dtype();
    let outer = call.of::<Clip>().filter(|clip| is_ordered(clip, dtype))?;
    let (inner, x) = call.operands[0].of::<Clip>().find(|(clip, _)| is_ordered(clip, dtype))?;
    let clipped =
        |bound: f64| bound.binary(BinaryOp::Min, outer.a_max).binary(BinaryOp::Max, outer.a_min);
    Some(Term::call(Clip { a_min: clipped(inner.a_min), a_max: clipped(inner.a_max) }, x))
}

fn clip_is_open(call: &Call) -> Option<Term> {
    call.of::<Clip>().filter(|clip| **clip == OPEN).map(|_| call.operands[0].into())
}
