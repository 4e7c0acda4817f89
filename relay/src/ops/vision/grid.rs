//! Grids of points whose coordinates run from -1 to 1 across an image, listed from its last axis to its first.

use super::{Outside, interpolate};
use crate::ops::prelude::*;
use crate::ops::{Interpolation, Layout};

/// Samples channels-first images at the points of `grid`, whose coordinates lie along `axis`. The
/// ends of their range are the centres of the outer pixels if `about_centres`, or else their edges.
pub fn sample_grid<'f>(
    x: Value<'f>,
    grid: Value<'f>,
    axis: usize,
    method: Interpolation,
    outside: Outside,
    about_centres: bool,
) -> Result<Value<'f>, TypeError> {
    let rank = x.rank().saturating_sub(2);
    let points = |(nth, extent): (usize, &Dim)| {
        let shifted = grid.pick(axis, rank - 1 - nth).merge_axes(1, rank) + 1.0;
        let pixels = match about_centres {
            true => shifted / 2.0 * &(extent - 1),
            false => (shifted * extent - 1.0) / 2.0,
        };
        (pixels, method)
    };
    let points: Vec<_> = x.dims_from(2).iter().enumerate().map(points).collect();
    let samples = interpolate(x, &points, outside)?.move_axis(2, 1);
    Ok(samples.split_axis(2, &grid.ty().without_axes(&[0, axis]).shape).cast(x.dtype()))
}

/// The regular grid of these extents under each affine map in `theta`, with the coordinates last.
pub fn affine_points<'f>(theta: Value<'f>, extents: &[Dim], about_centres: bool) -> Value<'f> {
    let builder = theta.builder();
    let ramp = |(axis, extent): (usize, &Dim)| {
        let doubled = builder.iota(extent).cast(theta.dtype()) * 2.0;
        let from_edge = match about_centres {
            true => doubled / &(extent - 1).maximum(1),
            false => (doubled + 1.0) / extent,
        };
        (from_edge - 1.0).along(axis, extents.len()).broadcast_to(extents).flatten()
    };
    let mut columns: Vec<Value> = extents.iter().enumerate().rev().map(ramp).collect();
    columns.push(theta.like(1.0).broadcast_to(&[extents.iter().product()]));
    builder.stack(&columns, 1).matmul_transposed(theta).split_axis(1, extents)
}

keywords! {
    /// What a grid reads outside the image.
    pub enum GridPadding { Zeros = "zeros", Border = "border", Reflection = "reflection" }
}

attributes! {
    /// Samples images (N, C, H, W) at the points of a grid (N, 2, h, w), or volumes likewise. Each
    /// point is (x, y) or (x, y, z), from -1 to 1 across the image. Halves round to the even pixel.
    pub struct GridSample = "image.grid_sample" {
        /// `"bilinear"`, `"nearest"` or `"bicubic"`.
        method: Interpolation = Interpolation::Linear,
        /// `NCHW` or `NCDHW`, which it is when unset.
        layout: Option<String> = None,
        /// What lies outside the image: `"zeros"`, `"border"` or `"reflection"`.
        padding_mode: GridPadding = GridPadding::Zeros,
        /// Whether -1 and 1 are the centres of the outer pixels, instead of their edges.
        align_corners: bool = true,
    }
}

impl Operator for GridSample {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x =
            solver.tensor_where(0, "a tensor of rank 4 or 5", |x| [4, 5].contains(&x.rank()))?;
        solver.float_tensor(1)?;
        let (grid, rank) = (solver.tensor_of_rank(1, x.rank())?, x.rank() - 2);
        let other = Layout::of_data(&self.layout, rank)?.unless_logical();
        require!(other.is_none(), "a layout other than NCHW or NCDHW is not supported");
        solver.require_extent(grid, 0, &x.shape[0])?;
        solver.require_extent(grid, 1, rank)?;
        Ok(x.with_shape([&x.shape[..2], &grid.shape[2..]].concat()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let outside = match self.padding_mode {
            GridPadding::Zeros => Outside::Zeros,
            GridPadding::Border => Outside::Border,
            GridPadding::Reflection => Outside::Mirror { about_centres: self.align_corners },
        };
        b.try_compose(operands, |_, [x, grid]| {
            sample_grid(x, grid.widen(), 1, self.method, outside, self.align_corners)
        })
    }
}

attributes! {
    /// The grid (N, 2, h, w) for `image.grid_sample` that affine maps (N, 2, 3) make of evenly spaced
    /// points from -1 to 1.
    pub struct AffineGrid = "image.affine_grid" {
        /// h and w.
        target_shape: [Dim; 2],
    }
}

impl Operator for AffineGrid {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(0)?;
        let theta = solver.tensor_of_rank(0, 3)?;
        solver.require_extent(theta, 1, 2)?;
        solver.require_extent(theta, 2, 3)?;
        let outer = [theta.shape[0].clone(), 2.into()];
        Ok(theta.with_shape([outer, self.target_shape.clone()].concat()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [theta]| {
            let maps = theta.widen().reshape(&[theta.dim(0), 2.into(), 3.into()]);
            affine_points(maps, &self.target_shape, true).move_axis(3, 1).cast(theta.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<GridSample>("image.grid_sample(x, grid)")
            .gives("image.grid_sample([[[[1f, 2f], [3f, 5f]]]], [[[[0f, 1.5f]], [[0.5f, -0.5f]]]])", "[[[[3.375f, 2.0625f]]]]")
            .gives(r#"image.grid_sample([[[[1f, 2f], [3f, 5f]]]], [[[[0.2f, 1.8f]], [[0.7f, -0.4f]]]], method="nearest", padding_mode="reflection", align_corners=False)"#, "[[[[5f, 2f]]]]"),
    );
    registry.add(Definition::new::<AffineGrid>("image.affine_grid(theta)").gives(
        "image.affine_grid([[[1f, 2f, 4f], [0f, 1f, 3f]]], target_shape=[2, 3])",
        "[[[[1f, 2f, 3f], [5f, 6f, 7f]], [[2f, 2f, 2f], [4f, 4f, 4f]]]]",
    ));
}
