//! `Resize`, and `Upsample` which it replaced.

use ops::{Interpolation, Resampler, ResizedAxis, Rounding, Sampling};

use crate::converter::prelude::*;
use crate::shared::axes::axes_or_all;

/// Whether it has only scales, and samples as `Upsample` does.
fn is_first_form(n: &Node) -> bool {
    n.opset < 11 || n.proto.op_type == "Upsample"
}

fn resampler(n: &Node) -> Resampler {
    let methods = [
        ("nearest", Interpolation::Nearest),
        ("linear", Interpolation::Linear),
        ("bilinear", Interpolation::Linear),
        ("cubic", Interpolation::Cubic),
    ];
    let samplings: Vec<_> =
        Sampling::ALL.iter().map(|&sampling| (sampling.keyword(), sampling)).collect();
    let roundings =
        [Rounding::RoundPreferFloor, Rounding::RoundPreferCeil, Rounding::Floor, Rounding::Ceil];
    // What a file states is followed, though its opset may lack the attribute.
    let is_old = |attribute| is_first_form(n) && n.text(attribute).is_none();
    Resampler {
        method: n.choice("mode", &methods),
        sampling: if is_old("coordinate_transformation_mode") {
            Sampling::Asymmetric
        } else {
            n.choice("coordinate_transformation_mode", &samplings)
        },
        rounding: if is_old("nearest_mode") {
            Rounding::Floor
        } else {
            n.choice("nearest_mode", &roundings.map(|rounding| (rounding.keyword(), rounding)))
        },
        rounding_slack: 0.0,
        // As in ONNX Runtime. Dividing by a rounded scale can miss a half.
        tie_slack: 1e-6,
        cubic_alpha: n.float_or("cubic_coeff_a", -0.75),
        exclude_outside: n.flag("exclude_outside"),
        antialias: n.flag("antialias"),
        extrapolation: n.float_or("extrapolation_value", 0.0),
    }
}

/// `floor(extent * scale)` with the product in `float32`, so that 10 times 0.7 is 7.
fn scaled(extent: &Dim, scale: Value) -> Dim {
    let known = scale.to_array().filter(|_| extent.as_const().is_none());
    let symbolic = known.and_then(|scale| ops::scaled_extent(extent, scale.get(0).to_f64(), 0.0));
    // The negative extent makes an invalid scale fail the run.
    symbolic.unwrap_or_else(|| scale.gt(0.0).select((scale * extent).cast(DType::I64), -1).to_dim())
}

/// The new extent of each of `axes`, with its scale unless that is just the ratio of the extents.
fn targets<'f>(n: &Node<'f>, axes: &[usize]) -> Result<Vec<(Dim, Option<Value<'f>>)>, Fault> {
    let present = |input| n.optional(input).filter(|list| list.size() != Dim::ZERO);
    let extents: Vec<Dim> = axes.iter().map(|&axis| n.input(0).dim(axis)).collect();
    let first_opset = n.float("height_scale").zip(n.float("width_scale"));
    let listed = n
        .floats("scales")
        .or(first_opset.map(|(height, width)| vec![1.0, 1.0, height as f32, width as f32]))
        .map(|scales| n.builder.constant(Array::vector(scales)));
    let (scales, sizes) =
        (listed.or_else(|| present(if is_first_form(n) { 1 } else { 2 })), present(3));
    require!(sizes.is_none() || scales.is_none(), "it has both scales and sizes");
    if let Some(scales) = scales.and_then(Value::to_array) {
        require!(
            scales.scalars().all(|scale| scale.to_f64() > 0.0),
            "the scales {scales:?} must be positive"
        );
    }
    let list = sizes
        .or(scales.map(Value::widen))
        .ok_or(TypeError::invalid("it has neither scales nor sizes"))?
        .reshape(&[axes.len().into()]);
    n.builder.check()?;
    if sizes.is_none() {
        let target = |(nth, extent)| (scaled(extent, list.pick(0, nth)), Some(list.pick(0, nth)));
        return Ok(extents.iter().enumerate().map(target).collect());
    }
    let policies = [
        ("stretch", None),
        ("not_larger", Some(ops::ReduceKind::Min)),
        ("not_smaller", Some(ops::ReduceKind::Max)),
    ];
    let Some(policy) = n.choice("keep_aspect_ratio_policy", &policies) else {
        return Ok(list.to_shape().into_iter().map(|size| (size, None)).collect());
    };
    let scale = (list.cast(DType::F32) / n.builder.dims(&extents).cast(DType::F32)).reduce(
        policy,
        &[0],
        false,
    );
    Ok(extents
        .iter()
        .map(|extent| ((scale * extent + 0.5).cast(DType::I64).to_dim(), Some(scale)))
        .collect())
}

fn resize<'f>(n: &Node<'f>) -> One<'f> {
    let (x, resampler) = (n.input(0), resampler(n));
    let axes = axes_or_all(x, n.ints("axes"))?;
    let crops = resampler.sampling == Sampling::TfCropAndResize;
    let region = n.optional(1).filter(|region| crops && region.size() != Dim::ZERO);
    let mut image = x;
    for (nth, (&axis, (extent, scale))) in axes.iter().zip(targets(n, &axes)?).enumerate().rev() {
        let is_unit =
            |scale: Value| scale.to_array().is_some_and(|scale| scale.get(0).to_f64() == 1.0);
        if extent == x.dim(axis) && scale.is_none_or(is_unit) && region.is_none() {
            continue;
        }
        let end = |end: usize| {
            region.map_or(n.builder.scalar(DType::F32, end as f64), |region| {
                region.pick(0, end * axes.len() + nth).cast(DType::F32)
            })
        };
        // Opset 10 did not say which pixel is nearest. This is ONNX Runtime's choice.
        let shrinks = n.opset == 10
            && resampler.method == Interpolation::Nearest
            && scale.map_or(Ok(0), |scale| n.demand_integer(scale.lt(1.0)))? == 1;
        let resampler =
            if shrinks { Resampler { rounding: Rounding::Ceil, ..resampler } } else { resampler };
        // A float32 would lose the last digits of these, even where a pixel is only copied.
        if x.dtype().is_int() && x.dtype().size() >= 4 && resampler.method != Interpolation::Nearest
        {
            image = image.cast(DType::F64);
        }
        image = resampler
            .resample(image, &ResizedAxis { axis, extent, scale, region: [end(0), end(1)] });
    }
    Ok(if image.dtype().is_float() && x.dtype().is_int() {
        ops::saturate(image.round_even(), x.dtype())
    } else {
        image.cast(x.dtype())
    })
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Resize", 10, "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value keep_aspect_ratio_policy mode nearest_mode", resize),
    one("Upsample", 1, "height_scale mode scales width_scale", resize),
];
