//! Tensors that are made from a shape and a few numbers, the random ones among them.

use ops::Distribution;
use tenon_relay::limits::MAX_NODES;

use crate::converter::prelude::*;

fn constant<'f>(n: &Node<'f>) -> One<'f> {
    let forms = [
        n.tensor("value")?,
        n.sparse_tensor("sparse_value")?,
        n.float("value_float").map(|value| Array::scalar(value as f32)),
        n.floats("value_floats").map(Array::vector),
        n.int("value_int").map(Array::scalar),
        n.ints("value_ints").map(Array::vector),
        n.string("value_string"),
        n.strings("value_strings"),
    ];
    let array = forms.into_iter().flatten().next().ok_or(TypeError::invalid("it has no value"))?;
    tenon_relay::TensorType::of(&array).check_limits()?;
    Ok(n.scope.importer.constant(array))
}

fn constant_of_shape<'f>(n: &Node<'f>) -> One<'f> {
    let value = n.builder.constant(n.tensor("value")?.unwrap_or(Array::scalar(0f32)));
    Ok(value.reshape(&[]).broadcast_to(&n.shape_in(0)?))
}

fn one_hot<'f>(n: &Node<'f>) -> One<'f> {
    let [indices, depth, values] = n.inputs();
    require!(
        indices.dtype() != DType::Str && depth.dtype() != DType::Str,
        "its indices and its depth must be numbers"
    );
    let (depth, indices) = (n.positive_length("depth", depth), indices.cast(DType::I64));
    let indices =
        if n.opset < 11 { indices } else { indices.lt(0).select(indices + &depth, indices) };
    let is_hot =
        indices.unsqueeze(-1).eq(n.builder.iota(&depth)).move_axis(-1, n.int("axis").unwrap_or(-1));
    let values = values.reshape(&[2.into()]);
    Ok(is_hot.select(values.pick(0, 1), values.pick(0, 0)))
}

fn draw<'f>(
    n: &Node<'f>,
    kind: Distribution,
    shape: Vec<Dim>,
    dtype: DType,
    seed: Option<f64>,
) -> Value<'f> {
    let seed = seed.map(|seed| (seed as f32).to_bits().into());
    // Each node has a stream of its own, and so has each copy of it.
    let place = if seed.is_some() { 0 } else { n.scope.importer.converted.get() };
    let pass = n.scope.iteration.map_or(n.builder.dim(&Dim::ZERO), |pass| n.builder.value(pass));
    let key = n.builder.call(ops::RandomKey { seed }, &[])
        + (pass * (MAX_NODES as i64 + 1) + place as i64);
    key.apply(ops::Random { kind, shape, dtype, seed })
}

/// The shape is that of the input, if there is one, and so is the default type.
fn random<'f>(n: &Node<'f>, kind: Distribution) -> One<'f> {
    let (shape, dtype) = match n.optional(0) {
        Some(like) => (like.shape(), like.dtype()),
        None => (n.required("shape", Node::ints)?.into_iter().map(Dim::from).collect(), DType::F32),
    };
    let dtype = n.dtype("dtype").unwrap_or(dtype);
    // Rounded to `float16`, a number just below 1 would reach it.
    let is_unit = ["low", "high", "mean", "scale"].iter().all(|name| n.float(name).is_none());
    let numbers =
        draw(n, kind, shape, if is_unit { dtype } else { dtype.arithmetic() }, n.float("seed"));
    let (offset, scale) = match kind {
        Distribution::Normal => (n.float_or("mean", 0.0), n.float_or("scale", 1.0)),
        Distribution::Uniform => {
            (n.float_or("low", 0.0), n.float_or("high", 1.0) - n.float_or("low", 0.0))
        }
    };
    Ok((numbers * scale + offset).cast(dtype))
}

fn bernoulli<'f>(n: &Node<'f>) -> One<'f> {
    let chances = n.input(0);
    let numbers = draw(
        n,
        Distribution::Uniform,
        chances.shape(),
        chances.dtype().arithmetic(),
        n.float("seed"),
    );
    Ok(numbers.lt(chances.widen()).cast(n.dtype("dtype").unwrap_or(chances.dtype())))
}

/// Each sample is the number of classes whose running total of probability a uniform number reaches.
fn multinomial<'f>(n: &Node<'f>) -> One<'f> {
    let logits = n.input(0).widen();
    let [batch, classes] = logits.dims();
    let totals = (logits - logits.max(&[1]))
        .exp()
        .apply(ops::Scan { axis: Some(1), ..ops::Scan::new(ops::ScanKind::Sum) });
    let shape = vec![batch, n.count("sample_size").unwrap_or(1).into(), Dim::ONE];
    let totals = totals.unsqueeze(1);
    let marks = draw(n, Distribution::Uniform, shape, logits.dtype(), n.float("seed"))
        * totals.slice(2, &classes - 1, &classes);
    let passed = marks.ge(totals).cast(DType::I64).sum(&[2]).squeeze(2).minimum(&(classes - 1));
    Ok(passed.cast(n.dtype("dtype").unwrap_or(DType::I32)))
}

fn dropout<'f>(n: &Node<'f>) -> Many<'f> {
    let (x, ratio) = (n.input(0), n.optional(1));
    let is_training = n.optional(2).filter(|is_training| !is_training.is_zero());
    let Some(is_training) = is_training else {
        let mask_type = if n.opset < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x, n.builder.full(&x.shape(), mask_type, 1.0)]);
    };
    let wide = x.widen();
    let ratio =
        is_training.select(ratio.map_or(wide.like(0.5), |ratio| ratio.cast(wide.dtype())), 0.0);
    // The whole part of a valid ratio is 0.
    let whole = n.below("the ratio", ratio.floor().cast(DType::I64), &Dim::ONE);
    let ratio = ratio + whole.cast(ratio.dtype());
    let kept = draw(
        n,
        Distribution::Uniform,
        x.shape(),
        wide.dtype(),
        n.int("seed").map(|seed| seed as f64),
    )
    .ge(ratio);
    Ok(vec![kept.select(wide / (1.0 - ratio), 0.0).cast(x.dtype()), kept])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Bernoulli", 15, "dtype seed", bernoulli),
    one("Constant", 1, "value sparse_value value_float value_floats value_int value_ints value_string value_strings", constant),
    one("ConstantOfShape", 9, "value", constant_of_shape),
    many("Dropout", 1, "ratio seed is_test", dropout),
    one("EyeLike", 9, "dtype k", |n| Ok(n.input(0).apply(ops::EyeLike { k: n.int("k").unwrap_or(0), dtype: n.dtype("dtype") }))),
    one("Multinomial", 7, "dtype sample_size seed", multinomial),
    one("OneHot", 9, "axis", one_hot),
    one("RandomNormal", 1, "dtype mean scale seed shape", |n| random(n, Distribution::Normal)),
    one("RandomNormalLike", 1, "dtype mean scale seed", |n| random(n, Distribution::Normal)),
    one("RandomUniform", 1, "dtype low high seed shape", |n| random(n, Distribution::Uniform)),
    one("RandomUniformLike", 1, "dtype low high seed", |n| random(n, Distribution::Uniform)),
    // `float16` is always worked on as `float32`, which is all that `stash_type` can ask for.
    one("Range", 11, "stash_type", |n| Ok(n.builder.call(ops::Arange::new(), &n.inputs::<3>()))),
];
