//! What the models share: their rows, the transforms of their scores, and their labels.

use std::f64::consts::{PI, SQRT_2};

use crate::converter::prelude::*;
use crate::shared::activations::softmax;

/// The first input with a row for each sample. A vector is one sample.
pub(super) fn samples<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    require!(matches!(x.rank(), 1 | 2), "its input must have one or two axes, but is {}", x.ty());
    Ok(if x.rank() == 1 { x.unsqueeze(0) } else { x })
}

/// Numbers as a matrix with this many rows. An error names them as `what`.
pub(super) fn matrix<'f>(n: &Node<'f>, what: &str, numbers: Vec<f32>, rows: usize) -> One<'f> {
    let count = numbers.len();
    let array =
        count.checked_div(rows).and_then(|columns| Array::from_vec(&[rows, columns], numbers).ok());
    Ok(n.builder.constant(
        array.ok_or_else(|| Fault::Here(format!("its {count} {what} do not make {rows} rows")))?,
    ))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax of the scores that are not zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order of the numbers that the newest operators give them.
    pub const NAMES: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn of(n: &Node) -> Self {
        n.choice("post_transform", &Self::NAMES)
    }

    pub fn apply(self, scores: Value<'_>) -> Value<'_> {
        match self {
            Self::None => scores,
            Self::Softmax => softmax(scores, 1),
            Self::Logistic => scores.sigmoid(),
            Self::SoftmaxZero => {
                let counts = !scores.abs().le(1e-7);
                counts.select(softmax(counts.select(scores, f64::NEG_INFINITY), 1), 0.0)
            }
            Self::Probit => {
                (inverse_erf(scores.cast(DType::F64) * 2.0 - 1.0) * SQRT_2).cast(scores.dtype())
            }
        }
    }

    /// The transformed scores of two classes, from a column for the second. A `probability` that stays as
    /// it is leaves the rest to the first class, and any other score counts as much against it.
    pub fn of_two(self, score: Value<'_>, probability: bool) -> Value<'_> {
        let first = if probability && matches!(self, Self::None | Self::Probit) {
            1.0 - score
        } else {
            -score
        };
        self.apply(score.builder().concatenate(&[first, score], 1))
    }
}

/// Winitzki's estimate, which has two or three digits, and then Newton's steps.
fn inverse_erf(y: Value<'_>) -> Value<'_> {
    const SHAPE: f64 = 0.147;
    let logarithm = ((1.0 - y) * (y + 1.0)).log();
    let middle = logarithm * 0.5 + 2.0 / (PI * SHAPE);
    let estimate = ((middle * middle - logarithm / SHAPE).sqrt() - middle).abs().sqrt()
        * y.unary(ops::UnaryKind::Sign);
    let root = (0..4).fold(estimate, |x, _| {
        x - (x.unary(ops::UnaryKind::Erf) - y) * (x * x).exp() * (PI.sqrt() / 2.0)
    });
    y.abs().eq(1.0).select(y * f64::INFINITY, root)
}

/// The labels of a classifier, which the attribute `integers` or else `classlabels_strings` lists.
pub(super) fn labels(n: &Node, integers: &str) -> Result<Array, Fault> {
    let listed = [n.ints(integers).map(Array::vector), n.strings("classlabels_strings")];
    let found = listed.into_iter().flatten().find(|labels| !labels.is_empty());
    found.ok_or_else(|| Fault::Here(format!("it needs {integers} or classlabels_strings")))
}

/// The position of the first greatest score in each row.
pub(super) fn winner(scores: Value<'_>) -> Value<'_> {
    scores.apply(ops::ArgReduce {
        axis: Axes::from(1),
        dtype: DType::I64,
        ..ops::ArgReduce::new(ops::ArgKind::Max)
    })
}

/// The labels of the classes at these positions.
pub(super) fn labelled<'f>(labels: Array, classes: Value<'f>) -> Value<'f> {
    let classes = classes.cast(DType::I64);
    if labels == Array::vector((0..labels.len() as i64).collect()) {
        return classes;
    }
    classes.builder().constant(labels).rows_at(classes)
}
