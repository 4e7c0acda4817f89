//! Sums and averages merge, and move ahead of what is linear.

use super::movement::aligned;
use super::{Call, Class, Rule, Term, exact, rounding};
use crate::ops::BinaryKind::{Add, Divide, Multiply, Subtract};
use crate::ops::{Matmul, Reduce, ReduceKind, Reshape, inverse_permutation};
use crate::optimizer::axes::{
    beside, is_elementwise, is_linear_in, is_rounded, regroups, resized, runs,
};
use crate::{Axes, Dim};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        exact("reductions-merge", "?f@max|min|all|any(?g@reduction(%x)) => reshape_like(?f(%x, axis=source_axes(?f, ?g)), %out) if same_name(?f, ?g)"),
        exact("reductions-merge", "?f@sum|prod(?g@reduction(%x)) => reshape_like(?f(%x, axis=source_axes(?f, ?g)), %out) if same_name(?f, ?g), is_integer(%x)"),
        rounding("reductions-merge", "?f@sum|mean(?g@reduction(%x)) => reshape_like(?f(%x, axis=source_axes(?f, ?g)), %out) if same_name(?f, ?g), regroups(?f)"),
        exact("reduction-before-reshape", "?f@reduction(?g@reshape(%x)) => reshape_like(?f(%x, axis=source_axes(?f, ?g)), %out)"),
        // The sum of -0 alone is 0.
        rounding("reduction-of-one", "?f@reduction(%x) => reshape_like(%x, %out) if moves_nothing(?f)"),
        Rule::rounding("sum-moves-in", sum_moves_in).finite(),
        Rule::rounding("sum-is-product", sum_is_product),
        rounding("pool-before-pointwise", "?f@average_pool(?g@convolution(%x, %w)) => ?g(?f(%x), %w) if is_pointwise(?g), same_places(?f, ?g), always_reads(?f), regroups(?g)"),
        rounding("pool-after-pointwise", "?g@convolution(?f@average_pool(%x), %w) => ?f(?g(%x, %w)) if is_pointwise(?g), same_places(?f, ?g), always_reads(?f), regroups(?g)"),
        rounding("pool-before-bias", "?f@average_pool(%p + %b) => ?f(%p) + %b if is_constant(%b), is_product(%p), passes_through(%b, ?f), always_reads(?f), regroups(?f)"),
    ]
}

/// The kind of a sum or a mean that may be regrouped, and its axes that have more than one position.
fn linear_reduction(call: &Call) -> Option<(ReduceKind, Vec<usize>)> {
    let reduce =
        call.of::<Reduce>().filter(|own| matches!(own.kind, ReduceKind::Sum | ReduceKind::Mean))?;
    let x = Some(call.operands[0]).filter(|x| regroups(call) && !x.is_constant())?;
    let mut axes = reduce.axes(x.rank()).ok()?;
    axes.retain(|&axis| x.shape()[axis] != Dim::ONE);
    (!axes.is_empty()).then_some((reduce.kind, axes))
}

/// An axis that is cut into several, of which some are reduced, as an adaptive pool's is. Most are
/// not cut, and are reduced whole.
struct Summed {
    axis: usize,
    /// Each with whether it is reduced.
    parts: Vec<(Dim, bool)>,
}

impl Summed {
    /// The product of the parts that are reduced, or of the others.
    fn extent(&self, is_reduced: bool) -> Dim {
        self.parts.iter().filter(|part| part.1 == is_reduced).map(|part| &part.0).product()
    }
}

/// Reduces `x`, of this shape, along each of some axes as stated. It keeps its rank.
fn reduced(kind: ReduceKind, x: Term, shape: &[Dim], axes: &[(usize, &Summed)]) -> Term {
    let (mut parts, mut left) = (Vec::new(), shape.to_vec());
    for (axis, extent) in shape.iter().enumerate() {
        match axes.iter().find(|own| own.0 == axis) {
            Some((_, summed)) => {
                parts.extend_from_slice(&summed.parts);
                left[axis] = summed.extent(false);
            }
            None => parts.push((extent.clone(), false)),
        }
    }
    let gone: Vec<usize> = (0..parts.len()).filter(|&axis| parts[axis].1).collect();
    let op = Reduce { kind, axis: Axes::of(&gone), keepdims: true, exclude: false };
    let cut: Vec<Dim> = parts.into_iter().map(|part| part.0).collect();
    if gone.is_empty() { x } else { Term::call(op, [x.reshape(&cut)]).reshape(&left) }
}

fn sum_moves_in(call: &Call) -> Option<Term> {
    let ((kind, axes), x) = (linear_reduction(call)?, call.operands[0]);
    let mut uncut = x.of::<Reshape>().map(|(_, source)| source[0]).chain([x]);
    let moved = uncut.find_map(|source| {
        let summed = |(axis, run): (usize, Vec<usize>)| {
            let parts = run.iter().map(|own| (x.shape()[*own].clone(), axes.contains(own)));
            let parts = parts.filter(|part| part.0 != Dim::ONE);
            run.iter()
                .any(|own| axes.contains(own))
                .then(|| Summed { axis, parts: parts.collect() })
        };
        let runs = runs(x.shape(), source.shape())?.into_iter().enumerate();
        let summed: Vec<Summed> = runs.filter_map(summed).collect();
        let through = |inner: Call| {
            through_factors(kind, &summed, &inner).or_else(|| through_terms(kind, &summed, &inner))
        };
        source.calls().find_map(through)
    })?;
    Some(moved.reshape(call.result.shape()))
}

/// An axis goes to the one operand that varies along it, if the call is linear in that.
fn through_factors(kind: ReduceKind, axes: &[Summed], inner: &Call) -> Option<Term> {
    let (mut moved, mut rest) = (vec![Vec::new(); inner.operands.len()], Vec::new());
    let mut shape = inner.result.shape().to_vec();
    for summed @ &Summed { axis, .. } in axes {
        let found = beside(inner, axis).unwrap_or_default();
        let mut varying =
            found.iter().enumerate().filter_map(|(position, on)| Some((position, (*on)?)));
        // The sum of nothing is 0, even if each term would have been divided by 0.
        let may_be_empty = is_elementwise(inner) && !(&shape[axis] - 1).is_nonnegative();
        match (varying.next(), varying.next()) {
            (Some((position, on)), None) if is_linear_in(inner, position) && !may_be_empty => {
                moved[position].push((on, summed));
                shape[axis] = summed.extent(false);
            }
            _ => rest.push((axis, summed)),
        }
    }
    let operands =
        inner.operands.iter().zip(&moved).map(|(&x, own)| reduced(kind, x.into(), x.shape(), own));
    (rest.len() < axes.len())
        .then(|| reduced(kind, Term::call(resized(inner, &shape), operands), &shape, &rest))
}

/// A product and what is added to it, such as its bias, are reduced apart.
fn through_terms(kind: ReduceKind, axes: &[Summed], inner: &Call) -> Option<Term> {
    let shape = inner.result.shape();
    [Add, Subtract].into_iter().find_map(|own| inner.binary(own).next())?;
    inner.operands.iter().find(|&&x| x.shape() == shape && is_rounded(x))?;
    let apart = |&x: &Class| {
        let (mut own, mut repeats) = (Vec::new(), Dim::ONE);
        for summed in axes {
            match x.rank().checked_sub(shape.len() - summed.axis) {
                Some(axis) if x.shape()[axis] != Dim::ONE => own.push((axis, summed)),
                _ => repeats = repeats * summed.extent(true),
            }
        }
        let total = reduced(kind, x.into(), x.shape(), &own);
        if kind == ReduceKind::Mean || repeats == Dim::ONE {
            return Some(total);
        }
        let count = repeats.as_const().filter(|&count| count > 0)?;
        Some(Term::binary(Multiply, total, Term::number(x.dtype(), count as f64)))
    };
    let operands = inner.operands.iter().map(apart).collect::<Option<Vec<_>>>()?;
    Some(Term::call(inner.op.clone(), operands))
}

/// A sum over a product that broadcasts both its operands is a matrix product.
fn sum_is_product(call: &Call) -> Option<Term> {
    let ((kind, summed), terms) = (linear_reduction(call)?, call.operands[0]);
    let (shape, [a, b]) = (terms.shape(), terms.binary(Multiply).next()?);
    // A weight belongs on the right, where it is packed once.
    let [a, b] = if a.is_constant() { [b, a] } else { [a, b] };
    let [a_shape, b_shape] = [a, b].map(|x| aligned(x, shape.len()));
    let group = |in_a: bool, in_b: bool, is_summed: bool| -> Vec<usize> {
        let fits = |&axis: &usize| {
            [&a_shape, &b_shape].map(|own| own[axis] == shape[axis]) == [in_a, in_b]
                && summed.contains(&axis) == is_summed
        };
        (0..shape.len()).filter(fits).collect()
    };
    let (batch, rows, columns) =
        (group(true, true, false), group(true, false, false), group(false, true, false));
    if rows.is_empty() || columns.is_empty() || group(true, true, true) != summed {
        return None;
    }
    let size = |axes: &[usize]| axes.iter().map(|&axis| &shape[axis]).product::<Dim>();
    let matrices = |x: Class, own: &[Dim], free: &[usize], absent: &[usize]| {
        let mut matrix = vec![size(free), size(&summed)];
        matrix.splice(..0, Some(size(&batch)).filter(|count| *count != Dim::ONE));
        Term::from(x)
            .reshape(own)
            .transpose(&[&batch, free, absent, &summed].concat())
            .reshape(&matrix)
    };
    let operands = [matrices(a, &a_shape, &rows, &columns), matrices(b, &b_shape, &columns, &rows)];
    let mut product = Term::call(Matmul::transposing(false, true), operands);
    if kind == ReduceKind::Mean {
        product = Term::binary(
            Divide,
            product,
            Term::number(a.dtype(), size(&summed).as_const()? as f64),
        );
    }
    let order = [&batch[..], &rows, &columns, &summed].concat();
    let extent = |axis: &usize| if summed.contains(axis) { Dim::ONE } else { shape[*axis].clone() };
    let apart = product.reshape(&order.iter().map(extent).collect::<Vec<_>>());
    Some(apart.transpose(&inverse_permutation(&order)).reshape(call.result.shape()))
}
