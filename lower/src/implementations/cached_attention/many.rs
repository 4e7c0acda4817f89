//! Many queries, as in a prompt. Vectors run along the queries, so keys and values need no packing and the
//! softmax crosses no lanes. It is streamed: each chunk of keys rescales what the earlier ones summed.

use te::{Index, Nest, Reducer, Tensor, UnaryOp};
use tenon_relay::ops::prelude::*;

use super::{Kernel, VECTORS, lowest};

/// The keys of a chunk, which stay in the first-level cache with their values and scores.
const CHUNK: i64 = 48;

/// One tile of queries, in all the heads of one group.
struct Task<'a> {
    batch: &'a Index,
    head: &'a Index,
    tile: &'a Index,
    /// `(head, feature, query)`
    queries: Tensor,
    /// `(head, query)`
    tops: Tensor,
    totals: Tensor,
    /// `(head, feature, query)`
    sums: Tensor,
    /// Those of a chunk, as `(key, feature)`.
    keys: Tensor,
    values: Tensor,
}

impl Kernel<'_> {
    /// Those of a register tile.
    fn rows(&self) -> i64 {
        let most = (self.op.registers - 1) / VECTORS - 1;
        1 << most.ilog2()
    }

    pub(super) fn many_queries(&self, nest: &mut Nest, out: &Tensor) {
        let (group, width, many) = (self.op.group, self.op.width(), self.op.many(&self.shape[1]));
        let (depth, features) = (self.keys.features, self.values.features);
        let padded = (features + self.rows() - 1) / self.rows() * self.rows();
        nest.for_all(
            &[self.shape[0].clone(), self.shape[2].clone(), many.ceil_div(width)],
            |nest, at| {
                let mut zeros = |name: &str, shape: &[i64]| {
                    nest.buffer(
                        name,
                        &shape.iter().map(|&own| own.into()).collect::<Vec<_>>(),
                        DType::F32,
                    )
                };
                let task = Task {
                    batch: &at[0],
                    head: &at[1],
                    tile: &at[2],
                    queries: zeros("queries", &[group, depth, width]),
                    tops: zeros("tops", &[group, width]),
                    totals: zeros("totals", &[group, width]),
                    sums: zeros("sums", &[group, padded, width]),
                    keys: zeros("keys", &[CHUNK, depth]),
                    values: zeros("values", &[CHUNK, padded]),
                };
                let (first, count) =
                    (task.tile * width, (&many - task.tile * width).minimum(width));
                let range =
                    [i32::MAX, 0].map(|start| nest.variable("visible", Expr::constant(start)));
                nest.for_each(&count, |nest, lane| {
                    let query = &first + &lane;
                    for ((all, own), reducer) in
                        range.iter().zip(self.visible).zip([Reducer::Min, Reducer::Max])
                    {
                        nest.combine(
                            reducer,
                            all,
                            &[],
                            own.at_broadcast(&[task.batch.clone(), query.clone()]),
                        );
                    }
                    nest.for_each(group, |nest, own| {
                        nest.for_each(depth, |nest, feature| {
                            let element = self.query([
                                task.batch,
                                &(task.head * group + &own),
                                &query,
                                &feature,
                            ]);
                            nest.store(
                                &task.queries,
                                &[own.clone(), feature, lane.clone()],
                                element,
                            )
                        })
                    });
                });
                nest.for_all(task.tops.shape(), |nest, at| nest.store(&task.tops, at, lowest()));
                nest.for_each(self.op.length.ceil_div(CHUNK), |nest, chunk| {
                    let (start, range) = (chunk * CHUNK, range.each_ref().map(|own| own.at(&[])));
                    nest.when(Self::overlaps(range, &start, CHUNK), |nest| {
                        self.chunk(nest, &task, &start)
                    });
                });
                nest.for_all(&[group.into(), features.into(), width.into()], |nest, at| {
                    let total = task.totals.read([&at[0], &at[2]]);
                    nest.store(&task.sums, at, self.result(task.sums.at(at), total))
                });
                nest.for_all(&[count, group.into(), features.into()], |nest, at| {
                    let place = [task.batch, &(&first + &at[0]), task.head, &at[1], &at[2]];
                    nest.store(
                        out,
                        &place.map(Index::clone),
                        task.sums.read([&at[1], &at[2], &at[0]]),
                    )
                });
            },
        );
    }

    fn chunk(&self, nest: &mut Nest, task: &Task, start: &Index) {
        let (rows, width, count) =
            (self.rows(), self.op.width(), (&self.op.length - start).minimum(CHUNK));
        nest.for_each(&count, |nest, key| {
            for (cache, staged) in [(&self.keys, &task.keys), (&self.values, &task.values)] {
                let position = start + &key;
                nest.vectorized(cache.features, |nest, feature| {
                    let element = cache.at([task.batch, task.head, &position, &feature]);
                    nest.store(staged, &[key.clone(), feature], element)
                });
            }
        });
        nest.for_each(self.op.group, |nest, own| {
            let scores = nest.scratch("scores", &[CHUNK.into(), width.into()], DType::F32);
            nest.for_each(CHUNK / rows, |nest, tile| {
                self.product(
                    nest,
                    (&scores, &|row, lane| vec![&tile * rows + row, lane.clone()]),
                    &|_, _| Expr::constant(0f32),
                    self.keys.features.into(),
                    &|row, feature, lane| {
                        task.keys.read([&(&tile * rows + row), feature])
                            * task.queries.read([&own, feature, lane])
                    },
                )
            });
            let decay = self.streamed_softmax(nest, task, &own, &scores, [start, &count]);
            nest.for_each(task.sums.shape()[1].floor_div(rows), |nest, tile| {
                let place =
                    |row: &Index, lane: &Index| vec![own.clone(), &tile * rows + row, lane.clone()];
                self.product(
                    nest,
                    (&task.sums, &place),
                    &|row, lane| task.sums.at(&place(row, lane)) * decay.read([lane]),
                    count.clone(),
                    &|row, key, lane| {
                        task.values.read([key, &(&tile * rows + row)]) * scores.read([key, lane])
                    },
                )
            });
        });
    }

    /// Turns a chunk's scores into weights, and gives the factor for what has been summed so far.
    fn streamed_softmax(
        &self,
        nest: &mut Nest,
        task: &Task,
        own: &Index,
        scores: &Tensor,
        [start, count]: [&Index; 2],
    ) -> Tensor {
        let across = |nest: &mut Nest, body: OnLane| {
            nest.vectorized(self.op.width(), |nest, lane| {
                body(nest, std::slice::from_ref(&lane), &[own.clone(), lane.clone()])
            })
        };
        let [top, decay] =
            ["top", "decay"].map(|name| nest.scratch(name, &[self.op.width().into()], DType::F32));
        across(nest, &|nest, lane, of_head| nest.store(&top, lane, task.tops.at(of_head)));
        nest.for_each(count, |nest, key| {
            let at = |lane: &[Index]| [key.clone(), lane[0].clone()];
            across(nest, &|nest, lane, _| {
                let head = task.head * self.op.group + own;
                let bias =
                    [task.batch, &head, task.tile, &(start + &key), &lane[0]].map(Index::clone);
                nest.store(
                    scores,
                    &at(lane),
                    self.logit(scores.at(&at(lane)), self.bias_panels.at_broadcast(&bias)),
                )
            });
            across(nest, &|nest, lane, _| {
                nest.combine(Reducer::MaxNumber, &top, lane, scores.at(&at(lane)))
            });
        });
        across(nest, &|nest, lane, of_head| {
            nest.store(&decay, lane, (task.tops.at(of_head) - top.at(lane)).unary(UnaryOp::Exp))
        });
        across(nest, &|nest, lane, of_head| nest.store(&task.tops, of_head, top.at(lane)));
        across(nest, &|nest, lane, of_head| {
            nest.store(&task.totals, of_head, task.totals.at(of_head) * decay.at(lane))
        });
        nest.for_each(count, |nest, key| {
            let at = |lane: &[Index]| [key.clone(), lane[0].clone()];
            across(nest, &|nest, lane, _| {
                nest.store(scores, &at(lane), self.weight(scores.at(&at(lane)), top.at(lane)))
            });
            across(nest, &|nest, lane, of_head| {
                nest.combine(Reducer::Sum, &task.totals, of_head, scores.at(&at(lane)))
            });
            // The next chunk arrives while this one is worked on.
            for cache in [&self.keys, &self.values] {
                cache.prefetch(nest, [task.batch, task.head, &(start + &key + CHUNK)]);
            }
        });
        decay
    }

    /// Sums a register tile. Its elements are known by their row and their lane.
    fn product(
        &self,
        nest: &mut Nest,
        (target, place): (&Tensor, ByElement<Vec<Index>>),
        initial: ByElement<Expr>,
        terms: Index,
        term: &dyn Fn(&Index, &Index, &Index) -> Expr,
    ) {
        let tile = nest.scratch("tile", &[self.rows().into(), self.op.width().into()], DType::F32);
        let each = |nest: &mut Nest, body: &dyn Fn(&mut Nest, &[Index])| {
            nest.unrolled(self.rows(), |nest, row| {
                nest.vectorized(self.op.width(), |nest, lane| body(nest, &[row, lane]))
            })
        };
        each(nest, &|nest, at| nest.store(&tile, at, initial(&at[0], &at[1])));
        nest.for_each(terms, |nest, step| {
            each(nest, &|nest, at| {
                nest.combine(Reducer::Sum, &tile, at, term(&at[0], &step, &at[1]))
            })
        });
        each(nest, &|nest, at| nest.store(target, &place(&at[0], &at[1]), tile.at(at)));
    }
}

type ByElement<'a, T> = &'a dyn Fn(&Index, &Index) -> T;
/// Work on one query, given its lane, and the same after its head.
type OnLane<'a> = &'a dyn Fn(&mut Nest, &[Index], &[Index]);
