//! The operators of object detection: regions of interest, and choosing among boxes.

use ops::{Interpolation, ReduceKind};

use crate::converter::prelude::*;
use crate::shared::axes::rows_at;
use crate::shared::interpolation::{Outside, interpolate};

fn non_max_suppression<'f>(n: &Node<'f>) -> One<'f> {
    let [mut boxes, scores] = n.inputs();
    let [batch, classes, count] = scores.dims();
    if n.flag("center_point_box") {
        let (centres, half) = (boxes.slice(2, 0, 2), boxes.slice(2, 2, 4) / 2.0);
        boxes = n.builder.concatenate(&[centres - half, centres + half], 2);
    }
    let scalar = |input: usize| {
        n.optional(input).filter(|value| value.size() != Dim::ZERO).map(|value| value.reshape(&[]))
    };
    let order = scores.apply(ops::Sort::positions(2, false));
    let sorted = boxes.apply_with(
        ops::Take { batch_dims: 1, axis: Some(1), mode: ops::IndexMode::Fast },
        &[order],
    );
    let candidates = scalar(4).map_or(n.builder.full(&scores.shape(), DType::Bool, 1.0), |least| {
        scores.gather(order, 2).gt(least)
    });
    let (limit, threshold) =
        (scalar(2).unwrap_or(order.like(0.0)), scalar(3).unwrap_or(boxes.like(0.0)));
    let kept = sorted
        .merge_axes(0, 2)
        .apply_with(ops::SuppressOverlaps {}, &[candidates.merge_axes(0, 2), limit, threshold]);
    let positions = ops::TruePositions::of(kept.reshape(&[batch, classes.clone(), count.clone()]));
    let list = positions / &count;
    Ok(n.builder.stack(&[list / &classes, list % &classes, order.flatten().take(positions, 0)], 1))
}

/// The sample points of every bin of every region along one axis, each of shape (regions, bins, samples).
struct Samples<'f> {
    points: Value<'f>,
    /// Regions differ in their number of samples, so the rest are filler.
    is_real: Value<'f>,
    is_near_image: Value<'f>,
    /// How many each region has.
    count: Value<'f>,
}

fn samples<'f>(
    n: &Node<'f>,
    [start, end]: [Value<'f>; 2],
    bins: &Dim,
    extent: &Dim,
) -> Samples<'f> {
    let default = [("half_pixel", true), ("output_half_pixel", false)];
    let is_aligned = n.opset >= 16 && n.choice("coordinate_transformation_mode", &default);
    let [start, end] = [start, end].map(|edge| {
        edge.along(0, 3) * n.float_or("spatial_scale", 1.0) - if is_aligned { 0.5 } else { 0.0 }
    });
    let bin = (if is_aligned { end - start } else { (end - start).maximum(1.0) }) / bins;
    let (count, most) = match n.int("sampling_ratio").filter(|&ratio| ratio > 0) {
        Some(ratio) => (bin.like(ratio as f64).along(0, 3), ratio.into()),
        None => (bin.ceil(), bin.ceil().cast(DType::I64).max(&[0]).maximum(1).to_dim()),
    };
    let [which, sample] = [bins, &most].map(|extent| n.builder.iota(extent).cast(bin.dtype()));
    let points = start + which.unsqueeze(1) * bin + (sample + 0.5) * bin / count.maximum(1.0);
    Samples {
        points,
        is_real: sample.lt(count),
        is_near_image: points.ge(-1.0) & points.le(extent),
        count,
    }
}

fn roi_align<'f>(n: &Node<'f>) -> One<'f> {
    let (x, regions, owners) = (n.input(0), n.input(1).widen(), n.input(2));
    let [batch, _, height, width] = x.dims();
    let [rows, columns] =
        [("output_height", 1, height), ("output_width", 0, width)].map(|(name, first, extent)| {
            samples(
                n,
                [first, first + 2].map(|edge| regions.pick(1, edge)),
                &n.count(name).unwrap_or(1).into(),
                &extent,
            )
        });
    // The axes are region, bin row, sample row, bin column and sample column.
    let (by_row, by_column) =
        (|value: Value<'f>| value.along(0, 5), |value: Value<'f>| value.unsqueeze(1).unsqueeze(1));
    let shape = [rows.points.shape(), columns.points.dims_from(1)].concat();
    let checked_owners = n.below("batch_indices", owners, &batch).cast(regions.dtype());
    let points = [
        (by_row(checked_owners), Interpolation::Nearest),
        (by_row(rows.points), Interpolation::Linear),
        (by_column(columns.points), Interpolation::Linear),
    ];
    let points =
        points.map(|(points, method)| (points.broadcast_to(&shape).flatten().unsqueeze(0), method));
    let values = interpolate(x.move_axis(0, 1).unsqueeze(0), &points, Outside::Border)?
        .squeeze(0)
        .split_axis(0, &shape);
    let both = |row: Value<'f>, column: Value<'f>| (by_row(row) & by_column(column)).unsqueeze(5);
    let values = both(rows.is_near_image, columns.is_near_image).select(values, 0.0);
    let is_real = both(rows.is_real, columns.is_real);
    let count = (rows.count.maximum(0.0) * columns.count.maximum(0.0)).unsqueeze(3);
    let pooled = if n.choice("mode", &[("avg", false), ("max", true)]) {
        count.gt(0.0).select(
            is_real.select(values, f64::NEG_INFINITY).reduce(ReduceKind::Max, &[2, 4], false),
            0.0,
        )
    } else {
        is_real.select(values, 0.0).reduce(ReduceKind::Sum, &[2, 4], false) / count.maximum(1.0)
    };
    Ok(pooled.move_axis(3, 1).cast(x.dtype()))
}

fn max_roi_pool<'f>(n: &Node<'f>) -> One<'f> {
    let (x, regions, bins) =
        (n.input(0), n.input(1).widen(), n.required("pooled_shape", Node::ints)?);
    require!(x.rank() == 4 && bins.len() == 2, "it pools images to a height and a width");
    let edge = |column: usize| {
        (regions.pick(1, column) * n.float_or("spatial_scale", 1.0)).round().along(0, 5)
    };
    let mut pooled = rows_at(x, regions.pick(1, 0).cast(DType::I64));
    for (axis, first, bins) in [(3, 1, bins[1]), (2, 2, bins[0])] {
        let (start, size) =
            (edge(first), (edge(first + 2) - edge(first) + 1.0).maximum(1.0) / bins);
        let [bin, pixel] = [(bins.into(), axis), (x.dim(axis), axis + 1)]
            .map(|(extent, axis)| n.builder.iota(&extent).cast(size.dtype()).along(axis, 5));
        let is_member =
            pixel.ge((bin * size).floor() + start) & pixel.lt(((bin + 1.0) * size).ceil() + start);
        pooled = is_member.select(pooled.unsqueeze(axis), f64::NEG_INFINITY).reduce(
            ReduceKind::Max,
            &[axis + 1],
            false,
        );
    }
    Ok(pooled.eq(f64::NEG_INFINITY).select(x.like(0.0), pooled))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("MaxRoiPool", 1, "pooled_shape spatial_scale", max_roi_pool),
    one("NonMaxSuppression", 10, "center_point_box", non_max_suppression),
    one("RoiAlign", 10, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale", roi_align),
];
