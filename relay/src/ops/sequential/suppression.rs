//! Non-maximum suppression: of boxes that overlap, only the best is kept.

use te::{CompareOp, Index, Nest};

use super::Counter;
use crate::ops::prelude::*;

attributes! {
    /// Goes through each list of boxes in order, and keeps a candidate unless its intersection over
    /// union with a box already kept exceeds `threshold`, or `limit` boxes are kept. `boxes` is
    /// (lists, N, 4), two opposite corners each; `candidates` and the result are (lists, N) of `bool`.
    pub struct SuppressOverlaps = "vision.suppress_overlaps" {}
}

/// A candidate is held against this many kept boxes at once.
const RIVALS: i64 = 32;

/// The low ends of a box on both axes, its high ends and its area.
fn measures(corners: [Expr; 4]) -> [Expr; 5] {
    let [x, y, right, top] = corners;
    let (low, high) = ([x.minimum(&right), y.minimum(&top)], [x.maximum(right), y.maximum(top)]);
    let area = (&high[0] - &low[0]) * (&high[1] - &low[1]);
    [low[0].clone(), low[1].clone(), high[0].clone(), high[1].clone(), area]
}

/// The intersection over union of two boxes, each given by its measures.
fn overlap(a: &[Expr; 5], b: &[Expr; 5]) -> Expr {
    // A NaN in the ends is in the area too, so it need not pass through here.
    let pick = |op, a: &Expr, b: &Expr| Expr::select(a.compare(op, b), a.clone(), b.clone());
    let shared_side = |axis: usize| {
        let high = pick(CompareOp::Lt, &a[axis + 2], &b[axis + 2]);
        (high - pick(CompareOp::Gt, &a[axis], &b[axis])).maximum(0.0)
    };
    let shared = shared_side(0) * shared_side(1);
    &shared / (&a[4] + &b[4] - &shared)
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
            nest.for_each(lists, |nest, list| {
                let (room, dtype) = (length + RIVALS, threshold.dtype());
                let kept = nest.scratch("kept", &[5.into(), room.clone()], dtype);
                let count = Counter::new(nest, "count", Expr::index(0));
                let consider = |nest: &mut Nest, next: &Index| {
                    let corners = [0, 1, 2, 3].map(|part| boxes.read([&list, next, &part.into()]));
                    let own = measures(corners).map(|own| nest.variable("own", own).at(&[]));
                    let is_beaten = nest.variable("is_beaten", Expr::constant(false));
                    let seen = Counter::new(nest, "seen", Expr::index(0));
                    let is_open = !is_beaten.at(&[]);
                    let goes_on = &is_open & seen.value().compare(CompareOp::Lt, count.value());
                    nest.repeat_while(goes_on, |nest| {
                        nest.for_each(RIVALS, |nest, rival| {
                            let rival = seen.position(length) + rival;
                            let other =
                                [0, 1, 2, 3, 4].map(|part| kept.read([&part.into(), &rival]));
                            let beats = overlap(&other, &own).compare(CompareOp::Gt, &threshold);
                            nest.store(&is_beaten, &[], is_beaten.at(&[]).maximum(beats));
                        });
                        seen.set(nest, seen.value() + RIVALS);
                    });
                    nest.when(is_open, |nest| {
                        let last = count.position(length);
                        // The rest of a new group is boxes that overlap nothing.
                        nest.when((count.value() % RIVALS).compare(CompareOp::Eq, 0), |nest| {
                            nest.for_all(&[5.into(), RIVALS.into()], |nest, at| {
                                let at = [at[0].clone(), &last + &at[1]];
                                nest.store(&kept, &at, Expr::constant(f32::NAN))
                            });
                        });
                        for (part, measure) in own.into_iter().enumerate() {
                            nest.store(&kept, &[part.into(), last.clone()], measure);
                        }
                        nest.store(&out[0], &[list.clone(), next.clone()], Expr::constant(true));
                        count.advance(nest);
                    });
                };
                nest.for_each(length, |nest, next| {
                    let has_room = count.value().compare(CompareOp::Lt, &limit);
                    nest.when(candidates.read([&list, &next]) & has_room, |nest| {
                        consider(nest, &next)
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
