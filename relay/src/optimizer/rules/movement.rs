//! Shape operators move across other operators, towards others of their kind. These rules hold for
//! whole classes of operators, which they ask for their properties.

use super::shapes::{sliced, transposed};
use super::{Call, Class, Rule, Term};
use crate::ops::{BroadcastTo, Reduce, Reshape, Slice, inverse_permutation};
use crate::{Axes, Dim, Fusion};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::exact("transpose-moves-out", transpose_moves_out),
        Rule::exact("reduction-absorbs-transpose", reduction_absorbs_transpose),
        Rule::exact("reshape-moves-out", reshape_moves_out),
        Rule::exact("slice-moves-in", slice_moves_in),
        Rule::exact("broadcast-is-implied", without_broadcast),
        Rule::exact("broadcast-moves-out", broadcast_moves_out),
    ]
}

/// Whether each element of the result comes from the operands' elements there, whatever the shape.
fn is_elementwise(call: &Call) -> bool {
    call.op.fusion() == Fusion::Elementwise
        && !call.op.states_shape()
        && !call.op.is_random()
        && !call.result.is_constant()
}

/// The shape of `x` with ones in front, up to `rank`.
fn aligned(x: Class, rank: usize) -> Vec<Dim> {
    [&vec![Dim::ONE; rank.saturating_sub(x.rank())], x.shape()].concat()
}

fn transpose_moves_out(call: &Call) -> Option<Term> {
    let rank = call.result.rank();
    let (_, order) = call
        .operands
        .iter()
        .filter(|x| x.rank() == rank && !x.is_constant())
        .find_map(|&x| transposed(x))?;
    let back = inverse_permutation(&order);
    let types: Vec<_> = call.operands.iter().map(|x| x.ty().clone()).collect();
    let op = call.op.on_transposed(&back, &types)?;
    let operand = |&x: &Class| match transposed(x) {
        _ if x.rank() == 0 || (x.rank() < rank && !is_elementwise(call)) => Some(x.into()),
        Some((source, own)) if own == order => Some(source.into()),
        _ => x.is_constant().then(|| Term::from(x).reshape(&aligned(x, rank)).transpose(&back)),
    };
    Some(
        Term::call(op, call.operands.iter().map(operand).collect::<Option<Vec<_>>>()?)
            .transpose(&order),
    )
}

fn reduction_absorbs_transpose(call: &Call) -> Option<Term> {
    let reduce = call.of::<Reduce>().filter(|reduce| !reduce.keepdims)?;
    let (x, order) = transposed(call.operands[0])?;
    let mut axes: Vec<usize> =
        reduce.axes(x.rank()).ok()?.iter().map(|&axis| order[axis]).collect();
    axes.sort_unstable();
    let kept = order.iter().filter(|axis| !axes.contains(axis));
    let rest: Vec<usize> =
        kept.map(|&axis| axis - axes.iter().filter(|&&gone| gone < axis).count()).collect();
    Some(
        Term::call(Reduce { axis: Axes::of(&axes), exclude: false, ..reduce.clone() }, [x])
            .transpose(&rest),
    )
}

fn reshape_moves_out<'g>(call: &Call<'g>) -> Option<Term> {
    let is_whole = |x: &Class| x.shape() == call.result.shape();
    let (_, first) = call
        .operands
        .iter()
        .filter(|x| is_elementwise(call) && is_whole(x))
        .find_map(|x| x.of::<Reshape>().next())?;
    let operand = |x: &Class<'g>| match x.rank() {
        0 => Some(*x),
        _ => x
            .of::<Reshape>()
            .map(|(_, source)| source[0])
            .find(|source| is_whole(x) && source.shape() == first[0].shape()),
    };
    Some(
        Term::call(call.op.clone(), call.operands.iter().map(operand).collect::<Option<Vec<_>>>()?)
            .reshape(call.result.shape()),
    )
}

/// Computes only the part that is wanted.
fn slice_moves_in(call: &Call) -> Option<Term> {
    let (slice, whole) = (call.of::<Slice>()?, call.operands[0]);
    let inner = whole.calls().find(is_elementwise)?;
    let operand = |&x: &Class| {
        let (mut own, skipped) = (Slice::whole(x.ty()), whole.rank() - x.rank());
        for axis in (0..x.rank()).filter(|&axis| x.shape()[axis] == whole.shape()[axis + skipped]) {
            (own.begin[axis], own.size[axis]) =
                (slice.begin[axis + skipped].clone(), slice.size[axis + skipped].clone());
            own.strides[axis] = slice.strides[axis + skipped];
        }
        sliced(x, own)
    };
    Some(Term::call(inner.op.clone(), inner.operands.iter().map(operand)))
}

/// An element-wise call with the first broadcast among its operands taken off.
fn without_broadcast(call: &Call) -> Option<Term> {
    let broadcast = |(position, x): (usize, &Class)| {
        Some((position, Term::from(x.of::<BroadcastTo>().next()?.1[0])))
    };
    let (position, source) =
        call.operands.iter().enumerate().filter(|_| is_elementwise(call)).find_map(broadcast)?;
    let mut operands: Vec<Term> = call.operands.iter().map(|&x| x.into()).collect();
    operands[position] = source;
    Some(Term::call(call.op.clone(), operands))
}

fn broadcast_moves_out(call: &Call) -> Option<Term> {
    let is_whole = |x: &&Class| x.shape() == call.result.shape();
    let alone =
        call.operands.iter().filter(is_whole).all(|x| x.of::<BroadcastTo>().next().is_some());
    Some(Term::call(
        BroadcastTo::to(call.result.shape()),
        [without_broadcast(call).filter(|_| alone)?],
    ))
}
