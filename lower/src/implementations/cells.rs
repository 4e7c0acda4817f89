//! A convolution whose windows lie mostly in the padding, as a widely dilated one's do, is a sum of
//! products: one for each cell of the window, over the part of the image that the cell meets.

use std::ops::Range;

use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Pad, Slice, Window};

use super::convolution::Shapes;
use super::matmul;
use super::words::Terms;
use crate::choice::Planner;

/// Each cell takes a kernel or two.
const MOST_CELLS: i64 = 9;

/// For each spatial axis and each cell along it, the places at which that is in the image.
pub(super) struct Reach(Vec<Vec<Range<i64>>>);

impl Reach {
    /// That of a convolution of the channels-last `x`, if it has few cells and fixed extents.
    pub fn of(x: Value, shapes: &Shapes) -> Option<Self> {
        (shapes.groups == 1 && shapes.cells().as_const()? <= MOST_CELLS).then_some(())?;
        let along = |((window, places), axis): ((&Window, &Dim), usize)| {
            let first_from = |edge: &Dim, cell: i64| {
                let distance = edge - window.source(&Dim::ZERO, &cell.into());
                distance.ceil_div(window.stride).maximum(0).minimum(places).as_const()
            };
            let inside =
                |cell| Some(first_from(&Dim::ZERO, cell)?..first_from(&x.dim(axis), cell)?);
            (0..window.size.as_const()?).map(inside).collect()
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
        let along = |(cells, places): (&Vec<Range<i64>>, &Dim)| {
            let inside: f64 = cells.iter().map(|own| (own.end - own.start) as f64).sum();
            inside / cells.len() as f64 / te::schedules::estimate(places) as f64
        };
        self.0.iter().zip(&shapes.places).map(along).product()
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
                (!inside.is_empty()).then_some(())?;
                read.begin[axis] = window.source(&inside.start.into(), cell);
                (read.size[axis], read.strides[axis]) =
                    ((inside.end - inside.start).into(), window.stride);
                borders[axis] = [inside.start.into(), &shapes.places[spatial] - inside.end];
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
