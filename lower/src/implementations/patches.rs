//! A convolution whose windows are single cells or tile the image is a plain product, whose register tiles need
//! not end with the image's rows.

use te::schedules::estimate;
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Slice, Window};

use super::convolution::Shapes;

/// With this many outputs, a copy of the patches is a small part of the work.
const MANY_OUTPUTS: i64 = 128;

pub(super) fn are_apart(shapes: &Shapes) -> bool {
    let is_apart = |own: &Window| {
        let tiles = own.size == own.stride.into() && own.dilation == 1;
        (own.size == Dim::ONE || tiles) && own.before == Dim::ZERO && own.after == Dim::ZERO
    };
    let needs_no_copy = shapes.windows.iter().all(|own| own.stride == 1);
    let repays_copy = estimate(&shapes.outputs) >= MANY_OUTPUTS
        && shapes.places.iter().all(|own| own.as_const().is_some());
    shapes.groups == 1 && shapes.windows.iter().all(is_apart) && (needs_no_copy || repays_copy)
}

/// From a channels-last image to `(batch, place..., cell and channel)`.
pub(super) fn as_rows<'f>(x: Value<'f>, shapes: &Shapes) -> Value<'f> {
    let (mut read, mut cut) = (Slice::whole(&x.ty()), vec![x.dim(0)]);
    for ((window, places), axis) in shapes.windows.iter().zip(&shapes.places).zip(1..) {
        read.size[axis] = places * &window.size;
        read.strides[axis] = if window.size == Dim::ONE { window.stride } else { 1 };
        cut.extend([places.clone(), window.size.clone()]);
    }
    let read = if read == Slice::whole(&x.ty()) { x } else { x.apply(read) };
    if shapes.cells() == Dim::ONE {
        return read;
    }
    let (last, outer) = (cut.len(), x.rank() - 1);
    let (places, cells) = ((1..last).step_by(2), (2..last).step_by(2));
    let order: Vec<usize> = [0].into_iter().chain(places).chain(cells).chain([last]).collect();
    cut.push(x.dim(-1));
    read.reshape(&cut).transpose(&order).merge_axes(outer, outer)
}
