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
/// Where more boxes than this may be kept, they are filed by their place.
const FEW_KEPT: i64 = 256;
/// As many as a `uint8` can number.
const STRIPES: i64 = 256;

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

/// The kept boxes of one list, filed by the stripe of the first axis in which they start, so that a
/// candidate meets only those that are near. Any scale gives the same result, and 0 gives one stripe.
struct Kept {
    measures: te::Tensor,
    /// For each stripe, where its boxes start and end in `measures`.
    starts: te::Tensor,
    ends: te::Tensor,
    origin: te::Tensor,
    scale: te::Tensor,
    /// The most stripes that a box goes on for after its first.
    reach: Counter,
}

/// Runs a body on the measures of each candidate.
type Candidates<'a> = &'a dyn Fn(&mut Nest, &dyn Fn(&mut Nest, &[Expr; 5]));

impl Kept {
    fn new(nest: &mut Nest, length: &Dim, dtype: DType) -> Self {
        let [starts, ends] =
            ["starts", "ends"].map(|name| nest.buffer(name, &[STRIPES.into()], DType::I64));
        let [origin, scale] = ["origin", "scale"].map(|name| nest.buffer(name, &[], dtype));
        let measures = nest.scratch("kept", &[5.into(), length + (STRIPES + 1) * RIVALS], dtype);
        let reach = Counter::new(nest, "reach", Expr::index(0));
        Self { measures, starts, ends, origin, scale, reach }
    }

    /// It never falls as the coordinate rises.
    fn stripe(&self, coordinate: &Expr) -> Expr {
        let scaled = (coordinate - self.origin.at(&[])) * self.scale.at(&[]);
        scaled.cast(DType::U8).cast(DType::I64)
    }

    /// The first of a group of rivals.
    fn group(&self, position: Expr) -> Index {
        Index::lookup(position, &self.measures.shape()[1] - RIVALS)
    }

    /// Makes the stripes as wide as the widest candidate, and gives each room for all that start in it.
    fn spread(&self, nest: &mut Nest, candidates: Candidates) {
        let dtype = self.origin.dtype();
        let [end, widest] = ["end", "widest"]
            .map(|name| nest.variable(name, Expr::constant(Scalar::lowest(dtype))));
        nest.store(&self.origin, &[], Expr::constant(Scalar::highest(dtype)));
        candidates(nest, &|nest, own| {
            nest.store(&self.origin, &[], self.origin.at(&[]).minimum(&own[0]));
            nest.store(&end, &[], end.at(&[]).maximum(&own[2]));
            nest.store(&widest, &[], widest.at(&[]).maximum(&own[2] - &own[0]));
        });
        let width = ((end.at(&[]) - self.origin.at(&[])) / STRIPES).maximum(widest.at(&[]));
        nest.store(&self.scale, &[], width.literal(1.0) / width);
        candidates(nest, &|nest, own| {
            let first = [Index::lookup(self.stripe(&own[0]), STRIPES)];
            nest.store(&self.ends, &first, self.ends.at(&first) + 1);
            let reach = self.stripe(&own[2]) - self.stripe(&own[0]);
            self.reach.set(nest, self.reach.value().maximum(reach));
        });
        let used = Counter::new(nest, "used", Expr::index(0));
        nest.for_all(self.starts.shape(), |nest, at| {
            nest.store(&self.starts, at, used.value());
            used.set(nest, used.value() + ((self.ends.at(at) + (RIVALS - 1)) & -RIVALS));
            nest.store(&self.ends, at, self.starts.at(at));
        });
    }

    /// Whether the overlap of a box with some kept one exceeds `threshold`.
    fn beats(&self, nest: &mut Nest, own: &[Expr; 5], threshold: &Expr) -> Expr {
        let is_beaten = nest.variable("is_beaten", Expr::constant(false));
        let stripe =
            Counter::new(nest, "stripe", (self.stripe(&own[0]) - self.reach.value()).maximum(0));
        let last = Counter::new(nest, "last", self.stripe(&own[2]));
        let is_open = !is_beaten.at(&[]);
        nest.repeat_while(&is_open & stripe.value().compare(CompareOp::Le, last.value()), |nest| {
            let at = [stripe.position(&STRIPES.into())];
            let seen = Counter::new(nest, "seen", self.starts.at(&at));
            nest.repeat_while(
                is_open & seen.value().compare(CompareOp::Lt, self.ends.at(&at)),
                |nest| {
                    nest.for_each(RIVALS, |nest, rival| {
                        let rival = self.group(seen.value()) + rival;
                        let other =
                            [0, 1, 2, 3, 4].map(|part| self.measures.read([&part.into(), &rival]));
                        let beats = overlap(&other, own).compare(CompareOp::Gt, threshold);
                        nest.store(&is_beaten, &[], is_beaten.at(&[]).maximum(beats));
                    });
                    seen.set(nest, seen.value() + RIVALS);
                },
            );
            stripe.advance(nest);
        });
        is_beaten.at(&[])
    }

    fn add(&self, nest: &mut Nest, own: &[Expr; 5]) {
        let stripe = [Counter::new(nest, "stripe", self.stripe(&own[0])).position(&STRIPES.into())];
        let end = Counter::new(nest, "end", self.ends.at(&stripe));
        let next = self.group(end.value());
        // The rest of a new group is boxes that overlap nothing.
        nest.when((end.value() & (RIVALS - 1)).compare(CompareOp::Eq, 0), |nest| {
            nest.for_all(&[5.into(), RIVALS.into()], |nest, at| {
                nest.store(
                    &self.measures,
                    &[at[0].clone(), &next + &at[1]],
                    Expr::constant(f32::NAN),
                )
            });
        });
        for (part, measure) in own.iter().enumerate() {
            nest.store(&self.measures, &[part.into(), next.clone()], measure.clone());
        }
        nest.store(&self.ends, &stripe, end.value() + 1);
    }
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
                let measured = |nest: &mut Nest, which: &Index| {
                    let corners = [0, 1, 2, 3].map(|part| boxes.read([&list, which, &part.into()]));
                    measures(corners).map(|own| nest.variable("own", own).at(&[]))
                };
                let kept = Kept::new(nest, length, threshold.dtype());
                // Below 0, even boxes that are apart overlap too much.
                let are_many = limit.minimum(Expr::index(length)).compare(CompareOp::Gt, FEW_KEPT);
                nest.when(are_many & threshold.compare(CompareOp::Ge, 0.0), |nest| {
                    kept.spread(nest, &|nest, body| {
                        nest.for_each(length, |nest, next| {
                            nest.when(candidates.read([&list, &next]), |nest| {
                                let own = measured(nest, &next);
                                body(nest, &own)
                            })
                        })
                    })
                });
                let count = Counter::new(nest, "count", Expr::index(0));
                nest.for_each(length, |nest, next| {
                    let has_room = count.value().compare(CompareOp::Lt, &limit);
                    nest.when(candidates.read([&list, &next]) & has_room, |nest| {
                        let own = measured(nest, &next);
                        let is_beaten = kept.beats(nest, &own, &threshold);
                        nest.when(!is_beaten, |nest| {
                            kept.add(nest, &own);
                            nest.store(&out[0], &[list.clone(), next], Expr::constant(true));
                            count.advance(nest);
                        });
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
