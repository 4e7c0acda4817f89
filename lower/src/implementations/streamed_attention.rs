//! Attention for a GPU, in one pass over the keys.
//!
//! A workgroup takes a few queries through the keys a block at a time. Each block's weights are
//! relative to its own greatest score, and the blocks are combined by rescaling the smaller. So no
//! more than one block of scores exists at a time, however many keys there are.

use std::fmt;

use te::schedules::gpu::stage_tile;
use te::{Binding, CompareOp, GpuTarget, Loop, Reducer, Scalar, ScheduleError, UnaryOp};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Attention, inverse_permutation, permuted};

use super::attention::{MOST_KEYS, rows_before_heads};
use crate::selection::Selection;

/// The threads along the queries, and along the keys or the result's columns.
const SIDE: i64 = 16;
/// The most columns of the result that a thread sums. A wider one computes its scores again.
const MOST_COLUMNS: i64 = 8;

/// The queries and the keys that a thread computes the scores of.
#[derive(Clone, Copy)]
struct Tile([i64; 2]);

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", SIDE * self.0[0], SIDE * self.0[1])
    }
}

pub(super) fn attention(op: &Attention, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let Some(gpu) = selection.gpu() else { return Ok(None) };
    let [queries, values] = [0, 2].map(|position| selection.tensor_type(operands[position]));
    let most = |ty: &TensorType, back: usize| ty.shape[ty.rank() - back].upper_bound();
    let columns =
        most(&values, 1).map_or(4, |width| ((width - 1) / SIDE + 1).clamp(1, MOST_COLUMNS));
    let fits = |&Tile([rows, keys]): &Tile, depth: i64| {
        // The emitter pads each row by 4.
        let (rows, keys, width) = (SIDE * rows, SIDE * keys, SIDE * columns);
        let staged = depth.saturating_mul(rows + keys + 4).saturating_add(4 * rows);
        staged.saturating_add(keys * (width + 4) + rows * (2 * keys + 9)) <= gpu.shared_bytes / 4
    };
    let mut tiles = [[2, 2], [1, 2], [2, 4], [1, 4], [2, 1], [1, 1]].map(Tile).to_vec();
    tiles.retain(|tile| tile.0[0] == 1 || most(&queries, 2).is_none_or(|count| count > SIDE));
    let depth = most(&queries, 1).filter(|&depth| fits(&Tile([1, 1]), depth));
    tiles.retain(|tile| fits(tile, depth.unwrap_or(0)));
    let Tile([rows, keys]) = selection.planner().choose("scores", tiles);
    let Attention { scale, masked_score, zero_for_nan, .. } = *op;
    let stages_depth = depth.is_some();
    let kernel =
        StreamedAttention { scale, masked_score, zero_for_nan, rows, keys, columns, stages_depth };
    let held = selection.builder().call(kernel, operands)?;
    selection.restored(held, &rows_before_heads(selection.tensor_type(held).rank())).map(Some)
}

attributes! {
    /// [`Attention`] by blocks of keys, with its result in the order of `rows_before_heads`.
    pub struct StreamedAttention = "kernel.streamed_attention" {
        /// As in [`Attention`].
        scale: f64,
        /// As in [`Attention`].
        masked_score: f64,
        /// As in [`Attention`].
        zero_for_nan: bool,
        /// The queries of one thread.
        rows: i64,
        /// The keys of a block that it computes the scores of.
        keys: i64,
        /// The columns of the result that it sums.
        columns: i64,
        /// Whether the queries and a block of keys fit in shared memory.
        stages_depth: bool,
    }
}

/// Two blocks' greatest scores, totals of weights and weighted sums as those of one.
fn joined(
    [peak, total, sum]: [Expr; 3],
    [other_peak, other_total, other_sum]: [Expr; 3],
) -> [Expr; 3] {
    let (leads, one) = (peak.compare(CompareOp::Ge, &other_peak), peak.literal(1.0));
    let gap = -(&peak - &other_peak).unary(UnaryOp::Abs);
    // Two infinite peaks have no difference.
    let factor = Expr::select(gap.is_nan(), one, gap.unary(UnaryOp::Exp));
    let choose = |a: &Expr, b: &Expr| Expr::select(leads.clone(), a.clone(), b.clone());
    let add = |a: &Expr, b: &Expr| choose(b, a).mul_add(&factor, choose(a, b));
    [choose(&peak, &other_peak), add(&total, &other_total), add(&sum, &other_sum)]
}

impl Operator for StreamedAttention {
    fn relation(&self, solver: &mut Solver) -> Related {
        let plain = Attention::new().relation(solver)?;
        let result = plain.tensors()[0];
        Ok(result.with_shape(permuted(&result.shape, &rows_before_heads(result.rank()))).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (queries, keys, values, out) = (&operands[0], &operands[1], &operands[2], &results[0]);
        let (back, last) = (inverse_permutation(&rows_before_heads(out.rank())), out.rank() - 1);
        let (shape, dtype) = (permuted(&out.shape, &back), out.dtype.arithmetic());
        let (rows, length) = (&shape[..last], &values.shape()[values.rank() - 2]);
        let (width, zero) = (Dim::from(SIDE * self.keys), Expr::constant(false).cast(dtype));
        let blocks = length.ceil_div(&width);
        let exists = |key: &Dim| [length - 1 - key];

        // As on the processor, nothing is larger than the scores and the values are.
        let [before, after] =
            if self.scale.abs() < 1.0 { [self.scale, 1.0] } else { [1.0, self.scale] };
        let scaled = |value: Expr, factor: f64| if factor == 1.0 { value } else { value * factor };
        let unit = 1.0
            / (length.upper_bound().unwrap_or(MOST_KEYS).max(1) as u64).next_power_of_two() as f64;
        let queries =
            te::compute("queries", queries.shape(), dtype, |i| scaled(queries.at(i), before));
        let padded = |name: &str, x: &te::Tensor, axis: usize| {
            let mut shape = x.shape().to_vec();
            shape[axis] = &blocks * &width;
            te::compute(name, &shape, dtype, |i| {
                Expr::guard(&exists(&i[axis]), x.at(i), zero.clone())
            })
        };
        let (keys, values) =
            (padded("keys", keys, keys.rank() - 1), padded("values", values, values.rank() - 2));

        let by_block = [rows, std::slice::from_ref(&blocks)].concat();
        let by_key = [&by_block[..], std::slice::from_ref(&width)].concat();
        let key = |block: &Dim, within: &Dim| block * &width + within;
        let depth = &queries.shape()[queries.rank() - 1..];
        let dots = te::reduce("dots", &by_key, dtype, Reducer::Sum, depth, |i, r| {
            queries.at_broadcast(&[&i[..last], r].concat())
                * keys.at_broadcast(&[&i[..last - 1], r, &[key(&i[last], &i[last + 1])]].concat())
        });
        let scores = te::compute("scores", &by_key, dtype, |i| {
            let at = [&i[..last], &[key(&i[last], &i[last + 1])]].concat();
            let score = scaled(dots.at(i), after);
            let kept = operands.get(4).map_or(score.clone(), |keep| {
                Expr::select(keep.at_broadcast(&at), score, zero.literal(self.masked_score))
            });
            let logit = kept + operands[3].at_broadcast(&at);
            Expr::guard(&exists(&at[last]), logit, zero.literal(f64::NEG_INFINITY))
        });
        // A finite peak gives a block that is masked whole the weights 0, and not NaN.
        let lowest = if dtype == DType::F64 { f64::MIN } else { f32::MIN.into() };
        let within = std::slice::from_ref(&width);
        let greatest = te::reduce("peak", &by_block, dtype, Reducer::MaxNumber, within, |i, r| {
            scores.at(&[i, r].concat())
        });
        let peak = |i: &[Dim]| greatest.at(&i[..=last]).maximum(lowest);
        let weights = te::compute("weights", &by_key, dtype, |i| {
            (scores.at(i) - peak(i)).unary(UnaryOp::Exp) * unit
        });
        let total = te::reduce("total", &by_block, dtype, Reducer::Sum, within, |i, r| {
            weights.at(&[i, r].concat())
        });
        let by_column = [&by_block[..], &shape[last..]].concat();
        let sum = te::reduce("sum", &by_column, dtype, Reducer::Sum, within, |i, r| {
            let weight = weights.at(&[&i[..=last], r].concat());
            let counted = Expr::select(weight.is_nan(), zero.clone(), weight.clone());
            let place = [&i[..last - 1], &[key(&i[last], &r[0])], &i[last + 1..]].concat();
            (if self.zero_for_nan { counted } else { weight }) * values.at_broadcast(&place)
        });
        let start = [lowest, 0.0, 0.0].map(|value| Scalar::from_f64(dtype, value));
        let [_, total, sum] =
            te::reduce_with("running", &shape, start, joined, &by_block[last..], |i, r| {
                let block = [&i[..last], r].concat();
                [peak(&block), total.at(&block), sum.at(&[&block[..], &i[last..]].concat())]
            });
        each("attention", out, |i| {
            let (total, sum) = (total.at(&permuted(i, &back)), sum.at(&permuted(i, &back)));
            let mean = Expr::guard(&[length - 1], &sum / &total, zero.clone());
            match self.zero_for_nan {
                true => Expr::select(total.compare(CompareOp::Gt, 0.0), mean, sum * 0.0),
                false => mean,
            }
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn access(&self, _: usize) -> Access {
        Access::Repeated
    }

    fn gpu_schedule(&self, kernel: &mut Anchored, _: &GpuTarget) -> Result<(), ScheduleError> {
        let last = kernel.shape().len() - 1;
        let [queries, keys, values, dots, scores, peak, weights, total, sum] =
            ["queries", "keys", "values", "dots", "scores", "peak", "weights", "total", "sum"]
                .map(|name| kernel.own_loops(name));
        let running = kernel.own_loops("running_2")?;

        let axes = permuted(
            &kernel.output_loops()?.axes,
            &inverse_permutation(&rows_before_heads(last + 1)),
        );
        let (mut workgroups, mut threads, mut own) =
            (axes[..last - 1].to_vec(), Vec::new(), Vec::new());
        for (axis, each) in axes[last - 1..].iter().zip([self.rows, self.columns]) {
            let [groups, within] = kernel.split(axis, each)?;
            let [tile, thread] = kernel.split(&groups, SIDE)?;
            workgroups.push(tile);
            threads.push(thread);
            own.push(within);
        }
        kernel.reorder(workgroups.iter().chain(&threads).chain(&own))?;
        workgroups.iter().try_for_each(|axis| kernel.bind(axis, Binding::Workgroups))?;
        bind_and_unroll(kernel, &threads, &own)?;
        in_registers(kernel, &running, &threads[1])?;

        let block = &running.terms[0];
        in_registers(kernel, &sum?, block)?;
        in_registers(kernel, &total?, block)?;
        for stage in [weights?, peak?, values?] {
            stage_tile(kernel, &stage.stage, block, stage.axes.len() - 1)?;
        }
        let scores = scores?;
        kernel.share_at(&scores.stage, block)?;
        let [down, row] = kernel.split(&scores.axes[last - 1], self.rows)?;
        let [across, key] = kernel.split(&scores.axes[last + 1], self.keys)?;
        kernel.reorder([&scores.axes[last], &down, &across, &row, &key])?;
        bind_and_unroll(kernel, &[down, across.clone()], &[row, key])?;
        in_registers(kernel, &dots?, &across)?;
        for (stage, at) in [(keys?, block), (queries?, &workgroups[last])] {
            match self.stages_depth {
                true => drop(stage_tile(kernel, &stage.stage, at, stage.axes.len() - 1)?),
                false => kernel.stage(&stage.stage).inline()?,
            }
        }
        Ok(())
    }
}

fn bind_and_unroll(
    kernel: &mut Anchored,
    threads: &[Loop],
    own: &[Loop],
) -> Result<(), ScheduleError> {
    threads.iter().try_for_each(|axis| kernel.bind(axis, Binding::Threads))?;
    own.iter().try_for_each(|axis| kernel.unroll(axis))
}

/// Has each thread reduce its own few elements of a stage, side by side.
fn in_registers(
    kernel: &mut Anchored,
    stage: &te::StageLoops,
    at: &Loop,
) -> Result<(), ScheduleError> {
    kernel.compute_at(&stage.stage, at)?;
    kernel.reorder(stage.terms.iter().chain(&stage.axes))?;
    stage.axes.iter().try_for_each(|axis| kernel.unroll(axis))
}
