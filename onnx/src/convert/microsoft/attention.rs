//! The attention operators of encoders and decoders.

use super::rotary::by_position;
use crate::convert::attention::{Weighing, add_bias, after_past, from_heads, mask_bias, to_heads};
use crate::converter::prelude::*;
use crate::shared::arithmetic::{biased, wide_product};
use crate::shared::axes::parts;

/// The results of a node that has worked on `float16` as `float32`, in its own type.
pub(super) fn rounded(results: Vec<Value<'_>>, dtype: DType) -> Vec<Value<'_>> {
    results.into_iter().map(|result| result.cast(dtype)).collect()
}

/// Which keys a mask allows. It holds lengths, ends and then starts, or a flag for each key.
fn allowed_keys<'f>(mask: Value<'f>, batch: &Dim, keys: &Dim) -> One<'f> {
    let key = mask.builder().iota(keys);
    let bounds = |first: &Dim| {
        let clipped = ops::Take { axis: Some(0), ..ops::Take::new() };
        mask.apply_with(clipped, &[mask.builder().iota(batch) + first]).cast(DType::I64).along(0, 4)
    };
    Ok(match mask.rank() {
        1 if mask.dim(0) == *batch => key.lt(bounds(&Dim::ZERO)),
        1 => {
            let has_starts = mask.builder().dim(&mask.dim(0)).eq(&(batch * 2));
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
        let own = n.builder.iota(&queries).unsqueeze(1);
        let mut is_earlier = n.builder.iota(&keys).le(own + &past_length);
        if keys != &queries + past_length {
            // ONNX Runtime hides nothing from the last query, which matters if there are more keys.
            is_earlier = is_earlier | own.eq(&(queries - 1));
        }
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
    require!(!n.flag("past_present_share_buffer"), "past_present_share_buffer is not supported");
    let heads = n.required("num_heads", Node::count)?;
    let stated = n
        .ints("qkv_hidden_sizes")
        .map(|widths| widths.into_iter().map(Dim::from).collect::<Vec<_>>());
    let widths = stated.unwrap_or(vec![n.input(1).dim(1).floor_div(3); 3]);
    require!(widths.len() == 3, "qkv_hidden_sizes must have three values");
    let [query, key, value] = [0, 1, 2].map(|nth| to_heads(project(nth, &widths), heads));
    let past_length = past.map_or(Dim::ZERO, |past| past.dim(3));
    let [query, key] = [query, key]
        .map(|own| if n.flag("do_rotary") { by_position(n, own, &past_length) } else { own });
    let [key, value] = [(key, 0), (value, 1)]
        .map(|(new, nth)| after_past(past.map(|past| past.widen().pick(0, nth)), new));
    let result = masked_attention(n, [query, key, value], past_length, mask, bias)?;
    Ok([result].into_iter().chain(n.wants(1).then(|| n.builder.stack(&[key, value], 0))).collect())
}

fn attention<'f>(n: &Node<'f>) -> Many<'f> {
    let project = |nth: usize, widths: &[Dim]| {
        biased(
            wide_product(n.input(0), parts(n.input(1), 1, widths)[nth], [false; 2]),
            n.optional(2).map(|bias| parts(bias, 0, widths)[nth]),
        )
    };
    let results = self_attention(n, project, n.optional(3), n.optional(4), n.optional(5))?;
    Ok(rounded(results, n.input(0).dtype()))
}

/// A buffer with `new` written after the positions that are `used`, and what each sequence attends to. In a
/// beam search, each of its earlier positions may be another beam's.
fn in_shared_buffer<'f>(
    n: &Node<'f>,
    buffer: Value<'f>,
    new: Value<'f>,
    used: &Dim,
) -> [Value<'f>; 2] {
    let (buffer, end) = (buffer.widen(), used + new.dim(2));
    let mut past = buffer.slice(2, 0, used);
    let present = n.builder.concatenate(&[past, new, buffer.slice(2, &end, buffer.dim(2))], 2);
    if let Some(beams) = n.optional(9) {
        let count = beams.dim(1);
        let first = (n.builder.iota(&beams.dim(0)) * &count).along(0, 3);
        let sources = (n.below("cache_indirection", beams.slice(2, 0, used), &count) + first)
            .merge_axes(0, 2);
        past = past.gather(sources.unsqueeze(1).unsqueeze(3).broadcast_to(&past.shape()), 0);
    }
    [present, after_past(Some(past), new)]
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
        already if already.rank() == 4 => already.widen(),
        packed => to_heads(biased(packed, biases.as_ref().map(|biases| biases[nth])), heads),
    });
    if let Some(used) = n.optional(8) {
        let used = n.below(
            "past_sequence_length",
            used.reshape(&[]),
            &(n.input(6).dim(2) - key.dim(2) + 1),
        );
        let past_length = used.to_dim();
        let [keys, values] = [(6, key), (7, value)]
            .map(|(past, new)| in_shared_buffer(n, n.input(past), new, &past_length));
        let all = [query, keys[1], values[1]];
        let result = masked_attention(n, all, past_length, n.optional(4), n.optional(5))?;
        return Ok(rounded(vec![result, keys[0], values[0]], first.dtype()));
    }
    let [key, value] = [(6, key), (7, value)]
        .map(|(past, new)| after_past(n.optional(past).map(Value::widen), new));
    let past_length = n.optional(6).map_or(Dim::ZERO, |past| past.dim(2));
    let result =
        masked_attention(n, [query, key, value], past_length, n.optional(4), n.optional(5))?;
    Ok(rounded(vec![result, key, value], first.dtype()))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("Attention", 1, "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale unidirectional", attention),
    many("MultiHeadAttention", 1, "mask_filter_value num_heads scale unidirectional", multi_head_attention),
];
