//! Attention, a few query rows at a time, so that their scores never leave the first-level cache.

use te::schedules::{RegisterTile, estimate, parallelize};
use te::{Reducer, Schedule, ScheduleError, Target, UnaryOp};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Attention, inverse_permutation, permuted};

use super::panels::{self, axis, loops};
use crate::selection::Selection;

/// What the number of keys is taken not to exceed, when it is not known.
const MOST_KEYS: i64 = 1 << 16;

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
        .formula(&operands[1..2], |_, [keys]| panels::pack(keys, panel, keys.rank() - 2))?
        .unwrap_or(operands[1]);
    let Attention { scale, masked_score, zero_for_nan, .. } = *op;
    let kernel = BlockedAttention {
        scale,
        masked_score,
        zero_for_nan,
        tile_rows: tile.rows,
        tile_columns: tile.columns,
    };
    let held = selection.builder().call(kernel, &packed)?;
    selection.restored(held, &rows_before_heads(selection.tensor_type(held).rank())).map(Some)
}

/// The heads' results are usually joined for each query, so they are written that way.
fn rows_before_heads(rank: usize) -> Vec<usize> {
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
    }
}

impl Operator for BlockedAttention {
    fn relation(&self, solver: &mut Solver) -> Related {
        let mut batch = Vec::new();
        for position in 0..solver.operand_count() {
            let shape = &solver.tensor(position)?.shape;
            batch = solver.broadcast(
                &batch,
                &shape[..shape.len().saturating_sub(if position == 1 { 3 } else { 2 })],
            )?;
        }
        let (queries, values) = (solver.tensor(0)?, solver.tensor(2)?);
        batch.extend([
            queries.shape[queries.rank() - 2].clone(),
            values.shape[values.rank() - 1].clone(),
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
        // Nor is the weighted sum larger than the values are, while the weights add up to 1 at most.
        let most_keys = length[0].upper_bound().unwrap_or(MOST_KEYS).max(1) as u64;
        let unit = 1.0 / most_keys.next_power_of_two() as f64;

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
            let weight = (logit(i) - greatest.at(&i[..last])).unary(UnaryOp::Exp) * unit;
            match self.zero_for_nan {
                true => Expr::select(weight.is_nan(), weight.literal(0.0), weight),
                false => weight,
            }
        });
        let total = te::reduce("total", rows, out.dtype, Reducer::Sum, length, |i, r| {
            weights.at(&[i, r].concat())
        });
        let share = te::compute("share", rows, out.dtype, |i| {
            // The greatest weight is the unit, so only a row with no weights has a smaller total.
            Expr::constant(1f32) / total.at(i).maximum(unit)
        });
        let sum = te::reduce("sum", &out.shape, out.dtype, Reducer::Sum, length, |i, r| {
            let i = permuted(i, &back);
            weights.at(&[&i[..last], r].concat())
                * values.at_broadcast(&[&i[..last - 1], r, &i[last..]].concat())
        });
        each("attention", out, |i| sum.at(i) * share.at(&permuted(i, &back)[..last]))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn access(&self, operand: usize) -> Access {
        if operand == 1 { Access::Stored } else { Access::Repeated }
    }

    fn schedule(&self, kernel: &mut Anchored, _: &Target) -> Result<(), ScheduleError> {
        let (out, shape, (_, queries)) = (kernel.output(), kernel.shape(), kernel.operand(0));
        let stages = ["scaled", "dots", "scores", "greatest", "weights", "total", "share", "sum"]
            .map(|name| kernel.own_stage(name));
        let Some([scaled, dots, scores, greatest, weights, total, share, sum]) = stages
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .and_then(|all| <[_; 8]>::try_from(all).ok())
        else {
            return Ok(());
        };
        let (schedule, last): (&mut Schedule, _) = (kernel, shape.len() - 1);
        let row_axis = inverse_permutation(&rows_before_heads(shape.len()))[last - 1];
        let (row, column, length) = (axis(row_axis), axis(last), &weights.1[last]);

        let mut blocks = loops(&shape, (0..last).filter(|&axis| axis != row_axis));
        blocks.push((format!("{row}o"), shape[row_axis].ceil_div(self.tile_rows)));
        let inner = [format!("{column}o"), format!("{row}i"), format!("{column}i")];
        let order: Vec<&String> = blocks.iter().map(|(name, _)| name).chain(&inner).collect();
        schedule
            .stage(&out)
            .split(&row, self.tile_rows)?
            .split(&column, self.tile_columns)?
            .reorder(&order)?;
        schedule.stage(&out).unroll(&inner[1])?.vectorize(&inner[2])?;
        let operations =
            self.tile_rows * estimate(&(length * (&shape[last] + &queries[queries.len() - 1])));
        let block = parallelize(schedule, &out, &blocks, operations)?.unwrap_or_default();
        panels::sum_in_registers(schedule, &sum.0, (&out, &inner[0]), row_axis, last)?;

        let query = axis(last - 1);
        schedule.stage(&share.0).compute_at(&out, &block)?.vectorize(&query)?;
        schedule.stage(&total.0).compute_at(&out, &block)?.vectorize("r0")?;
        schedule.stage(&weights.0).compute_at(&out, &block)?.vectorize(&column)?;
        schedule.stage(&greatest.0).compute_at(&out, &block)?.vectorize("r0")?;
        schedule
            .stage(&scores.0)
            .compute_at(&out, &block)?
            .reorder(&[&column, &query])?
            .unroll(&query)?
            .vectorize(&axis(last + 1))?;
        panels::sum_in_registers(schedule, &dots.0, (&scores.0, &column), last - 1, last + 1)?;
        schedule
            .stage(&scaled.0)
            .compute_at(&out, &block)?
            .vectorize(&axis(queries.len() - 1))
            .map(drop)
    }
}
