//! Operators that resize an image or rearrange its channels.

use super::row::prelude::*;

/// The scales of the height and the width, which are an input or arguments.
fn scales<'g>(c: &Call<'g>) -> Blob<'g> {
    let stated = ["height_scale", "width_scale"].map(|name| c.float_or(name, 1.0));
    c.optional(1).unwrap_or_else(|| c.constant(Array::vector(stated.to_vec())))
}

fn image<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    c.require(x.rank() == 4, format_args!("{} is not a batch of images", x.ty()));
    x
}

fn resize_nearest<'g>(c: &Call<'g>) -> Blob<'g> {
    let attributes = [
        ints("axes", if c.has_channels_last() { [1, 2] } else { [2, 3] }),
        text("coordinate_transformation_mode", "asymmetric"),
        text("nearest_mode", "floor"),
    ];
    image(c).node("Resize", &[Blob::absent(c.graph), scales(c)], attributes)
}

/// The corners keep their places, so only the new extents depend on the scales.
fn upsample_bilinear<'g>(c: &Call<'g>) -> Blob<'g> {
    c.require(!c.has_channels_last(), "Caffe2 has it only in the order NCHW");
    let (x, absent, axes) = (image(c), Blob::absent(c.graph), || ints("axes", [2, 3]));
    let extents = x.node("Resize", &[absent, scales(c)], [axes()]).extents(2..4);
    let attributes =
        [axes(), text("mode", "linear"), text("coordinate_transformation_mode", "align_corners")];
    x.node("Resize", &[absent, absent, extents], attributes)
}

pub(super) fn channel_shuffle<'g>(c: &Call<'g>) -> Blob<'g> {
    // It once derived from the convolution, and so needed a kernel.
    c.require(c.int("kernel").is_none_or(|kernel| kernel == 1), "its \"kernel\" can only be 1");
    let (x, groups) = (c.input(0), c.count("group").unwrap_or(1));
    let (axis, rank) = (c.channel_axis(x), x.rank());
    if let Some(channels) = x.extent(axis).filter(|channels| channels % groups != 0) {
        return c.fail(format!("{channels} channels do not make {groups} groups"));
    }
    let members = x.size(axis..axis + 1) / groups;
    let grouped =
        x.reshape(&[x.extents(0..axis), c.list([groups]), members, x.extents(axis + 1..rank)]);
    grouped
        .transpose((0..axis).chain([axis + 1, axis]).chain(axis + 2..=rank))
        .reshape(&[x.shape()])
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("ChannelShuffle", 1..=1, &["group kernel"], channel_shuffle),
    one("NCHW2NHWC", 1..=1, &[], |c| c.input(0).transpose([0].into_iter().chain(2..c.input(0).rank()).chain([1]))),
    one("NHWC2NCHW", 1..=1, &[], |c| c.input(0).transpose([0, c.input(0).rank() - 1].into_iter().chain(1..c.input(0).rank() - 1))),
    one("ResizeNearest", 1..=2, &["height_scale width_scale"], resize_nearest),
    one("UpsampleBilinear", 1..=2, &["height_scale width_scale"], upsample_bilinear),
];
