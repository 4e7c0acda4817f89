//! The layers of language models that carry a state of fixed size.

use crate::convert::attention::linear_attention;
use crate::convert::window::causal_conv;
use crate::converter::prelude::*;

fn without_window(n: &Node) -> Result<(), TypeError> {
    require!(!n.flag("state_window"), "state_window is not supported");
    Ok(())
}

fn convolution<'f>(n: &Node<'f>) -> Many<'f> {
    without_window(n)?;
    require!(n.int("ndim").unwrap_or(1) == 1, "only an ndim of 1 is supported");
    let (x, past) = (n.input(0), n.optional(3));
    if !n.flag("channels_last") {
        return causal_conv(n, x, past);
    }
    let channels_first =
        |own: Value<'f>| own.merge_axes(2, own.rank().saturating_sub(2)).move_axis(1, 2);
    let results = causal_conv(n, channels_first(x), past.map(channels_first))?;
    Ok(results.into_iter().map(|own| own.move_axis(2, 1).split_axis(2, &x.dims_from(2))).collect())
}

fn attention<'f>(n: &Node<'f>) -> Many<'f> {
    without_window(n)?;
    linear_attention(n)
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("CausalConvWithState", 1, "activation channels_last dilation ndim state_window", convolution),
    many("LinearAttention", 1, "chunk_size kv_num_heads q_num_heads scale state_window update_rule", attention),
];
