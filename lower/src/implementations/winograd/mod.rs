//! Winograd's convolution for 3 by 3 windows.
//!
//! A tile of `m` by `m` results is a product of polynomials, so it can be had from their values at
//! `m + 2` by `m + 2` points: the input tile and the weight are evaluated there, multiplied point by
//! point (a matrix product over the channels), and interpolated. That takes 4 multiplications for
//! each result instead of 9 when `m` is 2, and 2.25 when it is 4.

mod transforms;
mod uneven;

use self::transforms::{evaluate, evaluate_weight, interpolate, transformed};
use self::uneven::{energy, is_even, padded, schedule_check};
use te::schedules::{estimate, parallelize};
use te::{Loop, Reducer, Schedule, ScheduleError, Target};
use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

use super::convolution::Shapes;
use super::panels::{self, Tiling};
use crate::choice::Planner;

/// The bytes that memory delivers while a core does one vector multiply-add.
const BYTES_PER_STEP: f64 = 4.0;
/// Larger weights cost memory and time to load, so each byte of growth is charged this many steps.
const STEPS_PER_ADDED_BYTE: f64 = 0.2;
/// The steps to transform one vector at one point, with its way through the cache.
const STEPS_PER_TRANSFORM: f64 = 9.0;

/// The size of tile with which the transform is fastest, if it beats the direct way.
pub(super) fn cheapest_tile(shapes: &Shapes, target: &Planner) -> Option<i64> {
    let is_plain =
        |window: &Window| window.size == 3.into() && window.stride == 1 && window.dilation == 1;
    if shapes.groups != 1 || shapes.windows.len() != 2 || !shapes.windows.iter().all(is_plain) {
        return None;
    }
    let [inputs, outputs, lanes] =
        [estimate(&shapes.inputs), estimate(&shapes.outputs), target.lanes()].map(|n| n as f64);
    // A batch that is not known is most often 1, where larger weights do the most harm.
    let batch = Dim::from(shapes.batch.as_const().unwrap_or(1));
    let time = |tile: i64| {
        let tiles = estimate(&tile_counts(&batch, &shapes.places, tile).iter().product()) as f64;
        let points = ((tile + 2) * (tile + 2)) as f64;
        let bytes = |cells: f64| 4.0 * cells * inputs * outputs;
        let products = (tiles * points * inputs * (outputs / lanes).ceil())
            .max(bytes(points) / BYTES_PER_STEP);
        let transforms = tiles
            * points
            * ((inputs / lanes).ceil() + (outputs / lanes).ceil())
            * STEPS_PER_TRANSFORM;
        products + transforms + bytes(points - 9.0) * STEPS_PER_ADDED_BYTE
    };
    let places = estimate(&(&batch * &shapes.places[0] * &shapes.places[1])) as f64;
    let direct = places * 9.0 * inputs * (outputs / lanes).ceil();
    let time = |tile: i64| if tile == 0 { direct } else { time(tile) };
    let mut tiles = vec![0, 4, 2];
    tiles.sort_by(|&a, &b| time(a).total_cmp(&time(b)));
    Some(target.choose("winograd", tiles)).filter(|&tile| tile > 0)
}

fn tile_counts(batch: &Dim, places: &[Dim], tile: i64) -> [Dim; 3] {
    [batch.clone(), places[0].ceil_div(tile), places[1].ceil_div(tile)]
}

/// The convolution of a channels-last `x` with a weight in `OIHW` order.
pub(super) fn apply<'f>(
    x: Value<'f>,
    weight: Value<'f>,
    shapes: &Shapes,
    tile: i64,
    target: &Planner,
) -> Value<'f> {
    let tiles = tile_counts(&shapes.batch, &shapes.places, tile);
    // Weights that stay in the cache can be used for one row of tiles after another, whose
    // transforms then stay there too.
    let bytes = 4 * (tile + 2) * (tile + 2) * estimate(&(&shapes.inputs * &shapes.outputs));
    let by_rows = bytes <= target.l2_bytes * 5 / 8 && estimate(&tiles[2]) >= 6;
    let rows = if by_rows { tiles[2].clone() } else { tiles.iter().product() };
    let registers =
        panels::choose_tile(target, DType::F32, [&rows, &shapes.outputs, &shapes.inputs]);
    let packed = panels::pack(weight.transpose(&[2, 3, 1, 0]), registers.columns, 0);
    let (_, _, padding) = Window::attributes(&shapes.windows);
    let op =
        Winograd { padding, outputs: shapes.outputs.clone(), tile_rows: registers.rows, by_rows };
    let gains = (packed * packed).sum(&[0, 1, 2]).sum(&[4]).flatten();
    x.apply_with(op, &[packed.apply(WinogradWeight { tile }), packed, gains])
}

attributes! {
    /// From the panels `(panel, 3, 3, input, width)` to `(point, point, panel, input, width)`.
    pub struct WinogradWeight = "kernel.winograd_weight" {
        /// The results along each edge of a tile.
        tile: i64,
    }
}

impl Operator for WinogradWeight {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (packed, points) = (solver.tensor(0)?, Dim::from(self.tile + 2));
        Ok(packed
            .with_shape(
                [&[points.clone(), points], &packed.shape[..1], &packed.shape[3..]].concat(),
            )
            .into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each("points", &results[0], |i| {
            let cell = |y: i64, x: i64| {
                operands[0].at(&[&i[2..3], &[y.into(), x.into()], &i[3..]].concat())
            };
            transformed(3, cell, |g| evaluate_weight(g, self.tile), [&i[0], &i[1]])
        })
    }

    fn schedule(&self, kernel: &mut Anchored, _: &Target) -> Result<(), ScheduleError> {
        let (axes, shape) = (kernel.output_loops()?.axes, kernel.shape());
        unroll_points(kernel, &axes)?;
        parallelize(kernel, axes[2..4].to_vec(), transform_operations(&shape[0], &shape[4]))
            .map(drop)
    }
}

fn transform_operations(points: &Dim, channels: &Dim) -> i64 {
    STEPS_PER_TRANSFORM as i64 * estimate(&(points * points * channels))
}

attributes! {
    /// The convolution of `(batch, y, x, input)` with a weight from [`WinogradWeight`], the panels
    /// that this was made from and the sum of squares of each input's weights.
    pub struct Winograd = "kernel.winograd" {
        /// Top, left, bottom, right.
        padding: Vec<Dim>,
        /// The output channels.
        outputs: Dim,
        /// The tiles of the image in a register tile.
        tile_rows: i64,
        /// Whether all three stages run for one row of tiles at a time.
        by_rows: bool,
    }
}

impl Operator for Winograd {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, _, _, _] = solver.tensors()?;
        let places =
            |axis: usize| &x.shape[axis + 1] + &self.padding[axis] + &self.padding[axis + 2] - 2;
        Ok(x.with_shape(vec![x.shape[0].clone(), places(0), places(1), self.outputs.clone()])
            .into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, weight, out) = (&operands[0], &operands[1], &results[0]);
        let (points, inputs) = (estimate(&weight.shape()[0]), &x.shape()[3..]);
        let tile = points - 2;
        let tiles = tile_counts(&out.shape[0], &out.shape[1..], tile);
        // The tiles that are multiplied together lie along the last of these axes.
        let numbering = if self.by_rows { tiles.to_vec() } else { vec![tiles.iter().product()] };
        let outer = [&[points.into(), points.into()], &numbering[..]].concat();
        let last = outer.len();
        let values = te::compute("values", &[&outer, inputs].concat(), DType::F32, |i| {
            let origin = Dim::reshape(&i[2..last], &numbering, &tiles);
            let cell = |down: i64, across: i64| {
                let [y, z] = [(0, down), (1, across)]
                    .map(|(axis, cell)| &origin[axis + 1] * tile + cell - &self.padding[axis]);
                padded(x, [&origin[0], &y, &z, &i[last]])
            };
            transformed(points, cell, evaluate, [&i[0], &i[1]])
        });
        let shape = panels::whole_panels(
            &[&outer, &out.shape[3..]].concat(),
            panels::width(weight.shape()),
        );
        let sum = te::reduce("sum", &shape, DType::F32, Reducer::Sum, inputs, |i, r| {
            values.at(&[&i[..last], r].concat()) * panels::element(weight, &i[..2], r, &i[last])
        });
        let products = te::compute("products", &shape, DType::F32, |i| sum.at(i));
        let energy = energy(&products, points);
        let centre = self.centre(x, &operands[3], tile, &numbering, &tiles);
        let direct = self.direct(
            x,
            &operands[2],
            &[&tiles[0], &(&tiles[1] * tile), &(&tiles[2] * tile), &shape[last]],
        );
        each("winograd", out, |i| {
            let own = [i[0].clone(), i[1].floor_div(tile), i[2].floor_div(tile)];
            let number = Dim::reshape(&own, &tiles, &numbering);
            let product = |y: i64, x: i64| {
                products.at(&[&[y.into(), x.into()], &number[..], &i[3..]].concat())
            };
            Expr::guard(
                &[Dim::lookup(is_even(&energy, &centre, &number), 2) - 1],
                transformed(points, product, interpolate, [&i[1].modulo(tile), &i[2].modulo(tile)]),
                direct.at(i),
            )
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (shape, (weight, packed)) = (kernel.shape(), kernel.operand(1));
        let (out, values) = (kernel.output_loops()?.axes, kernel.own_loops("values")?);
        let (points, tile) = (&packed[0], estimate(&packed[0]) - 2);
        let [tile_rows, row] = kernel.split(&out[1], tile)?;
        let [tile_columns, column] = kernel.split(&out[2], tile)?;
        kernel.reorder([&tile_rows, &tile_columns, &out[3], &row, &column])?;
        kernel.vectorize(&out[3])?;
        kernel.unroll(&row)?;
        kernel.unroll(&column)?;
        unroll_points(kernel, &values.axes)?;
        let last = values.axes.len() - 1;
        let tiling = Tiling {
            result: kernel.own_loops("products")?,
            sum: kernel.own_loops("sum")?,
            terms: vec![values.axes[last].extent().clone()],
            panels: (!self.by_rows).then_some(weight),
            row_axis: last - 1,
            batch_axes: vec![0, 1],
            rows: self.tile_rows,
            columns: panels::width(&packed),
        };
        if self.by_rows {
            kernel.parallel(&out[0])?;
            kernel.parallel(&tile_rows)?;
            schedule_check(kernel, &tile_columns, tiling.columns)?;
            kernel.compute_at(&tiling.result.stage, &tile_rows)?;
            tiling.serial(kernel, target)?;
            return kernel.compute_at(&values.stage, &tile_rows);
        }
        let tiles = vec![out[0].clone(), tile_rows, tile_columns];
        let tiles = parallelize(kernel, tiles, transform_operations(points, &shape[3]))?;
        schedule_check(kernel, &tiles[2], tiling.columns)?;
        let operations = transform_operations(points, values.axes[3].extent());
        parallelize(kernel, values.axes[2..3].to_vec(), operations)?;
        tiling.parallel(kernel, target)
    }
}

/// Writes out the points of a transform, which are its first two `axes`, for a vector of channels.
fn unroll_points(schedule: &mut Schedule, axes: &[Loop]) -> Result<(), ScheduleError> {
    let (points, others) = axes.split_at(2);
    schedule.reorder(others.iter().chain(points))?;
    schedule.vectorize(&axes[axes.len() - 1])?;
    points.iter().try_for_each(|point| schedule.unroll(point))
}
