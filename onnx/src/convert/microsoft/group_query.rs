//! `GroupQueryAttention`: a decoder's attention together with its key/value cache.

use crate::convert::attention::{Weighing, add_bias, from_heads, mask_bias, rotate, to_heads};
use crate::converter::prelude::*;
use crate::shared::axes::parts;

/// The query, the key and the value, as heads.
fn heads<'f>(n: &Node<'f>) -> Result<[Value<'f>; 3], Fault> {
    let (own, shared) =
        (n.required("num_heads", Node::count)?, n.required("kv_num_heads", Node::count)?);
    let Some(key) = n.optional(1) else {
        let counts = [own, shared, shared].map(Dim::from);
        let all = parts(to_heads(n.input(0), own + 2 * shared), 1, &counts);
        return Ok([all[0], all[1], all[2]]);
    };
    let query = to_heads(n.input(0), own);
    // A layer that reads another's cache adds nothing to it.
    let steps = if key.dim(1) == Dim::ZERO { Dim::ZERO } else { query.dim(2) };
    let [key, value] = [key, n.input(2)]
        .map(|new| to_heads(new.split_axis(1, std::slice::from_ref(&steps)), shared));
    Ok([query, key, value])
}

/// A cache of `capacity` positions: those of `past` before `start`, then `new`, then zeros.
fn updated_cache<'f>(
    past: Option<Value<'f>>,
    new: Value<'f>,
    start: Value<'f>,
    capacity: &Dim,
) -> Value<'f> {
    let past = past.unwrap_or_else(|| new.slice(2, 0, 0));
    let update = ops::UpdateCache { length: capacity.clone(), axis: 2 };
    past.apply_with(update, &[new, start.unsqueeze(2).unsqueeze(3)])
}

fn group_query_attention<'f>(n: &Node<'f>) -> Many<'f> {
    require!(!n.flag("sliding_window_cache"), "sliding_window_cache is not supported");
    require!(!n.flag("kv_cache_bit_width"), "a quantised cache is not supported");
    ["k_quant_type", "v_quant_type"].into_iter().for_each(|name| n.choice(name, &[("NONE", ())]));
    let [mut query, mut key, value] = heads(n)?;
    let (steps, total, dtype) = (query.dim(2), n.input(6).to_dim(), query.dtype());
    let is_prompt = n.builder.dim(&total).eq(&steps);
    let cached = n.optional(3).map_or(Dim::ZERO, |past| past.dim(2));
    let capacity = total.maximum(&cached);

    let per_sample = [query.dim(0), Dim::ONE];
    let longest = capacity.minimum(&cached + key.dim(2));
    let lengths = n.below("seqlens_k", n.input(5), &longest).reshape(&per_sample) + 1;
    let start = match n.optional(16) {
        Some(counts) => {
            lengths - n.below("query_seqlens", counts, &(&steps + 1)).reshape(&per_sample)
        }
        // The sequences of a first prompt are padded at their ends, and all start at position 0.
        None => is_prompt.select((lengths - &steps).maximum(0), lengths - &steps),
    };
    let start = n.below("the past length that seqlens_k gives", start, &(cached + 1));
    let positions = start + n.builder.iota(&steps);
    if n.flag("do_rotary") {
        let turned_at = n.optional(9).map_or(positions, |given| match n.optional(16) {
            Some(_) => given,
            None => is_prompt.select(given.flatten().pick(0, 0) + positions, given),
        });
        let [cos, sin] = [7, 8].map(|table| n.input(table).rows_at(turned_at));
        query = rotate(query.widen(), cos, sin, n.flag("rotary_interleaved"));
        if key.dim(2) != Dim::ZERO {
            key = rotate(key, cos, sin, n.flag("rotary_interleaved"));
        }
    } else {
        (7..=9).for_each(|unused| drop(n.item(unused)));
    }
    let new_at = if key.dim(2) == Dim::ZERO { lengths } else { start };
    let [key, value] = [(3, key), (4, value)]
        .map(|(past, new)| updated_cache(n.optional(past), new, new_at, &capacity));

    let (place, own) = (n.builder.iota(&capacity), positions.unsqueeze(1).unsqueeze(3));
    let mut is_allowed = place.lt(lengths.along(0, 4));
    if n.int("causal") != Some(0) {
        is_allowed = is_allowed & place.le(own);
    }
    let window = n.int("local_window_size").filter(|&window| window >= 0);
    if let Some(window) = window {
        require!(n.int("causal") != Some(0), "local_window_size needs causal attention");
        is_allowed = is_allowed & place.gt(own - window);
    }
    let mut bias = n.optional(10).map(|bias| bias.widen().pad(3, 0, &capacity - bias.dim(3), 0.0));
    add_bias(&mut bias, mask_bias(is_allowed, query, f64::NEG_INFINITY));
    let sink = n.optional(11).or((n.int("smooth_softmax") == Some(1)).then(|| query.like(0.0)));
    let (mut result, [.., scores, weights]) =
        Weighing { bias, sink, ..Weighing::of(n) }.attend(query, key, value);
    if let Some(window) = window {
        // The window of a query in the padding may hold no key at all.
        result = (own - window).lt(own.minimum(lengths.along(0, 4) - 1)).select(result, 0.0);
    }
    let scores = match n.int("qk_output").unwrap_or(0) {
        0 => None,
        1 => Some(is_allowed.select(scores, 0.0)),
        2 => Some(weights),
        other => return Err(Fault::Here(format!("qk_output cannot be {other}"))),
    };
    let scores = scores.map(|scores| scores.slice(3, 0, total).cast(dtype));
    Ok([from_heads(result).cast(dtype), key, value].into_iter().chain(scores).collect())
}

/// The epsilons concern only the weights of a normalisation, which are refused as inputs.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("GroupQueryAttention", 1, "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type", group_query_attention),
];
