//! Lists of axes and extents, and the parts of a tensor along an axis.

use std::collections::BTreeSet;

use crate::converter::prelude::*;

/// The positions of the listed axes of `x`, or of all of them.
pub(crate) fn axes_or_all(x: Value, listed: Option<Vec<i64>>) -> Result<Vec<usize>, TypeError> {
    listed.map_or(Axes::All, Axes::List).resolve(x.rank())
}

/// The positions of the listed axes of `x` in order, each once however often it is listed.
pub(crate) fn distinct_axes(x: Value, listed: Vec<i64>) -> Vec<usize> {
    let axes: BTreeSet<usize> = listed.into_iter().map(|axis| x.axis(axis)).collect();
    axes.into_iter().collect()
}

/// `x` as a matrix whose rows are its axes from `axis` on.
pub(crate) fn flattened_at(x: Value<'_>, axis: usize) -> Value<'_> {
    x.reshape(&[x.dims_to(axis), x.dims_from(axis)].map(|dims| dims.iter().product()))
}

/// Consecutive parts of `x` with these extents along an axis.
pub(crate) fn parts<'f>(x: Value<'f>, axis: usize, extents: &[Dim]) -> Vec<Value<'f>> {
    let x =
        x.reshape(&[x.dims_to(axis), vec![extents.iter().sum()], x.dims_from(axis + 1)].concat());
    let mut start = Dim::ZERO;
    let mut next = |extent: &Dim| {
        let end = &start + extent;
        x.slice(axis, std::mem::replace(&mut start, end.clone()), end)
    };
    extents.iter().map(&mut next).collect()
}

/// The elements of a list of extents, which may be too long for its values to be tracked.
pub(crate) fn extents(list: Value) -> Result<Vec<Dim>, TypeError> {
    let Some(array) = list.to_array() else { return Ok(list.to_shape()) };
    require!(
        array.scalars().all(|extent| extent.to_i64() >= 0),
        "the extents {array:?} cannot be negative"
    );
    Ok(array.scalars().map(|extent| extent.to_i64().into()).collect())
}
