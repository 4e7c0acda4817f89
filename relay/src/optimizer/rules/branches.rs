//! Parallel branches of a sum become one product: low-rank updates, and convolutions of several sizes.

use tenon_te::DType;

use super::{Call, Class, Rule, Term, unscaled};
use crate::Dim;
use crate::ops::BinaryKind::{self, Add, Multiply, Subtract};
use crate::ops::{ConvGeometry, Convolution, EyeLike, Matmul, Pad, UnaryKind, Window};
use crate::optimizer::axes::{along, geometry, is_product, regroups};

pub fn rules() -> Vec<Rule> {
    vec![Rule::rounding("branches-merge", branches_merge)]
}

/// How many sums inside one another are looked through.
const MOST_DEPTH: usize = 4;

/// A term of a sum, and whether it is added or subtracted.
type Signed<T> = (BinaryKind, T);

fn products(x: Class) -> impl Iterator<Item = Call> {
    x.calls().filter(|call| is_product(call) && regroups(call))
}

/// The two terms of a sum whose shape is that of each term that is not constant.
fn summands<'g>(call: &Call<'g>, sign: BinaryKind) -> Option<[Signed<Class<'g>>; 2]> {
    let kind = [Add, Subtract].into_iter().find(|&kind| call.binary(kind).next().is_some())?;
    let fits = |x: &Class| x.is_constant() || x.shape() == call.result.shape();
    let second = if kind == sign { Add } else { Subtract };
    call.operands.iter().all(fits).then(|| [(sign, call.operands[0]), (second, call.operands[1])])
}

/// Appends the terms of `x`, and says whether a product is among them. A sum with none stays whole,
/// since it may be an exact difference of large numbers.
fn add_terms<'g>(
    (sign, x): Signed<Class<'g>>,
    inputs: &[Class<'g>],
    depth: usize,
    terms: &mut Vec<Signed<Class<'g>>>,
) -> bool {
    let is_scaled_input = || x.binary(Multiply).any(|[own, _]| inputs.contains(&own));
    let is_rounded = products(x).next().is_some() || is_scaled_input();
    if !is_rounded && !inputs.contains(&x) && !x.is_constant() && depth < MOST_DEPTH {
        // What has been merged already is a product and a constant.
        let sums = x.calls().filter_map(|call| summands(&call, sign));
        let before = terms.len();
        if let Some(parts) = sums.min_by_key(|parts| !parts.iter().any(|own| own.1.is_constant()))
            && parts.map(|part| add_terms(part, inputs, depth + 1, terms)).contains(&true)
        {
            return true;
        }
        terms.truncate(before);
    }
    terms.push((sign, x));
    is_rounded && !x.is_constant()
}

/// A weight with zeros round it, so that `outer`'s windows read with it what `inner` do. They must
/// hold those: a window that was larger than any branch's would let a NaN reach new places.
fn centred(weight: Term, inner: &[Window], outer: &ConvGeometry, dtype: DType) -> Option<Term> {
    let mut widths = vec![[Dim::ZERO, Dim::ZERO]; inner.len() + 2];
    for ((own, window), axis) in
        inner.iter().zip(&outer.windows).zip(outer.kernel.spatial_positions().ok()?)
    {
        let before = (&window.before - &own.before).exact_div(window.dilation)?;
        let after = &window.size - &own.size - &before;
        let is_in_step = own.stride == window.stride
            && (own.size == Dim::ONE || own.dilation == window.dilation);
        widths[axis] = Some([before, after])
            .filter(|own| is_in_step && own.iter().all(Dim::is_nonnegative))?;
    }
    Some(Term::call(Pad::new(widths), [weight, Term::number(dtype, 0.0)]))
}

/// The weight with which `hub` would give what another product of its input does.
fn weight_of_product(hub: &Call, other: &Call) -> Option<Term> {
    let weight = Some(other.operands[1]).filter(|_| other.operands[0] == hub.operands[0])?;
    if other.op == hub.op && weight.shape() == hub.operands[1].shape() {
        return Some(weight.into());
    }
    if let (Some(own), Some(product)) = (hub.of::<Matmul>(), other.of::<Matmul>()) {
        let is_turned =
            own.transpose_a == product.transpose_a && own.transpose_b != product.transpose_b;
        return (is_turned && weight.rank() == 2).then(|| Term::from(weight).transpose(&[1, 0]));
    }
    let (outer, inner) = (geometry(hub)?, geometry(other)?);
    let is_alike = [&outer.data, &outer.kernel, &outer.out]
        == [&inner.data, &inner.kernel, &inner.out]
        && outer.kernel_shape[..2] == inner.kernel_shape[..2];
    centred(weight.into(), &inner.windows, &outer, weight.dtype()).filter(|_| is_alike)
}

/// The weight with which the convolution `hub` would give `term`, if that is its input, perhaps scaled.
fn weight_of_identity(hub: &Call, term: Class) -> Option<Term> {
    let (x, groups) = (hub.operands[0], hub.of::<Convolution>()?.groups);
    let scale = term.binary(Multiply).find(|[own, scale]| *own == x && scale.is_constant());
    let outer = geometry(hub)
        .filter(|_| (term == x || scale.is_some()) && hub.operands[1].is_constant())?;
    let (rank, dtype, inputs) = (x.rank(), x.dtype(), &outer.kernel_shape[1]);
    let square = Term::number(dtype, 0.0).broadcast_to(&[inputs.clone(), inputs.clone()]);
    let mut shape = vec![Dim::ONE; rank];
    shape[..2].clone_from_slice(&outer.kernel_shape[..2]);
    let each_group = [groups.into(), inputs.clone(), inputs.clone()];
    let mut weight = Term::call(EyeLike::new(), [square]).broadcast_to(&each_group).reshape(&shape);
    if let Some([_, scale]) = scale.filter(|_| term != x) {
        weight = Term::binary(
            Multiply,
            weight,
            along(scale, (outer.data.position(1), rank), (0, rank))?,
        );
    }
    let mut order: Vec<usize> = (0..rank).collect();
    order.sort_by_key(|&logical| outer.kernel.position(logical));
    let point =
        Window { size: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO, after: Dim::ZERO };
    let keeps_places = outer.data == outer.out && x.shape() == hub.result.shape();
    centred(weight.transpose(&order), &vec![point; rank - 2], &outer, dtype)
        .filter(|_| keeps_places)
}

/// What `term` adds to the operand of `hub` at `position`, if `hub` can take it over in that way.
fn share(hub: &Call, position: usize, term: Class) -> Option<Term> {
    if position == 1 {
        let of_product = products(term).find_map(|other| weight_of_product(hub, &other));
        return of_product.or_else(|| weight_of_identity(hub, term));
    }
    let (weight, factor) = unscaled(hub.operands[1]);
    products(term).find_map(|other| {
        let (x, (own, own_factor)) = (other.operands[0], unscaled(other.operands[1]));
        let ratio = Some(own_factor / factor).filter(|ratio| (1e-6..1e6).contains(&ratio.abs()))?;
        let scaled = Term::binary(Multiply, x, Term::number(x.dtype(), ratio));
        (other.op == hub.op && own == weight && x.shape() == hub.operands[0].shape())
            .then(|| if ratio == 1.0 { x.into() } else { scaled })
    })
}

/// The sum of some terms, and the sign that it has.
fn total(terms: impl IntoIterator<Item = Signed<Term>>) -> Option<Signed<Term>> {
    terms.into_iter().reduce(|(sign, sum), (own, term)| {
        (sign, Term::binary(if own == sign { Add } else { Subtract }, sum, term))
    })
}

fn branches_merge<'g>(call: &Call<'g>) -> Option<Term> {
    let parts = summands(call, Add).filter(|_| regroups(call) && !call.result.is_constant())?;
    let terms_with = |inputs: &[Class<'g>]| {
        let mut terms = Vec::new();
        parts.into_iter().for_each(|part| _ = add_terms(part, inputs, 1, &mut terms));
        terms
    };
    // A convolution's input may be a branch itself, and must then not be taken apart.
    let convolutions = terms_with(&[]).into_iter().flat_map(|(_, term)| products(term));
    let inputs: Vec<Class> =
        convolutions.filter(|own| own.op.is::<Convolution>()).map(|own| own.operands[0]).collect();
    let (constants, terms): (Vec<_>, Vec<_>) =
        terms_with(&inputs).into_iter().partition(|own| own.1.is_constant());
    if terms.len() < 2 {
        return None;
    }

    let (mut best, mut most) = (None, 0);
    for (number, &(_, own)) in terms.iter().enumerate() {
        for (hub, position) in products(own).flat_map(|hub| [(hub.clone(), 1), (hub, 0)]) {
            let of = |(other, term): (usize, &Signed<Class>)| {
                (other != number).then(|| share(&hub, position, term.1))?
            };
            let shares: Vec<Option<Term>> = terms.iter().enumerate().map(of).collect();
            let count = shares.iter().flatten().count();
            if count > most {
                (best, most) = (Some((number, hub, position, shares)), count);
            }
        }
    }
    let (number, hub, position, shares) = best?;
    let (mut merged, mut others) =
        (vec![(terms[number].0, hub.operands[position].into())], Vec::new());
    for (other, (&(sign, term), share)) in terms.iter().zip(shares).enumerate() {
        match share {
            Some(share) => merged.push((sign, share)),
            None if other != number => others.push((sign, Term::from(term))),
            None => {}
        }
    }
    let mut operands: Vec<Term> = hub.operands.iter().map(|&own| own.into()).collect();
    let (sign, operand) = total(merged)?;
    operands[position] =
        if sign == Add { operand } else { Term::unary(UnaryKind::Negative, operand) };
    let bias = total(constants.into_iter().map(|(sign, own)| (sign, own.into())));
    let product = (Add, Term::call(hub.op.clone(), operands));
    Some(total([product].into_iter().chain(bias).chain(others))?.1)
}
