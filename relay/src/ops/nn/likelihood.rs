//! The negative log-likelihood loss.

use crate::ops::ReduceKind;
use crate::ops::prelude::*;

keywords! {
    /// How the losses of the samples are combined.
    pub enum LossReduction {
        /// Their sum over that of their weights.
        Mean = "mean",
        Sum = "sum",
        Each = "none",
    }
}

/// The weighted loss of log-probabilities whose classes are on axis 1. Samples where `counts` does
/// not hold are ignored, but their `classes` must be in range too.
pub fn likelihood_loss<'f>(
    predictions: Value<'f>,
    classes: Value<'f>,
    counts: Value<'f>,
    weights: Option<Value<'f>>,
    reduction: LossReduction,
) -> Value<'f> {
    let weights = weights.map_or(predictions.like(1.0), |weights| weights.widen().take(classes, 0));
    let weights = counts.select(weights, 0.0);
    let losses =
        counts.select(-predictions.gather(classes.unsqueeze(1), 1).squeeze(1) * weights, 0.0);
    let total = |each: Value<'f>| each.flatten().reduce(ReduceKind::Sum, &[0], false);
    match reduction {
        LossReduction::Mean => total(losses) / total(weights),
        LossReduction::Sum => total(losses),
        LossReduction::Each => losses,
    }
}

attributes! {
    /// `-predictions[n, t] * weights[t]` for the target t of each sample. The classes are on axis 1 of
    /// the predictions, or on their only axis.
    pub(crate) struct NllLoss = "nn.nll_loss" {
        /// `"mean"`, which divides by the samples' weights, `"sum"` or `"none"`.
        reduction: LossReduction = LossReduction::Mean,
        /// A target whose samples are ignored. Any other that is no class is an error.
        ignore_index: i64 = -100,
    }
}

impl Operator for NllLoss {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (predictions, targets) = (solver.float_tensor(0)?, solver.integer_tensor(1)?);
        solver.tensor_of_rank(0, targets.rank() + 1)?;
        let axis = targets.rank().min(1);
        let samples = predictions.without_axes(&[axis]);
        solver.unify_shapes(&samples.shape, &targets.shape, "the samples and the targets")?;
        solver.require_type(2, &predictions.with_shape(vec![predictions.shape[axis].clone()]))?;
        let is_each = self.reduction == LossReduction::Each;
        Ok(if is_each { samples } else { TensorType::scalar(samples.dtype) }.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [predictions, targets, weights]| {
            let is_single = targets.rank() == 0;
            let [wide, targets] = [predictions.widen(), targets.cast(DType::I64)]
                .map(|x| if is_single { x.unsqueeze(0) } else { x });
            let counts = targets.ne(self.ignore_index);
            let classes = counts.select(targets, 0).below(&wide.dim(1));
            let loss = likelihood_loss(wide, classes, counts, Some(weights), self.reduction);
            (if is_single { loss.reshape(&[]) } else { loss }).cast(predictions.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<NllLoss>("nn.nll_loss(predictions, targets, weights)")
            .gives(r#"nn.nll_loss([[-1f, -2f], [-3f, -4f]], [1, 0], [1f, 3f], reduction="mean", ignore_index=-100)"#, "2.25f")
            .gives(r#"nn.nll_loss([[-1f, -2f], [-3f, -4f]], [1, 0], [1f, 3f], reduction="none", ignore_index=0)"#, "[6f, 0f]")
            .fails("nn.nll_loss([[-1f, -2f]], [2], [1f, 1f])", "out of range"),
    );
}
