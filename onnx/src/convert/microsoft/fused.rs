//! Operators that join a few standard ones.

use ops::UnaryKind::{Gelu, GeluTanh};

use crate::convert::activation::{hard_sigmoid, leaky_relu, relu, swish};
use crate::convert::index::rows_at;
use crate::convert::linear::{biased, gemm, scaled, with_vectors};
use crate::convert::norm::{RowNorm, SIMPLIFIED_LAYER_NORMALIZATION};
use crate::convert::prelude::*;
use crate::convert::window::conv;

fn last_axis_norm<'f>(n: &Node<'f>, x: Value<'f>, centres: bool) -> RowNorm<'f> {
    RowNorm { x, axis: x.axis(-1), epsilon: n.float_or("epsilon", 1e-12), centres }
}

fn skip_layer_normalization<'f>(n: &Node<'f>, centres: bool) -> Many<'f> {
    let (shift, bias) =
        if centres { (n.optional(3), n.optional(4)) } else { (None, n.optional(3)) };
    let sum = biased(n.input(0), bias) + n.input(1);
    let norm = last_axis_norm(n, sum, centres);
    let [mean, inverse_deviation] = norm.statistics();
    Ok(vec![norm.apply(n.input(2), shift), mean, inverse_deviation, sum])
}

/// `real` turns what is read from the input at a position into real numbers.
pub(super) fn embed_layer_normalization<'f>(
    n: &Node<'f>,
    positions: Option<Value<'f>>,
    real: impl Fn(usize, Value<'f>) -> Value<'f>,
) -> Many<'f> {
    let tokens = n.input(0);
    let rows = |table: usize, ids| real(table, rows_at(n.input(table), ids));
    let positions = positions.unwrap_or_else(|| n.formula.iota(&tokens.dim(1)));
    let segments = n.optional(1).map(|segments| rows(4, segments));
    let sum = biased(rows(2, tokens) + rows(3, positions), segments);
    let lengths = match n.optional(7) {
        Some(mask) => mask.eq(1).cast(DType::I32).reduce(ops::ReduceKind::Sum, &[1], false),
        None => n.formula.full(&[tokens.dim(0)], DType::I32, 0.0),
    };
    let (scale, shift) = (real(5, n.input(5)), n.optional(6).map(|shift| real(6, shift)));
    Ok(vec![last_axis_norm(n, sum, true).apply(scale, shift), lengths, sum])
}

fn fused_matmul<'f>(n: &Node<'f>) -> One<'f> {
    let operand = |input: usize, batch: &str, transposed: &str| {
        let x = if n.flag(batch) { n.input(input).move_axis(0, -2) } else { n.input(input) };
        (x, n.flag(transposed) && x.rank() > 1)
    };
    let ((a, transpose_a), (b, transpose_b)) =
        (operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
    let product = with_vectors(a, b, |a, b| {
        a.apply_with(ops::Matmul::transposing(transpose_a, transpose_b), &[b])
    });
    Ok(scaled(product, n.float_or("alpha", 1.0)))
}

/// The activation that a node names, with its parameters.
fn activated<'f>(n: &Node<'f>, x: Value<'f>, parameters: &[f32]) -> One<'f> {
    let parameter = |nth: usize| {
        parameters
            .get(nth)
            .map(|&value| f64::from(value))
            .ok_or(TypeError::invalid("its activation lacks a parameter"))
    };
    Ok(match n.text("activation").as_deref() {
        None => x,
        Some("Relu") => relu(x),
        Some("Sigmoid") => x.sigmoid(),
        Some("Tanh") => x.tanh(),
        Some("LeakyRelu") => leaky_relu(x, parameter(0)?),
        Some("Clip") => x.clip(parameter(0)?, parameter(1)?),
        Some("HardSigmoid") => hard_sigmoid(x, parameter(0)?, parameter(1)?),
        Some(other) => {
            return Err(Fault::Here(format!("its activation {other:?} is not supported")));
        }
    })
}

fn fused_gemm<'f>(n: &Node<'f>) -> One<'f> {
    let parameters =
        ["activation_alpha", "activation_beta"].map(|name| n.float(name).map(|value| value as f32));
    activated(
        n,
        gemm(n)?,
        &parameters.into_iter().map_while(|parameter| parameter).collect::<Vec<_>>(),
    )
}

fn fused_conv<'f>(n: &Node<'f>) -> One<'f> {
    activated(
        n,
        biased(conv(n)?, n.optional(3)),
        &n.floats("activation_params").unwrap_or_default(),
    )
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("BiasGelu", 1, "", |n| Ok((n.input(0) + n.input(1)).unary(Gelu))),
    many("EmbedLayerNormalization", 1, "epsilon mask_index_type", |n| embed_layer_normalization(n, n.optional(8), |_, rows| rows)),
    one("FastGelu", 1, "", |n| Ok(biased(n.input(0), n.optional(1)).unary(GeluTanh))),
    one("FusedConv", 1, "activation activation_params auto_pad dilations group kernel_shape pads strides", fused_conv),
    one("FusedGemm", 1, "activation activation_alpha activation_beta alpha beta transA transB", fused_gemm),
    one("FusedMatMul", 1, "alpha transA transB transBatchA transBatchB", fused_matmul),
    one("Gelu", 1, "", |n| Ok(n.input(0).unary(Gelu))),
    one("QuickGelu", 1, "alpha", |n| Ok(swish(n.input(0).widen(), n.float_or("alpha", 1.702)).cast(n.input(0).dtype()))),
    SIMPLIFIED_LAYER_NORMALIZATION,
    many("SkipLayerNormalization", 1, "epsilon", |n| skip_layer_normalization(n, true)),
    many("SkipSimplifiedLayerNormalization", 1, "epsilon", |n| skip_layer_normalization(n, false)),
];
