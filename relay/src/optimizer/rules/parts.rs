//! Computes only the part of a tensor that is wanted, and parts that are joined as one.
//!
//! A slice or a gather moves towards the operands along any axis that runs beside one of theirs, one
//! call at a time. So the last layer of a classifier that reads one token works on that token alone.

use tenon_te::schedules::estimate;

use super::movement::aligned;
use super::shapes::sliced;
use super::{Call, Class, Rule, Term};
use crate::Dim;
use crate::ops::{Concatenate, Convolution, IndexMode, Slice, Take};
use crate::optimizer::axes::{beside, geometry, is_elementwise, is_product, resized};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::exact("slice-moves-in", slice_moves_in).finite(),
        Rule::exact("crop-moves-in", crop_moves_in).finite(),
        Rule::exact("take-is-slice", take_is_slice),
        Rule::exact("take-moves-in", take_moves_in).finite(),
        Rule::exact("concatenation-moves-in", concatenation_moves_in),
    ]
}

/// The operand of a slice or a gather, unless all of it is needed anyway.
fn partly_needed<'g>(call: &Call<'g>) -> Option<Class<'g>> {
    let (whole, size) = (call.operands[0], |x: Class| estimate(&x.ty().size()));
    (!whole.is_constant() && !whole.is_divided() && size(call.result) < size(whole))
        .then_some(whole)
}

/// Makes one axis of `to` as `from` has another.
fn copy_axis(from: &Slice, axis: usize, to: &mut Slice, own: usize) {
    (to.begin[own], to.size[own]) = (from.begin[axis].clone(), from.size[axis].clone());
    to.strides[own] = from.strides[axis];
}

fn slice_moves_in(call: &Call) -> Option<Term> {
    let (slice, whole) = (call.of::<Slice>()?, partly_needed(call)?);
    let is_cut = |&axis: &usize| slice.size[axis] != whole.shape()[axis];
    whole.calls().find_map(|inner| {
        let mut slices: Vec<Slice> = inner.operands.iter().map(|x| Slice::whole(x.ty())).collect();
        let (mut rest, mut shape) = (slice.clone(), whole.shape().to_vec());
        for axis in (0..whole.rank()).filter(is_cut) {
            let Some(axes) = beside(&inner, axis) else { continue };
            for (own, on) in slices.iter_mut().zip(axes) {
                on.into_iter().for_each(|on| copy_axis(slice, axis, own, on));
            }
            (rest.begin[axis], rest.strides[axis]) = (Dim::ZERO, 1);
            shape[axis] = slice.size[axis].clone();
        }
        let operands = inner.operands.iter().zip(slices).map(|(&x, own)| sliced(x, own));
        (shape != whole.shape())
            .then(|| Term::call(rest, [Term::call(resized(&inner, &shape), operands)]))
    })
}

/// Some places of a convolution need only the part of its input that their windows cover.
fn crop_moves_in(call: &Call) -> Option<Term> {
    let (slice, whole) = (call.of::<Slice>()?, partly_needed(call)?);
    let (inner, geometry) =
        whole.calls().find_map(|inner| geometry(&inner).map(|own| (inner, own)))?;
    let (mut op, x) = (inner.of::<Convolution>()?.clone(), inner.operands[0]);
    let (mut rest, mut read) = (slice.clone(), Slice::whole(x.ty()));
    for (number, window) in geometry.windows.iter().enumerate() {
        let (axis, source) =
            (geometry.out.position(number + 2), geometry.data.position(number + 2));
        if slice.size[axis] == whole.shape()[axis] {
            continue;
        }
        let stride = window.stride.checked_mul(slice.strides[axis]).filter(|&own| own > 0)?;
        let first = (&slice.begin[axis] * window.stride - &window.before).as_const()?;
        let end = ((&slice.size[axis] - 1) * stride + window.span() + first).as_const()?;
        let (start, stop) = (first.max(0), end.min(x.shape()[source].as_const()?));
        (read.begin[source], read.size[source]) =
            (start.into(), Some(stop - start).filter(|&own| own > 0)?.into());
        op.padding[number] = (start - first).into();
        op.padding[geometry.windows.len() + number] = (end - stop).into();
        (op.strides[number], rest.begin[axis], rest.strides[axis]) = (stride, Dim::ZERO, 1);
    }
    let is_smaller = read != Slice::whole(x.ty()) || Some(&op) != inner.of();
    is_smaller
        .then(|| Term::call(rest, [Term::call(op, [sliced(x, read), inner.operands[1].into()])]))
}

/// The axis of a gather that has no batch axes.
pub fn taken_axis(call: &Call) -> Option<usize> {
    usize::try_from(call.of::<Take>().filter(|take| take.batch_dims == 0)?.axis?).ok()
}

/// An index that is out of range, or may be, keeps its gather, which is what reports it.
fn take_is_slice(call: &Call) -> Option<Term> {
    let (axis, x, indices) = (taken_axis(call)?, call.operands[0], call.operands[1]);
    let index = indices.number().filter(|_| indices.ty().size() == Dim::ONE)? as i64;
    let (extent, mut slice) = (x.shape()[axis].as_const()?, Slice::whole(x.ty()));
    let counts_back =
        index < 0 && matches!(call.of::<Take>()?.mode, IndexMode::Signed | IndexMode::Wrap);
    let position = Some(if counts_back { index + extent } else { index })
        .filter(|own| (0..extent).contains(own))?;
    (slice.begin[axis], slice.size[axis]) = (position.into(), Dim::ONE);
    Some(sliced(x, slice).reshape(call.result.shape()))
}

fn take_moves_in(call: &Call) -> Option<Term> {
    let (axis, indices) = (taken_axis(call)?, call.operands[1]);
    let whole = partly_needed(call).filter(|_| take_is_slice(call).is_none())?;
    let (inner, axes) =
        whole.calls().find_map(|inner| beside(&inner, axis).map(|axes| (inner, axes)))?;
    let (take, count) = (call.of::<Take>()?, indices.ty().size());
    let list = Term::from(indices).reshape(std::slice::from_ref(&count));
    let operand = |(&x, on): (&Class, Option<usize>)| match on {
        Some(on) => {
            Term::call(Take { axis: Some(on as i64), ..take.clone() }, [x.into(), list.clone()])
        }
        None => x.into(),
    };
    let op = resized(&inner, &whole.ty().with_extent(axis, count).shape);
    Some(Term::call(op, inner.operands.iter().zip(axes).map(operand)).reshape(call.result.shape()))
}

/// Products that share an operand, and whose results are joined after the same element-wise work.
fn concatenation_moves_in(call: &Call) -> Option<Term> {
    /// A bias, a scale and an activation.
    const MOST_STEPS: usize = 3;
    joined(&call.operands, call.of::<Concatenate>()?.axis as usize, MOST_STEPS)
}

fn joined<'g>(parts: &[Class<'g>], axis: usize, steps: usize) -> Option<Term> {
    let concatenated =
        |parts: Vec<Term>, axis: usize| Term::call(Concatenate { axis: axis as i64 }, parts);
    parts[0].calls().filter(|first| is_product(first) || is_elementwise(first)).find_map(|first| {
        let like_first = |part: &Class<'g>| {
            let mut own = part
                .calls()
                .find(|own| own.op == first.op && own.operands.len() == first.operands.len())?;
            if own.op.is_commutative()
                && own.operands[0].is_constant() != first.operands[0].is_constant()
            {
                own.operands.reverse();
            }
            Some(own.operands)
        };
        let calls = parts.iter().map(like_first).collect::<Option<Vec<_>>>()?;
        let (axes, rank) = (beside(&first, axis)?, first.result.rank());
        let operand = |(position, on): (usize, &Option<usize>)| {
            let own: Vec<Class> = calls.iter().map(|operands| operands[position]).collect();
            let is_whole = || own.iter().zip(parts).all(|(x, part)| x.shape() == part.shape());
            match *on {
                Some(on) if is_product(&first) => {
                    let lines_up = |(x, part): (&Class, &Class)| {
                        x.shape().get(on) == Some(&part.shape()[axis])
                    };
                    own.iter()
                        .zip(parts)
                        .all(lines_up)
                        .then(|| concatenated(own.iter().map(|&x| x.into()).collect(), on))
                }
                None if own.iter().all(|x| *x == own[0]) => Some(own[0].into()),
                _ if is_product(&first) => None,
                _ if own.iter().all(|x| x.is_constant()) => {
                    let stretched = |(&x, part): (&Class, &Class)| {
                        let mut shape = aligned(x, rank);
                        shape[axis] = part.shape()[axis].clone();
                        Term::from(x).broadcast_to(&shape)
                    };
                    Some(concatenated(own.iter().zip(parts).map(stretched).collect(), axis))
                }
                _ => joined(&own, axis, steps.checked_sub(1).filter(|_| is_whole())?),
            }
        };
        Some(Term::call(
            first.op.clone(),
            axes.iter().enumerate().map(operand).collect::<Option<Vec<_>>>()?,
        ))
    })
}
