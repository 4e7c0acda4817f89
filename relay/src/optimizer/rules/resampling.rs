//! Work on an enlarged tensor is done before it is enlarged, as a pointwise convolution is before upsampling.

use tenon_te::schedules::estimate;

use super::movement::aligned;
use super::parts::taken_axis;
use super::{Call, Class, Rule, Term};
use crate::Dim;
use crate::ops::BinaryKind::{Add, Multiply};
use crate::ops::{BroadcastTo, Reshape, Take};
use crate::optimizer::axes::{along, beside, is_elementwise, is_product, regroups, runs};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::exact("take-moves-out", take_moves_out),
        Rule::exact("repetition-moves-out", repetition_moves_out),
        Rule::rounding("interpolation-moves-out", interpolation_moves_out),
    ]
}

/// The axis of a call's result that runs beside this axis of one operand, and beside no other operand.
fn result_axis(call: &Call, position: usize, axis: usize) -> Option<usize> {
    let is_alone = |(own, on): (usize, &Option<usize>)| *on == (own == position).then_some(axis);
    (0..call.result.rank())
        .find(|&own| beside(call, own).is_some_and(|axes| axes.iter().enumerate().all(is_alone)))
}

/// The call with another operand at `position`.
fn with_operand(call: &Call, position: usize, operand: Term) -> Term {
    let mut operands: Vec<Term> = call.operands.iter().map(|&own| own.into()).collect();
    operands[position] = operand;
    Term::call(call.op.clone(), operands)
}

/// A gather that lengthens an axis of what is not constant.
#[derive(Clone)]
struct Enlargement<'g> {
    take: Take,
    source: Class<'g>,
    indices: Class<'g>,
    axis: usize,
}

impl<'g> Enlargement<'g> {
    fn of(x: Class<'g>) -> Option<Self> {
        x.every_call().find_map(|call| {
            let (axis, source, indices) = (taken_axis(&call)?, call.operands[0], call.operands[1]);
            let grows =
                indices.rank() == 1 && estimate(&source.shape()[axis]) < estimate(&x.shape()[axis]);
            let take = call.of::<Take>()?.clone();
            (grows && !source.is_constant()).then_some(Enlargement { take, source, indices, axis })
        })
    }

    fn applied(&self, x: Term, axis: usize) -> Term {
        Term::call(Take { axis: Some(axis as i64), ..self.take.clone() }, [x, self.indices.into()])
    }
}

fn take_moves_out(call: &Call) -> Option<Term> {
    let operands = (is_product(call) || is_elementwise(call)).then_some(&call.operands)?;
    operands.iter().enumerate().find_map(|(position, &x)| {
        let own = Enlargement::of(x)?;
        let axis = result_axis(call, position, own.axis)?;
        Some(own.applied(with_operand(call, position, own.source.into()), axis))
    })
}

/// The gathers that `x` is a weighted sum of, each with its constant weights.
fn taps(x: Class<'_>, depth: usize) -> Option<Vec<(Enlargement<'_>, Class<'_>)>> {
    let weighted = |[tap, weights]: [_; 2]| Some((Enlargement::of(tap)?, weights));
    let is_weighted =
        |[tap, weights]: &[Class; 2]| tap.shape() == x.shape() && weights.is_constant();
    if let Some(only) = x.binary(Multiply).filter(is_weighted).find_map(weighted) {
        return Some(vec![only]);
    }
    let [a, b] = x.binary(Add).find(|pair| pair.iter().all(|own| own.shape() == x.shape()))?;
    Some([taps(a, depth.checked_sub(1)?)?, taps(b, depth - 1)?].concat())
}

fn interpolation_moves_out(call: &Call) -> Option<Term> {
    /// A cubic filter has four taps.
    const MOST_SUMS: usize = 3;
    let x = *call.operands.first().filter(|_| is_product(call) && regroups(call))?;
    let taps = taps(x, MOST_SUMS)?;
    let Enlargement { source, axis, .. } = taps[0].0;
    let (to, small) = (result_axis(call, 0, axis)?, with_operand(call, 0, source.into()));
    let term = |(own, weights): &(Enlargement, Class)| {
        let weights = along(*weights, (axis, x.rank()), (to, call.result.rank()))?;
        (own.source == source && own.axis == axis)
            .then(|| Term::binary(Multiply, own.applied(small.clone(), to), weights))
    };
    taps.iter().map(term).reduce(|sum, term| Some(Term::binary(Add, sum?, term?)))?
}

/// `repeat` and `tile` are a broadcast whose axes are then merged.
fn repetition_moves_out(call: &Call) -> Option<Term> {
    let x = *call.operands.first().filter(|x| is_product(call) && !x.is_constant())?;
    let mut unmerged = [x].into_iter().chain(x.of::<Reshape>().map(|(_, own)| own[0]));
    let (copies, source) =
        unmerged.find_map(|own| Some((own, own.of::<BroadcastTo>().next()?.1[0])))?;
    let single = aligned(source, copies.rank());
    let extents = |shape: &[Dim], run: &[usize]| {
        run.iter().map(|&axis| shape[axis].clone()).collect::<Vec<_>>()
    };
    // For each axis of the result, the axes that it is merged from, before and after the broadcast.
    let mut parts: Vec<_> =
        call.result.shape().iter().map(|own| [vec![own.clone()], vec![own.clone()]]).collect();
    let mut small = Vec::new();
    for (axis, run) in runs(copies.shape(), x.shape())?.iter().enumerate() {
        let [before, after] = [&single[..], copies.shape()].map(|shape| extents(shape, run));
        small.push(before.iter().product());
        if before != after {
            parts[result_axis(call, 0, axis)?] = [before, after];
        }
    }
    let [before, after] =
        [0, 1].map(|side| parts.iter().flat_map(|own| own[side].clone()).collect::<Vec<_>>());
    let product = with_operand(call, 0, Term::from(source).reshape(&small));
    (before != after)
        .then(|| product.reshape(&before).broadcast_to(&after).reshape(call.result.shape()))
}
