//! Operators that cut a tensor or pad it.

use ops::PadMode;

use crate::converter::prelude::*;
use crate::shared::axes::{axes_or_all, extents, parts};

fn split<'f>(n: &Node<'f>) -> Many<'f> {
    let x = n.input(0);
    let (axis, count) = (x.axis(n.int("axis").unwrap_or(0)), n.output_count());
    require!(
        count > 0 && n.int("num_outputs").is_none_or(|stated| stated == count as i64),
        "num_outputs is not its number of outputs"
    );
    let extent = x.dim(axis);
    let extents = match n.list("split", 1).filter(|list| list.size() != Dim::ZERO) {
        Some(list) => extents(n.with_known_length(list.cast(DType::I64))?)?,
        None if n.opset < 18 => vec![extent.floor_div(count); count],
        None => {
            let start = |part: usize| (extent.ceil_div(count) * part).minimum(&extent);
            (0..count).map(|part| start(part + 1) - start(part)).collect()
        }
    };
    require!(
        extents.len() == count,
        "it has {count} outputs, but splits into {} parts",
        extents.len()
    );
    let total: Dim = extents.iter().sum();
    require!(
        (&total - &extent).as_const().is_none_or(|rest| rest == 0),
        "parts of {total} in all do not make an extent of {extent}"
    );
    Ok(parts(x, axis, &extents))
}

/// `x[:1]` or `x[-1:]` on a named axis, taken to have extent 1 so that it broadcasts. For an empty
/// axis the assumption fails, and the model is imported again.
fn at_an_end<'f>(
    n: &Node<'f>,
    x: Value<'f>,
    axis: i64,
    bounds: [Value<'f>; 2],
) -> Option<Value<'f>> {
    let extent = Some(x.dim(axis)).filter(|extent| extent.as_const().is_none())?;
    let first = match bounds.map(|bound| Some(bound.to_array()?.scalars().next()?.to_i64())) {
        [Some(0), Some(1)] => Dim::ZERO,
        [Some(-1), Some(end)] if end >= i32::MAX.into() => &extent - 1,
        _ => return None,
    };
    n.scope.importer.follows_from_inputs(&extent).then(|| x.slice(axis, &first, &first + 1))
}

/// A slice whose step changes from one pass of a loop to the next, so that it looks its elements up.
fn stepped<'f>(
    n: &Node<'f>,
    x: Value<'f>,
    axis: i64,
    [start, end, step]: [Value<'f>; 3],
) -> Value<'f> {
    let extent = n.builder.dim(&x.dim(axis));
    let step = step.minimum(extent + 1).maximum(-extent - 1);
    let length = n.below("the size of the step - 1", step.abs() - 1, &(x.dim(axis) + 1)) + 1;
    let backwards = step.lt(0).cast(DType::I64);
    let placed = |bound: Value<'f>, least| {
        bound.lt(0).select(bound + extent, bound).maximum(least).minimum(extent - backwards)
    };
    let (start, end) = (placed(start, start.like(0.0)), placed(end, -backwards));
    let count = (((end - start) * (1.0 - backwards * 2)).maximum(0) + length - 1) / length;
    x.take(start + n.builder.iota(&count.to_dim()) * step, axis)
}

fn slice<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let [starts, ends] = [("starts", 1), ("ends", 2)]
        .map(|(name, input)| n.list(name, input).unwrap_or_else(|| n.input(input)));
    let (mut starts, ends) =
        (n.with_known_length(starts)?.flatten(), n.with_known_length(ends)?.flatten());
    let count = starts.size().as_const().unwrap_or(0);
    require!(
        count <= x.rank() as i64 && ends.size() == count.into(),
        "its starts and ends do not fit {}",
        x.ty()
    );
    let axes = n.demand_list("axes", 3)?.unwrap_or_else(|| (0..count).collect());
    if let Some(steps) = n.optional(4).filter(|&steps| n.scope.importer.varies(steps)) {
        require!(axes.len() == count as usize, "its starts and axes must be equally many");
        let lists =
            [starts, ends, steps.reshape(&[count.into()])].map(|list| list.cast(DType::I64));
        let cut = |x, (nth, &axis): (usize, &i64)| {
            stepped(n, x, axis, lists.map(|list| list.pick(0, nth)))
        };
        return Ok(axes.iter().enumerate().fold(x, cut));
    }
    let steps =
        n.optional(4).map_or(Ok(vec![1; count as usize]), |steps| n.demand_integers(steps))?;
    require!(
        [axes.len(), steps.len()] == [count as usize; 2],
        "its starts, axes and steps must be equally many"
    );
    if let (&[axis], [1]) = (&axes[..], &steps[..])
        && let Some(end) = at_an_end(n, x, axis, [starts, ends])
    {
        return Ok(end);
    }
    if steps.iter().any(|&step| step < 0) {
        // Going backwards from before the first element still takes that one, unlike in Python.
        let least: Vec<Dim> = axes.iter().map(|&axis| -x.dim(axis).maximum(1)).collect();
        starts = starts.cast(DType::I64).maximum(n.builder.dims(&least));
    }
    let slice = ops::DynStridedSlice { axes: axes.into(), ..ops::DynStridedSlice::new() };
    Ok(x.apply_with(slice, &[starts, ends, n.builder.constant(Array::vector(steps))]))
}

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
    one("DynamicSlice", 1, "", slice),
    one("Pad", 1, "mode paddings pads value", pad),
    one("Slice", 1, "starts ends axes", slice),
    many("Split", 1, "axis split num_outputs", split),
];
