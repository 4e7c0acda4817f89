//! The tiles that the transform cannot be trusted with.
//!
//! The points mix elements that no one window holds. A NaN would spread over its tile, an infinity
//! would become a NaN, and a huge element would leave its rounding in its small neighbours. So a tile
//! whose products are not finite, or dwarf the elements at its centre, is computed directly instead.

use te::schedules::accumulate_in_registers;
use te::{CompareOp, Loop, Reducer, ScheduleError};
use tenon_relay::ops::inside;
use tenon_relay::ops::prelude::*;

use super::Winograd;
use crate::implementations::panels;

/// The most that a tile's [`energy`] may be, as a multiple of what a pixel at its centre is expected
/// to give. Even elements give about 100, so one pixel may be some hundred times the others, and
/// then leaves about 1e-4 in its neighbours.
const GREATEST_SPREAD: f64 = 5e4;

/// An element of a channels-last image with zeros around it.
pub(super) fn padded(x: &te::Tensor, at: [&Dim; 4]) -> Expr {
    let at = at.map(Dim::clone);
    Expr::guard(&inside(&at[1..3], &x.shape()[1..3]), x.at(&at), Expr::constant(0f32))
}

/// For each tile and group, the squares of its products at 4 by 4 points. Every element reaches one of them.
pub(super) fn energy(products: &te::Tensor, points: i64, groups: i64) -> te::Tensor {
    let (last, shape) = (products.rank() - 3, &products.shape()[2..]);
    let (channels, shape) =
        (shape[last].floor_div(groups), [&shape[..last], &[groups.into()]].concat());
    let sampled = [0, 1, points - 2, points - 1].map(Dim::from);
    te::reduce(
        "energy",
        &shape,
        DType::F32,
        Reducer::Sum,
        std::slice::from_ref(&channels),
        |i, r| {
            let (i, r) = (&i[..last], &[&i[last] * &channels + &r[0]]);
            // A sum for each row of points, so that no addition waits for the one before.
            let [a, b, c, d] = sampled.each_ref().map(|y| {
                let [first, others @ ..] = sampled
                    .each_ref()
                    .map(|x| products.at(&[&[y.clone(), x.clone()], i, r].concat()));
                others.iter().fold(&first * &first, |sum, own| own.mul_add(own, sum))
            });
            (a + b) + (c + d)
        },
    )
}

/// Whether the transform can be trusted with a tile, given its number and the group.
pub(super) fn is_even(energy: &te::Tensor, centre: &te::Tensor, number: &[Dim]) -> Expr {
    let pixel = |at: i64| centre.at(&[number, &[(at / 2).into(), (at % 2).into()]].concat());
    let least = (1..4).fold(pixel(0), |least, at| least.minimum(pixel(at)));
    energy.at(number).compare(CompareOp::Le, (least * GREATEST_SPREAD).minimum(f64::from(f32::MAX)))
}

impl Winograd {
    /// For the 2 by 2 pixels in the middle of each tile and group, the squares that each is expected to
    /// add to the results. Every window of the tile holds one of them.
    pub(super) fn centre(
        &self,
        x: &te::Tensor,
        gains: &te::Tensor,
        tile: i64,
        numbering: &[Dim],
        tiles: &[Dim],
    ) -> te::Tensor {
        let (last, shape) =
            (numbering.len(), [numbering, &[self.groups, 2, 2].map(Dim::from)].concat());
        let inputs = [gains.shape()[0].floor_div(self.groups)];
        te::reduce("centre", &shape, DType::F32, Reducer::Sum, &inputs, |i, r| {
            let r = &[&i[last] * &inputs[0] + &r[0]];
            let origin = Dim::reshape(&i[..last], numbering, tiles);
            // The nearest pixel stands in for one of the padding.
            let [y, z] = [0, 1].map(|axis| {
                let at =
                    &origin[axis + 1] * tile + tile / 2 + &i[last + 1 + axis] - &self.padding[axis];
                at.maximum(0).minimum(&x.shape()[axis + 1] - 1)
            });
            let element = padded(x, [&origin[0], &y, &z, &r[0]]);
            &element * gains.at(r) * &element
        })
    }

    /// The convolution as it is defined, in a `shape` of whole tiles and panels.
    pub(super) fn direct(
        &self,
        x: &te::Tensor,
        weight: &te::Tensor,
        shape: &[&Dim; 4],
    ) -> te::Tensor {
        let (shape, terms) = (shape.map(Dim::clone), &weight.shape()[1..4]);
        te::reduce("direct", &shape, DType::F32, Reducer::Sum, terms, |i, r| {
            let [y, z] = [0, 1].map(|axis| &i[axis + 1] + &r[axis] - &self.padding[axis]);
            let input = self.group_of(&i[3]) * &weight.shape()[3] + &r[2];
            padded(x, [&i[0], &y, &z, &input]) * panels::element(weight, &[], r, &i[3])
        })
    }
}

/// Checks each tile of the result in the loop `at` of its stage, and computes it there if it must be.
pub(super) fn schedule_check(
    kernel: &mut Anchored,
    at: &Loop,
    columns: i64,
) -> Result<(), ScheduleError> {
    let direct = kernel.own_loops("direct")?;
    kernel.compute_at(&direct.stage, at)?;
    let [_, panel] = kernel.split(&direct.axes[3], columns)?;
    accumulate_in_registers(kernel, &direct.axes[2..3], &panel)?;
    let centre = kernel.own_loops("centre")?;
    kernel.compute_at(&centre.stage, at)?;
    kernel.vectorize(&centre.terms[0])?;
    centre.axes[centre.axes.len() - 2..].iter().try_for_each(|pixel| kernel.unroll(pixel))?;
    let energy = kernel.own_loops("energy")?;
    kernel.compute_at(&energy.stage, at)?;
    kernel.vectorize(&energy.terms[0])
}
