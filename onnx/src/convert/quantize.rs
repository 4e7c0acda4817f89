//! Quantisation, and the products of quantised tensors.

use ops::{centred, per_channel, quantized_matmul, saturate};
use tenon_te::Scalar;

use super::linear::with_vectors;
use super::prelude::*;
use super::window::{CONVOLUTION, convolution, with_channel_bias};

/// `x / scale` rounded to even, plus the zero point, in the type of the zero point.
pub(super) fn quantized<'f>(x: Value<'f>, scale: Value<'f>, zero_point: Value<'f>) -> Value<'f> {
    let steps = (x / scale).widen().round_even();
    let codes = steps + zero_point.cast(steps.dtype());
    // NaN becomes the lowest code, as in ONNX Runtime and the standard's evaluator.
    let lowest = Scalar::lowest(zero_point.dtype()).to_f64();
    saturate(
        if lowest == 0.0 { codes } else { codes.gt(lowest).select(codes, lowest) },
        zero_point.dtype(),
    )
}

/// `(q - zero_point) * scale` in `float32`.
pub(super) fn dequantized<'f>(
    q: Value<'f>,
    scale: Value<'f>,
    zero_point: Option<Value<'f>>,
) -> Value<'f> {
    let steps = zero_point
        .filter(|zero| !zero.is_zero())
        .map_or(q, |zero| q.cast(DType::I32) - zero.cast(DType::I32));
    steps.cast(DType::F32) * scale.cast(DType::F32)
}

/// A scale or zero point shaped to broadcast over `x`: one in all, one for each slice, or one for each block.
fn spread<'f>(n: &Node<'f>, parameter: Value<'f>, x: Value<'f>) -> Value<'f> {
    let axis = n.int("axis").unwrap_or(1);
    match n.int("block_size").filter(|&size| size > 0 && parameter.size() != Dim::ONE) {
        Some(size) => parameter.repeat(axis, size).slice(axis, 0, x.dim(axis)),
        None => per_channel(parameter, x, axis),
    }
}

pub(super) fn quantize_linear<'f>(n: &Node<'f>) -> One<'f> {
    let [x, scale] = n.inputs();
    let zero_point = n
        .optional(2)
        .unwrap_or_else(|| n.formula.scalar(n.dtype("output_dtype").unwrap_or(DType::U8), 0.0));
    let precision = n.dtype("precision").unwrap_or(if scale.dtype().is_float() {
        scale.dtype()
    } else {
        DType::F32
    });
    Ok(quantized(x.cast(precision), spread(n, scale, x).cast(precision), spread(n, zero_point, x)))
}

pub(super) fn dequantize_linear<'f>(n: &Node<'f>) -> One<'f> {
    let [q, scale] = n.inputs();
    let zero_point = n.optional(2).filter(|zero| !zero.is_zero()).map(|zero| spread(n, zero, q));
    Ok(dequantized(q, spread(n, scale, q), zero_point)
        .cast(n.dtype("output_dtype").unwrap_or(scale.dtype())))
}

/// `x` as `uint8` over its own range, with the scale and the zero point.
pub(super) fn dynamically_quantized(x: Value<'_>) -> [Value<'_>; 3] {
    let extreme = |kind| x.reduce(kind, &(0..x.rank()).collect::<Vec<_>>(), false);
    let (least, greatest) =
        (extreme(ops::ReduceKind::Min).minimum(0.0), extreme(ops::ReduceKind::Max).maximum(0.0));
    let scale = greatest.eq(least).select(x.like(1.0), (greatest - least) / 255.0);
    let zero_point = saturate((-least / scale).round_even(), DType::U8);
    [quantized(x, scale, zero_point), scale, zero_point]
}

/// A left operand's scale or zero point: one in all, or one for each row.
fn per_row(parameter: Value<'_>) -> Value<'_> {
    match parameter.rank() {
        _ if parameter.size() == Dim::ONE => parameter.reshape(&[]),
        1 => parameter.unsqueeze(1),
        _ => parameter,
    }
}

/// The `int32` product of two matrices, each less its zero point.
pub(super) fn integer_product<'f>(
    a: Value<'f>,
    a_zero: Option<Value<'f>>,
    b: Value<'f>,
    b_zero: Option<Value<'f>>,
) -> Value<'f> {
    quantized_matmul(
        [a, a_zero.map_or(a.like(0.0), per_row)],
        [b, b_zero.unwrap_or(b.like(0.0))],
        false,
    )
}

/// The `float32` product of two quantised matrices, each given with its scale and its zero point.
pub(super) fn real_product<'f>(
    [a, a_scale]: [Value<'f>; 2],
    a_zero: Option<Value<'f>>,
    [b, b_scale]: [Value<'f>; 2],
    b_zero: Option<Value<'f>>,
) -> Value<'f> {
    with_vectors(a, b, |a, b| {
        integer_product(a, a_zero, b, b_zero).cast(DType::F32) * (a_scale.widen() * b_scale.widen())
    })
}

/// The product of `x`, quantised over its own range, and a quantised matrix with its scale.
pub(super) fn dynamic_product<'f>(
    x: Value<'f>,
    matrix: [Value<'f>; 2],
    matrix_zero: Option<Value<'f>>,
) -> Value<'f> {
    let [codes, scale, zero] = dynamically_quantized(x);
    real_product([codes, scale], Some(zero), matrix, matrix_zero)
}

fn matmul_integer<'f>(n: &Node<'f>) -> One<'f> {
    Ok(with_vectors(n.input(0), n.input(1), |a, b| {
        integer_product(a, n.optional(2), b, n.optional(3))
    }))
}

/// Sums of products, whose unit is `scale`, under the result's own scale and zero point.
pub(super) fn requantized<'f>(
    sums: Value<'f>,
    scale: Value<'f>,
    out_scale: Value<'f>,
    out_zero: Value<'f>,
) -> Value<'f> {
    let steps = (sums.cast(DType::F32) * (scale / out_scale.widen())).round_even();
    saturate(steps + out_zero.cast(DType::F32), out_zero.dtype())
}

fn qlinear_matmul<'f>(n: &Node<'f>) -> One<'f> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, out_scale, out_zero] = n.inputs();
    Ok(with_vectors(a, b, |a, b| {
        let sums = integer_product(a, Some(a_zero), b, Some(b_zero));
        requantized(
            sums,
            per_row(a_scale).widen() * b_scale.widen(),
            per_row(out_scale),
            per_row(out_zero),
        )
    }))
}

fn integer_convolution<'f>(
    n: &Node<'f>,
    [x, weight]: [Value<'f>; 2],
    zero_points: [Option<Value<'f>>; 2],
) -> One<'f> {
    let convolution =
        ops::Convolution { out_dtype: Some(DType::I32), ..convolution(n, x, weight)? };
    let x = zero_points[0].map_or(x, |zero| centred(x, zero.reshape(&[])));
    let weight =
        zero_points[1].map_or(weight, |zero| centred(weight, per_channel(zero, weight, 0)));
    Ok(x.apply_with(convolution, &[weight]))
}

fn qlinear_conv<'f>(n: &Node<'f>) -> One<'f> {
    let [x, x_scale, x_zero, weight, weight_scale, weight_zero, out_scale, out_zero] = n.inputs();
    let sums = with_channel_bias(
        integer_convolution(n, [x, weight], [Some(x_zero), Some(weight_zero)])?,
        n.optional(8),
    );
    let scale = x_scale.reshape(&[]) * per_channel(weight_scale, sums, 1);
    Ok(requantized(sums, scale, out_scale.reshape(&[]), out_zero.reshape(&[])))
}

/// `saturate` concerns only 8-bit floats, which the survey refuses.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("ConvInteger", 10, CONVOLUTION, |n| integer_convolution(n, n.inputs(), [n.optional(2), n.optional(3)])),
    one("DequantizeLinear", 10, "axis block_size output_dtype", dequantize_linear),
    many("DynamicQuantizeLinear", 11, "", |n| Ok(dynamically_quantized(n.input(0)).into())),
    one("MatMulInteger", 10, "", matmul_integer),
    one("QLinearConv", 10, CONVOLUTION, qlinear_conv),
    one("QLinearMatMul", 10, "", qlinear_matmul),
    one("QuantizeLinear", 10, "axis block_size output_dtype precision saturate", quantize_linear),
];
