//! Operators that fill a tensor: with given values, a constant, a range or random numbers.

use tenon_onnx::type_code;

use super::row::prelude::*;
use crate::net::Argument;

/// A few bytes of an init net could otherwise ask for any amount of memory and time.
const MOST_DRAWN: i64 = 1 << 29;

/// The result's shape: an argument, or else that of the first input or its value, and then more.
fn shape<'g>(c: &Call<'g>) -> Blob<'g> {
    let [stated, extra] = ["shape", "extra_shape"].map(|name| c.ints(name).unwrap_or_default());
    let is_valid = stated.iter().chain(&extra).all(|&extent| extent >= 0);
    c.require(is_valid, "an extent of its shape is negative");
    let Some(x) = c.optional(0) else {
        c.require(extra.is_empty() && !c.flag("input_as_shape"), "its shape needs an input");
        return c.list(stated);
    };
    c.require(stated.is_empty(), "it has both an input and a \"shape\"");
    let leading = if c.flag("input_as_shape") { x.cast(DType::I64) } else { x.shape() };
    leading.concat(&[c.list(extra)], 0)
}

fn fixed_shape(c: &Call) -> Vec<i64> {
    let known = shape(c).integers();
    c.require(known.is_some(), "its shape must not depend on the inputs");
    known.unwrap_or_default()
}

pub(super) fn shaped<'g>(c: &Call<'g>, values: Array) -> Blob<'g> {
    let shape: Vec<usize> = fixed_shape(c).into_iter().map(|extent| extent as usize).collect();
    match values.reshaped(&shape) {
        Ok(values) => c.weight(values),
        Err(_) => c.fail(format!("its {} value(s) do not make the shape {shape:?}", values.len())),
    }
}

/// An integer as an element of a type that can hold it.
fn exactly(c: &Call, value: i64, dtype: DType) -> Scalar {
    let element = Scalar::from(value).cast(dtype);
    c.require(
        dtype.is_float() || element.to_i64() == value,
        format_args!("{dtype} cannot hold {value}"),
    );
    element
}

pub(super) fn given<'g>(c: &Call<'g>, dtype: DType) -> Blob<'g> {
    let values = if dtype.is_float() {
        match c.floats("values").unwrap_or(Array::vector(Vec::<f32>::new())) {
            floats if dtype == DType::F32 => Ok(floats),
            floats => Array::from_fn(dtype, floats.shape(), |position| floats.get(position)),
        }
    } else {
        let integers = c.ints("values").unwrap_or_default();
        Array::from_fn(dtype, &[integers.len()], |position| exactly(c, integers[position], dtype))
    };
    values.map_or_else(|fault| c.fail(fault), |values| shaped(c, values))
}

/// A fill whose name says its type, which some nets state again.
fn given_as_named<'g>(c: &Call<'g>, dtype: DType) -> Blob<'g> {
    let agrees = c.dtype("dtype").is_none_or(|stated| stated == dtype);
    c.require(agrees, format_args!("its argument \"dtype\" is not {dtype}"));
    given(c, dtype)
}

fn given_bytes<'g>(c: &Call<'g>) -> Blob<'g> {
    let bytes = c.argument("values", "a list of one string", |own| match own {
        Argument::Texts(strings) if strings.len() == 1 => Some(strings[0].to_vec()),
        _ => None,
    });
    shaped(c, Array::vector(bytes.unwrap_or_default()))
}

/// The scalar to fill with. With no `dtype`, the kind of number that `value` is decides.
fn value<'g>(c: &Call<'g>) -> Blob<'g> {
    let is_integer = matches!(c.operator.argument("value"), Some(Argument::Int(_)));
    let dtype = c.dtype("dtype").unwrap_or(if is_integer { DType::I64 } else { DType::F32 });
    if let Some(value) = c.optional(1) {
        c.require(value.dtype() == dtype, format_args!("its value {} is not {dtype}", value.ty()));
        return value.only();
    }
    c.constant(Array::scalar(match dtype.is_float() {
        true => Scalar::from(c.float_or("value", 0.0)).cast(dtype),
        false => exactly(c, c.int("value").unwrap_or(0), dtype),
    }))
}

fn filled<'g>(c: &Call<'g>, value: Blob<'g>) -> Blob<'g> {
    value.binary("Expand", shape(c))
}

/// The row-major position of each element.
fn positions<'g>(c: &Call<'g>) -> Blob<'g> {
    let like = filled(c, c.constant(Array::scalar(0f32)));
    like.size(0..like.rank()).iota().reshape(&[like.shape()])
}

/// Every so many elements, so that the diagonal of a tall matrix starts again.
fn diagonal<'g>(c: &Call<'g>) -> Blob<'g> {
    let shape = fixed_shape(c);
    let is_valid = shape.len() == 2 || shape.len() > 2 && shape.iter().all(|&own| own == shape[0]);
    c.require(is_valid, format_args!("its shape {shape:?} is neither a matrix's nor a cube's"));
    let step =
        shape.iter().skip(1).fold(1i64, |step, &own| step.saturating_mul(own).saturating_add(1));
    positions(c).binary("Mod", step).binary("Equal", 0).select(value(c), 0)
}

fn range<'g>(c: &Call<'g>) -> Blob<'g> {
    let first = c.input(0).only();
    let (start, stop) = c.optional(1).map_or((first.like(0), first), |stop| (first, stop.only()));
    let Some(step) = c.optional(2).map(Blob::only) else {
        return start.node("Range", &[stop, first.like(1)], []);
    };
    if !first.dtype().is_int() {
        return start.node("Range", &[stop, step], []);
    }
    // Going down by integers, Caffe2 leaves out a last step that is not whole.
    let whole = start + (start - stop) / step.unary("Abs").binary("Max", 1) * step;
    start.node("Range", &[step.binary("Less", 0).select(whole, stop), step], [])
}

/// Numbers from ONNX's `generator` of this shape, and then `finish`ed. An init net runs once, so
/// its numbers are drawn now, and are the same whenever it is read.
fn random<'g>(
    c: &Call<'g>,
    generator: &str,
    (shape, dtype): (Blob<'g>, DType),
    finish: impl FnOnce(Blob<'g>) -> Blob<'g>,
) -> Blob<'g> {
    let like = c.constant(Array::scalar(0f32)).binary("Expand", shape);
    let dtype = int("dtype", type_code(dtype));
    if !c.operator.is_in_init_net {
        return finish(like.node(generator, &[], [dtype]));
    }
    c.require(
        like.count(0..like.rank()).is_some_and(|count| count <= MOST_DRAWN),
        format_args!("it would draw more than the limit of {MOST_DRAWN} numbers"),
    );
    let drawn =
        finish(like.node(generator, &[], [dtype, float("seed", c.operator.position as f32)]));
    c.graph.evaluate(drawn.id).map_or(drawn, |value| c.weight(value))
}

const UNIFORM: &str = "RandomUniformLike";
const NORMAL: &str = "RandomNormalLike";

/// The least and the greatest value, which are inputs or arguments.
fn bounds<'g>(c: &Call<'g>, dtype: DType) -> [Blob<'g>; 2] {
    if c.inputs.len() > 1 {
        c.require(!c.has("min") && !c.has("max"), "its bounds are both inputs and arguments");
        return [1, 2].map(|position| c.input(position).only().cast(dtype));
    }
    let bounds = [("min", 0), ("max", 1)].map(|(name, default)| match dtype {
        DType::F32 => Scalar::from(c.float_or(name, default as f32)),
        _ => Scalar::from(c.int(name).unwrap_or(default)),
    });
    c.require(bounds[0].to_f64() < bounds[1].to_f64(), "its \"min\" must be below its \"max\"");
    bounds.map(|bound| c.constant(Array::scalar(bound.cast(dtype))))
}

fn uniform<'g>(c: &Call<'g>, dtype: DType) -> Blob<'g> {
    let [least, greatest] = bounds(c, DType::F32);
    random(c, UNIFORM, (shape(c), DType::F32), |unit| {
        (unit * (greatest - least) + least).cast(dtype)
    })
}

fn uniform_integers<'g>(c: &Call<'g>) -> Blob<'g> {
    let [least, greatest] = bounds(c, DType::F64);
    random(c, UNIFORM, (shape(c), DType::F64), |unit| {
        ((unit * (greatest - least + 1)).unary("Floor") + least).cast(DType::I32)
    })
}

/// The positions of the largest of some random numbers, of which there is one for each candidate.
fn distinct_integers<'g>(c: &Call<'g>) -> Blob<'g> {
    let [least, greatest] = bounds(c, DType::I64);
    let (like, dtype) = (filled(c, least), c.dtype("dtype").unwrap_or(DType::I32));
    random(c, UNIFORM, ((greatest - least + 1).vector(), DType::F64), |scores| {
        let chosen = scores.results("TopK", &[like.size(0..like.rank())], [], 2)[1];
        (chosen + least).cast(dtype).reshape(&[like.shape()])
    })
}

fn gaussian<'g>(c: &Call<'g>) -> Blob<'g> {
    let (mean, deviation) = (c.float_or("mean", 0.0), c.float_or("std", 1.0));
    random(c, NORMAL, (shape(c), DType::F32), |unit| unit * deviation + mean)
}

/// The square root of `gain` over the number of elements for each index of `axis`.
fn scale_for_fan(x: Blob<'_>, axis: i64, gain: f32) -> Blob<'_> {
    let fan = x.size(0..x.axis(axis)) * x.size(axis + 1..x.rank());
    (x.like(gain) / fan.only().cast(x.dtype())).unary("Sqrt")
}

fn xavier<'g>(c: &Call<'g>) -> Blob<'g> {
    random(c, UNIFORM, (shape(c), DType::F32), |unit| (unit * 2 - 1) * scale_for_fan(unit, 0, 3.0))
}

fn msra<'g>(c: &Call<'g>) -> Blob<'g> {
    random(c, NORMAL, (shape(c), DType::F32), |unit| unit * scale_for_fan(unit, 1, 2.0))
}

const SHAPE: &str = "shape extra_shape input_as_shape";
const GIVEN: &[&str] = &[SHAPE, "values dtype"];

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("ConstantFill", 0..=2, &[SHAPE, "value dtype"], |c| filled(c, value(c))),
    one("DiagonalFill", 0..=1, &[SHAPE, "value dtype"], diagonal),
    one("Float16ConstantFill", 0..=0, &["shape value"], |c| filled(c, c.constant(Array::scalar(c.float_or("value", 0.0))).cast(DType::F16))),
    one("Float16UniformFill", 0..=0, &["shape min max"], |c| uniform(c, DType::F16)),
    one("GaussianFill", 0..=1, &[SHAPE, "mean std"], gaussian),
    one("GivenTensorBoolFill", 0..=1, GIVEN, |c| given_as_named(c, DType::Bool)),
    one("GivenTensorByteStringToUInt8Fill", 0..=1, &[SHAPE, "values"], given_bytes),
    one("GivenTensorDoubleFill", 0..=1, GIVEN, |c| given_as_named(c, DType::F64)),
    one("GivenTensorFill", 0..=1, GIVEN, |c| given(c, c.dtype("dtype").unwrap_or(DType::F32))),
    one("GivenTensorInt16Fill", 0..=1, GIVEN, |c| given_as_named(c, DType::I16)),
    one("GivenTensorInt64Fill", 0..=1, GIVEN, |c| given_as_named(c, DType::I64)),
    one("GivenTensorIntFill", 0..=1, GIVEN, |c| given_as_named(c, DType::I32)),
    one("MSRAFill", 0..=1, &[SHAPE], msra),
    one("Range", 1..=3, &[], range),
    one("RangeFill", 0..=1, &[SHAPE], |c| positions(c).cast(DType::F32)),
    one("UniformFill", 0..=3, &[SHAPE, "min max"], |c| uniform(c, DType::F32)),
    one("UniformIntFill", 0..=3, &[SHAPE, "min max"], uniform_integers),
    one("UniqueUniformFill", 0..=1, &[SHAPE, "min max dtype"], distinct_integers),
    one("XavierFill", 0..=1, &[SHAPE], xavier),
];
