//! Operators that measure or rearrange a tensor.

use ops::{MeasureKind, PadMode};

use super::prelude::*;

/// A list of integers that may be negative, as dimensions. Symbols are never negative, so one that
/// is read from data is the difference of two.
pub(super) fn signed_dims(list: Value) -> Vec<Dim> {
    list.known().and_then(|known| known.dims()).unwrap_or_else(|| {
        let [above, below] = [list, -list].map(|part| part.maximum(0).to_shape());
        above.iter().zip(below).map(|(above, below)| above - below).collect()
    })
}

/// The positions of the listed axes of `x`, or of all of them.
pub(super) fn axes_or_all(x: Value, listed: Option<Vec<i64>>) -> Result<Vec<usize>, TypeError> {
    listed.map_or(Axes::All, Axes::List).resolve(x.rank())
}

fn measure(x: Value<'_>, kind: MeasureKind) -> Value<'_> {
    match (kind, x.ty().static_shape()) {
        (_, None) => x.apply(ops::Measure { kind, dtype: DType::I64 }),
        (MeasureKind::Shape, _) => x.formula().dims(&x.shape()),
        (MeasureKind::Size, _) => x.formula().dim(&x.size()),
    }
}

fn shape<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let rank = x.rank() as i64;
    let [start, end] = [("start", 0), ("end", rank)].map(|(name, default)| {
        let bound = n.int(name).unwrap_or(default);
        (if bound < 0 { bound + rank } else { bound }).clamp(0, rank)
    });
    Ok(measure(x, MeasureKind::Shape).slice(0, start, end.max(start)))
}

fn reshape<'f>(n: &Node<'f>) -> One<'f> {
    let (x, allowzero) = (n.input(0), n.flag("allowzero"));
    let codes = n.with_known_length(n.list("shape", 1).unwrap_or_else(|| n.input(1)))?;
    let Some(newshape) = codes.to_array() else {
        return Ok(x.apply_with(ops::DynReshape { allowzero, ..ops::DynReshape::new() }, &[codes]));
    };
    // Relay gives meanings to -2 and below, which the standard does not have.
    require!(
        newshape.scalars().all(|code| code.to_i64() >= -1),
        "the shape {newshape:?} has an extent below -1"
    );
    Ok(x.apply(ops::Reshape {
        newshape: newshape.scalars().map(|code| code.to_i64().into()).collect(),
        allowzero,
    }))
}

/// `x` as a matrix whose rows are its axes from `axis` on.
pub(super) fn flattened_at(x: Value<'_>, axis: usize) -> Value<'_> {
    x.reshape(&[x.dims_to(axis), x.dims_from(axis)].map(|dims| dims.iter().product()))
}

fn flatten<'f>(n: &Node<'f>) -> One<'f> {
    let (x, axis) = (n.input(0), n.int("axis").unwrap_or(1));
    Ok(flattened_at(x, if axis == x.rank() as i64 { x.rank() } else { x.axis(axis) }))
}

fn squeeze<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let axes = match n.demand_list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes,
        None => {
            let is_unit = n.demand_integers(n.formula.dims(&x.shape()).eq(1))?;
            (0..).zip(is_unit).filter(|&(_, is_unit)| is_unit == 1).map(|(axis, _)| axis).collect()
        }
    };
    Ok(x.apply(ops::Squeeze { axis: axes.into() }))
}

fn unsqueeze<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let listed = n.demand_list("axes", 1)?.ok_or(TypeError::invalid("it lists no axes"))?;
    let mut axes = Axes::from(&listed[..]).resolve(x.rank() + listed.len())?;
    axes.sort_unstable();
    Ok(axes.into_iter().fold(x, Value::unsqueeze))
}

/// Consecutive parts of `x` with these extents along an axis.
pub(super) fn parts<'f>(x: Value<'f>, axis: usize, extents: &[Dim]) -> Vec<Value<'f>> {
    let x =
        x.reshape(&[x.dims_to(axis), vec![extents.iter().sum()], x.dims_from(axis + 1)].concat());
    let mut start = Dim::ZERO;
    let mut next = |extent: &Dim| {
        let end = &start + extent;
        x.slice(axis, std::mem::replace(&mut start, end.clone()), end)
    };
    extents.iter().map(&mut next).collect()
}

/// The elements of a list of extents, which may be too long for its values to be tracked.
pub(super) fn extents(list: Value) -> Result<Vec<Dim>, TypeError> {
    let Some(array) = list.to_array() else { return Ok(list.to_shape()) };
    require!(
        array.scalars().all(|extent| extent.to_i64() >= 0),
        "the extents {array:?} cannot be negative"
    );
    Ok(array.scalars().map(|extent| extent.to_i64().into()).collect())
}

fn split<'f>(n: &Node<'f>) -> Many<'f> {
    let x = n.input(0);
    let (axis, count) = (x.axis(n.int("axis").unwrap_or(0)), n.output_count());
    require!(
        count > 0 && n.int("num_outputs").is_none_or(|stated| stated == count as i64),
        "num_outputs is not its number of outputs"
    );
    let extent = x.dim(axis);
    let extents = match n.list("split", 1).filter(|list| list.size() != Dim::ZERO) {
        Some(list) => extents(n.with_known_length(list)?)?,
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
        starts = starts.cast(DType::I64).maximum(n.formula.dims(&least));
    }
    let slice = ops::DynStridedSlice { axes: axes.into(), ..ops::DynStridedSlice::new() };
    Ok(x.apply_with(slice, &[starts, ends, n.formula.constant(Array::vector(steps))]))
}

fn expand<'f>(n: &Node<'f>) -> One<'f> {
    let (x, asked) = (n.input(0), n.shape_in(1)?);
    let rank = x.rank().max(asked.len());
    let [own, asked] =
        [x.shape(), asked].map(|shape| [vec![Dim::ONE; rank - shape.len()], shape].concat());
    let decided = |(own, asked): (&Dim, &Dim)| match () {
        _ if *asked == Dim::ONE || own == asked => Some(own.clone()),
        _ if *own == Dim::ONE => Some(asked.clone()),
        _ => None,
    };
    Ok(match own.iter().zip(&asked).map(decided).collect::<Option<Vec<_>>>() {
        Some(shape) => x.broadcast_to(&shape),
        // Either extent may turn out to be the 1, which only a broadcasting operator allows for.
        None => n.formula.full(&asked, DType::Bool, 1.0).select(x, x),
    })
}

fn tile<'f>(n: &Node<'f>) -> One<'f> {
    let (x, repeats) = (n.input(0), n.shape_in(1)?);
    require!(
        repeats.len() == x.rank(),
        "{} needs {} repeats, but has {}",
        x.ty(),
        x.rank(),
        repeats.len()
    );
    let repeated = repeats.into_iter().enumerate().filter(|(_, count)| *count != Dim::ONE);
    Ok(repeated
        .fold(x, |x, (axis, count)| x.unsqueeze(axis).repeat(axis, count).merge_axes(axis, 2)))
}

fn pad<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let widths = signed_dims(n.with_known_length(n.list("pads", 1).unwrap_or_else(|| n.input(1)))?);
    let value = n.optional(2).filter(|value| value.size() != Dim::ZERO);
    let value = value.unwrap_or_else(|| x.like(n.float_or("value", 0.0)));
    let axes = axes_or_all(x, n.optional(3).map(|axes| n.demand_integers(axes)).transpose()?)?;
    require!(
        widths.len() == 2 * axes.len(),
        "{} axes need {} pads, but there are {}",
        axes.len(),
        2 * axes.len(),
        widths.len()
    );
    let mut pad_width = vec![[Dim::ZERO; 2]; x.rank()];
    for (nth, &axis) in axes.iter().enumerate() {
        pad_width[axis] = [widths[nth].clone(), widths[axes.len() + nth].clone()];
    }
    let modes = [
        ("constant", PadMode::Constant),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Edge),
        ("wrap", PadMode::Wrap),
    ];
    let pad_mode = n.choice("mode", &modes);
    let padded = |x: Value<'f>, widths| {
        x.apply_with(ops::Pad { pad_mode, ..ops::Pad::new(widths) }, &[value])
    };
    if pad_mode == PadMode::Constant || widths.iter().all(Dim::is_nonnegative) {
        return Ok(padded(x, pad_width));
    }
    // A border repeats what is left after cropping.
    let each =
        |part: fn(&Dim) -> Dim| pad_width.iter().map(|ends| ends.each_ref().map(part)).collect();
    let cropped = x.apply_with(ops::Pad::new(each(|width| width.minimum(0))), &[value]);
    Ok(padded(cropped, each(|width| width.maximum(0))))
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

/// Whether the depth is ordered block first, and the side of a block.
fn blocks(n: &Node) -> Result<(bool, Dim), Fault> {
    Ok((
        n.choice("mode", &[("DCR", true), ("CRD", false)]),
        n.required("blocksize", Node::count)?.into(),
    ))
}

fn depth_to_space<'f>(n: &Node<'f>) -> One<'f> {
    let (x, (block_first, side)) = (n.input(0), blocks(n)?);
    let [_, depth, _, _] = x.dims();
    let channels = depth.floor_div(&side * &side);
    let spread = match block_first {
        true => x.split_axis(1, &[side.clone(), side, channels]).transpose(&[0, 3, 4, 1, 5, 2]),
        false => x.split_axis(1, &[channels, side.clone(), side]).transpose(&[0, 1, 4, 2, 5, 3]),
    };
    Ok(spread.merge_axes(4, 2).merge_axes(2, 2))
}

fn space_to_depth<'f>(n: &Node<'f>) -> One<'f> {
    let (x, (block_first, side)) = (n.input(0), blocks(n)?);
    let [batch, channels, height, width] = x.dims();
    let cells = x.reshape(&[
        batch,
        channels,
        height.floor_div(&side),
        side.clone(),
        width.floor_div(&side),
        side,
    ]);
    Ok(cells
        .transpose(if block_first { &[0, 3, 5, 1, 2, 4] } else { &[0, 1, 3, 5, 2, 4] })
        .merge_axes(1, 3))
}

fn trilu<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let diagonal = n.formula.iota(&x.dim(-1)) - n.formula.iota(&x.dim(-2)).unsqueeze(1);
    let edge = n.optional(1).map_or(diagonal.like(0.0), |edge| edge.reshape(&[]));
    Ok((if n.int("upper") == Some(0) { diagonal.le(edge) } else { diagonal.ge(edge) })
        .select(x, 0.0))
}

fn reverse_sequence<'f>(n: &Node<'f>) -> One<'f> {
    let [x, lengths] = n.inputs();
    let (batch, time) =
        (x.axis(n.int("batch_axis").unwrap_or(1)), x.axis(n.int("time_axis").unwrap_or(0)));
    require!(batch != time, "its batch axis and its time axis must differ");
    let (steps, lengths) =
        (n.formula.iota(&x.dim(time)).along(time, x.rank()), lengths.along(batch, x.rank()));
    Ok(x.gather(
        steps.lt(lengths).select(lengths - 1 - steps, steps).broadcast_to(&x.shape()),
        time,
    ))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("CenterCropPad", 18, "axes", center_crop_pad),
    one("Concat", 4, "axis", |n| Ok(n.formula.concatenate(&n.inputs_from(0), n.required("axis", Node::int)?))),
    one("DepthToSpace", 1, "blocksize mode", depth_to_space),
    one("Expand", 8, "", expand),
    one("Flatten", 1, "axis", flatten),
    one("Pad", 2, "mode pads value", pad),
    one("Reshape", 1, "allowzero shape", reshape),
    one("ReverseSequence", 10, "batch_axis time_axis", reverse_sequence),
    one("Shape", 1, "start end", shape),
    one("Size", 1, "", |n| Ok(measure(n.input(0), MeasureKind::Size))),
    one("Slice", 1, "starts ends axes", slice),
    one("SpaceToDepth", 1, "blocksize mode", space_to_depth),
    many("Split", 2, "axis split num_outputs", split),
    one("Squeeze", 1, "axes", squeeze),
    one("Tile", 6, "", tile),
    one("Transpose", 1, "perm", |n| Ok(n.input(0).apply(ops::Transpose { axes: n.ints("perm").map_or(Axes::All, Axes::List) }))),
    one("Trilu", 14, "upper", trilu),
    one("Unsqueeze", 1, "axes", unsqueeze),
];
