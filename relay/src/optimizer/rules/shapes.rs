//! Shape operators cancel and merge.

use super::{Call, Class, Rule, Term};
use crate::Dim;
use crate::ops::{BroadcastTo, Concatenate, Reshape, Slice, Transpose, is_reshape};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::exact("reshapes-merge", reshapes_merge),
        Rule::exact("transposes-merge", transposes_merge),
        Rule::exact("transpose-of-unit-axes", transpose_of_unit_axes),
        Rule::exact("transpose-before-merging-axes", transpose_before_merging_axes),
        Rule::exact("broadcasts-merge", broadcasts_merge),
        Rule::exact("slices-merge", slices_merge),
        Rule::exact("slice-of-concatenation", slice_of_concatenation),
        Rule::exact("concatenation-of-slices", concatenation_of_slices),
        Rule::exact("concatenations-merge", concatenations_merge),
    ]
}

fn reshapes_merge(call: &Call) -> Option<Term> {
    let (x, shape) = (call.of::<Reshape>().map(|_| call.operands[0])?, call.result.shape());
    if x.shape() == shape {
        return Some(x.into());
    }
    let (_, inner) = x.of::<Reshape>().next()?;
    Some(if inner[0].shape() == shape {
        inner[0].into()
    } else {
        Term::from(inner[0]).reshape(shape)
    })
}

/// The order of the axes, if the call is a transpose.
pub fn order_of(call: &Call) -> Option<Vec<usize>> {
    call.of::<Transpose>()?.order(call.result.rank()).ok()
}

/// What a class is a transpose of, and in which order.
pub fn transposed(x: Class) -> Option<(Class, Vec<usize>)> {
    x.calls().find_map(|call| Some((call.operands.first().copied()?, order_of(&call)?)))
}

fn transposes_merge(call: &Call) -> Option<Term> {
    let (outer, (x, inner)) = (order_of(call)?, transposed(call.operands[0])?);
    Some(Term::from(x).transpose(&outer.iter().map(|&axis| inner[axis]).collect::<Vec<_>>()))
}

fn transpose_of_unit_axes(call: &Call) -> Option<Term> {
    let (order, x) = (order_of(call)?, call.operands[0]);
    is_reshape(x.shape(), &order).then(|| Term::from(x).reshape(call.result.shape()))
}

/// For each axis of `merged`, the run of axes of `shape` that it stands for.
fn runs(shape: &[Dim], merged: &[Dim]) -> Option<Vec<Vec<usize>>> {
    let mut start = 0;
    let mut runs = Vec::new();
    for extent in merged {
        let end = (start..=shape.len())
            .find(|&end| shape[start..end].iter().product::<Dim>() == *extent)?;
        runs.push((start..end).collect::<Vec<_>>());
        start = end;
    }
    runs.last_mut()?.extend(start..shape.len());
    shape[start..].iter().all(|extent| *extent == Dim::ONE).then_some(runs)
}

fn transpose_before_merging_axes(call: &Call) -> Option<Term> {
    let (order, merged) = (order_of(call)?, call.operands[0]);
    let (x, runs) = merged
        .of::<Reshape>()
        .find_map(|(_, inner)| Some((inner[0], runs(inner[0].shape(), merged.shape())?)))?;
    let order: Vec<usize> = order.iter().flat_map(|&axis| runs[axis].clone()).collect();
    Some(Term::from(x).transpose(&order).reshape(call.result.shape()))
}

fn broadcasts_merge(call: &Call) -> Option<Term> {
    call.of::<BroadcastTo>()?;
    let (_, inner) = call.operands[0].of::<BroadcastTo>().next()?;
    Some(Term::call(call.op.clone(), [inner[0]]))
}

/// A slice of `x`, which is `x` itself if it leaves nothing out.
pub fn sliced(x: Class, slice: Slice) -> Term {
    if slice == Slice::whole(x.ty()) { x.into() } else { Term::call(slice, [x]) }
}

fn slices_merge(call: &Call) -> Option<Term> {
    let (outer, (inner, x)) = (call.of::<Slice>()?, call.operands[0].of::<Slice>().next()?);
    let axes = 0..outer.begin.len();
    let begin = axes
        .clone()
        .map(|axis| &inner.begin[axis] + &outer.begin[axis] * inner.strides[axis])
        .collect();
    let strides = axes
        .map(|axis| outer.strides[axis].checked_mul(inner.strides[axis]))
        .collect::<Option<_>>()?;
    Some(sliced(x[0], Slice { begin, size: outer.size.clone(), strides }))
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
