//! The sliding windows that a node's attributes describe.

use ops::Window;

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

/// The convolution that a node's attributes describe.
pub(crate) fn convolution(
    n: &Node,
    x: Value,
    weight: Value,
) -> Result<ops::Convolution, TypeError> {
    ops::Convolution::sliding(&windows(n, x, &weight.dims_from(2))?, n.count("group").unwrap_or(1))
}
