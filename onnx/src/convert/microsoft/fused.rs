//! Operators that join a few standard ones.

use ops::UnaryKind::{Gelu, GeluTanh};

use crate::convert::linear::gemm;
use crate::convert::norm::{RowNorm, SIMPLIFIED_LAYER_NORMALIZATION};
use crate::convert::window::conv;
use crate::converter::prelude::*;
use crate::shared::activations::{
    celu, elu, hard_sigmoid, hard_swish, leaky_relu, parametric_softplus, relu, scaled_tanh,
    softplus, softsign, swish, thresholded_relu,
};
use crate::shared::arithmetic::{biased, scaled, wide_product, with_vectors};

fn last_axis_norm<'f>(n: &Node<'f>, x: Value<'f>, centres: bool) -> RowNorm<'f> {
    RowNorm { x, axis: x.axis(-1), epsilon: n.float_or("epsilon", 1e-12), centres }
}

fn skip_layer_normalization<'f>(n: &Node<'f>, centres: bool) -> Many<'f> {
    let (shift, bias) =
        if centres { (n.optional(3), n.optional(4)) } else { (None, n.optional(3)) };
    let (x, sum) = (n.input(0), biased(n.input(0), bias) + n.input(1).widen());
    let norm = last_axis_norm(n, sum, centres);
    let [mean, inverse_deviation] = norm.statistics();
    let mean = if centres { mean } else { mean.like(0.0).broadcast_to(&mean.shape()) };
    let normal = norm.apply(n.input(2), shift).cast(x.dtype());
    Ok(vec![normal, mean, inverse_deviation, sum.cast(x.dtype())])
}

/// `real` turns what is read from the input at a position into real numbers.
pub(super) fn embed_layer_normalization<'f>(
    n: &Node<'f>,
    positions: Option<Value<'f>>,
    real: impl Fn(usize, Value<'f>) -> Value<'f>,
) -> Many<'f> {
    let tokens = n.input(0);
    let rows = |table: usize, ids| real(table, n.input(table).rows_at(ids)).widen();
    let positions = positions.unwrap_or_else(|| n.builder.iota(&tokens.dim(1)));
    let segments = n.optional(1).map(|segments| rows(4, segments));
    let sum = biased(rows(2, tokens) + rows(3, positions), segments);
    let lengths = match n.optional(7) {
        Some(mask) => mask.eq(1).cast(DType::I32).reduce(ops::ReduceKind::Sum, &[1], false),
        None => n.builder.full(&[tokens.dim(0)], DType::I32, 0.0),
    };
    let (scale, shift) = (real(5, n.input(5)), n.optional(6).map(|shift| real(6, shift)));
    Ok(vec![last_axis_norm(n, sum, true).apply(scale, shift), lengths, sum.cast(scale.dtype())])
}

fn fused_matmul<'f>(n: &Node<'f>) -> One<'f> {
    let operand = |input: usize, batch: &str, transposed: &str| {
        let x = if n.flag(batch) { n.input(input).move_axis(0, -2) } else { n.input(input) };
        (x, n.flag(transposed) && x.rank() > 1)
    };
    let ((a, transpose_a), (b, transpose_b)) =
        (operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
    let product = with_vectors(a, b, |a, b| wide_product(a, b, [transpose_a, transpose_b]));
    Ok(scaled(product, n.float_or("alpha", 1.0)).cast(a.dtype()))
}

fn biased_gelu<'f>(n: &Node<'f>, bias: Option<Value<'f>>, kind: ops::UnaryKind) -> One<'f> {
    Ok(biased(n.input(0), bias).unary(kind).cast(n.input(0).dtype()))
}

/// `x` after the activation that a node names, in the type of the node's first input. `parameters`
/// are the activation's alpha, beta and gamma.
fn activated<'f>(n: &Node<'f>, x: Value<'f>, parameters: [Option<f64>; 3]) -> One<'f> {
    let [alpha, beta, gamma] =
        parameters.map(|value| value.ok_or(TypeError::invalid("its activation lacks a parameter")));
    let result = match n.text("activation").unwrap_or_default().as_str() {
        "" => x,
        "Celu" => celu(x, alpha?),
        "Clip" => x.clip(alpha?, beta?),
        "Elu" => elu(x, alpha?),
        "HardSigmoid" => hard_sigmoid(x, alpha?, beta?),
        "HardSwish" => hard_swish(x),
        "LeakyRelu" => leaky_relu(x, alpha?),
        "ParametricSoftplus" => parametric_softplus(x, alpha?, beta?),
        "Relu" => relu(x),
        "ScaledTanh" => scaled_tanh(x, alpha?, beta?),
        "Selu" => elu(x, alpha?) * gamma?,
        "Sigmoid" => x.sigmoid(),
        "Softplus" => softplus(x),
        "Softsign" => softsign(x),
        "Tanh" => x.tanh(),
        "ThresholdedRelu" => thresholded_relu(x, alpha?),
        other => return Err(Fault::Here(format!("its activation {other:?} is not supported"))),
    };
    Ok(result.cast(n.input(0).dtype()))
}

fn fused_gemm<'f>(n: &Node<'f>) -> One<'f> {
    let names = ["activation_alpha", "activation_beta", "activation_gamma"];
    activated(n, gemm(n)?, names.map(|name| n.float(name)))
}

fn fused_conv<'f>(n: &Node<'f>) -> One<'f> {
    let listed = n.floats("activation_params").unwrap_or_default();
    let parameters = [0, 1, 2].map(|nth| listed.get(nth).map(|&value| f64::from(value)));
    activated(n, biased(conv(n)?, n.optional(3)), parameters)
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("BiasGelu", 1, "", |n| biased_gelu(n, Some(n.input(1)), Gelu)),
    many("EmbedLayerNormalization", 1, "epsilon mask_index_type", |n| embed_layer_normalization(n, n.optional(8), |_, rows| rows)),
    one("FastGelu", 1, "", |n| biased_gelu(n, n.optional(1), GeluTanh)),
    one("FusedConv", 1, "activation activation_params auto_pad dilations group kernel_shape pads strides", fused_conv),
    one("FusedGemm", 1, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB", fused_gemm),
    one("FusedMatMul", 1, "alpha transA transB transBatchA transBatchB", fused_matmul),
    one("Gelu", 1, "", |n| Ok(n.input(0).unary(Gelu))),
    one("QuickGelu", 1, "alpha", |n| Ok(swish(n.input(0).widen(), n.float_or("alpha", 1.702)).cast(n.input(0).dtype()))),
    SIMPLIFIED_LAYER_NORMALIZATION,
    many("SkipLayerNormalization", 1, "epsilon", |n| skip_layer_normalization(n, true)),
    many("SkipSimplifiedLayerNormalization", 1, "epsilon", |n| skip_layer_normalization(n, false)),
    one("TransposeMatMul", 1, "alpha transA transB", fused_matmul),
];
