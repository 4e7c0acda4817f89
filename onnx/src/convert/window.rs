//! Convolutions, and `Col2Im`.

use ops::{ScatterMode, Window};

use crate::converter::prelude::*;
use crate::shared::activations::swish;
use crate::shared::arithmetic::{wide_type, with_channel_bias};
use crate::shared::windows::{
    CONVOLUTION, MOST_SLIDING_AXES, cells, convolution, dims, same_padding, stated_windows,
};

/// The result of a `Conv`, before it is rounded.
pub(super) fn conv<'f>(n: &Node<'f>) -> One<'f> {
    let [x, weight] = n.inputs();
    Ok(with_channel_bias(convolution(n, x, weight, wide_type(x, weight))?, n.optional(2)))
}

fn conv_transpose<'f>(n: &Node<'f>) -> One<'f> {
    let [x, weight] = n.inputs();
    require!(x.rank() == weight.rank(), "the weight {} does not fit {}", weight.ty(), x.ty());
    let mut windows = stated_windows(n, &weight.dims_from(2))?;
    let mut extra = dims(n, "output_padding").unwrap_or(vec![Dim::ZERO; windows.len()]);
    let extents = x.dims_from(2);
    let stretched =
        || windows.iter().zip(&extents).map(|(window, extent)| extent * window.stride).collect();
    let target: Option<Vec<Dim>> =
        dims(n, "output_shape").or_else(|| same_padding(n).map(|_| stretched()));
    if let Some(target) = target {
        require!(
            target.len() >= windows.len() && extra.len() == windows.len(),
            "output_shape or output_padding is too short"
        );
        // Some files list the batch and the channels too.
        for (axis, target) in target[target.len() - windows.len()..].iter().enumerate() {
            let unpadded = windows[axis].clone().with_padding(&Dim::ZERO, true);
            let surplus = unpadded.transposed_count(&extents[axis]) + &extra[axis] - target;
            windows[axis] =
                unpadded.with_padding(&surplus.maximum(0), same_padding(n) == Some(true));
            extra[axis] = &extra[axis] - surplus.minimum(0);
        }
    }
    let sums = spread(x, weight, (&windows, &extra), n.count("group").unwrap_or(1))?;
    Ok(with_channel_bias(sums, n.optional(2)).cast(x.dtype()))
}

/// A transposed convolution, with `extra` cells at the end of each axis. Beyond what Relay has, the
/// first axis joins the batch and a window's cells the channels, which are then added where they fall.
fn spread<'f>(
    x: Value<'f>,
    weight: Value<'f>,
    (windows, extra): (&[Window], &[Dim]),
    groups: i64,
) -> One<'f> {
    if windows.len() <= MOST_SLIDING_AXES || extra.len() != windows.len() {
        let op = ops::ConvTranspose::spreading(windows, extra, groups)?;
        return Ok(
            x.apply_with(ops::ConvTranspose { out_dtype: wide_type(x, weight), ..op }, &[weight])
        );
    }
    let (builder, window, places) = (x.builder(), &windows[0], x.dim(2));
    let rest = (&windows[1..], &extra[1..]);
    let parts = spread(x.move_axis(2, 1).merge_axes(0, 2), weight.merge_axes(1, 2), rest, groups)?
        .split_axis(1, &[weight.dim(1) * groups, window.size.clone()])
        .split_axis(0, &[x.dim(0), places.clone()])
        .move_axis(1, 2)
        .merge_axes(2, 2);
    let positions = cells(builder, window, &places).flatten().along(2, parts.rank());
    let mut canvas = parts.shape();
    canvas[2] = (places - 1) * window.stride + window.span() + &extra[0];
    let add = ops::ScatterElements { axis: 2, reduction: ScatterMode::Add };
    let sums = builder
        .full(&canvas, parts.dtype(), 0.0)
        .apply_with(add, &[positions.broadcast_to(&parts.shape()), parts]);
    Ok(sums.pad(2, -&window.before, -&window.after, 0.0))
}

pub(super) fn causal_conv<'f>(n: &Node<'f>, x: Value<'f>, past: Option<Value<'f>>) -> Many<'f> {
    let weight = n.input(1);
    let ([_, _, length], [channels, _, size]) = (x.dims(), weight.dims());
    let windows = Window::for_each_axis(&[size], &[], &[n.count("dilation").unwrap_or(1)], &[])?;
    let history = windows[0].span() - 1;
    let joined =
        past.map_or(x.pad(2, &history, 0, 0.0), |past| n.builder.concatenate(&[past, x], 2));
    let groups = n.demand_integer(n.builder.dim(&channels))?.max(1);
    let sums =
        joined.widen().apply_with(ops::Convolution::sliding(&windows, groups)?, &[weight.widen()]);
    let sums = with_channel_bias(sums, n.optional(2));
    let activates = n.choice("activation", &[("none", false), ("silu", true), ("swish", true)]);
    Ok(vec![
        (if activates { swish(sums, 1.0) } else { sums }).cast(x.dtype()),
        joined.slice(2, &length, &length + history),
    ])
}

fn col2im<'f>(n: &Node<'f>) -> One<'f> {
    let [columns, image, block] = n.inputs();
    let extents: Vec<Dim> = n.demand_integers(image)?.into_iter().map(Dim::from).collect();
    let sizes: Vec<Dim> = n.demand_integers(block)?.into_iter().map(Dim::from).collect();
    require!(extents.len() == sizes.len(), "the image and the block must have one rank");
    let windows = stated_windows(n, &sizes)?;
    let places: Vec<Dim> =
        windows.iter().zip(&extents).map(|(window, extent)| window.count(extent, false)).collect();
    let padded: Vec<Dim> = windows
        .iter()
        .zip(&extents)
        .map(|(window, extent)| extent + &window.before + &window.after)
        .collect();
    let position = (0..windows.len()).fold(n.builder.dim(&Dim::ZERO), |outer, axis| {
        outer * &padded[axis]
            + ops::window_sources(n.builder, &windows, &places, axis)
            + &windows[axis].before
    });
    let leading = [columns.dim(0), columns.dim(1).floor_div(sizes.iter().product::<Dim>())];
    let [blocks, canvas] =
        [position.size(), padded.iter().product()].map(|size| [&leading[..], &[size]].concat());
    let add = ops::ScatterElements { axis: 2, reduction: ScatterMode::Add };
    let sums = n
        .builder
        .full(&canvas, columns.dtype(), 0.0)
        .apply_with(add, &[position.flatten().broadcast_to(&blocks), columns.reshape(&blocks)]);
    let crop = |image: Value<'f>, (window, axis): (&Window, usize)| {
        image.pad(axis, -&window.before, -&window.after, 0.0)
    };
    Ok(windows.iter().zip(2..).fold(sums.split_axis(2, &padded), crop))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("CausalConvWithState", 27, "activation dilation", |n| causal_conv(n, n.input(0), n.optional(3))),
    one("Col2Im", 18, "dilations pads strides", col2im),
    one("Conv", 1, CONVOLUTION, |n| Ok(conv(n)?.cast(n.input(0).dtype()))),
    one("ConvTranspose", 1, "auto_pad dilations group kernel_shape output_padding output_shape pads strides", conv_transpose),
];
