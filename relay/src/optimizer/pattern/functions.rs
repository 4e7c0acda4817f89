//! The functions that a rule's result can call, for an attribute or for a tensor.

use tenon_te::{Arithmetic, BinaryOp};

use super::{Arguments, Helper, Kind, Value};
use crate::ops::{Convolution, LayerNorm, Matmul, Pad, Reduce, RmsNorm};
use crate::optimizer::axes::{self, along, geometry, input_channels, output_channels};
use crate::optimizer::{Call, Class, Term};
use crate::{AttributeType, Dim};

/// A row of the table. Its value may give up with `?`, which stops the rule.
macro_rules! attribute {
    ($usage:literal, $doc:literal, |$arguments:ident| $value:expr) => {
        Helper {
            usage: $usage,
            doc: $doc,
            gives: Kind::Attribute,
            evaluate: |$arguments| Some(Value::Attribute(AttributeType::to_value(&$value))),
        }
    };
}

macro_rules! tensor {
    ($usage:literal, $doc:literal, |$arguments:ident| $term:expr) => {
        Helper {
            usage: $usage,
            doc: $doc,
            gives: Kind::Tensor,
            evaluate: |$arguments| Some(Value::Term($term)),
        }
    };
}

#[rustfmt::skip]
pub(super) const ALL: &[Helper] = &[
    attribute!("shape(%x)", "its shape", |a| a.tensor(0).shape().to_vec()),
    attribute!("value(%x)", "the number that all its elements are", |a| a.tensor(0).number()?),
    attribute!("opposite(?a)", "`True` for `False`, and the reverse", |a| !a.attribute::<bool>(0)?),
    attribute!("plus(?a, ?b)", "the sums of two lists' items", |a| zipped(a, |x, y| x + y)?),
    attribute!("times(?a, ?b)", "their products", |a| zipped(a, |x, y| x * y)?),
    attribute!("picked(?a, ?b)", "the items of the first list at the positions in the second", |a| picked(a.attribute(0)?, a.attribute(1)?)?),
    attribute!("clamped(?a, ?least, ?most)", "the nearest number in a range", |a| clamped(a)?),
    attribute!("only_axis(?f)", "the one axis that a reduction or a normalisation works along and keeps", |a| only_axis(a.call(0))?),
    attribute!("source_axes(?f, ?g)", "the axes of the reduction ?f, in the operand of ?g, with any that ?g reduces", |a| source_axes(a.call(0), a.call(1))?),
    attribute!("remaining_order(?f, ?g)", "the order of the transpose ?g, less the axes that ?f drops", |a| remaining_order(a.call(0), a.call(1))?),
    attribute!("unmerged_order(?f, %x)", "the order of the transpose ?f, for %x whose axes its operand merges", |a| unmerged_order(a.call(0), a.tensor(1))?),
    attribute!("padded(?f, ?g)", "the padding of the convolution ?f, with the border of the pad ?g", |a| padded(a.call(0), a.call(1))?),
    tensor!("inverse(%x)", "1 over the number that all its elements are", |a| Term::number(a.tensor(0).dtype(), 1.0 / a.tensor(0).number()?)),
    tensor!("filled(?f, ?number)", "a vector of one number, along the only axis of ?f", |a| filled(a.call(0), a.attribute(1)?)?),
    tensor!("as_vector(%x, ?f)", "%x, which varies along the only axis of ?f, as a vector", |a| along(a.tensor(0), (only_axis(a.call(1))?, a.call(1).result.rank()), (0, 1))?),
    tensor!("per_output(%x, ?f)", "%x, which varies by a product's output channel, shaped for its weight", |a| per_output(a.tensor(0), a.call(1))?),
    tensor!("per_input(%x, ?f)", "the same for an input channel", |a| per_input(a.tensor(0), a.call(1))?),
    tensor!("one_window(%x, ?f)", "%x, which varies by input channel, as all that one place of ?f reads", |a| one_window(a.tensor(0), a.call(1))?),
    tensor!("composed(?g, ?f)", "the weight for two convolutions in a row, of which one is pointwise", |a| composed(a.call(0), a.call(1))?),
];

fn zipped(arguments: &Arguments, combine: fn(&Dim, &Dim) -> Dim) -> Option<Vec<Dim>> {
    let [a, b]: [Vec<Dim>; 2] = [arguments.attribute(0)?, arguments.attribute(1)?];
    let items: Vec<Dim> = a.iter().zip(&b).map(|(a, b)| combine(a, b)).collect();
    (a.len() == b.len() && !items.iter().any(Dim::has_overflowed)).then_some(items)
}

fn picked(items: Vec<Dim>, positions: Vec<usize>) -> Option<Vec<Dim>> {
    positions.into_iter().map(|position| items.get(position).cloned()).collect()
}

fn clamped(arguments: &Arguments) -> Option<f64> {
    let [number, least, most] = [0, 1, 2].map(|position| arguments.attribute::<f64>(position));
    Some(number?.binary(BinaryOp::Min, most?).binary(BinaryOp::Max, least?))
}

fn reduced_axes(call: &Call) -> Option<Vec<usize>> {
    call.of::<Reduce>()?.axes(call.operands[0].rank()).ok()
}

fn only_axis(call: &Call) -> Option<usize> {
    let normalized =
        call.of::<LayerNorm>().map(|own| own.axis).or(call.of::<RmsNorm>().map(|own| own.axis));
    match normalized {
        Some(axis) => crate::resolve_axis(axis, call.result.rank()).ok(),
        None => match reduced_axes(call)?[..] {
            [axis] if call.of::<Reduce>()?.keepdims => Some(axis),
            _ => None,
        },
    }
}

/// With a reduction for `inner`, its own axes are among them.
fn source_axes(outer: &Call, inner: &Call) -> Option<Vec<usize>> {
    let mut axes = reduced_axes(inner).unwrap_or_default();
    for axis in reduced_axes(outer)? {
        if *inner.result.shape().get(axis)? != Dim::ONE {
            axes.push((*axes::beside(inner, axis)?.first()?)?);
        }
    }
    axes.sort_unstable();
    // An empty list would mean every axis.
    (!axes.is_empty()).then_some(axes)
}

fn remaining_order(reduction: &Call, transpose: &Call) -> Option<Vec<usize>> {
    let order = transpose.op.permutation(transpose.result.rank())?;
    let gone = source_axes(reduction, transpose)?;
    let kept = order.into_iter().filter(|axis| !gone.contains(axis));
    Some(kept.map(|axis| axis - gone.iter().filter(|&&own| own < axis).count()).collect())
}

fn unmerged_order(transpose: &Call, x: Class) -> Option<Vec<usize>> {
    let order = transpose.op.permutation(transpose.result.rank())?;
    let runs = axes::runs(x.shape(), transpose.operands[0].shape())?;
    Some(order.iter().flat_map(|&axis| runs[axis].clone()).collect())
}

fn padded(convolution: &Call, pad: &Call) -> Option<Vec<Dim>> {
    let (op, [x, weight]) =
        (convolution.of::<Convolution>()?, [0, 1].map(|own| convolution.operands.get(own)));
    let spatial = op.geometry(x?.shape(), weight?.shape()).ok()?.data.spatial_positions().ok()?;
    let mut padding = op.padding.clone();
    for (axis, widths) in pad.of::<Pad>()?.pad_width.iter().enumerate() {
        for (side, width) in widths.iter().enumerate().filter(|(_, width)| **width != Dim::ZERO) {
            let position = side * spatial.len()
                + spatial.iter().position(|&own| own == axis).filter(|_| width.is_nonnegative())?;
            padding[position] = padding.get(position)? + width;
        }
    }
    Some(padding)
}

fn filled(call: &Call, number: f64) -> Option<Term> {
    let (axis, x) = (only_axis(call)?, call.operands[0]);
    Some(Term::number(x.dtype(), number).broadcast_to(&x.shape()[axis..=axis]))
}

fn per_output(x: Class, product: &Call) -> Option<Term> {
    let (channel, row) = output_channels(product)?;
    let weight = product.operands[1];
    along(x, (channel, product.result.rank()), (row, weight.rank()))
        .filter(|_| fits(x, weight, row))
}

fn per_input(x: Class, product: &Call) -> Option<Term> {
    let (channel, column) = input_channels(product)?;
    let weight = product.operands[1];
    along(x, (channel, product.operands[0].rank()), (column, weight.rank()))
        .filter(|_| fits(x, weight, column))
}

fn fits(vector: Class, weight: Class, axis: usize) -> bool {
    [&Dim::ONE, &weight.shape()[axis]].contains(&&vector.ty().size())
}

/// Padding would read zeros in its place.
fn one_window(x: Class, product: &Call) -> Option<Term> {
    let (channel, _) = input_channels(product)?;
    let data = product.operands[0];
    let mut shape = vec![Dim::ONE; data.rank()];
    shape[channel] = data.shape()[channel].clone();
    if product.op.is::<Convolution>() {
        let geometry = geometry(product)?;
        for (window, axis) in geometry.windows.iter().zip(geometry.data.spatial_positions().ok()?) {
            shape[axis] = axes::is_unpadded(window).then(|| window.span())?;
        }
    }
    axes::varies_only_along(x, channel, data.rank()).then(|| Term::from(x).broadcast_to(&shape))
}

fn composed(first: &Call, second: &Call) -> Option<Term> {
    let (a, b) = (geometry(first)?.kernel_shape, geometry(second)?.kernel_shape);
    let cells = |shape: &[Dim]| shape[2..].iter().product::<Dim>();
    let matrices = |call: &Call, shape: &[Dim]| Term::from(call.operands[1]).reshape(shape);
    let (product, window) = if cells(&b) == Dim::ONE {
        let operands =
            [matrices(second, &b[..2]), matrices(first, &[a[0].clone(), &a[1] * cells(&a)])];
        (Term::call(Matmul::new(), operands), &a[2..])
    } else {
        let operands =
            [matrices(first, &a[..2]), matrices(second, &[b[0].clone(), b[1].clone(), cells(&b)])];
        (Term::call(Matmul::transposing(true, false), operands), &b[2..])
    };
    Some(product.reshape(&[&[b[0].clone(), a[1].clone()], window].concat()))
}
