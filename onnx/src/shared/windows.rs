//! The sliding windows that a node's attributes describe.

use ops::Window;
use tenon_relay::SharedBuilder;

use crate::converter::prelude::*;

pub(crate) const CONVOLUTION: &str = "auto_pad dilations group kernel_shape pads strides";

pub(crate) fn dims(n: &Node, name: &str) -> Option<Vec<Dim>> {
    Some(n.ints(name)?.into_iter().map(Dim::from).collect())
}

/// For `SAME_UPPER` and `SAME_LOWER`, whether an odd cell of padding goes at the end.
pub(crate) fn same_padding(n: &Node) -> Option<bool> {
    n.choice(
        "auto_pad",
        &[
            ("NOTSET", None),
            ("", None),
            ("VALID", None),
            ("SAME_UPPER", Some(true)),
            ("SAME_LOWER", Some(false)),
        ],
    )
}

/// Windows of these sizes with the node's strides, dilations and explicit pads.
pub(crate) fn stated_windows(n: &Node, sizes: &[Dim]) -> Result<Vec<Window>, TypeError> {
    let [strides, dilations] =
        ["strides", "dilations"].map(|name| n.ints(name).unwrap_or_default());
    let pads = dims(n, "pads")
        .filter(|_| n.text("auto_pad").as_deref() != Some("VALID"))
        .unwrap_or_default();
    require!(
        [0, 2 * sizes.len()].contains(&pads.len()),
        "{} axes cannot have {} pads",
        sizes.len(),
        pads.len()
    );
    if let Some(stated) = dims(n, "kernel_shape") {
        let agrees = |(stated, size): (&Dim, &Dim)| stated == size || size.as_const().is_none();
        require!(
            stated.len() == sizes.len() && stated.iter().zip(sizes).all(agrees),
            "kernel_shape is {stated:?}, but its weights have {sizes:?}"
        );
    }
    Window::for_each_axis(sizes, &strides, &dilations, &pads)
}

/// The windows over the spatial axes of `x`, with `auto_pad` applied.
pub(crate) fn windows(n: &Node, x: Value, sizes: &[Dim]) -> Result<Vec<Window>, TypeError> {
    require!(
        x.rank() == sizes.len() + 2,
        "a window of {} axes does not fit {}",
        sizes.len(),
        x.ty()
    );
    let pad = |(window, extent): (Window, Dim)| match same_padding(n) {
        Some(odd_cell_after) => {
            window.clone().with_padding(&window.padding_to_keep(&extent), odd_cell_after)
        }
        None => window,
    };
    Ok(stated_windows(n, sizes)?.into_iter().zip(x.dims_from(2)).map(pad).collect())
}

/// The most axes that Relay's convolutions slide along.
pub(crate) const MOST_SLIDING_AXES: usize = 3;

/// The convolution that a node's attributes describe, with sums of this type.
pub(crate) fn convolution<'f>(
    n: &Node,
    x: Value<'f>,
    weight: Value<'f>,
    out_dtype: Option<DType>,
) -> One<'f> {
    let windows = windows(n, x, &weight.dims_from(2))?;
    convolved(x, weight, &windows, n.count("group").unwrap_or(1), out_dtype)
}

/// Beyond what Relay has, the places on the first axis join the batch, and a window's cells the channels.
fn convolved<'f>(
    x: Value<'f>,
    weight: Value<'f>,
    windows: &[Window],
    groups: i64,
    out_dtype: Option<DType>,
) -> One<'f> {
    if windows.len() <= MOST_SLIDING_AXES {
        let sliding = ops::Convolution { out_dtype, ..ops::Convolution::sliding(windows, groups)? };
        return Ok(x.apply_with(sliding, &[weight]));
    }
    let (window, places) = (&windows[0], windows[0].count(&x.dim(2), false));
    let patches =
        x.pad(2, &window.before, &window.after, 0.0).take(cells(x.builder(), window, &places), 2);
    let patches = patches.move_axis(2, 1).merge_axes(0, 2).merge_axes(1, 2);
    let sums = convolved(patches, weight.merge_axes(1, 2), &windows[1..], groups, out_dtype)?;
    Ok(sums.split_axis(0, &[x.dim(0), places]).move_axis(1, 2))
}

/// Where each cell of a window is on its padded axis, with a row for each place of the window.
pub(crate) fn cells<'f>(builder: &'f SharedBuilder, window: &Window, places: &Dim) -> Value<'f> {
    builder.iota(places).unsqueeze(1) * window.stride + builder.iota(&window.size) * window.dilation
}
