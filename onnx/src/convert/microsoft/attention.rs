//! The attention operators of encoders and decoders.

use crate::convert::attention::{
    Weighing, add_bias, after_past, from_heads, mask_bias, rotate, to_heads,
};
use crate::convert::index::rows_at;
use crate::convert::linear::biased;
use crate::convert::prelude::*;
use crate::convert::slice::parts;

/// Which keys a mask allows. It holds lengths, ends and then starts, or a flag for each key.
fn allowed_keys<'f>(mask: Value<'f>, batch: &Dim, keys: &Dim) -> One<'f> {
    let key = mask.formula().iota(keys);
    let bounds = |first: &Dim| {
        let clipped = ops::Take { axis: Some(0), ..ops::Take::new() };
        mask.apply_with(clipped, &[mask.formula().iota(batch) + first]).cast(DType::I64).along(0, 4)
    };
    Ok(match mask.rank() {
        1 if mask.dim(0) == *batch => key.lt(bounds(&Dim::ZERO)),
        1 => {
            let has_starts = mask.formula().dim(&mask.dim(0)).eq(&(batch * 2));
            key.lt(bounds(&Dim::ZERO)) & key.ge(has_starts.select(bounds(batch), 0))
        }
        2 => mask.gt(0).unsqueeze(1).unsqueeze(1),
        3 => mask.gt(0).unsqueeze(1),
        _ => return Err(Fault::Here(format!("a mask of type {} is not supported", mask.ty()))),
    })
}

/// Attention with a padding mask, a further bias, and the causal mask if `unidirectional` is set.
fn masked_attention<'f>(
    n: &Node<'f>,
    [query, key, value]: [Value<'f>; 3],
    past_length: Dim,
    mask: Option<Value<'f>>,
    mut bias: Option<Value<'f>>,
) -> One<'f> {
    let (queries, keys) = (query.dim(2), key.dim(2));
    if let Some(mask) = mask {
        let filler = n.float_or("mask_filter_value", -10000.0);
        add_bias(&mut bias, mask_bias(allowed_keys(mask, &query.dim(0), &keys)?, query, filler));
    }
    if n.flag("unidirectional") {
        let is_earlier =
            n.formula.iota(&keys).le(n.formula.iota(&queries).unsqueeze(1) + &past_length);
        add_bias(&mut bias, mask_bias(is_earlier, query, f64::NEG_INFINITY));
    }
    Ok(from_heads(Weighing { bias, ..Weighing::of(n) }.attend(query, key, value).0))
}

/// The self-attention of a projection that holds queries, keys and values side by side.
pub(super) fn self_attention<'f>(
    n: &Node<'f>,
    project: impl Fn(usize, &[Dim]) -> Value<'f>,
    mask: Option<Value<'f>>,
    past: Option<Value<'f>>,
    bias: Option<Value<'f>>,
) -> Many<'f> {
    require!(
        !n.flag("do_rotary") && !n.flag("past_present_share_buffer"),
        "do_rotary and past_present_share_buffer are not supported"
    );
    let heads = n.required("num_heads", Node::count)?;
    let stated = n
        .ints("qkv_hidden_sizes")
        .map(|widths| widths.into_iter().map(Dim::from).collect::<Vec<_>>());
    let widths = stated.unwrap_or(vec![n.input(1).dim(1).floor_div(3); 3]);
    require!(widths.len() == 3, "qkv_hidden_sizes must have three values");
    let [query, key, value] = [0, 1, 2].map(|nth| to_heads(project(nth, &widths), heads));
    let [key, value] = [(key, 0), (value, 1)]
        .map(|(new, nth)| after_past(past.map(|past| past.pick(0, nth)), new));
    let result = masked_attention(
        n,
        [query, key, value],
        past.map_or(Dim::ZERO, |past| past.dim(3)),
        mask,
        bias,
    )?;
    Ok([result].into_iter().chain(n.wants(1).then(|| n.formula.stack(&[key, value], 0))).collect())
}

fn attention<'f>(n: &Node<'f>) -> Many<'f> {
    let project = |nth: usize, widths: &[Dim]| {
        biased(
            n.input(0).matmul(parts(n.input(1), 1, widths)[nth]),
            n.optional(2).map(|bias| parts(bias, 0, widths)[nth]),
        )
    };
    self_attention(n, project, n.optional(3), n.optional(4), n.optional(5))
}

fn multi_head_attention<'f>(n: &Node<'f>) -> Many<'f> {
    let (heads, first) = (n.required("num_heads", Node::count)?, n.input(0));
    let unpack = |packed: Value<'f>, nth: usize| packed.pick(3, nth).merge_axes(2, 2);
    let operands = match n.optional(1) {
        None => [0, 1, 2].map(|nth| unpack(first, nth)),
        Some(packed) if packed.rank() == 5 => [first, unpack(packed, 0), unpack(packed, 1)],
        Some(key) => [first, key, n.input(2)],
    };
    // Keys and values that arrive as heads have had their bias added already.
    let widths = operands
        .map(|operand| if operand.rank() == 4 { operand.dim(3) * heads } else { operand.dim(2) });
    let biases = n.optional(3).map(|bias| parts(bias, 0, &widths));
    let [query, key, value] = [0, 1, 2].map(|nth| match operands[nth] {
        already if already.rank() == 4 => already,
        packed => to_heads(biased(packed, biases.as_ref().map(|biases| biases[nth])), heads),
    });
    let (key, value) = (after_past(n.optional(6), key), after_past(n.optional(7), value));
    let past_length = n.optional(6).map_or(Dim::ZERO, |past| past.dim(2));
    Ok(vec![
        masked_attention(n, [query, key, value], past_length, n.optional(4), n.optional(5))?,
        key,
        value,
    ])
}

/// Turns heads by the rows at `positions` of the tables of cosines and sines in two inputs.
fn rotate_at<'f>(
    n: &Node<'f>,
    heads: Value<'f>,
    positions: Value<'f>,
    first_table: usize,
    interleaved: bool,
) -> Value<'f> {
    let [cos, sin] = [first_table, first_table + 1].map(|input| rows_at(n.input(input), positions));
    rotate(heads, cos, sin, interleaved)
}

fn rotary_embedding<'f>(n: &Node<'f>) -> One<'f> {
    let [x, positions] = n.inputs();
    require!(
        !n.flag("is_packed_batching") && n.float_or("scale", 1.0) == 1.0,
        "is_packed_batching and scale are not supported"
    );
    let stated = n.int("num_heads").filter(|&heads| heads > 0 && n.flag("rotary_embedding_dim"));
    let count = || stated.map_or(x.dim(2).floor_div((n.input(2).dim(1) * 2).maximum(1)), Dim::from);
    let heads = if x.rank() == 3 { to_heads(x, count()) } else { x };
    // A single position is that of the first token.
    let positions = if positions.rank() < 2 {
        (positions.reshape(&[]) + n.formula.iota(&heads.dim(2))).unsqueeze(0)
    } else {
        positions
    };
    let turned = rotate_at(n, heads, positions, 2, n.flag("interleaved"));
    Ok(if x.rank() == 3 { from_heads(turned) } else { turned })
}

/// A cache of `capacity` positions: those of `past` before `start`, then `new`, then zeros.
fn updated_cache<'f>(
    past: Option<Value<'f>>,
    new: Value<'f>,
    start: Value<'f>,
    capacity: &Dim,
) -> Value<'f> {
    let offset = new.formula().iota(capacity) - start;
    let rows = ops::Take { batch_dims: 1, axis: Some(2), mode: ops::IndexMode::Clip };
    let (moved, offset) = (new.apply_with(rows, &[offset]), offset.unsqueeze(1).unsqueeze(3));
    let earlier = past.map_or(new.like(0.0), |past| past.pad(2, 0, capacity - past.dim(2), 0.0));
    offset.lt(0).select(earlier, offset.lt(&new.dim(2)).select(moved, 0.0))
}

fn group_query_attention<'f>(n: &Node<'f>) -> Many<'f> {
    let (heads, shared_heads) =
        (n.required("num_heads", Node::count)?, n.required("kv_num_heads", Node::count)?);
    require!(
        !n.flag("qk_output") && !n.flag("sliding_window_cache"),
        "qk_output and sliding_window_cache are not supported"
    );
    ["k_quant_type", "v_quant_type"].into_iter().for_each(|name| n.choice(name, &[("NONE", ())]));
    let [mut query, mut key, value] = match n.optional(1) {
        Some(key) => [
            to_heads(n.input(0), heads),
            to_heads(key, shared_heads),
            to_heads(n.input(2), shared_heads),
        ],
        None => {
            let all = parts(
                to_heads(n.input(0), heads + 2 * shared_heads),
                1,
                &[heads, shared_heads, shared_heads].map(Dim::from),
            );
            [all[0], all[1], all[2]]
        }
    };
    let (steps, total) = (query.dim(2), n.input(6).to_dim());
    // The sequences of a first prompt are padded at their ends, and all start at position 0.
    let lengths = n.input(5).cast(DType::I64).reshape(&[query.dim(0), Dim::ONE]) + 1;
    let start = (lengths - &steps).maximum(0);
    let positions = start + n.formula.iota(&steps);
    if n.flag("do_rotary") {
        let turned_at = n.optional(9).map_or(positions, |given| {
            n.formula.dim(&total).eq(&steps).select(given.flatten().pick(0, 0) + positions, given)
        });
        [query, key] = [query, key]
            .map(|heads| rotate_at(n, heads, turned_at, 7, n.flag("rotary_interleaved")));
    } else {
        (7..=9).for_each(|unused| drop(n.item(unused)));
    }
    let capacity = n.optional(3).map_or(total.clone(), |past| total.maximum(past.dim(2)));
    let [key, value] = [(3, key), (4, value)]
        .map(|(past, new)| updated_cache(n.optional(past), new, start, &capacity));

    let (place, own) = (n.formula.iota(&capacity), positions.unsqueeze(1).unsqueeze(3));
    let mut is_allowed = place.lt(lengths.along(0, 4));
    if n.int("causal") != Some(0) {
        is_allowed = is_allowed & place.le(own);
    }
    if let Some(window) = n.int("local_window_size").filter(|&window| window > 0) {
        is_allowed = is_allowed & place.gt(own.minimum(lengths.along(0, 4) - 1) - window);
    }
    let mut bias = n.optional(10).map(|bias| bias.widen().pad(3, 0, &capacity - bias.dim(3), 0.0));
    add_bias(&mut bias, mask_bias(is_allowed, query, f64::NEG_INFINITY));
    let sink = n.optional(11).or((n.int("smooth_softmax") == Some(1)).then(|| query.like(0.0)));
    Ok(vec![
        from_heads(Weighing { bias, sink, ..Weighing::of(n) }.attend(query, key, value).0),
        key,
        value,
    ])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("Attention", 1, "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale unidirectional", attention),
    many("GroupQueryAttention", 1, "causal do_rotary k_quant_type kv_num_heads local_window_size num_heads qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type", group_query_attention),
    many("MultiHeadAttention", 1, "mask_filter_value num_heads scale unidirectional", multi_head_attention),
    one("RotaryEmbedding", 1, "interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotary_embedding),
];
