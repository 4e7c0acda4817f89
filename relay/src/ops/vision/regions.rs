//! Regions of images, each pooled or resampled to one size.

use super::{Outside, interpolate};
use crate::ops::prelude::*;
use crate::ops::{Interpolation, Layout, ReduceKind, per_axis};

/// The pixels of channels-first images at points that broadcast, with the channels last. `owners`
/// says which image each is in.
fn sample_images<'f>(
    x: Value<'f>,
    [owners, rows, columns]: [Value<'f>; 3],
    shape: &[Dim],
    method: Interpolation,
) -> Result<Value<'f>, TypeError> {
    let points =
        [(owners.cast(rows.dtype()), Interpolation::Nearest), (rows, method), (columns, method)]
            .map(|(points, method)| (points.broadcast_to(shape).flatten().unsqueeze(0), method));
    let values = interpolate(x.move_axis(0, 1).unsqueeze(0), &points, Outside::Border)?;
    Ok(values.squeeze(0).split_axis(0, shape))
}

/// How regions are cut into bins, each of which pools samples that are interpolated.
#[derive(Clone, Debug)]
pub struct RegionAlignment {
    /// The number of bins down and across.
    pub bins: [Dim; 2],
    /// What the corners are multiplied by.
    pub scale: f64,
    /// The samples along each side of a bin. If it is not positive, there is one for each pixel.
    pub samples: i64,
    /// Whether whole coordinates are the edges of pixels. If not, a region is at least one pixel wide.
    pub is_centred: bool,
    /// Whether a bin is the maximum of its samples, instead of their mean.
    pub takes_maximum: bool,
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

impl RegionAlignment {
    fn samples<'f>(&self, edges: [Value<'f>; 2], bins: &Dim, extent: &Dim) -> Samples<'f> {
        let shift = if self.is_centred { 0.5 } else { 0.0 };
        let [start, end] = edges.map(|edge| edge.along(0, 3) * self.scale - shift);
        let bin = (if self.is_centred { end - start } else { (end - start).maximum(1.0) }) / bins;
        let (count, most) = match self.samples {
            stated @ 1.. => (bin.like(stated as f64).along(0, 3), stated.into()),
            _ => (bin.ceil(), bin.ceil().cast(DType::I64).max(&[0]).maximum(1).to_dim()),
        };
        let [which, sample] =
            [bins, &most].map(|extent| bin.builder().iota(extent).cast(bin.dtype()));
        let points = start + which.unsqueeze(1) * bin + (sample + 0.5) * bin / count.maximum(1.0);
        let is_near_image = points.ge(-1.0) & points.le(extent);
        Samples { points, is_real: sample.lt(count), is_near_image, count }
    }

    /// Pools channels-first images. Each row of `corners` is (x1, y1, x2, y2) in the image that
    /// `owners` names, which must be in range.
    pub fn pool<'f>(
        &self,
        x: Value<'f>,
        corners: Value<'f>,
        owners: Value<'f>,
    ) -> Result<Value<'f>, TypeError> {
        let [rows, columns] = [(0, 1), (1, 0)].map(|(axis, first)| {
            let edges = [first, first + 2].map(|edge| corners.pick(1, edge));
            self.samples(edges, &self.bins[axis], &x.dim(axis + 2))
        });
        // The axes are region, bin row, sample row, bin column and sample column.
        let by_row = |value: Value<'f>| value.along(0, 5);
        let by_column = |value: Value<'f>| value.unsqueeze(1).unsqueeze(1);
        let shape = [rows.points.shape(), columns.points.dims_from(1)].concat();
        let points = [by_row(owners), by_row(rows.points), by_column(columns.points)];
        let values = sample_images(x, points, &shape, Interpolation::Linear)?;
        let both =
            |row: Value<'f>, column: Value<'f>| (by_row(row) & by_column(column)).unsqueeze(5);
        let values = both(rows.is_near_image, columns.is_near_image).select(values, 0.0);
        let is_real = both(rows.is_real, columns.is_real);
        let count = (rows.count.maximum(0.0) * columns.count.maximum(0.0)).unsqueeze(3);
        let pooled = if self.takes_maximum {
            let real = is_real.select(values, f64::NEG_INFINITY);
            count.gt(0.0).select(real.reduce(ReduceKind::Max, &[2, 4], false), 0.0)
        } else {
            is_real.select(values, 0.0).reduce(ReduceKind::Sum, &[2, 4], false) / count.maximum(1.0)
        };
        Ok(pooled.move_axis(3, 1).cast(x.dtype()))
    }
}

/// The maximum of the whole pixels in each bin of regions (image, x1, y1, x2, y2), or 0 if it has
/// none. A bin does not take a pixel that it overlaps by `slack` or less.
pub fn pool_regions<'f>(
    x: Value<'f>,
    regions: Value<'f>,
    bins: &[Dim; 2],
    scale: f64,
    slack: f64,
) -> Value<'f> {
    let edge = |column: usize| (regions.pick(1, column) * scale).round().along(0, 5);
    let mut pooled = x.rows_at(regions.pick(1, 0).cast(DType::I64));
    for (axis, first, bins) in [(3, 1, &bins[1]), (2, 2, &bins[0])] {
        let (start, size) =
            (edge(first), (edge(first + 2) - edge(first) + 1.0).maximum(1.0) / bins);
        let [bin, pixel] = [(bins.clone(), axis), (x.dim(axis), axis + 1)]
            .map(|(extent, axis)| x.builder().iota(&extent).cast(size.dtype()).along(axis, 5));
        let (low, high) = (bin * size, (bin + 1.0) * size);
        let (low, high) = if slack > 0.0 { (low + slack, high - slack) } else { (low, high) };
        let is_member = pixel.ge(low.floor() + start) & pixel.lt(high.ceil() + start);
        let members = is_member.select(pooled.unsqueeze(axis), f64::NEG_INFINITY);
        pooled = members.reduce(ReduceKind::Max, &[axis + 1], false);
    }
    pooled.eq(f64::NEG_INFINITY).select(x.like(0.0), pooled)
}

fn bins(name: &str, stated: &[Dim]) -> Result<[Dim; 2], TypeError> {
    let is_positive = |bins: &Dim| bins.as_const().is_none_or(|bins| bins > 0);
    require!(!stated.is_empty() && stated.iter().all(is_positive), "{name} must be positive");
    let both = per_axis(name, stated, 2, Dim::ONE)?;
    Ok([both[0].clone(), both[1].clone()])
}

/// The type of an image of this size for each row of operand 1, which has `columns` floats.
fn resampled(
    solver: &mut Solver,
    layout: &Option<String>,
    columns: i64,
    size: [Dim; 2],
) -> Result<TensorType, TypeError> {
    solver.float_tensor(1)?;
    let (x, regions) = (solver.tensor(0)?, solver.tensor_of_rank(1, 2)?);
    let layout = Layout::of_data(layout, 2)?;
    layout.check(x)?;
    solver.require_extent(regions, 1, columns)?;
    let outer = [regions.shape[0].clone(), layout.logical_shape(&x.shape)[1].clone()];
    Ok(x.with_shape(layout.stored_shape(&[outer, size].concat())?))
}

keywords! {
    /// How the samples of a bin are combined.
    pub enum BinPooling { Average = "avg", Maximum = "max" }
}

attributes! {
    /// Cuts each region (image, x1, y1, x2, y2) into bins, and pools bilinear samples in each. A region
    /// is at least one pixel wide, and a sample more than a pixel outside the image is 0.
    pub struct RoiAlign = "vision.roi_align" {
        /// The number of bins down and across.
        pooled_size: Vec<Dim>,
        /// What the corners are multiplied by.
        spatial_scale: f64,
        /// The samples along each side of a bin. If it is not positive, one for each pixel.
        sample_ratio: i64 = -1,
        /// The layout of `x` and of the result. Unset, `NCHW`.
        layout: Option<String> = None,
        /// `"avg"` or `"max"`.
        mode: BinPooling = BinPooling::Average,
    }
}

impl Operator for RoiAlign {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(0)?;
        Ok(resampled(solver, &self.layout, 5, bins("pooled_size", &self.pooled_size)?)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let alignment = RegionAlignment {
            bins: bins("pooled_size", &self.pooled_size)?,
            scale: self.spatial_scale,
            samples: self.sample_ratio,
            is_centred: false,
            takes_maximum: self.mode == BinPooling::Maximum,
        };
        let layout = Layout::of_data(&self.layout, 2)?;
        b.try_compose(operands, |_, [x, regions]| {
            let x = layout.to_logical(x);
            let owners = regions.pick(1, 0).cast(DType::I64).below(&x.dim(0));
            layout.to_stored(alignment.pool(x, regions.widen().slice(1, 1, 5), owners)?)
        })
    }
}

attributes! {
    /// Rounds each region (image, x1, y1, x2, y2) to whole pixels, cuts it into bins, and takes the
    /// maximum of each. A bin outside the image is 0.
    pub(crate) struct RoiPool = "vision.roi_pool" {
        /// The number of bins down and across.
        pooled_size: Vec<Dim>,
        /// What the corners are multiplied by.
        spatial_scale: f64,
        /// The layout of `x` and of the result. Unset, `NCHW`.
        layout: Option<String> = None,
    }
}

impl Operator for RoiPool {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(0)?;
        Ok(resampled(solver, &self.layout, 5, bins("pooled_size", &self.pooled_size)?)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (layout, bins) =
            (Layout::of_data(&self.layout, 2)?, bins("pooled_size", &self.pooled_size)?);
        b.try_compose(operands, |_, [x, regions]| {
            let x = layout.to_logical(x);
            layout.to_stored(pool_regions(x, regions.widen(), &bins, self.spatial_scale, 1e-5))
        })
    }
}

attributes! {
    /// Resizes boxes (y1, x1, y2, x2) of the images that `owners` names. A coordinate runs from 0 at
    /// the first pixel to 1 at the last.
    pub(crate) struct CropAndResize = "image.crop_and_resize" {
        /// The height and the width of each result.
        crop_size: Vec<Dim>,
        /// The layout of `x` and of the result. Unset, `NCHW`.
        layout: Option<String> = None,
        /// `"bilinear"` or `"nearest_neighbor"`.
        method: Interpolation = Interpolation::Linear,
        /// The value outside the image.
        extrapolation_value: f64 = 0.0,
        /// The result's element type. Unset, that of `x`.
        out_dtype: Option<DType> = None,
    }
}

impl Operator for CropAndResize {
    fn relation(&self, solver: &mut Solver) -> Related {
        require!(self.method != Interpolation::Cubic, "the method \"cubic\" is not supported");
        let result = resampled(solver, &self.layout, 4, bins("crop_size", &self.crop_size)?)?;
        solver.integer_tensor(2)?;
        let (boxes, owners) = (solver.tensor(1)?, solver.tensor_of_rank(2, 1)?);
        solver.require_extent(owners, 0, &boxes.shape[0])?;
        Ok(result.with_dtype(self.out_dtype.unwrap_or(result.dtype)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (layout, size) =
            (Layout::of_data(&self.layout, 2)?, bins("crop_size", &self.crop_size)?);
        b.try_compose(operands, |builder, [x, boxes, owners]| {
            let (x, boxes) = (layout.to_logical(x), boxes.widen());
            let [(rows, is_off_rows), (columns, is_off_columns)] = [0, 1].map(|axis| {
                let [start, end] = [axis, axis + 2].map(|edge| boxes.pick(1, edge).along(0, 3));
                let [last, gaps] = [&x.dim(axis + 2), &size[axis]]
                    .map(|extent| builder.dim(&(extent - 1)).cast(boxes.dtype()));
                let steps = builder.iota(&size[axis]).cast(boxes.dtype()).along(axis + 1, 3);
                let spread = start * last + steps * (end - start) * last / gaps.maximum(1.0);
                let points = gaps.gt(0.0).select(spread, (start + end) * 0.5 * last);
                let is_nearest = self.method == Interpolation::Nearest;
                (if is_nearest { points.round() } else { points }, points.lt(0.0) | points.gt(last))
            });
            let shape = [boxes.dim(0), size[0].clone(), size[1].clone()];
            let points = [owners.below(&x.dim(0)).along(0, 3), rows, columns];
            let values = sample_images(x, points, &shape, self.method)?;
            let is_outside = (is_off_rows | is_off_columns).unsqueeze(3);
            let crops = is_outside.select(values.like(self.extrapolation_value), values);
            layout.to_stored(crops.move_axis(3, 1).cast(self.out_dtype.unwrap_or(x.dtype())))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<RoiAlign>("vision.roi_align(x, regions)")
            .gives("vision.roi_align([[[[1f, 2f, 4f], [3f, 5f, 9f]]]], [[0f, 0.2f, 0.1f, 2.6f, 0.9f]], pooled_size=[1, 2], spatial_scale=1f)", "[[[[3.56f, 6.52f]]]]")
            .gives(r#"vision.roi_align([[[[1f], [2f]], [[3f], [5f]]]], [[0f, 0f, 0f, 2.2f, 2.2f]], pooled_size=[1, 1], spatial_scale=0.5f, sample_ratio=2, layout="NHWC", mode="max")"#, "[[[[4.155625f]]]]")
            .fails("vision.roi_align([[[[1f]]]], [[1f, 0f, 0f, 1f, 1f]], pooled_size=[1, 1], spatial_scale=1f)", "out of range"),
    );
    registry.add(
        Definition::new::<RoiPool>("vision.roi_pool(x, regions)")
            .gives("vision.roi_pool([[[[1f, 2f, 4f], [3f, 5f, 9f]]]], [[0f, 0f, 0f, 5f, 1f]], pooled_size=[1, 3], spatial_scale=1f)", "[[[[5f, 9f, 0f]]]]"),
    );
    registry.add(
        Definition::new::<CropAndResize>("image.crop_and_resize(x, boxes, owners)")
            .gives("image.crop_and_resize([[[[1f, 2f], [3f, 5f]]]], [[0.25f, 0.25f, 0.75f, 1.25f]], [0], crop_size=[2, 3], extrapolation_value=9f)", "[[[[1.8125f, 2.4375f, 9f], [2.9375f, 3.8125f, 9f]]]]"),
    );
}
