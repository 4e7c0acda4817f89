//! Operators that pad a tensor.

use ops::PadMode;

use crate::converter::prelude::*;
use crate::shared::axes::axes_or_all;

/// The widths of the border of an axis of this extent, from their values. For those that are read
/// from data the new extent is a single symbol, since a tensor's size multiplies the extents out.
fn border(extent: &Dim, [before, after]: [Value; 2]) -> [Dim; 2] {
    let known = |width: Value| width.known()?.dims()?.pop();
    // Symbols are never negative, so a width that may be is the difference of two.
    let first =
        known(before).unwrap_or_else(|| before.maximum(0).to_dim() - (-before).maximum(0).to_dim());
    let last = known(before).and(known(after));
    let last = last.unwrap_or_else(|| (before + after + extent).to_dim() - extent - &first);
    [first, last]
}

fn pad<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let listed = n.list(if n.opset < 2 { "paddings" } else { "pads" }, 1);
    let widths = n.with_known_length(listed.unwrap_or_else(|| n.input(1)))?;
    let value = n.optional(2).filter(|value| value.size() != Dim::ZERO);
    let value = value.unwrap_or_else(|| x.like(n.float_or("value", 0.0)));
    let axes = axes_or_all(x, n.optional(3).map(|axes| n.demand_integers(axes)).transpose()?)?;
    require!(
        widths.size() == (2 * axes.len()).into(),
        "{} axes need {} pads, but there are {}",
        axes.len(),
        2 * axes.len(),
        widths.size()
    );
    let widths = widths.flatten().cast(DType::I64);
    let padded = |x: Value<'f>, widths: Value<'f>, pad_mode| {
        let mut pad_width = vec![[Dim::ZERO; 2]; x.rank()];
        for (nth, &axis) in axes.iter().enumerate() {
            let ends = [nth, axes.len() + nth].map(|end| widths.pick(0, end));
            pad_width[axis] = border(&x.dim(axis), ends);
        }
        x.apply_with(ops::Pad { pad_mode, ..ops::Pad::new(pad_width) }, &[value])
    };
    let modes = [
        ("constant", PadMode::Constant),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Edge),
        ("wrap", PadMode::Wrap),
    ];
    let pad_mode = n.choice("mode", &modes);
    let known = widths.known().and_then(|known| known.dims());
    if pad_mode == PadMode::Constant || known.is_some_and(|all| all.iter().all(Dim::is_nonnegative))
    {
        return Ok(padded(x, widths, pad_mode));
    }
    // A border repeats what is left after cropping.
    Ok(padded(padded(x, widths.minimum(0), PadMode::Constant), widths.maximum(0), pad_mode))
}

fn center_crop_pad<'f>(n: &Node<'f>) -> One<'f> {
    let (x, extents) = (n.input(0), n.shape_in(1)?);
    let axes = axes_or_all(x, n.ints("axes"))?;
    require!(
        axes.len() == extents.len(),
        "it has {} axes, but {} extents",
        axes.len(),
        extents.len()
    );
    Ok(axes.into_iter().zip(extents).fold(x, |x, (axis, extent)| {
        let growth = extent - x.dim(axis);
        let before = growth.maximum(0).floor_div(2) - (-&growth).maximum(0).floor_div(2);
        x.pad(axis, &before, growth - &before, 0.0)
    }))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("CenterCropPad", 18, "axes", center_crop_pad),
    one("Pad", 1, "mode paddings pads value", pad),
];
