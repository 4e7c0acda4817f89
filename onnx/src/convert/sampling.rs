//! Operators that read an image at points computed from data.

use ops::{Interpolation, Outside, interpolate};

use crate::converter::prelude::*;
use crate::shared::arithmetic::with_channel_bias;
use crate::shared::windows::{stated_windows, window_sources};

fn grid_sample<'f>(n: &Node<'f>) -> One<'f> {
    use Interpolation::{Cubic, Linear, Nearest};
    let (x, grid, about_centres) = (n.input(0), n.input(1).widen(), n.flag("align_corners"));
    let rank = x.rank().saturating_sub(2);
    require!(
        grid.rank() == x.rank() && grid.dim(-1).as_const().is_none_or(|own| own == rank as i64),
        "the grid {} does not fit {}",
        grid.ty(),
        x.ty()
    );
    let grid = grid.split_axis(-1, &[rank.into()]);
    let method = n.choice(
        "mode",
        &[
            ("linear", Linear),
            ("bilinear", Linear),
            ("nearest", Nearest),
            ("cubic", Cubic),
            ("bicubic", Cubic),
        ],
    );
    let outside = n.choice(
        "padding_mode",
        &[
            ("zeros", Outside::Zeros),
            ("border", Outside::Border),
            ("reflection", Outside::Mirror { about_centres }),
        ],
    );
    Ok(ops::sample_grid(x, grid, grid.rank() - 1, method, outside, about_centres)?)
}

fn affine_grid<'f>(n: &Node<'f>) -> One<'f> {
    let (theta, size) = (n.input(0).widen(), n.shape_in(1)?);
    let extents = size.get(2..).unwrap_or_default();
    let theta = theta.split_axis(0, size.get(..1).unwrap_or_default());
    Ok(ops::affine_points(theta, extents, n.flag("align_corners")).cast(n.input(0).dtype()))
}

fn deform_conv<'f>(n: &Node<'f>) -> One<'f> {
    let [x, weight, offsets] = n.inputs().map(Value::widen);
    require!(
        x.rank() > 2 && [weight.rank(), offsets.rank()] == [x.rank(); 2],
        "its operands must have one rank, of 3 or more"
    );
    let (windows, places) = (stated_windows(n, &weight.dims_from(2))?, offsets.dims_from(2));
    let [groups, offset_groups] =
        ["group", "offset_group"].map(|name| Dim::from(n.count(name).unwrap_or(1)));
    let [cells, count] =
        [weight.dims_from(2), places.clone()].map(|dims| dims.iter().product::<Dim>());
    // Each offset group of each sample is an image of its own.
    let images = x
        .split_axis(1, &[offset_groups.clone(), x.dim(1).floor_div(offset_groups)])
        .merge_axes(0, 2);
    let per_point = [images.dim(0), &cells * &count];
    let offsets =
        offsets.reshape(&[images.dim(0), cells.clone(), windows.len().into(), count.clone()]);
    let points = |axis: usize| {
        let regular = window_sources(n, &windows, &places, axis).flatten().cast(x.dtype());
        (offsets.pick(2, axis).reshape(&per_point) + regular, Interpolation::Linear)
    };
    let samples =
        interpolate(images, &(0..windows.len()).map(points).collect::<Vec<_>>(), Outside::Zeros)?;
    let masks = n.optional(4).map(|mask| mask.widen().reshape(&per_point).unsqueeze(2));
    let samples = masks.map_or(samples, |masks| samples * masks).move_axis(2, 1);
    let depth = weight.dim(1) * cells;
    let filters =
        weight.reshape(&[groups.clone(), weight.dim(0).floor_div(&groups), depth.clone()]);
    let sums = filters
        .matmul(samples.reshape(&[x.dim(0), groups, depth, count]))
        .merge_axes(1, 2)
        .split_axis(2, &places);
    Ok(with_channel_bias(sums, n.optional(3)).cast(n.input(0).dtype()))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("AffineGrid", 20, "align_corners", affine_grid),
    one("DeformConv", 19, "dilations group kernel_shape offset_group pads strides", deform_conv),
    one("GridSample", 16, "align_corners mode padding_mode", grid_sample),
];
