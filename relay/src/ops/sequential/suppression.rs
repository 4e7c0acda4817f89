//! Non-maximum suppression: of boxes that overlap, only the best is kept.

use te::{CompareOp, Index};

use super::Counter;
use crate::ops::prelude::*;

attributes! {
    /// Goes through each list of boxes in order, and keeps a candidate unless its intersection over
    /// union with a box already kept exceeds `threshold`, or `limit` boxes are kept. `boxes` is
    /// (lists, N, 4), two opposite corners each; `candidates` and the result are (lists, N) of `bool`.
    pub struct SuppressOverlaps = "vision.suppress_overlaps" {}
}

/// The intersection over union of two boxes, each given by its four coordinates.
fn overlap(a: [Expr; 4], b: [Expr; 4]) -> Expr {
    let ends = |corners: &[Expr; 4], axis: usize| {
        (corners[axis].minimum(&corners[axis + 2]), corners[axis].maximum(&corners[axis + 2]))
    };
    let side = |corners: &[Expr; 4], axis| {
        let (low, high) = ends(corners, axis);
        high - low
    };
    let shared_side = |axis| {
        let ((a_low, a_high), (b_low, b_high)) = (ends(&a, axis), ends(&b, axis));
        (a_high.minimum(b_high) - a_low.maximum(b_low)).maximum(0.0)
    };
    let shared = shared_side(0) * shared_side(1);
    &shared / (side(&a, 0) * side(&a, 1) + side(&b, 0) * side(&b, 1) - &shared)
}

impl Operator for SuppressOverlaps {
    fn relation(&self, solver: &mut Solver) -> Related {
        let boxes =
            solver.tensor_where(0, "floats of rank 3", |x| x.rank() == 3 && x.dtype.is_float())?;
        solver.require_extent(boxes, 2, 4)?;
        let flags = TensorType::new(&boxes.shape[..2], DType::Bool);
        solver.require_type(1, &flags)?;
        solver.require_type(2, &TensorType::scalar(DType::I64))?;
        solver.require_type(3, &TensorType::scalar(boxes.dtype))?;
        Ok(flags.into())
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let (boxes, candidates, limit, threshold) =
            (&operands[0], &operands[1], operands[2].at(&[]), operands[3].at(&[]));
        let (lists, length) = (&boxes.shape()[0], &boxes.shape()[1]);
        Ok(te::procedure("suppress", &[(candidates.shape().to_vec(), DType::Bool)], |nest, out| {
            let kept = nest.buffer("kept", std::slice::from_ref(length), DType::I64);
            nest.for_each(lists, |nest, list| {
                let corners = |which: &Index| {
                    [0, 1, 2, 3].map(|part| boxes.at(&[list.clone(), which.clone(), part.into()]))
                };
                let count = Counter::new(nest, "count", Expr::index(0));
                nest.for_each(length, |nest, next| {
                    let at = [list.clone(), next.clone()];
                    let keeps = out[0].at(&at);
                    nest.store(
                        &out[0],
                        &at,
                        candidates.at(&at) & count.value().compare(CompareOp::Lt, &limit),
                    );
                    let seen = Counter::new(nest, "seen", Expr::index(0));
                    nest.repeat_while(
                        &keeps & seen.value().compare(CompareOp::Lt, count.value()),
                        |nest| {
                            let rival = Index::lookup(kept.at(&[seen.position(length)]), length);
                            nest.store(
                                &out[0],
                                &at,
                                !overlap(corners(&rival), corners(&next))
                                    .compare(CompareOp::Gt, &threshold),
                            );
                            seen.advance(nest);
                        },
                    );
                    nest.when(keeps, |nest| {
                        nest.store(&kept, &[count.position(length)], Expr::index(&next));
                        count.advance(nest);
                    });
                });
            });
        }))
    }
}

pub(super) fn register(registry: &mut Registry) {
    let boxes = "[[[0f, 0f, 2f, 2f], [2f, 2f, 0f, 0.5f], [1f, 1f, 3f, 3f], [5f, 5f, 6f, 6f]]]";
    registry.add(
        Definition::new::<SuppressOverlaps>(
            "vision.suppress_overlaps(boxes, candidates, limit, threshold)",
        )
        .not_differentiable("it gives flags")
        .gives(
            &format!("vision.suppress_overlaps({boxes}, [[True, True, True, True]], 2i64, 0.5f)"),
            "[[True, False, True, False]]",
        ),
    );
}
