//! The losses.

use ops::SoftmaxKind;

use crate::converter::prelude::*;

/// The weighted loss of log-probabilities whose classes are on axis 1.
fn likelihood_loss<'f>(n: &Node<'f>, log_probabilities: Value<'f>) -> Value<'f> {
    use ops::LossReduction::{Each, Mean, Sum};
    let (wide, targets) = (log_probabilities.widen(), n.input(1).cast(DType::I64));
    let counts = n
        .int("ignore_index")
        .map_or(n.builder.full(&targets.shape(), DType::Bool, 1.0), |ignored| targets.ne(ignored));
    let classes = n.below("the target", counts.select(targets, 0), &wide.dim(1));
    let reductions = [("mean", Mean), ("sum", Sum), ("none", Each)];
    let reduction = n.choice("reduction", &reductions);
    ops::likelihood_loss(wide, classes, counts, n.optional(2), reduction).cast(n.input(0).dtype())
}

fn softmax_cross_entropy<'f>(n: &Node<'f>) -> Many<'f> {
    let log_probabilities =
        n.input(0).widen().apply(ops::Softmax { kind: SoftmaxKind::LogSoftmax, axis: 1 });
    Ok(vec![likelihood_loss(n, log_probabilities), log_probabilities.cast(n.input(0).dtype())])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("NegativeLogLikelihoodLoss", 12, "ignore_index reduction", |n| Ok(likelihood_loss(n, n.input(0)))),
    many("SoftmaxCrossEntropyLoss", 12, "ignore_index reduction", softmax_cross_entropy),
];
