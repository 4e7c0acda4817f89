//! Operators that read, write or find positions.

use ops::{ScatterMode, TruePositions};
use tenon_relay::limits::MAX_ELEMENTS;

use crate::converter::prelude::*;
use crate::shared::axes::flattened_at;
use crate::shared::loops::{Pass, Repetition};

fn gather_nd<'f>(n: &Node<'f>) -> One<'f> {
    let batch_dims = usize::try_from(n.int("batch_dims").unwrap_or(0));
    let batch_dims = batch_dims.map_err(|_| TypeError::invalid("batch_dims cannot be negative"))?;
    Ok(n.input(0)
        .apply_with(ops::GatherNd { batch_dims, index_rank: None }, &[coordinates_first(n)?]))
}

/// The indices, with the coordinates of each along their first axis instead of their last.
fn coordinates_first<'f>(n: &Node<'f>) -> One<'f> {
    let indices = n.input(1).move_axis(-1, 0);
    let count = n.demand_integer(n.builder.dim(&indices.dim(0)))?;
    Ok(indices.split_axis(0, &[count.into()]))
}

fn reduction(n: &Node) -> ScatterMode {
    use ScatterMode::*;
    n.choice(
        "reduction",
        &[
            ("none", Update),
            ("add", Add),
            ("mul", Multiply),
            ("max", Max),
            ("min", Min),
            ("mean", Mean),
        ],
    )
}

fn scatter_elements<'f>(n: &Node<'f>) -> One<'f> {
    Ok(n.builder.call(
        ops::ScatterElements { axis: n.int("axis").unwrap_or(0), reduction: reduction(n) },
        &n.inputs::<3>(),
    ))
}

fn scatter_nd<'f>(n: &Node<'f>) -> One<'f> {
    let (x, indices, updates) = (n.input(0), coordinates_first(n)?, n.input(2));
    let scatter =
        |mode, x: Value<'f>, updates| x.apply_with(ops::ScatterNd { mode }, &[indices, updates]);
    if reduction(n) != ScatterMode::Mean {
        return Ok(scatter(reduction(n), x, updates));
    }
    let wide = if x.dtype().is_float() { x.dtype().arithmetic() } else { DType::I64 };
    let [once, each] = [x, updates].map(|like| n.builder.full(&like.shape(), wide, 1.0));
    let (totals, counts) = (
        scatter(ScatterMode::Add, x.cast(wide), updates.cast(wide)),
        scatter(ScatterMode::Add, once, each),
    );
    Ok((if wide.is_float() { totals / counts } else { totals.floor_div(counts) }).cast(x.dtype()))
}

fn tensor_scatter<'f>(n: &Node<'f>) -> One<'f> {
    let [cache, update] = n.inputs();
    let axis = cache.axis(n.int("axis").unwrap_or(-2));
    let steps = n.builder.iota(&update.dim(axis)).along(axis, cache.rank());
    let mut positions = n.optional(2).map_or(steps, |starts| {
        n.below("write_indices", starts, &MAX_ELEMENTS.into()).along(0, cache.rank()) + steps
    });
    if n.choice("mode", &[("linear", false), ("circular", true)]) {
        positions = positions.floor_mod(&cache.dim(axis));
    }
    let scatter = ops::ScatterElements { axis: axis as i64, reduction: ScatterMode::Update };
    Ok(cache.apply_with(scatter, &[positions.broadcast_to(&update.shape()), update]))
}

/// The first input and the axis to work along. With no axis stated, the input is flattened.
fn along_axis_or_flat<'f>(n: &Node<'f>) -> (Value<'f>, usize) {
    let x = n.input(0);
    n.int("axis").map_or((x.flatten(), 0), |axis| (x, x.axis(axis)))
}

fn compress<'f>(n: &Node<'f>) -> One<'f> {
    let (x, axis) = along_axis_or_flat(n);
    // ONNX Runtime ignores the part of a condition that is past the axis.
    let is_kept = n.input(1).flatten();
    let is_kept = is_kept.slice(0, 0, is_kept.dim(0).minimum(x.dim(axis)));
    Ok(x.take(TruePositions::of(is_kept), axis))
}

fn top_k<'f>(n: &Node<'f>) -> Many<'f> {
    let x = n.input(0);
    let (axis, count) = (
        x.axis(n.int("axis").unwrap_or(-1)),
        n.int("k").map_or_else(|| n.input(1).to_dim(), Dim::from),
    );
    let positions =
        x.apply(ops::Sort::positions(axis, n.int("largest") == Some(0))).slice(axis, 0, count);
    Ok(vec![x.gather(positions, axis), positions])
}

fn sorting(keys: Value<'_>) -> Value<'_> {
    keys.apply(ops::Sort::positions(0, true))
}

/// The positions that put the rows of a matrix in dictionary order: a stable sort by each column,
/// from the last to the first.
fn dictionary_order<'f>(n: &Node<'f>, rows: Value<'f>) -> One<'f> {
    let [count, columns] = rows.dims();
    if columns == Dim::ONE {
        return Ok(sorting(rows.flatten()));
    }
    let passes = Repetition::times(n.builder.dim(&columns), vec![n.builder.iota(&count)]);
    let (order, _) = passes.run(|pass, order| {
        let keys = rows.take(-pass - 1, 1).take(order[0], 0);
        Ok(Pass::carrying(vec![order[0].take(sorting(keys), 0)]))
    })?;
    Ok(order[0])
}

fn unique<'f>(n: &Node<'f>) -> Many<'f> {
    let (x, axis) = along_axis_or_flat(n);
    let rows = flattened_at(x.move_axis(axis, 0), 1);
    let rows =
        if x.dtype() == DType::Str { n.on_host(crate::host::Order::new(), &[rows]) } else { rows };
    let groups = ops::EqualRows::of(rows, dictionary_order(n, rows)?, n.int("sorted") != Some(0));
    Ok(vec![x.take(groups.first, axis), groups.first, groups.inverse, groups.counts])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Compress", 9, "axis", compress),
    one("Gather", 1, "axis", |n| Ok(n.input(0).take(n.input(1), n.int("axis").unwrap_or(0)))),
    one("GatherElements", 11, "axis", |n| Ok(n.input(0).gather(n.input(1), n.int("axis").unwrap_or(0)))),
    one("GatherND", 11, "batch_dims", gather_nd),
    one("NonZero", 9, "", |n| Ok(TruePositions::coordinates(n.input(0)).transpose(&[1, 0]))),
    one("Scatter", 9, "axis", scatter_elements),
    one("ScatterElements", 11, "axis reduction", scatter_elements),
    one("ScatterND", 11, "reduction", scatter_nd),
    one("TensorScatter", 24, "axis mode", tensor_scatter),
    // The result is always sorted, which is one of the orders that `sorted=0` allows.
    many("TopK", 1, "axis k largest sorted", top_k),
    many("Unique", 11, "axis sorted", unique),
];
