//! What can be folded into a product or a convolution. A batch normalisation expands to a scale and
//! a bias, so these rules fold it too.

use super::shapes::transposed;
use super::{Call, Class, Rule, Term};
use crate::ops::BinaryKind::{self, Add, Divide, Multiply};
use crate::ops::{Convolution, Matmul, Pad, PadMode};
use crate::{Dim, Fusion};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::rounding("scale-into-weight", scale_into_weight),
        Rule::rounding("scale-into-bias", scale_into_bias),
        Rule::rounding("biases-merge", biases_merge),
        Rule::exact("padding-into-convolution", padding_into_convolution),
        Rule::exact("transpose-into-product", transpose_into_product),
    ]
}

/// An infinite scale would turn a sum into one of infinities of both signs, and a tiny or a huge one
/// could push a weight out of range. `float16` has too little range to risk any.
fn is_moderate_scale(scale: Class, kind: BinaryKind) -> bool {
    const MOST_ELEMENTS: usize = 1 << 16;
    let is_moderate =
        |value: f64| (1e-12..=1e12).contains(&value.abs()) || (value == 0.0 && kind == Multiply);
    scale.dtype().is_float()
        && scale.dtype().size() > 2
        && scale.elements().is_some_and(|all| {
            all.len() <= MOST_ELEMENTS && all.scalars().all(|value| is_moderate(value.to_f64()))
        })
}

/// The tensor, the scale and the operation, if the call scales by a moderate constant.
fn constant_scale<'g>(call: &Call<'g>) -> Option<(Class<'g>, Class<'g>, BinaryKind)> {
    [Multiply, Divide].into_iter().find_map(|kind| {
        let [x, scale] = call
            .binary(kind)
            .find(|&[x, scale]| !x.is_constant() && is_moderate_scale(scale, kind))?;
        Some((x, scale, kind))
    })
}

/// The axis of a contraction's result that has the output channels, and that of its weight.
pub fn channel_axes(call: &Call) -> Option<(usize, usize)> {
    if let Some(product) = call.of::<Matmul>() {
        return Some((
            call.result.rank() - 1,
            call.operands[1].rank() - if product.transpose_b { 2 } else { 1 },
        ));
    }
    let geometry = call
        .of::<Convolution>()?
        .geometry(call.operands[0].shape(), call.operands[1].shape())
        .ok()?;
    (geometry.out.block(1) == 1 && geometry.kernel.block(0) == 1)
        .then(|| (geometry.out.position(1), geometry.kernel.position(0)))
}

/// `x`, which must vary along the axis `from` of `from_rank` at most, as a tensor that varies along
/// the axis `to` of `to_rank`.
pub fn along(
    x: Class,
    (from, from_rank): (usize, usize),
    (to, to_rank): (usize, usize),
) -> Option<Term> {
    let skipped = from_rank.checked_sub(x.rank())?;
    let mut shape = vec![Dim::ONE; to_rank];
    shape[to] = x.ty().size();
    let varies_elsewhere = x
        .shape()
        .iter()
        .enumerate()
        .any(|(axis, extent)| *extent != Dim::ONE && axis + skipped != from);
    (!varies_elsewhere).then(|| Term::from(x).reshape(&shape))
}

fn scale_into_weight(call: &Call) -> Option<Term> {
    let (sum, scale, kind) = constant_scale(call)?;
    sum.calls().find_map(|inner| {
        let ((channel, row), weight) = (channel_axes(&inner)?, inner.operands[1]);
        let scale = along(scale, (channel, sum.rank()), (row, weight.rank()))
            .filter(|_| weight.is_constant() && weight.dtype() == sum.dtype())?;
        Some(Term::call(
            inner.op.clone(),
            [inner.operands[0].into(), Term::binary(kind, weight, scale)],
        ))
    })
}

/// The contraction and the constant that a class is the sum of.
fn biased(x: Class) -> Option<[Class; 2]> {
    let is_contraction =
        |sum: Class| sum.calls().any(|call| call.op.fusion() == Fusion::Contraction);
    x.binary(Add).find(|&[sum, bias]| {
        x.dtype().is_float()
            && bias.is_constant()
            && sum.shape() == x.shape()
            && is_contraction(sum)
    })
}

fn scale_into_bias(call: &Call) -> Option<Term> {
    let (x, scale, kind) = constant_scale(call)?;
    let [sum, bias] = biased(x)?;
    Some(Term::binary(Add, Term::binary(kind, sum, scale), Term::binary(kind, bias, scale)))
}

fn biases_merge(call: &Call) -> Option<Term> {
    call.binary(Add)
        .filter(|[_, second]| second.is_constant() && second.dtype().size() > 2)
        .find_map(|[x, second]| {
            let [sum, first] = biased(x)?;
            Some(Term::binary(Add, sum, Term::binary(Add, first, second)))
        })
}

fn padding_into_convolution(call: &Call) -> Option<Term> {
    let (convolution, weight) = (call.of::<Convolution>()?, call.operands[1]);
    let (pad, padded) = call.operands[0].of::<Pad>().find(|(pad, operands)| {
        pad.pad_mode == PadMode::Constant
            && operands[1].splat().is_some_and(|value| value.bits() == 0)
    })?;
    let geometry = convolution.geometry(call.operands[0].shape(), weight.shape()).ok()?;
    let (spatial, mut padding) =
        (geometry.data.spatial_positions().ok()?, convolution.padding.clone());
    for (axis, widths) in pad.pad_width.iter().enumerate() {
        for (side, width) in widths.iter().enumerate().filter(|(_, width)| **width != Dim::ZERO) {
            let position = side * spatial.len()
                + spatial.iter().position(|&own| own == axis).filter(|_| width.is_nonnegative())?;
            padding[position] = padding.get(position)? + width;
        }
    }
    Some(Term::call(Convolution { padding, ..convolution.clone() }, [padded[0], weight]))
}

/// The order that exchanges the last two of `rank` axes.
pub fn last_two_swapped(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

fn transpose_into_product(call: &Call) -> Option<Term> {
    let product = call.of::<Matmul>()?;
    let [a, b] = [0, 1].map(|position| {
        transposed(call.operands[position])
            .filter(|(x, order)| *order == last_two_swapped(x.rank()))
    });
    let op = Matmul {
        transpose_a: product.transpose_a != a.is_some(),
        transpose_b: product.transpose_b != b.is_some(),
        ..product.clone()
    };
    let operands = [a, b]
        .into_iter()
        .zip(&call.operands)
        .map(|(source, &operand)| source.map_or(operand, |(x, _)| x));
    (op != *product).then(|| Term::call(op, operands))
}
