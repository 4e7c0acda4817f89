//! The attention operators of encoders and decoders.

use crate::convert::attention::{
    Weighing, add_bias, after_past, from_heads, mask_bias, rotate, to_heads,
};
use crate::converter::prelude::*;
use crate::shared::arithmetic::{biased, wide_product};
use crate::shared::axes::{parts, rows_at};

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
        .map(|(new, nth)| after_past(past.map(|past| past.widen().pick(0, nth)), new));
    let result = masked_attention(
        n,
        [query, key, value],
        past.map_or(Dim::ZERO, |past| past.dim(3)),
        mask,
        bias,
    )?;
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
    let [key, value] = [(6, key), (7, value)]
        .map(|(past, new)| after_past(n.optional(past).map(Value::widen), new));
    let past_length = n.optional(6).map_or(Dim::ZERO, |past| past.dim(2));
    let result =
        masked_attention(n, [query, key, value], past_length, n.optional(4), n.optional(5))?;
    Ok(rounded(vec![result, key, value], first.dtype()))
}

fn rotary_embedding<'f>(n: &Node<'f>) -> One<'f> {
    let [x, positions] = n.inputs();
    require!(n.float_or("scale", 1.0) == 1.0, "scale is not supported");
    let stated = n.int("num_heads").filter(|&heads| heads > 0 && n.flag("rotary_embedding_dim"));
    let count = || stated.map_or(x.dim(2).floor_div((n.input(2).dim(1) * 2).maximum(1)), Dim::from);
    let heads = if x.rank() == 3 { to_heads(x, count()) } else { x };
    // A single position is that of the first token.
    let positions = if positions.rank() < 2 {
        (positions.reshape(&[]) + n.builder.iota(&heads.dim(2))).unsqueeze(0)
    } else {
        positions
    };
    let turned_features = n.int("rotary_embedding_dim").filter(|&features| features > 0);
    let [cos, sin] = [2, 3].map(|table| {
        let rows = rows_at(n.input(table), positions);
        turned_features.map_or(rows, |features| rows.slice(-1, 0, features / 2))
    });
    let turned = rotate(heads, cos, sin, n.flag("interleaved"));
    Ok(if x.rank() == 3 { from_heads(turned) } else { turned })
}

/// `is_packed_batching` only lifts a check of the length, which is not made here.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("Attention", 1, "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale unidirectional", attention),
    many("MultiHeadAttention", 1, "mask_filter_value num_heads scale unidirectional", multi_head_attention),
    one("RotaryEmbedding", 1, "interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotary_embedding),
];
