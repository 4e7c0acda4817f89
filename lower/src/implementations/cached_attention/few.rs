//! A few queries, as when text is generated. Vectors run along the features. Each part of the keys is a
//! task with a softmax of its own, and a second phase weighs the parts.

use te::{CompareOp, Index, Nest, Reducer, Tensor, UnaryOp};
use tenon_relay::ops::prelude::*;

use super::{Kernel, lowest};

/// The keys of a task.
pub(super) const PART: i64 = 128;
/// The most heads of a group that share the load of a key.
const MOST_HEADS: i64 = 4;
const MOST_VECTORS: i64 = 8;
/// The most bytes of values that a task fetches ahead, while it reads its keys.
const MOST_FETCHED: i64 = 128 << 10;

/// Work on one sum, given its place in a register tile, its head in the group and its feature.
type OnSum<'a> = &'a dyn Fn(&mut Nest, &[Index], &Index, &Index);

/// One query against one part of the keys of some heads.
struct Task<'a> {
    batch: &'a Index,
    query: Index,
    /// The first of its heads, among those of the keys.
    first_head: Index,
    part: &'a Index,
    start: Index,
    count: Index,
}

impl Kernel<'_> {
    fn parts(&self) -> Dim {
        self.op.length.ceil_div(PART)
    }

    /// Those of each part's greatest logit, its total weight and its weighted sum.
    pub(super) fn partial_shapes(&self) -> [Vec<Dim>; 3] {
        let mut each = self.shape.to_vec();
        each[1] = self.op.few(&each[1]);
        each.insert(4, self.parts());
        [each[..5].to_vec(), each[..5].to_vec(), each]
    }

    fn heads_together(&self) -> i64 {
        (1..=MOST_HEADS).rfind(|count| self.op.group % count == 0).unwrap_or(1)
    }

    /// Heads that lie side by side at each position are read together, since memory is quickest in order.
    fn heads_in_task(&self) -> i64 {
        let (heads, axis) = (self.shape[2].as_const().unwrap_or(1), |role| {
            self.keys.roles.iter().position(|own| *own == role)
        });
        let bytes = PART * self.values.features * self.values.tensor.dtype().size() as i64;
        let most = if axis(1) > axis(2) { MOST_FETCHED / bytes } else { 1 };
        (1..=most).rfind(|count| heads % count == 0).unwrap_or(1)
    }

    pub(super) fn few_queries(&self, nest: &mut Nest, out: &Tensor, partials: [&Tensor; 3]) {
        let ([tops, totals, sums], few) = (partials, self.op.few(&self.shape[1]));
        let heads = self.heads_in_task();
        nest.for_all(
            &[self.shape[0].clone(), self.shape[2].floor_div(heads), self.parts()],
            |nest, at| {
                nest.for_each(&few, |nest, query| {
                    let (batch, first_head, part, start) =
                        (&at[0], &at[1] * heads, &at[2], &at[2] * PART);
                    let range =
                        self.visible.map(|own| own.at_broadcast(&[batch.clone(), query.clone()]));
                    nest.when(Self::overlaps(range, &start, PART), |nest| {
                        let count = (&self.op.length - &start).minimum(PART);
                        let task =
                            Task { batch, query, first_head, part, start: start.clone(), count };
                        let scores = self.scores(nest, &task);
                        nest.for_each(heads, |nest, head| {
                            self.softmax(nest, &task, &head, &scores, [tops, totals]);
                            self.weighted_sums(nest, &task, &head, &scores, sums);
                        });
                    });
                });
            },
        );
        nest.for_all(&[&self.shape[..1], &[few], &self.shape[2..4]].concat(), |nest, at| {
            self.merge(nest, at, out, partials)
        });
    }

    /// They are `(head of the keys, head in its group, key)`.
    fn scores(&self, nest: &mut Nest, task: &Task) -> Tensor {
        let (group, together, lanes) = (self.op.group, self.heads_together(), self.op.lanes);
        let (heads, depth) = (self.heads_in_task(), self.keys.features);
        let [queries, scores] = [("queries", depth), ("scores", PART)].map(|(name, width)| {
            nest.scratch(name, &[heads.into(), group.into(), width.into()], DType::F32)
        });
        nest.for_all(queries.shape(), |nest, at| {
            let head = (&task.first_head + &at[0]) * group + &at[1];
            nest.store(&queries, at, self.query([task.batch, &head, &task.query, &at[2]]))
        });
        nest.for_all(&[task.count.clone(), heads.into(), (group / together).into()], |nest, at| {
            let (position, head) = (&task.start + &at[0], &task.first_head + &at[1]);
            let place = |own: &Index, last: Index| [at[1].clone(), &at[2] * together + own, last];
            self.values.prefetch(nest, [task.batch, &head, &position]);
            let apart = nest.scratch("lanes", &[together.into(), lanes.into()], DType::F32);
            let each = |nest: &mut Nest, count: i64, body: &dyn Fn(&mut Nest, &[Index])| {
                nest.vectorized(count, |nest, lane| {
                    nest.unrolled(together, |nest, own| body(nest, &[own, lane]))
                })
            };
            each(nest, lanes, &|nest, own| nest.store(&apart, own, Expr::constant(0f32)));
            for start in (0..depth).step_by(lanes as usize) {
                each(nest, lanes.min(depth - start), &|nest, own| {
                    let feature = &own[1] + start;
                    let key = self.keys.at([task.batch, &head, &position, &feature]);
                    nest.combine(
                        Reducer::Sum,
                        &apart,
                        own,
                        key * queries.at(&place(&own[0], feature)),
                    )
                });
            }
            nest.unrolled(together, |nest, own| {
                nest.store(&scores, &place(&own, at[0].clone()), Expr::constant(0f32))
            });
            each(nest, lanes, &|nest, own| {
                nest.combine(Reducer::Sum, &scores, &place(&own[0], at[0].clone()), apart.at(own))
            });
        });
        scores
    }

    /// Turns the scores of one of the task's heads into weights.
    fn softmax(
        &self,
        nest: &mut Nest,
        task: &Task,
        head: &Index,
        scores: &Tensor,
        [tops, totals]: [&Tensor; 2],
    ) {
        nest.for_each(self.op.group, |nest, own| {
            let place = [task.batch, &task.query, &(&task.first_head + head), &own, task.part]
                .map(Index::clone);
            let each = |nest: &mut Nest, body: &dyn Fn(&mut Nest, &[Index])| {
                nest.vectorized(&task.count, |nest, key| {
                    body(nest, &[head.clone(), own.clone(), key])
                })
            };
            each(nest, &|nest, at| {
                let head = &place[2] * self.op.group + &own;
                let bias = [task.batch.clone(), head, task.query.clone(), &task.start + &at[2]];
                nest.store(scores, at, self.logit(scores.at(at), self.bias.at_broadcast(&bias)))
            });
            nest.store(tops, &place, lowest());
            each(nest, &|nest, at| nest.combine(Reducer::MaxNumber, tops, &place, scores.at(at)));
            each(nest, &|nest, at| {
                nest.store(scores, at, self.weight(scores.at(at), tops.at(&place)))
            });
            each(nest, &|nest, at| nest.combine(Reducer::Sum, totals, &place, scores.at(at)));
        });
    }

    fn weighted_sums(
        &self,
        nest: &mut Nest,
        task: &Task,
        head: &Index,
        weights: &Tensor,
        sums: &Tensor,
    ) {
        let (together, lanes, features) =
            (self.heads_together(), self.op.lanes, self.values.features);
        // Beside the sums, registers hold a weight of each head and a vector of values.
        let vectors = ((self.op.registers - 1) / together - 1).clamp(1, MOST_VECTORS);
        let starts: Vec<i64> = (0..features).step_by(lanes as usize).collect();
        let (passes, shared) = (starts.len().div_ceil(vectors as usize), &task.first_head + head);
        nest.for_each(self.op.group / together, |nest, tile| {
            for starts in starts.chunks(starts.len().div_ceil(passes)) {
                let width = starts.len() as i64 * lanes;
                let held = nest.scratch("sums", &[together.into(), width.into()], DType::F32);
                let each = |nest: &mut Nest, body: OnSum| {
                    for &start in starts {
                        nest.vectorized(lanes.min(features - start), |nest, lane| {
                            nest.unrolled(together, |nest, own| {
                                let (in_group, feature) = (&tile * together + &own, &lane + start);
                                body(nest, &[own, &feature - starts[0]], &in_group, &feature)
                            })
                        });
                    }
                };
                each(nest, &|nest, at, _, _| nest.store(&held, at, Expr::constant(0f32)));
                nest.for_each(&task.count, |nest, key| {
                    each(nest, &|nest, at, own, feature| {
                        let value =
                            self.values.at([task.batch, &shared, &(&task.start + &key), feature]);
                        nest.combine(
                            Reducer::Sum,
                            &held,
                            at,
                            weights.read([head, own, &key]) * value,
                        )
                    });
                });
                each(nest, &|nest, at, own, feature| {
                    let place = [task.batch, &task.query, &shared, own, task.part, feature];
                    nest.store(sums, &place.map(Index::clone), held.at(at))
                });
            }
        });
    }

    /// Gives the head of a query `at` its result.
    fn merge(
        &self,
        nest: &mut Nest,
        at: &[Index],
        out: &Tensor,
        [tops, totals, sums]: [&Tensor; 3],
    ) {
        let of =
            |more: &[&Index]| at.iter().chain(more.iter().copied()).cloned().collect::<Vec<_>>();
        // A part that was skipped has no weight, and no greatest logit.
        let top_of = |part: &Index| {
            let is_skipped = totals.at(&of(&[part])).compare(CompareOp::Eq, 0.0);
            Expr::select(is_skipped, lowest(), tops.at(&of(&[part])))
        };
        let (top, total) =
            (nest.variable("top", lowest()), nest.variable("total", Expr::constant(0f32)));
        nest.vectorized(self.parts(), |nest, part| {
            nest.combine(Reducer::MaxNumber, &top, &[], top_of(&part))
        });
        nest.vectorized(self.parts(), |nest, part| {
            nest.store(tops, &of(&[&part]), (top_of(&part) - top.at(&[])).unary(UnaryOp::Exp))
        });
        nest.for_each(self.parts(), |nest, part| {
            let share = tops.at(&of(&[&part]));
            nest.combine(Reducer::Sum, &total, &[], &share * totals.at(&of(&[&part])));
            nest.vectorized(self.values.features, |nest, feature| {
                nest.combine(
                    Reducer::Sum,
                    out,
                    &of(&[&feature]),
                    &share * sums.at(&of(&[&part, &feature])),
                )
            });
        });
        nest.vectorized(self.values.features, |nest, feature| {
            nest.store(out, &of(&[&feature]), self.result(out.at(&of(&[&feature])), total.at(&[])))
        });
    }
}
