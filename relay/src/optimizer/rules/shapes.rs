//! Shape operators cancel and merge.

use super::{Call, Class, Rule, Term, exact};
use crate::ops::{Concatenate, Slice};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        exact("reshapes-merge", "?f@reshape(reshape(%x, ..)) => ?f(%x)"),
        exact("transposes-merge", "transpose(transpose(%x, axes=?p), axes=?q) => transpose(%x, axes=picked(?p, ?q))"),
        exact("transpose-of-unit-axes", "?f@transpose(%x) => reshape_like(%x, %out) if moves_nothing(?f)"),
        exact("transpose-before-merging-axes", "?f@transpose(reshape(%x, ..)) => reshape_like(transpose(%x, axes=unmerged_order(?f, %x)), %out)"),
        exact("broadcasts-merge", "?f@broadcast_to(broadcast_to(%x, ..)) => ?f(%x)"),
        exact("slices-merge", "?f@slice(slice(%x, begin=?a, strides=?s, ..), begin=?b, strides=?t) => ?f(%x, begin=plus(?a, times(?b, ?s)), strides=times(?s, ?t))"),
        Rule::exact("slice-of-concatenation", slice_of_concatenation),
        Rule::exact("concatenation-of-slices", concatenation_of_slices),
        Rule::exact("concatenations-merge", concatenations_merge),
    ]
}

/// A slice of `x`, which is `x` itself if it leaves nothing out.
pub fn sliced(x: Class, slice: Slice) -> Term {
    if slice == Slice::whole(x.ty()) { x.into() } else { Term::call(slice, [x]) }
}

fn slice_of_concatenation(call: &Call) -> Option<Term> {
    let (slice, (join, parts)) =
        (call.of::<Slice>()?, call.operands[0].of::<Concatenate>().next()?);
    let (axis, mut slice) = (join.axis as usize, slice.clone());
    for part in parts {
        let ends = [
            slice.begin[axis].clone(),
            &slice.begin[axis] + (&slice.size[axis] - 1) * slice.strides[axis],
        ];
        if ends
            .iter()
            .all(|end| end.is_nonnegative() && (&part.shape()[axis] - 1 - end).is_nonnegative())
        {
            return Some(sliced(part, slice));
        }
        slice.begin[axis] = &slice.begin[axis] - &part.shape()[axis];
    }
    None
}

fn concatenation_of_slices(call: &Call) -> Option<Term> {
    let axis = call.of::<Concatenate>()?.axis as usize;
    let (first, x) = call.operands[0].of::<Slice>().next()?;
    let mut next = first.clone();
    for part in &call.operands {
        next.size[axis] = part.shape()[axis].clone();
        part.of::<Slice>().find(|(slice, source)| **slice == next && source[0] == x[0])?;
        next.begin[axis] = &next.begin[axis] + &next.size[axis] * next.strides[axis];
    }
    Some(sliced(x[0], Slice { size: call.result.shape().to_vec(), ..first.clone() }))
}

fn concatenations_merge(call: &Call) -> Option<Term> {
    /// Past this, a chain of concatenations would only grow quadratically.
    const MOST_PARTS: usize = 16;
    let join = call.of::<Concatenate>()?;
    let parts_of = |&part: &_| {
        Class::of::<Concatenate>(part)
            .find(|(inner, _)| *inner == join)
            .map_or_else(|| vec![part], |(_, parts)| parts.to_vec())
    };
    let parts: Vec<Class> = call.operands.iter().flat_map(parts_of).collect();
    (call.operands.len() + 1..=MOST_PARTS)
        .contains(&parts.len())
        .then(|| Term::call(call.op.clone(), parts))
}
