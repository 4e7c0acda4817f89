//! The rows for convolutions and pools.

use tenon_relay::Dim;
use tenon_relay::ops::{ConvTranspose, Convolution, Pool, Window};
use tenon_te::{CompareOp, DType};

use super::operators::{Call, Written};
use super::writer::Attribute;

/// The attributes that state these windows, if they are numbers.
fn attributes(windows: &[Window]) -> Option<Vec<(&'static str, Attribute)>> {
    let (strides, dilations, pads) = Window::attributes(windows);
    let mut listed = vec![
        ("kernel_shape", windows.iter().map(|own| own.size.as_const()).collect::<Option<_>>()?),
        ("pads", pads.iter().map(Dim::as_const).collect::<Option<_>>()?),
        ("strides", strides),
    ];
    listed.extend(dilations.iter().any(|&own| own > 1).then_some(("dilations", dilations)));
    Some(listed.into_iter().map(|(name, values)| (name, Attribute::Ints(values))).collect())
}

pub(super) fn convolution<'w>(op: &Convolution, c: &Call<'_, 'w>) -> Written<'w> {
    let geometry = op.geometry(&c.types[0].shape, &c.types[1].shape).ok()?;
    let dtype = Some(c.result.dtype.arithmetic()).filter(|own| own.is_float())?;
    let stated =
        attributes(&geometry.windows)?.into_iter().chain([("group", Attribute::Int(op.groups))]);
    Some(c.operands[0].cast(dtype).with("Conv", &[c.operands[1].cast(dtype)], stated))
}

pub(super) fn transposed_convolution<'w>(op: &ConvTranspose, c: &Call<'_, 'w>) -> Written<'w> {
    let windows = op.windows(&c.types[1].shape).ok()?;
    let dtype = Some(c.result.dtype.arithmetic()).filter(|own| own.is_float())?;
    let within_stride = |(extra, own): (&Dim, &Window)| {
        extra.as_const().filter(|extra| (0..own.stride).contains(extra))
    };
    let extra = op.output_padding.iter().zip(&windows).map(within_stride).collect::<Option<_>>()?;
    let others = [("group", Attribute::Int(op.groups)), ("output_padding", Attribute::Ints(extra))];
    let stated = attributes(&windows)?.into_iter().chain(others);
    Some(c.operands[0].cast(dtype).with("ConvTranspose", &[c.operands[1].cast(dtype)], stated))
}

pub(super) fn pool<'w>(op: &Pool, c: &Call<'_, 'w>) -> Written<'w> {
    let (windows, x) = (op.windows().ok()?, c.operands[0].roomy());
    // ONNX has no window that lies wholly in the padding.
    let meets_data = |((own, extent), count): ((&Window, &Dim), &Dim)| {
        let overhang = if op.ceil_mode { own.stride - 1 } else { 0 };
        let is_last_inside = (extent - 1 - own.source(&(count - 1), &Dim::ZERO)).is_nonnegative()
            || (own.span() - 1 - &own.after - overhang).is_nonnegative();
        is_last_inside
            && [&own.before, &own.after].iter().all(|pad| (&own.size - *pad - 1).is_nonnegative())
    };
    let is_dilated = windows.iter().any(|own| own.dilation > 1);
    if op.layout.is_some()
        || x.dtype != DType::F32
        || !windows.iter().zip(&c.types[0].shape[2..]).zip(&c.result.shape[2..]).all(meets_data)
        || !op.kind.is_max() && (is_dilated || op.ceil_mode && op.count_include_pad)
    {
        return None;
    }
    let stated = || {
        Some(
            attributes(&windows)?
                .into_iter()
                .chain([("ceil_mode", Attribute::Int(op.ceil_mode.into()))]),
        )
    };
    if !op.kind.is_max() {
        let counted = ("count_include_pad", Attribute::Int(op.count_include_pad.into()));
        return Some(x.with("AveragePool", &[], stated()?.chain([counted])));
    }
    let has_nan =
        x.is_nan().cast(DType::F32).with("MaxPool", &[], stated()?).is(CompareOp::Gt, 0.0);
    Some(has_nan.select(x.like(f64::NAN), x.with("MaxPool", &[], stated()?)))
}
