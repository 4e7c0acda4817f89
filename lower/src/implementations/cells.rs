//! A convolution whose windows lie mostly in the padding, as a widely dilated one's do, is a sum of
//! products: one for each cell of the window, over the part of the image that the cell meets.

use std::ops::Range;

use te::schedules::estimate;
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Pad, Slice, Window};

use super::convolution::Shapes;
use super::matmul;
use super::words::Terms;
use crate::choice::Planner;

/// Each cell takes a kernel or two.
const MOST_CELLS: i64 = 9;
/// A named extent is taken to be at least this, so that only a wide dilation counts as mostly padding.
const LEAST_NAMED_EXTENT: i64 = 32;

/// For each spatial axis and each cell along it, the places at which that is in the image.
pub(super) struct Reach(Vec<Vec<Range<Dim>>>);

impl Reach {
    /// That of a convolution of the channels-last `x`, if it has few cells and keeps each extent that is named.
    pub fn of(x: Value, shapes: &Shapes) -> Option<Self> {
        (shapes.groups == 1 && shapes.cells().as_const()? <= MOST_CELLS).then_some(())?;
        let along = |((window, places), axis): ((&Window, &Dim), usize)| {
            let first_from = |edge: &Dim, cell: i64| {
                let distance = edge - window.source(&Dim::ZERO, &cell.into());
                distance.ceil_div(window.stride).maximum(0).minimum(places)
            };
            let inside = |cell| first_from(&Dim::ZERO, cell)..first_from(&x.dim(axis), cell);
            let keeps_extent = window.stride == 1 && *places == x.dim(axis);
            let suits =
                window.before.as_const().is_some() && (keeps_extent || places.as_const().is_some());
            let cells = window.size.as_const()?;
            suits.then(|| (0..cells).map(inside).collect())
        };
        shapes
            .windows
            .iter()
            .zip(&shapes.places)
            .zip(1..)
            .map(along)
            .collect::<Option<_>>()
            .map(Self)
    }

    /// The part of the convolution's multiplications that are not by padding.
    pub fn share(&self, shapes: &Shapes) -> f64 {
        let along = |((cells, places), window): ((&Vec<Range<Dim>>, &Dim), &Window)| {
            let typical = places.as_const().unwrap_or(estimate(places).max(LEAST_NAMED_EXTENT));
            let length = |(own, cell): (&Range<Dim>, i64)| {
                let shift = window.source(&Dim::ZERO, &cell.into()).as_const().unwrap_or(0);
                let shortened = (typical as f64 - (shift as f64).abs()).max(0.0);
                (&own.end - &own.start).as_const().map_or(shortened, |fixed| fixed as f64)
            };
            cells.iter().zip(0..).map(length).sum::<f64>() / cells.len() as f64 / typical as f64
        };
        self.0.iter().zip(&shapes.places).zip(&shapes.windows).map(along).product()
    }

    /// The convolution with a weight in `OIHW` order. Some cell must meet the image.
    pub fn convolve<'f>(
        &self,
        x: Value<'f>,
        weight: Value<'f>,
        shapes: &Shapes,
        target: &Planner,
    ) -> Value<'f> {
        let sizes: Vec<Dim> = shapes.windows.iter().map(|window| window.size.clone()).collect();
        let (cells, weight) =
            (self.0.iter().map(Vec::len).product(), weight.merge_axes(2, sizes.len()));
        let product = |number: usize| {
            let (mut read, mut borders) = (Slice::whole(&x.ty()), vec![[Dim::ZERO; 2]; x.rank()]);
            for (spatial, cell) in Dim::from(number).unflatten(&sizes).iter().enumerate() {
                let (window, axis) = (&shapes.windows[spatial], spatial + 1);
                let inside = &self.0[spatial][cell.as_const()? as usize];
                let length =
                    Some(&inside.end - &inside.start).filter(|length| *length != Dim::ZERO)?;
                // The clamps act only where a named extent leaves the cell nothing.
                read.begin[axis] =
                    window.source(&inside.start, cell).maximum(0).minimum(x.dim(axis));
                (read.size[axis], read.strides[axis]) = (length, window.stride);
                borders[axis] = [inside.start.clone(), &shapes.places[spatial] - &inside.end];
            }
            let matrix = weight.pick(2, number).transpose(&[1, 0]);
            Some(
                matmul::product(x.apply(read), matrix, Terms::Floats, target)
                    .apply(Pad::new(borders)),
            )
        };
        (0..cells)
            .filter_map(product)
            .reduce(|sum, next| sum + next)
            .expect("a cell meets the image")
    }
}
