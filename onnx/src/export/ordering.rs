//! The rows for operators that search, sort and select. ONNX leaves open where NaN stands in an order.

use tenon_relay::Dim;
use tenon_relay::ops::{ArgKind, ArgReduce, Reduce, ReduceKind, Sort, SuppressOverlaps};
use tenon_te::{DType, Reducer};

use super::operators::{Call, Written};
use super::writer::{Attribute, Wire};

/// The same order, in a type that runtimes have kernels for.
fn keys(x: Wire) -> Wire {
    if x.dtype == DType::U64 { x.in_signed_order() } else { x.roomy() }
}

pub(super) fn arg_reduce<'w>(op: &ArgReduce, c: &Call<'_, 'w>) -> Written<'w> {
    let (shape, like) = (
        &c.types[0].shape,
        Reduce { axis: op.axis.clone(), exclude: op.exclude, ..Reduce::new(ReduceKind::Max) },
    );
    let searched = like.axes(shape.len()).ok()?;
    let kept: Vec<usize> = (0..shape.len()).filter(|axis| !searched.contains(axis)).collect();
    let extents = kept
        .iter()
        .map(|&axis| shape[axis].clone())
        .chain([searched.iter().map(|&axis| &shape[axis]).product()]);
    let rows = keys(c.operands[0])
        .transposed([&kept[..], &searched].concat())
        .reshaped(&extents.collect::<Vec<_>>());
    let search = |rows: Wire<'w>, operator| {
        let stated = [
            ("axis", kept.len() as i64),
            ("keepdims", 0),
            ("select_last_index", op.select_last_index.into()),
        ];
        rows.to(
            DType::I64,
            operator,
            &[],
            stated.map(|(name, value)| (name, Attribute::Int(value))),
        )
    };
    let mut found = search(rows, if op.kind == ArgKind::Max { "ArgMax" } else { "ArgMin" });
    if rows.dtype.is_float() {
        let is_nan = rows.is_nan();
        found = is_nan
            .reduced(Reducer::Max, &[kept.len()], false)
            .select(search(is_nan.roomy(), "ArgMax"), found);
    }
    Some(found.reshaped(&c.result.shape))
}

pub(super) fn sort<'w>(op: &Sort, c: &Call<'_, 'w>) -> Written<'w> {
    let (x, axis) = (keys(c.operands[0]), op.axis as usize);
    // Of equal elements, `TopK` gives the earlier first.
    let order = |x: Wire<'w>| {
        let stated = [
            ("axis", Attribute::Int(op.axis)),
            ("largest", Attribute::Int((!op.is_ascend).into())),
        ];
        let count = c.writer.dims(&c.result.shape[axis..=axis]);
        c.writer.node("TopK", &[Some(x), Some(count)], &[x.dtype, DType::I64], stated)[1]
    };
    if !x.dtype.is_float() {
        return Some(order(x));
    }
    let is_nan = x.is_nan();
    let by_number = order(is_nan.select(x.like(0.0), x));
    let by_nan = order(is_nan.roomy().along(axis, "GatherElements", &[by_number]));
    Some(by_number.along(axis, "GatherElements", &[by_nan]))
}

pub(super) fn true_positions<'w>(c: &Call<'_, 'w>) -> [Wire<'w>; 2] {
    let (writer, length) = (c.writer, c.writer.dims(&c.result.shape));
    let found = c.operands[0].to(DType::I64, "NonZero", &[], []).op("Squeeze", &[writer.ints([0])]);
    let zeros = writer.scalar(0i64).op("Expand", &[length.op("Sub", &[found.shape()])]);
    [found.along(0, "Concat", &[zeros]), found.op("Size", &[])]
}

pub(super) fn suppress_overlaps<'w>(_: &SuppressOverlaps, c: &Call<'_, 'w>) -> Written<'w> {
    let (writer, [lists, length]) = (c.writer, [0, 1].map(|axis| c.result.shape[axis].clone()));
    let [boxes, candidates, limit, threshold] = [0, 1, 2, 3].map(|own| c.operands[own]);
    let boxes = Some(boxes.roomy()).filter(|own| own.dtype == DType::F32)?;
    // The scores only state the order, and which boxes take part.
    let ranks = writer.dim(&length).op("Sub", &[writer.iota(&length)]).cast(DType::F32);
    let scores = candidates.select(ranks, ranks.like(0.0)).reshaped(&[lists, Dim::ONE, length]);
    let bounds = [limit.cast(DType::I64), threshold.cast(DType::F32), ranks.like(0.5)]
        .map(|own| own.reshaped(&[Dim::ONE]));
    let chosen = boxes.to(DType::I64, "NonMaxSuppression", &[&[scores][..], &bounds].concat(), []);
    let places = chosen.along(1, "Gather", &[writer.ints([0, 2])]);
    let ones =
        writer.scalar(true).op("Expand", &[chosen.shape().op("Gather", &[writer.ints([0])])]);
    Some(writer.scalar(false).expanded(&c.result.shape).op("ScatterND", &[places, ones]))
}
