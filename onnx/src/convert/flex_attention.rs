//! Attention whose scores and weights pass through graphs of the model's own.

use crate::converter::prelude::*;
use crate::shared::activations::softmax;
use crate::shared::subgraphs::{subgraph, tensors};

/// What the graph in an attribute makes of `x`, if there is one.
fn modified<'f>(n: &Node<'f>, name: &str, x: Value<'f>) -> One<'f> {
    if n.graph(name).is_none() {
        return Ok(x);
    }
    match tensors(n, subgraph(n, name, vec![x.into()], None)?)?[..] {
        [result] if result.dtype() == x.dtype() && result.rank() == 4 => {
            Ok(result.reshape(&x.shape()))
        }
        _ => Err(Fault::Here(format!("its {name} must give one tensor of type {}", x.ty()))),
    }
}

fn flex_attention<'f>(n: &Node<'f>) -> One<'f> {
    let [query, key, value] = n.inputs();
    let [_, heads, _, features] = query.dims();
    let shared = |each: Value<'f>| each.widen().repeat(1, heads.floor_div(each.dim(1).maximum(1)));
    let products = query.widen().matmul_transposed(shared(key));
    let scale = n
        .float("scale")
        .map_or_else(|| 1.0 / (products.like(1.0) * &features).sqrt(), |own| products.like(own));
    let precision = n.dtype("softmax_precision").unwrap_or(products.dtype());
    let scores = modified(n, "score_mod", (products * scale).cast(precision))?;
    let weights = modified(n, "prob_mod", softmax(scores, 3))?;
    Ok(weights.cast(products.dtype()).matmul(shared(value)).cast(query.dtype()))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("FlexAttention", 1, "prob_mod scale score_mod softmax_precision", flex_attention),
];
