//! A dilated convolution is a plain one of each of the lattices that its windows stay on.

use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Pad, Window};

use crate::implementations::convolution::Shapes;

/// The shapes of the convolution of those lattices, as a larger batch, if the windows are dilated.
pub(in crate::implementations) fn lattices(shapes: &Shapes) -> Option<Shapes> {
    let is_centred = |own: &Window| {
        own.stride == 1
            && own.size == 3.into()
            && own.before == own.dilation.into()
            && own.after == own.before
    };
    let count: i64 =
        shapes.windows.iter().try_fold(1, |all: i64, own| all.checked_mul(own.dilation))?;
    // A tile whose centre is padding is computed directly, so there must be few of those.
    let is_filled = |(own, places): (&Window, &Dim)| {
        places
            .as_const()
            .is_some_and(|places| places % own.dilation == 0 || places / own.dilation >= 16)
    };
    let fills = shapes.windows.iter().zip(&shapes.places).all(is_filled);
    (count > 1 && fills && shapes.windows.iter().all(is_centred)).then(|| {
        let plain =
            Window { size: 3.into(), stride: 1, dilation: 1, before: Dim::ONE, after: Dim::ONE };
        let places = shapes
            .places
            .iter()
            .zip(&shapes.windows)
            .map(|(places, own)| places.ceil_div(own.dilation));
        Shapes {
            batch: &shapes.batch * count,
            windows: vec![plain; shapes.windows.len()],
            places: places.collect(),
            ..shapes.clone()
        }
    })
}

/// What `convolve` makes of the [`lattices`] of a channels-last image, woven together again.
pub(in crate::implementations) fn by_lattices<'f>(
    x: Value<'f>,
    shapes: &Shapes,
    convolve: impl FnOnce(Value<'f>) -> Value<'f>,
) -> Value<'f> {
    let [batch, height, width, channels] = x.dims();
    let [down, across] = [0, 1].map(|axis| Dim::from(shapes.windows[axis].dilation));
    let (rows, columns) = (height.ceil_div(&down), width.ceil_div(&across));
    let added = [Dim::ZERO, &rows * &down - &height, &columns * &across - &width, Dim::ZERO];
    let cut = [batch.clone(), rows, down.clone(), columns, across.clone(), channels];
    let apart = x
        .apply(Pad::new(added.map(|after| [Dim::ZERO, after]).into()))
        .reshape(&cut)
        .transpose(&[0, 2, 4, 1, 3, 5]);
    let woven = convolve(apart.merge_axes(0, 3))
        .split_axis(0, &[batch, down, across])
        .transpose(&[0, 3, 1, 4, 2, 5]);
    woven.merge_axes(3, 2).merge_axes(1, 2).slice(1, 0, height).slice(2, 0, width)
}
