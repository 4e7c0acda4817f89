//! Mixtures of experts. Each token reads the weights of its own experts alone.

use crate::convert::packing::bit_fields;
use crate::converter::prelude::*;
use crate::shared::activations::{relu, softmax, swish};
use crate::shared::arithmetic::biased;

#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Relu,
    SquaredRelu,
    Gelu,
    Silu,
    Identity,
    SwiGlu,
    GeGlu,
}

/// Rows times the matrix of each one's expert in the layer of this number, if the node has that layer.
type Layer<'a, 'f> = &'a dyn Fn(usize, Value<'f>, Value<'f>) -> Result<Option<Value<'f>>, Fault>;

fn gelu(x: Value<'_>) -> Value<'_> {
    x.unary(ops::UnaryKind::GeluTanh)
}

/// The activation of the first layer's result, with the third's if there is one.
fn activated<'f>(n: &Node<'f>, first: Value<'f>, third: Option<Value<'f>>) -> One<'f> {
    use Activation::*;
    let names = [
        ("relu", Relu),
        ("relu2", SquaredRelu),
        ("gelu", Gelu),
        ("silu", Silu),
        ("identity", Identity),
        ("swiglu", SwiGlu),
        ("geglu", GeGlu),
    ];
    let (kind, half) = (n.choice("activation_type", &names), first.dim(1).floor_div(2));
    let halves = |shape: [Dim; 2], axis: usize| {
        [0, 1].map(|own| first.split_axis(1, &shape).pick(axis, own))
    };
    let (gate, linear) = match (n.int("swiglu_fusion").unwrap_or(0), third) {
        _ if ![SwiGlu, GeGlu].contains(&kind) => (first, third),
        (0, Some(_)) => (first, third),
        (fusion @ (1 | 2), None) => {
            let [gate, linear] =
                if fusion == 1 { halves([half, 2.into()], 2) } else { halves([2.into(), half], 1) };
            (gate, Some(linear))
        }
        _ => {
            return Err(Fault::Here(
                "a gated activation needs either swiglu_fusion of 1 or 2, or a third layer"
                    .to_owned(),
            ));
        }
    };
    let gate = match kind {
        Relu => relu(gate),
        SquaredRelu => relu(gate) * relu(gate),
        Gelu | GeGlu => gelu(gate),
        Silu => swish(gate, 1.0),
        Identity => gate,
        SwiGlu => {
            let (limit, alpha) =
                (n.float_or("swiglu_limit", f32::INFINITY), n.float_or("activation_alpha", 1.0));
            let gate = match n.flag("swiglu_limit_after_activation") {
                true => swish(gate, alpha).minimum(limit),
                false => swish(gate.minimum(limit), alpha),
            };
            let beta = n.float_or("activation_beta", 0.0);
            return Ok(linear.map_or(gate, |linear| gate * (linear.clip(-limit, limit) + beta)));
        }
    };
    Ok(linear.map_or(gate, |linear| gate * linear))
}

/// `shares` are what the chosen experts' results count for, if not their probabilities.
fn mixture<'f>(
    n: &Node<'f>,
    shares: Option<Value<'f>>,
    normalizes: bool,
    layer: Layer<'_, 'f>,
) -> One<'f> {
    require!(!n.flag("use_sparse_mixer"), "use_sparse_mixer is not supported");
    let (x, count) = (n.input(0), Dim::from(n.count("k").unwrap_or(1)));
    let tokens = x.widen().merge_axes(0, x.rank().saturating_sub(1));
    let logits = n.input(1).widen();
    let logits = logits.reshape(&[tokens.dim(0), logits.dim(-1)]);
    let experts = logits.apply(ops::Sort::positions(1, false)).slice(1, 0, &count);
    let shares = shares.map_or_else(|| softmax(logits, 1), Value::widen).gather(experts, 1);
    let shares =
        if normalizes { shares / shares.reduce(ops::ReduceKind::Sum, &[1], true) } else { shares };

    let (rows, experts) = (tokens.repeat(0, &count), experts.flatten());
    let required = |number, x| {
        layer(number, x, experts)?
            .ok_or(Fault::Here(format!("the weights of layer {} are absent", number + 1)))
    };
    let hidden = activated(n, required(0, rows)?, layer(2, rows, experts)?)?;
    let results = required(1, hidden)?.split_axis(0, &shares.shape()) * shares.unsqueeze(2);
    Ok(results.reduce(ops::ReduceKind::Sum, &[1], false).reshape(&x.shape()).cast(x.dtype()))
}

fn with_bias<'f>(product: Value<'f>, bias: Option<Value<'f>>, experts: Value<'f>) -> Value<'f> {
    biased(product, bias.map(|bias| bias.rows_at(experts)))
}

fn experts<'f>(n: &Node<'f>) -> One<'f> {
    mixture(n, None, n.flag("normalize_routing_weights"), &|number, x, experts| {
        let product = |weights| x.apply_with(ops::RoutedDense::new(), &[experts, weights]);
        Ok(n.optional(2 + 2 * number)
            .map(|own| with_bias(product(own), n.optional(3 + 2 * number), experts)))
    })
}

fn quantized_experts<'f>(n: &Node<'f>) -> One<'f> {
    n.choice("quant_type", &[("int", ())]);
    require!(n.int("weights_prepacked") != Some(1), "prepacked weights are not supported");
    let (shares, normalizes) = (n.optional(14), n.flag("normalize_routing_weights"));
    mixture(n, shares, normalizes || shares.is_none(), &|number, x, experts| {
        let Some(codes) = n.optional(2 + 3 * number) else { return Ok(None) };
        let own = n.int(&format!("fc{}_expert_weight_bits", number + 1));
        let bits = own.or(n.int("expert_weight_bits")).unwrap_or(4);
        require!([2, 4, 8].contains(&bits), "only 2, 4 and 8 bits are supported, not {bits}");
        let scales = n.input(3 + 3 * number);
        let zeros = match n.optional(11 + number) {
            Some(zeros) => bit_fields(zeros, bits as u8).slice(-1, 0, scales.dim(-1)),
            None => codes.like(f64::from(1 << (bits - 1))).broadcast_to(&scales.shape()),
        };
        let [scales, zeros] =
            [scales, zeros].map(|own| if own.rank() == 2 { own.unsqueeze(2) } else { own });
        let product =
            x.apply_with(ops::RoutedDense { bits: Some(bits) }, &[experts, codes, scales, zeros]);
        Ok(Some(with_bias(product, n.optional(4 + 3 * number), experts)))
    })
}

/// The shape of the scales tells `block_size`, and `accuracy_level` only allows what is not done here.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("MoE", 1, "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer", experts),
    one("QMoE", 1, "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights quant_type swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked", quantized_experts),
];
