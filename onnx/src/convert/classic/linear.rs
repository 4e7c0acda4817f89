//! Linear models.

use super::scores::{Transform, labelled, labels, matrix, samples, winner};
use crate::converter::prelude::*;

/// A product with fewer columns may be summed in lanes. Features that depend on each other have large
/// coefficients that cancel, and such a model gives what other runtimes do only if it is summed in order.
const FEWEST_COLUMNS: usize = 9;

/// The scores of a model with this many rows of coefficients.
fn scores<'f>(n: &Node<'f>, rows: usize) -> One<'f> {
    let coefficients = matrix(n, "coefficients", n.required("coefficients", Node::floats)?, rows)?;
    let padded = coefficients.pad(0, 0, FEWEST_COLUMNS.saturating_sub(rows), 0.0);
    let mut products = samples(n)?.cast(DType::F32).matmul_transposed(padded);
    if rows < FEWEST_COLUMNS {
        // A rule would otherwise take the padding away again.
        products = products.apply(ops::StopFusion::new()).slice(1, 0, rows);
    }
    let Some(intercepts) = n.floats("intercepts").filter(|own| !own.is_empty()) else {
        return Ok(products);
    };
    require!(intercepts.len() == rows, "it has {} intercepts for {rows} scores", intercepts.len());
    Ok(products + n.builder.constant(Array::vector(intercepts)))
}

fn regressor<'f>(n: &Node<'f>) -> One<'f> {
    Ok(Transform::of(n).apply(scores(n, n.count("targets").unwrap_or(1) as usize)?))
}

fn classifier<'f>(n: &Node<'f>) -> Many<'f> {
    let labels = labels(n, "classlabels_ints")?;
    let features = samples(n)?.dim(1).as_const().and_then(|own| usize::try_from(own).ok());
    let coefficients = n.required("coefficients", Node::floats)?.len();
    let has_one_row =
        n.floats("intercepts").map_or(features == Some(coefficients), |own| own.len() == 1);
    if labels.len() == 2 && has_one_row {
        let score = scores(n, 1)?;
        return Ok(vec![
            labelled(labels, score.gt(0.0).squeeze(1)),
            Transform::of(n).of_two(score, true),
        ]);
    }
    let scores = scores(n, labels.len())?;
    Ok(vec![labelled(labels, winner(scores)), Transform::of(n).apply(scores)])
}

/// `multi_class` tells how a model was trained, and `post_transform` what follows from that.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("LinearClassifier", 1, "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform", classifier),
    one("LinearRegressor", 1, "coefficients intercepts post_transform targets", regressor),
];
