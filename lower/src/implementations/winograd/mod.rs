//! Winograd's convolution for 3 by 3 windows.
//!
//! A tile of `m` by `m` results is a product of polynomials, so it can be had from their values at
//! `m + 2` by `m + 2` points: the input tile and the weight are evaluated there, multiplied point by
//! point (a matrix product over the channels), and interpolated. That takes 4 multiplications for
//! each result instead of 9 when `m` is 2, and 2.25 when it is 4.
//!
//! A transform goes down the columns and then along the rows, through a small buffer. A whole tile at
//! once would not fit the registers, and would take six times the code.

mod dilated;
mod transforms;
mod uneven;

pub(super) use self::dilated::{by_lattices, lattices};
use self::transforms::{evaluate, evaluate_weight, interpolate, transformed};
use self::uneven::{energy, is_even, padded, schedule_check};
use te::schedules::{RegisterTile, estimate, parallelize};
use te::{Loop, Reducer, Schedule, ScheduleError, StageLoops, Target};
use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

use super::convolution::Shapes;
use super::panels;
use super::tiling::Tiling;
use super::words::Terms;
use crate::choice::Planner;

/// The bytes that memory delivers while a core does one vector multiply-add.
const BYTES_PER_STEP: f64 = 4.0;
/// Larger weights cost memory and time to load, so each byte of growth is charged this many steps.
const STEPS_PER_ADDED_BYTE: f64 = 0.2;
/// The steps to transform one vector at one point, with its way through the cache.
const STEPS_PER_TRANSFORM: f64 = 9.0;

/// This many groups are enough tasks.
const MANY_GROUPS: i64 = 4;

/// The size of tile with which the transform is fastest, if it beats the direct way.
pub(super) fn cheapest_tile(shapes: &Shapes, target: &Planner) -> Option<i64> {
    let is_plain =
        |window: &Window| window.size == 3.into() && window.stride == 1 && window.dilation == 1;
    // No vector of results may belong to two groups.
    let has_whole_vectors =
        shapes.groups == 1 || shapes.outputs.exact_div(2 * target.lanes()).is_some();
    if !has_whole_vectors || shapes.windows.len() != 2 || !shapes.windows.iter().all(is_plain) {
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

/// A count that could be negative, as behind windows without padding, would be no use as a stride in proofs.
fn tile_counts(batch: &Dim, places: &[Dim], tile: i64) -> [Dim; 3] {
    let [down, across] = [0, 1].map(|axis| places[axis].ceil_div(tile).maximum(1));
    [batch.clone(), down, across]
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
    let outputs = &shapes.outputs * shapes.groups;
    let bytes = 4 * (tile + 2) * (tile + 2) * estimate(&(&shapes.inputs * &shapes.outputs));
    let by_rows = bytes <= target.l2_bytes * 5 / 8 && estimate(&tiles[2]) >= 6;
    let rows = if by_rows { tiles[2].clone() } else { tiles.iter().product() };
    let fits = |tile: &RegisterTile| {
        shapes.groups == 1 || shapes.outputs.exact_div(tile.columns).is_some()
    };
    let mut ranked = panels::tiles(target, Terms::Floats, [&rows, &shapes.outputs, &shapes.inputs]);
    ranked.retain(fits);
    let registers = target.choose("tile", ranked);
    let packed = panels::pack(weight.transpose(&[2, 3, 1, 0]), registers.columns, 0);
    let (_, _, padding) = Window::attributes(&shapes.windows);
    let op =
        Winograd { padding, outputs, groups: shapes.groups, tile_rows: registers.rows, by_rows };
    let by_group =
        packed.split_axis(0, &[shapes.groups.into(), packed.dim(0).floor_div(shapes.groups)]);
    let gains = (by_group * by_group).sum(&[1, 2, 3]).sum(&[5]).flatten();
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
        let transform = |g: &[Expr]| evaluate_weight(g, self.tile);
        let mut shape = results[0].shape.clone();
        shape[1] = 3.into();
        let columns = te::compute("columns", &shape, DType::F32, |i| {
            let cell = |y| operands[0].at(&[&i[2..3], &[y, i[1].clone()], &i[3..]].concat());
            transformed(3, cell, transform, &i[0])
        });
        each("points", &results[0], |i| {
            transformed(3, |x| columns.at(&[&i[..1], &[x], &i[2..]].concat()), transform, &i[1])
        })
    }

    fn schedule(&self, kernel: &mut Anchored, _: &Target) -> Result<(), ScheduleError> {
        let (axes, shape) = (kernel.output_loops()?.axes, kernel.shape());
        kernel.reorder([&axes[2], &axes[3], &axes[0], &axes[4], &axes[1]])?;
        kernel.vectorize(&axes[4])?;
        kernel.unroll(&axes[1])?;
        let operations = transform_operations(&shape[0], &shape[4]);
        let outer = parallelize(kernel, axes[2..4].to_vec(), operations)?;
        let columns = kernel.own_loops("columns")?;
        first_pass(kernel, &columns, &outer[1])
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
        /// How many groups the channels form.
        groups: i64 = 1,
        /// The tiles of the image in a register tile.
        tile_rows: i64,
        /// Whether all three stages run for one row of tiles at a time.
        by_rows: bool,
    }
}

impl Winograd {
    fn group_of(&self, output: &Dim) -> Dim {
        match self.groups {
            1 => Dim::ZERO,
            groups => output.floor_div(self.outputs.floor_div(groups)),
        }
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
        let shape = [&outer, inputs].concat();
        let columns = te::compute("columns", &shape, DType::F32, |i| {
            let origin = Dim::reshape(&i[2..last], &numbering, &tiles);
            let cell = |down: Dim| {
                let [y, z] = [(0, &down), (1, &i[1])]
                    .map(|(axis, cell)| &origin[axis + 1] * tile + cell - &self.padding[axis]);
                padded(x, [&origin[0], &y, &z, &i[last]])
            };
            transformed(points, cell, evaluate, &i[0])
        });
        let values = te::compute("values", &shape, DType::F32, |i| {
            let cell = |across: Dim| columns.at(&[&i[..1], &[across], &i[2..]].concat());
            transformed(points, cell, evaluate, &i[1])
        });
        let shape = panels::whole_panels(
            &[&outer, &out.shape[3..]].concat(),
            panels::width(weight.shape()),
        );
        let sum =
            te::reduce("sum", &shape, DType::F32, Reducer::Sum, &weight.shape()[3..4], |i, r| {
                let input = self.group_of(&i[last]) * &weight.shape()[3] + &r[0];
                values.at(&[&i[..last], &[input]].concat())
                    * panels::element(weight, &i[..2], r, &i[last])
            });
        let products = te::compute("products", &shape, DType::F32, |i| sum.at(i));
        let shorter = [&[tile.into()], &shape[1..]].concat();
        let rows = te::compute("rows", &shorter, DType::F32, |i| {
            transformed(points, |y| products.at(&[&[y], &i[1..]].concat()), interpolate, &i[0])
        });
        let energy = energy(&products, points, self.groups);
        let centre = self.centre(x, &operands[3], tile, &numbering, &tiles);
        // This extreme and the next change no value. They prove the reads, whatever formula an extent is.
        let [height, width] = [1, 2].map(|axis| (&tiles[axis] * tile).maximum(&out.shape[axis]));
        let direct = self.direct(x, &operands[2], &[&tiles[0], &height, &width, &shape[last]]);
        // With axes of their own for the tiles, these two stages are proved to read a number that is in range.
        let number = |i: &[Dim]| Dim::reshape(&i[..3], &tiles, &numbering);
        let groups = [&tiles[..], &[self.groups.into()]].concat();
        let even = te::compute("even", &groups, DType::Bool, |i| {
            is_even(&energy, &centre, &[&number(i), &i[3..]].concat())
        });
        let pixels = [&tiles[..], &[tile.into(), tile.into()], &shape[last..]].concat();
        let pixels = te::compute("pixels", &pixels, DType::F32, |i| {
            let cell = |x| rows.at(&[&[i[3].clone(), x], &number(i)[..], &i[5..]].concat());
            transformed(points, cell, interpolate, &i[4])
        });
        each("winograd", out, |i| {
            let [y, z] = [1, 2].map(|axis| i[axis].floor_div(tile).minimum(&tiles[axis] - 1));
            Expr::guard(
                &[Dim::lookup(even.read([&i[0], &y, &z, &self.group_of(&i[3])]), 2) - 1],
                pixels.read([&i[0], &y, &z, &i[1].modulo(tile), &i[2].modulo(tile), &i[3]]),
                direct.at(i),
            )
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (shape, (weight, packed)) = (kernel.shape(), kernel.operand(1));
        for name in ["even", "pixels"] {
            let stage = kernel.own_loops(name)?.stage;
            kernel.stage(&stage).inline()?;
        }
        let (out, values) = (kernel.output_loops()?.axes, kernel.own_loops("values")?);
        let (points, tile) = (&packed[0], estimate(&packed[0]) - 2);
        let [tile_rows, row] = kernel.split(&out[1], tile)?;
        let [tile_columns, column] = kernel.split(&out[2], tile)?;
        let (mut outer, mut channel) =
            (vec![out[0].clone(), tile_rows, tile_columns], out[3].clone());
        if self.groups > 1 {
            let [group, within] = kernel.split(&channel, estimate(&shape[3]) / self.groups)?;
            outer.insert(0, group);
            channel = within;
        }
        kernel.reorder(outer.iter().chain([&row, &channel, &column]))?;
        kernel.vectorize(&channel)?;
        kernel.unroll(&column)?;
        let (last, axes) = (values.axes.len() - 1, &values.axes);
        let [pieces, channel] = kernel.split(&axes[last], piece_of(&packed[3]))?;
        kernel.reorder(axes[2..last].iter().chain([&pieces, &axes[0], &channel, &axes[1]]))?;
        kernel.vectorize(&channel)?;
        kernel.unroll(&axes[1])?;
        let (columns, rows) = (kernel.own_loops("columns")?, kernel.own_loops("rows")?);
        first_pass(kernel, &columns, &pieces)?;
        let is_whole = !self.by_rows && self.groups < MANY_GROUPS;
        let tiling = Tiling {
            result: kernel.own_loops("products")?,
            sum: kernel.own_loops("sum")?,
            terms: packed[3..4].to_vec(),
            panels: is_whole.then_some(weight),
            row_axis: last - 1,
            batch_axes: vec![0, 1],
            rows: self.tile_rows,
            columns: panels::width(&packed),
        };
        let innermost = outer.len() - 1;
        if !is_whole {
            // Each task takes its own part of the image through all the stages.
            let tasks = &outer[..if self.by_rows { innermost } else { 1 }];
            tasks.iter().try_for_each(|axis| kernel.parallel(axis))?;
            first_pass(kernel, &rows, &outer[innermost])?;
            schedule_check(kernel, &outer[innermost], tiling.columns)?;
            kernel.compute_at(&tiling.result.stage, &tasks[tasks.len() - 1])?;
            tiling.serial(kernel, target)?;
            return kernel.compute_at(&values.stage, &tasks[tasks.len() - 1]);
        }
        let outer = parallelize(
            kernel,
            outer,
            transform_operations(points, &shape[3].floor_div(self.groups)),
        )?;
        first_pass(kernel, &rows, &outer[innermost])?;
        schedule_check(kernel, &outer[innermost], tiling.columns)?;
        let operations = transform_operations(points, values.axes[3].extent());
        parallelize(kernel, values.axes[2..3].to_vec(), operations)?;
        tiling.parallel(kernel, target)
    }
}

/// The channels that are transformed together. They stay in the first-level cache between the passes.
fn piece_of(channels: &Dim) -> i64 {
    let count = estimate(channels).max(1);
    let even = (1..=8).rev().map(|lines| 16 * lines).find(|piece| count % piece == 0);
    if count <= 128 { count } else { even.filter(|&piece| piece >= 32).unwrap_or(64) }
}

/// Computes the pass down the columns at a loop of the other one. Its axes are the row, the column,
/// some that number the tiles, and the channel.
fn first_pass(schedule: &mut Schedule, pass: &StageLoops, at: &Loop) -> Result<(), ScheduleError> {
    let (axes, last) = (&pass.axes, pass.axes.len() - 1);
    schedule.compute_at(&pass.stage, at)?;
    schedule.reorder(axes[2..last].iter().chain([&axes[1], &axes[last], &axes[0]]))?;
    schedule.vectorize(&axes[last])?;
    schedule.unroll(&axes[0])
}
