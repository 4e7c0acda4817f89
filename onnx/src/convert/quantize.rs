//! Quantisation, and the products of quantised tensors.

use ops::{centred, per_channel};

use crate::converter::prelude::*;
use crate::shared::arithmetic::{with_channel_bias, with_vectors};
use crate::shared::quantized::{
    dequantized, dynamically_quantized, integer_product, per_row, quantized, requantized,
    saturated_float,
};
use crate::shared::windows::{CONVOLUTION, convolution};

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
        .unwrap_or_else(|| n.builder.scalar(n.dtype("output_dtype").unwrap_or(DType::U8), 0.0));
    let precision = n.dtype("precision").unwrap_or(if scale.dtype().is_float() {
        scale.dtype()
    } else {
        DType::F32
    });
    // A power of two is exact in `float32`, and a quotient is none.
    let precision = if precision.bits() < 16 { DType::F32 } else { precision };
    let (dtype, scale) = (zero_point.dtype(), spread(n, scale, x).cast(precision));
    if !dtype.is_float() {
        return Ok(quantized(x.cast(precision), scale, spread(n, zero_point, x)));
    }
    let (steps, zero_point) =
        ((x.cast(precision) / scale).widen(), spread(n, zero_point, x).widen());
    // Adding 0 would lose the sign of -0.
    let code = zero_point.eq(0.0).select(steps, steps + zero_point.cast(steps.dtype()));
    Ok(if n.int("saturate") == Some(0) { code.cast(dtype) } else { saturated_float(code, dtype) })
}

pub(super) fn dequantize_linear<'f>(n: &Node<'f>) -> One<'f> {
    let [q, scale] = n.inputs();
    let zero_point = n.optional(2).filter(|zero| !zero.is_zero()).map(|zero| spread(n, zero, q));
    Ok(dequantized(q, spread(n, scale, q), zero_point).cast(
        n.dtype("output_dtype").unwrap_or(if scale.dtype().bits() < 16 {
            DType::F32
        } else {
            scale.dtype()
        }),
    ))
}

fn matmul_integer<'f>(n: &Node<'f>) -> One<'f> {
    let (a, b) = (n.input(0), n.input(1));
    let product = with_vectors(a, b, |a, b| integer_product(a, n.optional(2), b, n.optional(3)));
    Ok(n.scope.importer.batched(product, [a, b]))
}

fn qlinear_matmul<'f>(n: &Node<'f>) -> One<'f> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, out_scale, out_zero] = n.inputs();
    let batched = |product| n.scope.importer.batched(product, [a, b]);
    if a.dtype().is_float() || b.dtype().is_float() || out_zero.dtype().is_float() {
        return Ok(batched(with_vectors(a, b, |a, b| {
            let a = dequantized(a, per_row(a_scale), Some(per_row(a_zero)));
            let product = a.matmul(dequantized(b, b_scale, Some(b_zero)));
            let (scale, zero) = (per_row(out_scale).widen(), per_row(out_zero));
            match zero.dtype().is_float() {
                true => saturated_float(product / scale + zero.widen(), zero.dtype()),
                false => quantized(product, scale, zero),
            }
        })));
    }
    Ok(batched(with_vectors(a, b, |a, b| {
        let sums = integer_product(a, Some(a_zero), b, Some(b_zero));
        requantized(
            sums,
            per_row(a_scale).widen() * b_scale.widen(),
            per_row(out_scale),
            per_row(out_zero),
        )
    })))
}

fn integer_convolution<'f>(
    n: &Node<'f>,
    [x, weight]: [Value<'f>; 2],
    zero_points: [Option<Value<'f>>; 2],
) -> One<'f> {
    let x = zero_points[0].map_or(x, |zero| centred(x, zero.reshape(&[])));
    let weight =
        zero_points[1].map_or(weight, |zero| centred(weight, per_channel(zero, weight, 0)));
    convolution(n, x, weight, Some(DType::I32))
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
