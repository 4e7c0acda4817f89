//! Operators that measure, rearrange, join or cut tensors.

use std::collections::BTreeSet;

use super::row::prelude::*;

/// A list that is an argument or else an input.
fn list<'g>(c: &Call<'g>, name: &str, position: usize) -> Option<Blob<'g>> {
    let (stated, input) = (c.ints(name).filter(|own| !own.is_empty()), c.optional(position));
    c.require(
        stated.is_none() || input.is_none(),
        format_args!("{name:?} is both an argument and an input"),
    );
    input.or_else(|| c.has(name).then(|| c.list(stated.unwrap_or_default())))
}

fn required_list<'g>(c: &Call<'g>, name: &str, position: usize) -> Blob<'g> {
    let list = list(c, name, position)
        .unwrap_or_else(|| c.fail(format!("its argument {name:?} is missing")));
    let is_list = list.rank() == 1 && list.dtype().is_int();
    c.require(is_list, format_args!("{name:?} must be a vector of integers, but is {}", list.ty()));
    list
}

/// The second result is the old shape.
pub(super) fn reshape<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    let (x, shape) = (c.input(0), required_list(c, "shape", 1));
    let reshaped =
        match shape.integers().filter(|_| (0..x.rank()).any(|axis| x.extent(axis) == Some(0))) {
            // For an empty tensor, 0 copies nothing and an open extent is 0.
            Some(extents) => {
                x.reshape(&[c.list(extents.into_iter().map(|own| if own == -1 { 0 } else { own }))])
            }
            None => x.binary("Reshape", shape.cast(DType::I64)),
        };
    vec![reshaped, x.shape().cast(shape.dtype())]
}

pub(super) fn flatten<'g>(c: &Call<'g>) -> Blob<'g> {
    let (x, axis) = (c.input(0), c.int("axis").unwrap_or(1));
    c.require((0..=x.rank()).contains(&axis), format_args!("{} has no axis {axis}", x.ty()));
    x.matrix(axis)
}

/// `Squeeze` or `Unsqueeze`, of axes that may be listed twice.
fn unit_axes<'g>(c: &Call<'g>, operator: &str) -> Blob<'g> {
    let axes = BTreeSet::from_iter(c.required("dims", Call::ints));
    c.require(
        axes.first().is_some_and(|&least| least >= 0),
        "its \"dims\" must be some axes, none negative",
    );
    c.input(0).binary(operator, c.list(axes))
}

fn transpose<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    x.transpose(
        c.ints("axes")
            .filter(|axes| !axes.is_empty())
            .unwrap_or_else(|| (0..x.rank()).rev().collect()),
    )
}

/// The axis to join or split along, and whether the parts lack it. By default it is an image's channels.
fn joint(c: &Call) -> (i64, bool) {
    c.require(!(c.has("axis") && c.has("order")), "it has both \"axis\" and \"order\"");
    c.require(
        c.has("axis") || !c.flag("add_axis"),
        "its \"add_axis\" has no effect without \"axis\"",
    );
    (c.int("axis").unwrap_or(if c.has_channels_last() { 3 } else { 1 }), c.flag("add_axis"))
}

/// The second result has each part's extent.
pub(super) fn concat<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    let (axis, is_new) = joint(c);
    let parts: Vec<_> =
        c.inputs.iter().map(|&x| if is_new { x.unsqueeze([axis]) } else { x }).collect();
    let axis = parts[0].axis(axis);
    let mut results = vec![parts[0].concat(&parts[1..], axis)];
    if c.wants_more() {
        let extents: Vec<_> = parts.iter().map(|part| part.size(axis..axis + 1)).collect();
        results.push(extents[0].concat(&extents[1..], 0).cast(DType::I32));
    }
    results
}

fn split<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    let (x, (axis, is_dropped), count) = (c.input(0), joint(c), c.wanted.len());
    let axis = x.axis(axis);
    let extent = x.size(axis..axis + 1);
    let stated = list(c, "split", 1).filter(|list| list.extent(0) != Some(0));
    let extents = match stated {
        Some(stated) => stated.cast(DType::I64),
        None => (extent / count as i64).concat(&vec![extent / count as i64; count - 1], 0),
    };
    // Where the extents are not numbers, only the run can tell that they add up.
    let is_checked = extents.integers().is_some() && x.extent(axis).is_some();
    let whole = match is_checked {
        true => x,
        false => x.reshape(&[
            x.extents(0..axis),
            extents.reduce("ReduceSum", [0], true),
            x.extents(axis + 1..x.rank()),
        ]),
    };
    let parts = whole.results("Split", &[extents], [int("axis", axis)], count);
    parts
        .into_iter()
        .map(|part| if is_dropped { part.binary("Squeeze", c.list([axis])) } else { part })
        .collect()
}

fn slice_by_data<'g>(c: &Call<'g>, x: Blob<'g>, bounds: [Blob<'g>; 2]) -> Blob<'g> {
    let Some(count) = bounds[0].extent(0) else {
        return c.fail("the number of its starts must not depend on the inputs");
    };
    let (extents, most) = (x.extents(0..count), c.list([1 << 40]));
    let [starts, ends] = bounds
        .map(|own| own.binary("Less", 0).select(own + extents + 1, own.binary("Min", extents)));
    let (starts, lengths) =
        (starts.below("the starts", most), (ends - starts).below("the ends less the starts", most));
    x.node("Slice", &[starts, starts + lengths], [])
}

/// A negative bound counts from one past the end, so -1 is the end.
fn slice<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let [starts, ends] = [("starts", 1), ("ends", 2)]
        .map(|(name, position)| required_list(c, name, position).cast(DType::I64));
    let Some(known) = starts.integers().zip(ends.integers()) else {
        return slice_by_data(c, x, [starts, ends]);
    };
    let fits = known.0.len() == known.1.len() && known.0.len() as i64 <= x.rank();
    c.require(fits, format_args!("its starts and ends do not fit {}", x.ty()));
    let bounds =
        known.0.into_iter().zip(known.1).zip(0..x.rank()).filter(|(bounds, _)| *bounds != (0, -1));
    bounds.fold(x, |x, ((start, end), axis)| {
        if let Some(extent) = x.extent(axis).filter(|&extent| extent > 0) {
            let [from, to] =
                [start, end].map(|own| if own < 0 { extent + 1 + own } else { own.min(extent) });
            let cause = format_args!("{start} to {end} is no range of axis {axis} of {}", x.ty());
            c.require(0 <= from && from <= to, cause);
        }
        let [start, end] =
            [start, end].map(|own| if own == -1 { i64::MAX } else { own + i64::from(own < 0) });
        x.slice(axis, start, end)
    })
}

/// The count and the axis are arguments, unless they are inputs.
fn tile<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let count = c.optional(1).map_or_else(
        || c.list([c.int("tiles").unwrap_or(1)]),
        |own| own.cast(DType::I64).only().vector(),
    );
    let axis = c.constant_input(2).and_then(|own| own.first().copied());
    let axis = x.axis(axis.or(c.int("axis")).unwrap_or(0));
    x.binary(
        "Tile",
        c.list((0..axis).map(|_| 1)).concat(&[count, c.list((axis + 1..x.rank()).map(|_| 1))], 0),
    )
}

/// An extent of -1 keeps the input's.
fn expand<'g>(c: &Call<'g>) -> Blob<'g> {
    let [x, shape] = c.inputs();
    let known = shape
        .integers()
        .map(|extents| extents.into_iter().map(|own| if own == -1 { 1 } else { own }));
    x.binary("Expand", known.map_or(shape, |extents| c.list(extents)))
}

fn shape<'g>(c: &Call<'g>) -> Blob<'g> {
    let (shape, axes) = (c.input(0).shape(), c.ints("axes").unwrap_or_default());
    let is_axis = |axis: &i64| (0..c.input(0).rank()).contains(axis);
    c.require(
        axes.iter().all(is_axis),
        format_args!("{} lacks one of the axes {axes:?}", c.input(0).ty()),
    );
    if axes.is_empty() { shape } else { shape.binary("Gather", c.list(axes)) }
}

fn prepend_dim<'g>(c: &Call<'g>) -> Blob<'g> {
    let (x, count) = (c.input(0), c.required("dim_size", Call::count));
    x.reshape(&[c.list([count]), x.size(x.axis(0)..1) / count, x.extents(1..x.rank())])
}

fn merge_dim<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    x.reshape(&[x.size(0..x.axis(1) + 1), x.extents(2..x.rank())])
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    many("Concat DepthConcat", 1..=ANY, &["axis add_axis"], concat),
    one("Expand", 2..=2, &[], expand),
    one("ExpandDims", 1..=1, &["dims"], |c| unit_axes(c, "Unsqueeze")),
    one("Flatten", 1..=1, &["axis"], flatten),
    one("FlattenToVec", 1..=1, &[], |c| c.input(0).vector()),
    one("MergeDim", 1..=1, &[], merge_dim),
    one("NumpyTile", 2..=2, &[], |c| c.input(0).binary("Tile", c.input(1))),
    one("PrependDim", 1..=1, &["dim_size"], prepend_dim),
    many("Reshape", 1..=2, &["shape"], reshape),
    one("ResizeLike", 2..=2, &[], |c| c.input(0).reshape(&[c.input(1).shape()])),
    one("Shape", 1..=1, &["axes"], shape),
    one("Size", 1..=1, &[], |c| c.input(0).unary("Size")),
    one("Slice", 1..=3, &["starts ends"], slice),
    many("Split DepthSplit", 1..=2, &["axis add_axis split"], split),
    one("Squeeze", 1..=1, &["dims"], |c| unit_axes(c, "Squeeze")),
    one("Tile", 1..=3, &["axis tiles"], tile),
    one("Transpose", 1..=1, &["axes"], transpose),
];
