//! Rotary position embeddings.

use crate::convert::attention::{from_heads, rotate, to_heads};
use crate::converter::prelude::*;

/// The base of the angles that `Attention` works out itself.
const BASE: f64 = 10_000.0;

/// The first input turned by the angles whose cosines or sines `chosen` takes from a table, given the heads.
fn turned<'f>(n: &Node<'f>, chosen: impl Fn(Value<'f>, Value<'f>) -> One<'f>) -> One<'f> {
    let x = n.input(0);
    let features = n.int("rotary_embedding_dim").filter(|&features| features > 0);
    let stated = n
        .int("num_heads")
        .filter(|&heads| heads > 0 && (features.is_some() || n.ints("mrope_section").is_some()));
    let count = || stated.map_or(x.dim(2).floor_div((n.input(2).dim(1) * 2).maximum(1)), Dim::from);
    let heads = if x.rank() == 3 { to_heads(x, count()) } else { x };
    let [cos, sin] = [2, 3].map(|input| {
        let table = n.input(input);
        chosen(features.map_or(table, |features| table.slice(-1, 0, features / 2)), heads)
    });
    let turned = rotate(heads, cos?, sin?, n.flag("interleaved"));
    Ok(if x.rank() == 3 { from_heads(turned) } else { turned })
}

fn rotary_embedding<'f>(n: &Node<'f>) -> One<'f> {
    require!(n.float_or("scale", 1.0) == 1.0, "scale is not supported");
    turned(n, |table, heads| {
        // A single position is that of the first token.
        let positions = match n.input(1) {
            first if first.rank() < 2 => {
                (first.reshape(&[]) + n.builder.iota(&heads.dim(2))).unsqueeze(0)
            }
            positions => positions,
        };
        Ok(table.rows_at(positions))
    })
}

/// Each pair of features is turned by one of a token's three positions: in time, in height or in width.
fn multimodal_embedding<'f>(n: &Node<'f>) -> One<'f> {
    let sections = n.required("mrope_section", Node::ints)?;
    let (&[time, height, width], layout) = (&sections[..], n.int("mrope_layout").unwrap_or(0))
    else {
        return Err(Fault::Here("mrope_section must have three values".to_owned()));
    };
    require!([0, 1].contains(&layout), "mrope_layout must be 0 or 1");
    turned(n, |table, _| {
        let pairs =
            sections.iter().try_fold(0i64, |sum, &own| sum.checked_add(own).filter(|_| own >= 0));
        require!(
            pairs.map(Dim::from) == Some(table.dim(1)),
            "mrope_section must add up to {}",
            table.dim(1)
        );
        let pair = n.builder.iota(&table.dim(1));
        let [by_height, by_width] = match layout {
            0 => [pair.ge(time), pair.ge(time + height)],
            _ => [(1, height), (2, width)]
                .map(|(offset, count)| (pair % 3).eq(offset) & pair.lt(3 * count)),
        };
        let [time, height, width] =
            [0, 1, 2].map(|stream| table.rows_at(n.input(1).pick(0, stream)).widen());
        Ok(by_width.select(width, by_height.select(height, time)) * n.float_or("scale", 1.0))
    })
}

/// `heads` turned as `Attention` does with `do_rotary`. Their first position is `first`.
pub(super) fn by_position<'f>(n: &Node<'f>, heads: Value<'f>, first: &Dim) -> Value<'f> {
    let features =
        n.int("rotary_embedding_dim").filter(|&own| own > 0).map_or(heads.dim(3), Dim::from);
    let pairs = n.builder.iota(&features.floor_div(2)).cast(DType::F32);
    let periods = (pairs * 2.0 / &features * BASE.ln()).exp();
    let angles = ((n.builder.iota(&heads.dim(2)) + first).cast(DType::F32).unsqueeze(1) / periods)
        .unsqueeze(0);
    rotate(heads, angles.cos(), angles.sin(), false)
}

/// `is_packed_batching` only lifts a check of the length, which is not made here.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("MRotaryEmbedding", 1, "interleaved is_packed_batching mrope_layout mrope_section num_heads rotary_embedding_dim scale", multimodal_embedding),
    one("RotaryEmbedding", 1, "interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotary_embedding),
];
