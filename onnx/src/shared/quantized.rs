//! Quantised values and their products.

use ops::{quantized_matmul, saturate};
use tenon_te::Scalar;

use super::arithmetic::with_vectors;
use crate::converter::prelude::*;

/// `x / scale` rounded to even, plus the zero point, in the type of the zero point.
pub(crate) fn quantized<'f>(x: Value<'f>, scale: Value<'f>, zero_point: Value<'f>) -> Value<'f> {
    let steps = (x / scale).widen().round_even();
    let codes = steps + zero_point.cast(steps.dtype());
    // NaN becomes the lowest code, as in ONNX Runtime and the standard's evaluator.
    let lowest = Scalar::lowest(zero_point.dtype()).to_f64();
    saturate(
        if lowest == 0.0 { codes } else { codes.gt(lowest).select(codes, lowest) },
        zero_point.dtype(),
    )
}

/// `x` in a narrow float type, whose greatest number stands for all beyond it.
pub(crate) fn saturated_float(x: Value<'_>, dtype: DType) -> Value<'_> {
    let greatest = Scalar::highest_finite(dtype).to_f64();
    x.cast(DType::F32).clip(-greatest, greatest).cast(dtype)
}

/// `(q - zero_point) * scale` in `float32`.
pub(crate) fn dequantized<'f>(
    q: Value<'f>,
    scale: Value<'f>,
    zero_point: Option<Value<'f>>,
) -> Value<'f> {
    let exact = if q.dtype().is_float() { DType::F32 } else { DType::I32 };
    let steps = zero_point
        .filter(|zero| !zero.is_zero())
        .map_or(q, |zero| q.cast(exact) - zero.cast(exact));
    steps.cast(DType::F32) * scale.cast(DType::F32)
}

/// `x` as `uint8` over its own range, with the scale and the zero point.
pub(crate) fn dynamically_quantized(x: Value<'_>) -> [Value<'_>; 3] {
    let extreme = |kind| x.reduce(kind, &(0..x.rank()).collect::<Vec<_>>(), false);
    let (least, greatest) =
        (extreme(ops::ReduceKind::Min).minimum(0.0), extreme(ops::ReduceKind::Max).maximum(0.0));
    let scale = greatest.eq(least).select(x.like(1.0), (greatest - least) / 255.0);
    let zero_point = saturate((-least / scale).round_even(), DType::U8);
    [quantized(x, scale, zero_point), scale, zero_point]
}

/// A left operand's scale or zero point: one in all, or one for each row.
pub(crate) fn per_row(parameter: Value<'_>) -> Value<'_> {
    match parameter.rank() {
        _ if parameter.size() == Dim::ONE => parameter.reshape(&[]),
        1 => parameter.unsqueeze(1),
        _ => parameter,
    }
}

/// The `int32` product of two matrices, each less its zero point.
pub(crate) fn integer_product<'f>(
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
pub(crate) fn real_product<'f>(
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
pub(crate) fn dynamic_product<'f>(
    x: Value<'f>,
    matrix: [Value<'f>; 2],
    matrix_zero: Option<Value<'f>>,
) -> Value<'f> {
    let [codes, scale, zero] = dynamically_quantized(x);
    real_product([codes, scale], Some(zero), matrix, matrix_zero)
}

/// Sums of products, whose unit is `scale`, under the result's own scale and zero point.
pub(crate) fn requantized<'f>(
    sums: Value<'f>,
    scale: Value<'f>,
    out_scale: Value<'f>,
    out_zero: Value<'f>,
) -> Value<'f> {
    let steps = (sums.cast(DType::F32) * (scale / out_scale.widen())).round_even();
    saturate(steps + out_zero.cast(DType::F32), out_zero.dtype())
}
