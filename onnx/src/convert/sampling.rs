//! Operators that read an image at points computed from data.

use ops::{Interpolation, Outside};

use crate::converter::prelude::*;
use crate::shared::arithmetic::with_channel_bias;
use crate::shared::windows::stated_windows;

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
    let [groups, offset_groups] =
        ["group", "offset_group"].map(|name| Dim::from(n.count(name).unwrap_or(1)));
    let windows = stated_windows(n, &weight.dims_from(2))?;
    let deformation = ops::Deformation { windows, groups, offset_groups, starts_at_once: false };
    let sums = deformation.convolve([x, weight, offsets], n.optional(4).map(Value::widen))?;
    Ok(with_channel_bias(sums, n.optional(3)).cast(n.input(0).dtype()))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("AffineGrid", 20, "align_corners", affine_grid),
    one("DeformConv", 19, "dilations group kernel_shape offset_group pads strides", deform_conv),
    one("GridSample", 16, "align_corners mode padding_mode", grid_sample),
];
