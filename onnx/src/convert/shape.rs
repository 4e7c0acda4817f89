//! Operators that measure or rearrange a tensor.

use ops::MeasureKind;
use tenon_relay::Known;
use tenon_relay::limits::MAX_ELEMENTS;

use crate::converter::prelude::*;
use crate::shared::axes::{distinct_axes, flattened_at};

fn measure(x: Value<'_>, kind: MeasureKind) -> Value<'_> {
    match (kind, x.ty().static_shape()) {
        (_, None) => x.apply(ops::Measure { kind, dtype: DType::I64 }),
        (MeasureKind::Shape, _) => x.builder().dims(&x.shape()),
        (MeasureKind::Size, _) => x.builder().dim(&x.size()),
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

/// The codes of a reshape, with no guess about one that data decides. A formula is taken for an extent,
/// but a 0 may copy one and -1 stands for the rest.
fn with_sure_codes<'f>(
    n: &Node<'f>,
    x: Value<'f>,
    (mut codes, known): (Value<'f>, &Known),
    allowzero: bool,
) -> Value<'f> {
    let (mut changes, mut is_hidden) = (Vec::new(), Vec::new());
    for (axis, code) in known.elements().iter().enumerate() {
        let old = x.shape().get(axis).cloned().filter(|_| !allowzero).unwrap_or_default();
        let is_of_inputs = |own: &Dim| n.scope.importer.follows_from_inputs(own);
        // A factor of the size is an extent, or else there are no elements.
        let code = code.dim().filter(|own| {
            own.as_const().is_none()
                && !(is_of_inputs(own) && is_of_inputs(&old))
                && x.size().exact_div(own).is_none()
        });
        is_hidden.push(code.as_ref().is_some_and(|own| !own.is_nonnegative()));
        let may_copy = |own: &Dim| own.is_nonnegative() && !(own - old.minimum(1)).is_nonnegative();
        changes.push(code.filter(may_copy).map_or(Dim::ZERO, |own| &old * (-own.minimum(1) + 1)));
    }
    if changes.iter().any(|own| *own != Dim::ZERO) {
        codes = codes.cast(DType::I64).flatten() + n.builder.dims(&changes);
    }
    if is_hidden.contains(&true) {
        let is_hidden = n.builder.constant(Array::vector(is_hidden));
        codes =
            is_hidden.select(unknown_codes(n, codes).flatten(), codes.cast(DType::I64).flatten());
    }
    codes
}

/// The same codes, which are read when the model runs. Relay gives meanings to -2 and below, which the
/// standard does not have.
fn unknown_codes<'f>(n: &Node<'f>, codes: Value<'f>) -> Value<'f> {
    let (wide, is_open) = (codes.cast(DType::I64), codes.eq(-1));
    let extents = is_open.select(wide.like(0.0), wide);
    is_open.select(wide, n.below("the shape", extents, &(MAX_ELEMENTS + 1).into()))
}

fn reshape<'f>(n: &Node<'f>) -> One<'f> {
    let (x, allowzero) = (n.input(0), n.flag("allowzero"));
    let codes = n.with_known_length(n.list("shape", 1).unwrap_or_else(|| n.input(1)))?;
    let Some(newshape) = codes.to_array() else {
        let codes = match codes.known() {
            Some(known) => with_sure_codes(n, x, (codes, &known), allowzero),
            None => unknown_codes(n, codes),
        };
        return Ok(x.apply_with(ops::DynReshape { allowzero, ..ops::DynReshape::new() }, &[codes]));
    };
    require!(
        newshape.scalars().all(|code| code.to_i64() >= -1),
        "the shape {newshape:?} has an extent below -1"
    );
    Ok(x.apply(ops::Reshape {
        newshape: newshape.scalars().map(|code| code.to_i64().into()).collect(),
        allowzero,
    }))
}

fn flatten<'f>(n: &Node<'f>) -> One<'f> {
    let (x, axis) = (n.input(0), n.int("axis").unwrap_or(1));
    Ok(flattened_at(x, if axis == x.rank() as i64 { x.rank() } else { x.axis(axis) }))
}

fn squeeze<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let axes = match n.demand_list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => {
            distinct_axes(x, axes).into_iter().map(|axis| axis as i64).collect::<Vec<_>>()
        }
        None => {
            let is_unit = n.demand_integers(n.builder.dims(&x.shape()).eq(1))?;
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
        None => {
            let result = n.builder.full(&asked, DType::Bool, 1.0).select(x, x);
            n.scope.importer.broadcast(result, &[own, asked])
        }
    })
}

fn concat<'f>(n: &Node<'f>) -> One<'f> {
    let axis =
        if n.opset < 4 { n.int("axis").unwrap_or(1) } else { n.required("axis", Node::int)? };
    Ok(n.builder.concatenate(&n.inputs_from(0), axis))
}

fn tile<'f>(n: &Node<'f>) -> One<'f> {
    if n.opset < 6 && n.input_count() == 3 {
        let [x, count, axis] = n.inputs();
        return Ok(x.tile(n.demand_integer(axis)?, count.reshape(&[]).cast(DType::I64).to_dim()));
    }
    let (x, repeats) = (n.input(0), n.shape_in(1)?);
    require!(
        repeats.len() == x.rank(),
        "{} needs {} repeats, but has {}",
        x.ty(),
        x.rank(),
        repeats.len()
    );
    Ok(repeats.into_iter().enumerate().fold(x, |x, (axis, count)| x.tile(axis, count)))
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
    let edge = n.optional(1).unwrap_or(n.builder.dim(&Dim::ZERO));
    Ok(ops::Trilu { upper: n.int("upper") != Some(0) }.of(n.input(0), edge))
}

fn reverse_sequence<'f>(n: &Node<'f>) -> One<'f> {
    let [x, lengths] = n.inputs();
    let (batch, time) =
        (x.axis(n.int("batch_axis").unwrap_or(1)), x.axis(n.int("time_axis").unwrap_or(0)));
    require!(batch != time, "its batch axis and its time axis must differ");
    let lengths = n.below("sequence_lens", lengths, &(x.dim(time) + 1)).reshape(&[x.dim(batch)]);
    Ok(ops::reverse_prefixes(x, lengths, time, batch))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Concat", 1, "axis", concat),
    one("DepthToSpace", 1, "blocksize mode", depth_to_space),
    one("Expand", 8, "", expand),
    one("Flatten", 1, "axis", flatten),
    one("Reshape", 1, "allowzero shape", reshape),
    one("ReverseSequence", 10, "batch_axis time_axis", reverse_sequence),
    one("Shape", 1, "start end", shape),
    one("Size", 1, "", |n| Ok(measure(n.input(0), MeasureKind::Size))),
    one("SpaceToDepth", 1, "blocksize mode", space_to_depth),
    one("Squeeze", 1, "axes", squeeze),
    one("Tile", 1, "", tile),
    one("Transpose", 1, "perm", |n| Ok(n.input(0).apply(ops::Transpose { axes: n.ints("perm").map_or(Axes::All, Axes::List) }))),
    one("Trilu", 14, "upper", trilu),
    one("Unsqueeze", 1, "axes", unsqueeze),
];
