//! Shape operators move across other operators, towards others of their kind. These rules hold for
//! whole classes of operators, which they ask for their properties.

use super::{Call, Class, Rule, Term, exact};
use crate::Dim;
use crate::ops::{BroadcastTo, Reshape, inverse_permutation};
use crate::optimizer::axes::is_elementwise;

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        Rule::exact("transpose-moves-out", transpose_moves_out),
        exact("reduction-absorbs-transpose", "?f@sum|mean|max|min|all|any(?g@transpose(%x), keepdims=False) => reshape_like(transpose(?f(%x, axis=source_axes(?f, ?g)), axes=remaining_order(?f, ?g)), %out)"),
        Rule::exact("reshape-moves-out", reshape_moves_out),
        Rule::exact("broadcast-is-implied", without_broadcast),
        Rule::exact("broadcast-moves-out", broadcast_moves_out),
    ]
}

/// What a class is a transpose of, and in which order.
fn transposed(x: Class) -> Option<(Class, Vec<usize>)> {
    x.calls().find_map(|call| Some((*call.operands.first()?, call.op.permutation(x.rank())?)))
}

/// The shape of `x` with ones in front, up to `rank`.
pub fn aligned(x: Class, rank: usize) -> Vec<Dim> {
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

fn reshape_moves_out<'g>(call: &Call<'g>) -> Option<Term> {
    let is_whole = |x: &Class| x.shape() == call.result.shape();
    let (_, first) = call
        .operands
        .iter()
        .filter(|x| is_elementwise(call) && is_whole(x))
        .find_map(|x| x.of::<Reshape>().next())?;
    // A bias along the rows suits any shape that keeps them.
    let keeps_rows = first[0].shape().last() == call.result.shape().last();
    let operand = |x: &Class<'g>| match x.rank() {
        0 => Some(*x),
        1 if keeps_rows && x.is_constant() => Some(*x),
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
