//! Attention: a product, then scales, a mask and biases, a softmax, and another product.

use tenon_te::DType;

use super::{Call, Class, Rule, Term, scaled, unscaled};
use crate::limits::MAX_RANK;
use crate::ops::{Attention, BinaryKind, Matmul, Softmax, SoftmaxKind, UnaryKind, Where};
use crate::optimizer::axes::last_two_swapped;

pub fn rules() -> Vec<Rule> {
    vec![Rule::rounding("attention", attention)]
}

/// The operations between the first product and the softmax.
const MOST_STEPS: usize = 5;

/// `where(keep, queries * keys * scale, masked_score) + bias`
struct Logits {
    queries: Term,
    keys: Term,
    scale: f64,
    mask: Option<(Term, f64)>,
    bias: Option<Term>,
}

fn upright(matrix: Class, transposed: bool) -> Term {
    if transposed {
        Term::from(matrix).transpose(&last_two_swapped(matrix.rank()))
    } else {
        matrix.into()
    }
}

fn logits(x: Class, steps: usize) -> Option<Logits> {
    let inner =
        |inner: Class| logits(inner, steps.checked_sub(1)?).filter(|_| inner.shape() == x.shape());
    let unbiased =
        |x: Class| inner(x).filter(|logits| logits.mask.is_none() && logits.bias.is_none());
    x.calls().find_map(|call| {
        if let Some(product) = call.of::<Matmul>().filter(|product| product.out_dtype.is_none()) {
            let ((queries, p), (keys, q)) =
                (unscaled(call.operands[0]), unscaled(call.operands[1]));
            let (queries, keys) =
                (upright(queries, product.transpose_a), upright(keys, product.transpose_b));
            Some(Logits { queries, keys, scale: p * q, mask: None, bias: None })
        } else if let Some((scores, factor)) = scaled(&call) {
            unbiased(scores).map(|logits| Logits { scale: logits.scale * factor, ..logits })
        } else if let (Some(_), &[condition, if_true, if_false]) =
            (call.of::<Where>(), &call.operands[..])
        {
            let (scores, mask) = match if_false.number() {
                Some(score) => (if_true, (condition.into(), score)),
                None => {
                    (if_false, (Term::unary(UnaryKind::LogicalNot, condition), if_true.number()?))
                }
            };
            Some(Logits { mask: Some(mask), ..unbiased(scores)? })
        } else {
            let (logits, bias) = call
                .binary(BinaryKind::Add)
                .find_map(|[scores, bias]| Some((inner(scores)?, bias)))?;
            let bias = logits
                .bias
                .clone()
                .map_or(bias.into(), |earlier| Term::binary(BinaryKind::Add, earlier, bias));
            Some(Logits { bias: Some(bias), ..logits })
        }
    })
}

/// What a class is, but with zeros for NaN.
fn without_nan(x: Class) -> Option<Class> {
    let replaces_nan = |operands: &[Class]| {
        operands[0].unary(UnaryKind::IsNan) == Some(operands[2])
            && operands[1].number() == Some(0.0)
    };
    x.of::<Where>().find(|(_, operands)| replaces_nan(operands)).map(|(_, operands)| operands[2])
}

fn attention(call: &Call) -> Option<Term> {
    let product = call.of::<Matmul>().filter(|product| {
        !product.transpose_a && product.out_dtype.is_none() && call.result.dtype() == DType::F32
    })?;
    // Its kernel cuts the keys into panels, which takes one more axis.
    if call.result.rank() >= MAX_RANK {
        return None;
    }
    let raw = without_nan(call.operands[0]);
    let weights = raw.unwrap_or(call.operands[0]);
    let is_softmax_of_rows = |softmax: &Softmax| {
        softmax.kind != SoftmaxKind::LogSoftmax && softmax.axis + 1 == weights.rank() as i64
    };
    let found = weights
        .of::<Softmax>()
        .filter(|(softmax, _)| is_softmax_of_rows(softmax))
        .find_map(|(_, x)| logits(x[0], MOST_STEPS))
        .filter(|found| (found.scale as f32).is_normal())?;

    let bias = found.bias.unwrap_or_else(|| Term::number(DType::F32, -0.0));
    let (keep, masked_score) = found.mask.unzip();
    let op = Attention {
        scale: found.scale,
        masked_score: masked_score.unwrap_or(f64::NEG_INFINITY),
        zero_for_nan: raw.is_some(),
    };
    Some(Term::call(
        op,
        [found.queries, found.keys, upright(call.operands[1], product.transpose_b), bias]
            .into_iter()
            .chain(keep),
    ))
}
