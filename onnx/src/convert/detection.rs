//! The operators of object detection: regions of interest, and choosing among boxes.

use crate::converter::prelude::*;

fn non_max_suppression<'f>(n: &Node<'f>) -> One<'f> {
    let [mut boxes, mut scores] = n.inputs();
    let [batch, classes, count] = scores.dims();
    // The boxes of many classes together have a long sum for their number, which every index would repeat.
    if count.terms().len() > 4 && boxes.rank() == 3 && boxes.dim(1) == count {
        let count = scores.extent_by_name(2);
        boxes = boxes.reshape(&[boxes.dim(0), count.clone(), boxes.dim(2)]);
        scores = scores.reshape(&[batch, classes, count]);
    }
    if n.flag("center_point_box") {
        let (centres, half) = (boxes.slice(2, 0, 2), boxes.slice(2, 2, 4) / 2.0);
        boxes = n.builder.concatenate(&[centres - half, centres + half], 2);
    }
    let scalar = |input: usize| {
        n.optional(input).filter(|value| value.size() != Dim::ZERO).map(|value| value.reshape(&[]))
    };
    let everything = || {
        let order = scores.apply(ops::Sort::positions(2, false));
        (order, n.builder.full(&scores.shape(), DType::Bool, 1.0))
    };
    let (order, candidates) =
        scalar(4).map_or_else(everything, |least| ops::best_above(scores, least));
    let (limit, threshold) =
        (scalar(2).unwrap_or(order.like(0.0)), scalar(3).unwrap_or(boxes.like(0.0)));
    let kept = ops::suppress_by_class(boxes, order, candidates, limit, threshold);
    let positions = ops::TruePositions::of(kept);
    Ok(ops::chosen_boxes(order, positions))
}

fn roi_align<'f>(n: &Node<'f>) -> One<'f> {
    const MODE: &str = "coordinate_transformation_mode";
    let (x, regions) = (n.input(0), n.input(1).widen());
    let [batch, ..] = x.dims::<4>();
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let alignment = ops::RegionAlignment {
        bins: ["output_height", "output_width"].map(|name| n.count(name).unwrap_or(1).into()),
        scale: n.float_or("spatial_scale", 1.0),
        samples: n.int("sampling_ratio").unwrap_or(0),
        is_centred: (n.opset >= 16 || n.text(MODE).is_some()) && n.choice(MODE, &modes),
        takes_maximum: n.choice("mode", &[("avg", false), ("max", true)]),
    };
    Ok(alignment.pool(x, regions, n.below("batch_indices", n.input(2), &batch))?)
}

fn max_roi_pool<'f>(n: &Node<'f>) -> One<'f> {
    let (x, bins) = (n.input(0), n.required("pooled_shape", Node::ints)?);
    require!(x.rank() == 4 && bins.len() == 2, "it pools images to a height and a width");
    let (bins, scale) = ([bins[0].into(), bins[1].into()], n.float_or("spatial_scale", 1.0));
    Ok(ops::pool_regions(x, n.input(1).widen(), &bins, scale, 0.0))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("MaxRoiPool", 1, "pooled_shape spatial_scale", max_roi_pool),
    one("NonMaxSuppression", 10, "center_point_box", non_max_suppression),
    one("RoiAlign", 10, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale", roi_align),
];
