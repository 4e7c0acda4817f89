//! Attention, a few query rows at a time, so that their scores never leave the first-level cache.

use te::schedules::{RegisterTile, estimate, parallelize};
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Attention, inverse_permutation, permuted};

use super::{panels, tiling};
use crate::selection::Selection;

const QUERIES_THAT_REPAY_PACKING: i64 = 64;
/// What the number of keys is taken not to exceed, when it is not known.
pub(super) const MOST_KEYS: i64 = 1 << 16;

/// The weight of a key, given how far its logit is below the greatest. The weights add up to 1 at most,
/// so their sum with the values is no larger than those.
pub(super) fn weight(below: &Expr, keys: &Dim) -> Expr {
    let most_keys = keys.upper_bound().unwrap_or(MOST_KEYS).clamp(1, 1 << 32) as u64;
    te::approx::weight(below, most_keys.next_power_of_two().ilog2())
}

pub(super) fn attention(op: &Attention, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let [queries, keys, values] =
        [0, 1, 2].map(|position| selection.tensor_type(operands[position]));
    let last = |ty: &TensorType, back: usize| ty.shape[ty.rank() - back].clone();
    // One height serves both products, so the scores' tile is as wide as that height allows.
    let target = selection.target();
    let tile =
        RegisterTile::choose(target, &last(&queries, 2), &last(&values, 1), 4 * target.lanes());
    let panel = RegisterTile::choose(
        target,
        &tile.rows.into(),
        &last(&keys, 1),
        tile.widest(target).min(4 * target.lanes()),
    )
    .columns;
    let mut packed = operands.to_vec();
    packed[1] = selection
        .builder()
        .compose(&operands[1..2], |_, [keys]| panels::pack(keys, panel, keys.rank() - 2))?
        .unwrap_or(operands[1]);
    // Heads are cut from wider rows, whose lines are too far apart to be fetched ahead.
    let packs_values = estimate(&last(&queries, 2)) >= QUERIES_THAT_REPAY_PACKING;
    if packs_values {
        let pack = selection.builder().compose(&operands[2..3], |_, [values]| {
            panels::pack(values, tile.columns, values.rank() - 2)
        });
        packed[2] = pack?.unwrap_or(operands[2]);
    }
    let Attention { scale, masked_score, zero_for_nan, .. } = *op;
    let kernel = BlockedAttention {
        scale,
        masked_score,
        zero_for_nan,
        tile_rows: tile.rows,
        tile_columns: tile.columns,
        features: packs_values.then(|| last(&values, 1)),
    };
    let held = selection.builder().call(kernel, &packed)?;
    selection.restored(held, &rows_before_heads(selection.tensor_type(held).rank())).map(Some)
}

/// The heads' results are usually joined for each query, so they are written that way.
pub(super) fn rows_before_heads(rank: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    if rank > 2 {
        order[1.min(rank - 3)..rank - 1].rotate_right(1);
    }
    order
}

attributes! {
    /// [`Attention`] with its keys in panels, and its result in the order of `rows_before_heads`.
    pub struct BlockedAttention = "kernel.attention" {
        /// As in [`Attention`].
        scale: f64,
        /// As in [`Attention`].
        masked_score: f64,
        /// As in [`Attention`].
        zero_for_nan: bool,
        /// The queries in a block.
        tile_rows: i64,
        /// The columns of the result in a register tile.
        tile_columns: i64,
        /// Those of the values, if they are in panels too.
        features: Option<Dim>,
    }
}

impl BlockedAttention {
    fn is_packed(&self, operand: usize) -> bool {
        operand == 1 || (operand == 2 && self.features.is_some())
    }
}

impl Operator for BlockedAttention {
    fn relation(&self, solver: &mut Solver) -> Related {
        let mut batch = Vec::new();
        for position in 0..solver.operand_count() {
            let shape = &solver.tensor(position)?.shape;
            batch = solver.broadcast(
                &batch,
                &shape[..shape.len().saturating_sub(if self.is_packed(position) { 3 } else { 2 })],
            )?;
        }
        let (queries, values) = (solver.tensor(0)?, solver.tensor(2)?);
        batch.extend([
            queries.shape[queries.rank() - 2].clone(),
            self.features.as_ref().unwrap_or(&values.shape[values.rank() - 1]).clone(),
        ]);
        Ok(queries.with_shape(permuted(&batch, &rows_before_heads(batch.len()))).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (queries, keys, values, out) = (&operands[0], &operands[1], &operands[2], &results[0]);
        let (back, last) = (inverse_permutation(&rows_before_heads(out.rank())), out.rank() - 1);
        let shape = permuted(&out.shape, &back);
        let (rows, length) = (&shape[..last], &values.shape()[values.rank() - 2..][..1]);
        let width = panels::width(keys.shape());

        // A scale comes before the product if it shrinks, so nothing is larger than the scores are.
        let [before, after] =
            if self.scale.abs() < 1.0 { [self.scale, 1.0] } else { [1.0, self.scale] };
        let scaled = |value: Expr, factor: f64| if factor == 1.0 { value } else { value * factor };
        let queries =
            te::compute("scaled", queries.shape(), out.dtype, |i| scaled(queries.at(i), before));

        // The panels keep an axis of their own, so that whole ones are computed and need no masks.
        let by_panel = [rows, &[length[0].ceil_div(width), width.into()]].concat();
        let dots = te::reduce(
            "dots",
            &by_panel,
            out.dtype,
            Reducer::Sum,
            &queries.shape()[queries.rank() - 1..],
            |i, r| {
                queries.at_broadcast(&[&i[..last], r].concat())
                    * keys.at_broadcast(
                        &[&i[..last - 1], &i[last..=last], r, &i[last + 1..]].concat(),
                    )
            },
        );
        let scores = te::compute("scores", &by_panel, out.dtype, |i| dots.at(i));
        let logit = |at: &[Dim]| {
            let score =
                scores
                    .at(&[&at[..last], &[at[last].floor_div(width), at[last].modulo(width)]]
                        .concat());
            let (score, bias) = (scaled(score, after), operands[3].at_broadcast(at));
            match operands.get(4) {
                Some(keep) => {
                    let masked = score.literal(self.masked_score);
                    Expr::select(keep.at_broadcast(at), score, masked) + bias
                }
                None => score + bias,
            }
        };
        // One NaN makes every weight of its row NaN, which matters only if those then count as 0.
        let reducer = if self.zero_for_nan { Reducer::Max } else { Reducer::MaxNumber };
        let greatest = te::reduce("greatest", rows, out.dtype, reducer, length, |i, r| {
            logit(&[i, r].concat())
        });
        let weights = te::compute("weights", &[rows, length].concat(), out.dtype, |i| {
            let weight = weight(&(logit(i) - greatest.at(&i[..last])), &length[0]);
            match self.zero_for_nan {
                true => Expr::select(weight.is_nan(), weight.literal(0.0), weight),
                false => weight,
            }
        });
        let total = te::reduce("total", rows, out.dtype, Reducer::Sum, length, |i, r| {
            weights.at(&[i, r].concat())
        });
        let share = te::compute("share", rows, out.dtype, |i| {
            // Only a row with no weights has so small a total.
            Expr::constant(1f32) / total.at(i).maximum(f64::from(f32::MIN_POSITIVE))
        });
        let sum = te::reduce("sum", &out.shape, out.dtype, Reducer::Sum, length, |i, r| {
            let i = permuted(i, &back);
            weights.at(&[&i[..last], r].concat())
                * match self.is_packed(2) {
                    true => panels::element(values, &i[..last - 1], r, &i[last]),
                    false => values.at_broadcast(&[&i[..last - 1], r, &i[last..]].concat()),
                }
        });
        each("attention", out, |i| sum.at(i) * share.at(&permuted(i, &back)[..last]))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn access(&self, operand: usize) -> Access {
        if self.is_packed(operand) { Access::Stored } else { Access::Repeated }
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (shape, (_, queries)) = (kernel.shape(), kernel.operand(0));
        let [scaled, dots, scores, greatest, weights, total, share, sum] =
            ["scaled", "dots", "scores", "greatest", "weights", "total", "share", "sum"]
                .map(|name| kernel.own_loops(name));
        let (scaled, scores, weights) = (scaled?, scores?, weights?);
        let (greatest, total, share) = (greatest?, total?, share?);
        let last = shape.len() - 1;
        let row_axis = inverse_permutation(&rows_before_heads(shape.len()))[last - 1];

        let mut blocks = kernel.output_loops()?.axes;
        let [row_blocks, row] = kernel.split(&blocks.remove(row_axis), self.tile_rows)?;
        let [tiles, column] = kernel.split(&blocks.remove(last - 1), self.tile_columns)?;
        blocks.push(row_blocks);
        kernel.reorder(blocks.iter().chain([&tiles, &row, &column]))?;
        kernel.unroll(&row)?;
        kernel.vectorize(&column)?;
        let (keys, depth) = (&weights.axes[last], queries.len() - 1);
        let operations =
            self.tile_rows * estimate(&(keys.extent() * (&shape[last] + &queries[depth])));
        let block = &parallelize(kernel, blocks, operations)?[last - 1];
        let (sum, dots) = (sum?, dots?);
        tiling::sum_in_registers(kernel, &sum, &tiles, row_axis, last)?;

        for lanes in [&share.axes[last - 1], &total.terms[0], keys, &greatest.terms[0]] {
            kernel.compute_at(lanes.stage(), block)?;
            kernel.vectorize(lanes)?;
        }
        let [query, panel, key] = [last - 1, last, last + 1].map(|axis| &scores.axes[axis]);
        kernel.compute_at(&scores.stage, block)?;
        kernel.reorder([panel, query])?;
        kernel.unroll(query)?;
        kernel.vectorize(key)?;
        tiling::sum_in_registers(kernel, &dots, panel, last - 1, last + 1)?;
        for step in [&sum.terms[0], &dots.terms[0]] {
            tiling::in_pairs(kernel, step, target)?;
        }
        kernel.compute_at(&scaled.stage, block)?;
        kernel.vectorize(&scaled.axes[depth])
    }
}
