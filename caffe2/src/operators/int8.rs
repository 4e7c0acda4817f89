//! Operators on tensors of bytes that have a scale and a zero point.
//!
//! Such a tensor is held as the floats that its bytes stand for, so each operator is the ordinary one
//! followed by rounding: ONNX's quantise/dequantise form.

use super::row::prelude::*;
use super::{fill, image, linear, norm, shape, window};
use crate::net::Argument;

/// The result's scale, and its zero point in the type of its `codes`.
fn grid<'g>(c: &Call<'g>, codes: DType) -> (f32, [Blob<'g>; 2]) {
    let (scale, zero) = (c.float_or("Y_scale", 1.0), c.int("Y_zero_point").unwrap_or(0));
    c.require(scale > 0.0 && scale.is_finite(), "its \"Y_scale\" must be positive");
    c.require((0..=255).contains(&zero), "its \"Y_zero_point\" must be a byte");
    (
        scale,
        [
            c.constant(Array::scalar(scale)),
            c.constant(Array::scalar(Scalar::from(zero).cast(codes))),
        ],
    )
}

fn decoded<'g>(c: &Call<'g>, codes: Blob<'g>) -> Blob<'g> {
    let (scale, operands) = grid(c, codes.dtype());
    Blob { scale: Some(scale), ..codes.node("DequantizeLinear", &operands, []) }
}

fn quantize<'g>(c: &Call<'g>, x: Blob<'g>) -> Blob<'g> {
    decoded(c, x.node("QuantizeLinear", &grid(c, DType::U8).1, []))
}

fn scale_of(c: &Call, position: usize) -> f32 {
    let scale = c.input(position).scale;
    c.require(scale.is_some(), format_args!("its input {position} is not an Int8 tensor"));
    scale.unwrap_or(1.0)
}

/// The result of an operator on such tensors, from that of the ordinary one.
fn rounded<'g>(c: &Call<'g>, exact: Blob<'g>) -> Blob<'g> {
    scale_of(c, 0);
    quantize(c, if c.operator.kind.ends_with("Relu") { exact.unary("Relu") } else { exact })
}

/// Caffe2 adds the bias to the sums as integers, which is its value only if their scales agree.
fn with_bias<'g>(c: &Call<'g>, exact: Blob<'g>) -> Blob<'g> {
    let (of_sums, of_bias) = (scale_of(c, 0) * scale_of(c, 1), scale_of(c, 2));
    let cause = format_args!("its bias has the scale {of_bias}, but its sums have {of_sums}");
    c.require((of_bias / of_sums - 1.0).abs() < 1e-4, cause);
    rounded(c, exact)
}

fn of_images<'g>(c: &Call<'g>, operator: fn(&Call<'g>) -> Blob<'g>) -> Blob<'g> {
    c.require(c.has_channels_last(), "Caffe2 has it only in the order NHWC");
    operator(c)
}

fn given_bytes<'g>(c: &Call<'g>) -> Blob<'g> {
    let bytes = c.argument("values", "a string", |own| match own {
        Argument::Text(bytes) => Some(bytes.to_vec()),
        _ => None,
    });
    decoded(c, fill::shaped(c, Array::vector(bytes.unwrap_or_default())))
}

fn sum<'g>(c: &Call<'g>) -> Blob<'g> {
    let [a, b] = c.inputs();
    c.require_same_shape(a, b);
    scale_of(c, 1);
    rounded(c, a + b)
}

fn concat<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    for input in 1..c.inputs.len() {
        scale_of(c, input);
    }
    with_first_rounded(c, shape::concat(c))
}

fn dequantize<'g>(c: &Call<'g>) -> Blob<'g> {
    scale_of(c, 0);
    Blob { scale: None, ..c.input(0) }
}

fn with_first_rounded<'g>(c: &Call<'g>, mut results: Vec<Blob<'g>>) -> Vec<Blob<'g>> {
    results[0] = rounded(c, results[0]);
    results
}

const GRID: &str = "Y_scale Y_zero_point";

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("Int8Add Int8AddRelu Int8Sum Int8SumRelu", 2..=2, &[GRID], sum),
    one("Int8AveragePool Int8AveragePoolRelu", 1..=1, &[GRID, window::WINDOW, "global_pooling"], |c| rounded(c, of_images(c, |c| window::average_pool(c, true)))),
    one("Int8ChannelShuffle", 1..=1, &[GRID, "group kernel"], |c| rounded(c, of_images(c, image::channel_shuffle))),
    many("Int8Concat", 1..=ANY, &[GRID, "axis"], concat),
    one("Int8Conv Int8ConvRelu", 3..=3, &[GRID, window::WINDOW, "group"], |c| with_bias(c, of_images(c, window::conv))),
    one("Int8Dequantize", 1..=1, &[], dequantize),
    one("Int8FC", 3..=3, &[GRID], |c| with_bias(c, linear::fully_connected(c, true))),
    one("Int8Flatten", 1..=1, &[GRID, "axis"], |c| rounded(c, shape::flatten(c))),
    one("Int8GivenIntTensorFill", 0..=0, &[GRID, "shape values"], |c| decoded(c, fill::given(c, DType::I32))),
    one("Int8GivenTensorFill", 0..=0, &[GRID, "shape values"], given_bytes),
    one("Int8MaxPool Int8MaxPoolRelu", 1..=1, &[GRID, window::WINDOW], |c| rounded(c, of_images(c, window::max_pool))),
    one("Int8Quantize", 1..=1, &[GRID], |c| quantize(c, c.input(0))),
    one("Int8Relu", 1..=1, &[GRID], |c| rounded(c, c.input(0))),
    many("Int8Reshape", 1..=2, &[GRID, "shape"], |c| with_first_rounded(c, shape::reshape(c))),
    one("Int8Sigmoid", 1..=1, &[GRID], |c| rounded(c, c.input(0).unary("Sigmoid"))),
    one("Int8Softmax", 1..=1, &[GRID], |c| rounded(c, norm::softmax(c))),
];
