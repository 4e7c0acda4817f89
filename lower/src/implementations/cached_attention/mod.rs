//! Attention over a cache, or with heads in groups. Keys and values are read where they lie, once for
//! each group, and not at all where the bias hides them.
//!
//! One kernel holds a nest for [`few`] queries and one for [`many`]. In each run, one of them is empty.

mod few;
mod many;
mod source;

use te::{CompareOp, Index, Isa, Nest};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Attention, ReduceKind};

use super::attention::weight;
use super::panels;
use crate::selection::Selection;

/// A bias this far below another leaves its key no weight, whatever the scores are.
const HIDING: f64 = 1e30;
/// The vectors across a tile of many queries.
const VECTORS: i64 = 3;
const CACHE_LINE: i64 = 64;
/// The code grows with the features of a head.
const MOST_FEATURES: i64 = 1024;

pub(super) fn attention(op: &Attention, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let types: Vec<TensorType> = operands.iter().map(|&own| selection.tensor_type(own)).collect();
    let rank = types[0].rank();
    let has_plain_types = (3..=4).contains(&rank)
        && types[0].dtype == DType::F32
        && types[1..3].iter().all(|ty| ty.rank() == rank)
        && types.iter().all(|ty| ty.rank() <= rank && ty.size() != Dim::ZERO);
    let hides_by_bias = operands.len() == 4 || op.masked_score <= -HIDING;
    if !has_plain_types || !hides_by_bias || !selection.may_regroup() {
        return Ok(None);
    }
    // Of three axes, the first is taken for the batch.
    let with_heads = |ty: &TensorType| {
        let mut shape = [vec![Dim::ONE; rank - ty.rank()], ty.shape.clone()].concat();
        shape.splice(1..1, vec![Dim::ONE; 4 - rank]);
        shape
    };
    let shapes: Vec<Vec<Dim>> = types.iter().map(with_heads).collect();
    let (outer, length) = (&shapes[0][..2], &shapes[2][2]);
    let fits =
        |shape: &Vec<Dim>| shape.iter().zip(outer).all(|(own, all)| own == all || *own == Dim::ONE);
    let is_narrow = |shape: &Vec<Dim>| shape[3].as_const().is_some_and(|own| own <= MOST_FEATURES);
    let are_alike =
        shapes[1..3].iter().all(|shape| shape[..2] == *outer) && shapes.iter().all(fits);
    if !are_alike || !is_narrow(&shapes[0]) || !is_narrow(&shapes[2]) {
        return Ok(None);
    }
    let reshaped =
        operands.iter().zip(&shapes).map(|(&own, shape)| selection.builder().reshape(own, shape));
    let operands = reshaped.collect::<Result<Vec<_>, _>>()?;
    let values = source::sources(selection, operands[2], [0, 1, 2, 3]);
    let pair = source::sources(selection, operands[1], [0, 1, 3, 2])
        .into_iter()
        .find_map(|keys| Some((values.iter().find(|own| own.group == keys.group)?, keys)));
    let Some((values, keys)) = pair else { return Ok(None) };

    let (queries, target) = (&shapes[0][2], selection.target());
    let kernel = CachedAttention {
        scale: op.scale,
        zero_for_nan: op.zero_for_nan,
        length: length.clone(),
        group: keys.group,
        key_roles: keys.roles,
        value_roles: values.roles.clone(),
        lanes: target.lanes(),
        registers: target.registers() - i64::from(target.isa == Isa::Portable),
    };
    // Packing the keys is the quicker way for a sequence that attends to itself, or to a short one.
    let is_long = length.as_const().is_none_or(|length| length > few::PART);
    if keys.group == 1 && (queries == length || !is_long) {
        return Ok(None);
    }
    let (many, width) = (kernel.many(queries), kernel.width());
    let inputs = [operands[0], keys.node, values.node, operands[3]];
    let held = selection.builder().compose(&inputs, |builder, [queries, keys, values, bias]| {
        let bias = match operands.get(4) {
            Some(&keep) => builder.value(keep).select(bias, bias + op.masked_score),
            None => bias,
        };
        let across = match bias.dim(2) == Dim::ONE {
            true => bias.unsqueeze(4),
            false => panels::pack(bias.slice(2, 0, &many).move_axis(2, 3), width, 2),
        };
        let [first, end] = visible(bias, length);
        queries.apply_with(kernel, &[keys, values, bias, across, first, end]).merge_axes(2, 2)
    })?;
    let Some(held) = held else { return Ok(None) };
    match rank {
        4 => selection.restored(held, &[0, 2, 1, 3]).map(Some),
        _ => selection.builder().compose(&[held], |_, [held]| held.squeeze(2)),
    }
}

/// For each sequence and query, the first key that some head sees, and the one after the last.
fn visible<'f>(bias: Value<'f>, length: &Dim) -> [Value<'f>; 2] {
    let builder = bias.builder();
    let end = builder.dim(length).cast(DType::I32).reshape(&[Dim::ONE, Dim::ONE]);
    if bias.dim(3) == Dim::ONE {
        return [end.like(0.0).reshape(&end.shape()), end];
    }
    let is_hidden = bias.lt(bias.reduce(ReduceKind::Max, &[3], true) - HIDING);
    let key = builder.iota(length).cast(DType::I32);
    [
        is_hidden.select(end, key).reduce(ReduceKind::Min, &[1, 3], false),
        is_hidden.select(key.like(0.0), key + 1).reduce(ReduceKind::Max, &[1, 3], false),
    ]
}

attributes! {
    /// [`Attention`] as `(batch, query, head of the keys, head in its group, feature)`. The operands are the
    /// queries, the keys, the values, the bias, the same in panels of queries, and the two results of `visible`.
    pub struct CachedAttention = "kernel.cached_attention" {
        /// As in [`Attention`].
        scale: f64,
        /// As in [`Attention`].
        zero_for_nan: bool,
        /// The number of keys.
        length: Dim,
        /// As in [`source::Source`].
        group: i64,
        /// Its `roles` for the keys.
        key_roles: Vec<i64>,
        /// And for the values.
        value_roles: Vec<i64>,
        /// Of a vector.
        lanes: i64,
        /// Those that a tile can use.
        registers: i64,
    }
}

impl CachedAttention {
    /// The queries in a tile.
    fn width(&self) -> i64 {
        VECTORS * self.lanes
    }

    /// `queries` if they fill a good part of a tile, and otherwise 0.
    fn many(&self, queries: &Dim) -> Dim {
        queries.minimum(queries * queries.floor_div(self.lanes).minimum(1))
    }

    fn few(&self, queries: &Dim) -> Dim {
        let are_many = queries.floor_div(self.lanes).minimum(1);
        queries.minimum((Dim::ONE - are_many) * (self.lanes - 1))
    }
}

impl Operator for CachedAttention {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [queries, _, values, _, _, _, _] = solver.tensors()?;
        let [batch, heads, count] = [0, 1, 2].map(|axis| queries.shape[axis].clone());
        let features = values.shape[values.rank() - 1].clone();
        let shape = vec![batch, count, heads.floor_div(self.group), self.group.into(), features];
        Ok(queries.with_shape(shape).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let features = |own: &te::Tensor| own.shape()[own.rank() - 1].as_const().unwrap_or(0);
        let kernel = Kernel {
            op: self,
            queries: &operands[0],
            keys: Cache {
                tensor: &operands[1],
                roles: &self.key_roles,
                features: features(&operands[1]),
            },
            values: Cache {
                tensor: &operands[2],
                roles: &self.value_roles,
                features: features(&operands[2]),
            },
            bias: &operands[3],
            bias_panels: &operands[4],
            visible: [&operands[5], &operands[6]],
            shape: &results[0].shape,
        };
        let shapes = [results[0].shape.clone()].into_iter().chain(kernel.partial_shapes());
        let buffers: Vec<_> = shapes.map(|shape| (shape, DType::F32)).collect();
        let mut outputs = te::procedure("attention", &buffers, |nest, out| {
            if self.few(&kernel.shape[1]) != Dim::ZERO {
                kernel.few_queries(nest, &out[0], [&out[1], &out[2], &out[3]]);
            }
            if self.many(&kernel.shape[1]) != Dim::ZERO {
                kernel.many_queries(nest, &out[0]);
            }
        });
        outputs.truncate(1);
        Ok(outputs)
    }
}

/// Keys or values.
struct Cache<'a> {
    tensor: &'a te::Tensor,
    roles: &'a [i64],
    features: i64,
}

impl Cache<'_> {
    fn coordinates(&self, at: [&Index; 4]) -> Vec<Index> {
        let own = |&role: &i64| at.get(role as usize).map_or(Index::ZERO, |&own| own.clone());
        self.roles.iter().map(own).collect()
    }

    /// The element of a sequence, a head, a position and a feature.
    fn at(&self, at: [&Index; 4]) -> Expr {
        self.tensor.at(&self.coordinates(at))
    }

    /// Fetches the features of a position.
    fn prefetch(&self, nest: &mut Nest, [batch, head, position]: [&Index; 3]) {
        let line = CACHE_LINE as usize / self.tensor.dtype().size();
        for feature in (0..self.features).step_by(line) {
            nest.prefetch(self.tensor, &self.coordinates([batch, head, position, &feature.into()]));
        }
    }
}

/// The operands of a call, and what its two nests compute alike.
struct Kernel<'a> {
    op: &'a CachedAttention,
    queries: &'a te::Tensor,
    keys: Cache<'a>,
    values: Cache<'a>,
    bias: &'a te::Tensor,
    bias_panels: &'a te::Tensor,
    visible: [&'a te::Tensor; 2],
    shape: &'a [Dim],
}

fn scaled(value: Expr, factor: f64) -> Expr {
    if factor == 1.0 { value } else { value * factor }
}

/// What a running maximum starts as. It is finite, so that a hidden key's distance from it is not NaN.
fn lowest() -> Expr {
    Expr::constant(f32::MIN)
}

impl Kernel<'_> {
    /// The scale comes before the product if it shrinks, so nothing is larger than the scores are.
    fn scales(&self) -> [f64; 2] {
        if self.op.scale.abs() < 1.0 { [self.op.scale, 1.0] } else { [1.0, self.op.scale] }
    }

    fn query(&self, at: [&Index; 4]) -> Expr {
        scaled(self.queries.read(at), self.scales()[0])
    }

    fn logit(&self, score: Expr, bias: Expr) -> Expr {
        let sum = scaled(score, self.scales()[1]) + &bias;
        Expr::select(bias.compare(CompareOp::Le, -HIDING), bias, sum)
    }

    fn weight(&self, logit: Expr, greatest: Expr) -> Expr {
        weight(&(logit - greatest), &self.op.length)
    }

    fn result(&self, sum: Expr, total: Expr) -> Expr {
        let (zero, has_weights) = (sum.literal(0.0), total.compare(CompareOp::Gt, 0.0));
        match self.op.zero_for_nan {
            true => Expr::select(has_weights, sum / total, zero),
            false => Expr::guard(&[&self.op.length - 1], sum / total, zero),
        }
    }

    /// Whether some of `count` keys from `start` on are from `first` up to `end`.
    fn overlaps([first, end]: [Expr; 2], start: &Index, count: i64) -> Expr {
        let start = Expr::index(start);
        start.compare(CompareOp::Lt, end.cast(DType::I64))
            & (start + count).compare(CompareOp::Gt, first.cast(DType::I64))
    }
}
