//! Winograd's convolution for 3 by 3 windows.
//!
//! A tile of `m` by `m` results is a product of polynomials, so it can be had from their values at
//! `m + 2` by `m + 2` points: the input tile and the weight are evaluated there, multiplied point by
//! point (a matrix product over the channels), and interpolated. That takes 4 multiplications for
//! each result instead of 9 when `m` is 2, and 2.25 when it is 4.
//!
//! The points mix elements that no one window holds. A NaN would spread over its tile, an infinity
//! would become a NaN, and a huge element would leave its rounding in its small neighbours. So a tile
//! whose products are not finite, or dwarf the elements at its centre, is computed directly instead.

use te::schedules::{accumulate_in_registers, estimate, parallelize};
use te::{CompareOp, Reducer, Schedule, ScheduleError, Target};

use super::convolution::Shapes;
use super::panels::{self, Tiling, axis, loops};
use crate::ops::prelude::*;
use crate::ops::{Window, inside};
use crate::passes::Planner;

/// With 0 and infinity, plus and minus these are the points for `m = 4`. They are exact in binary,
/// and lose about a quarter as much to rounding as the usual 1 and 2.
const NEAR: f64 = 0.625;
const FAR: f64 = 1.5;

/// An input row's values at the points.
fn evaluate(d: &[Expr]) -> Vec<Expr> {
    if let [d0, d1, d2, d3] = d {
        return vec![d0 - d2, d1 + d2, d2 - d1, d3 - d1];
    }
    let (near, far) = (NEAR * NEAR, FAR * FAR);
    let outer = |first: usize| {
        d[first].mul_add(near * far, d[first + 2].mul_add(-(near + far), &d[first + 4]))
    };
    let pair = |point: f64, other_square: f64| {
        let (even, odd) = (d[2].mul_add(-other_square, &d[4]), d[1].mul_add(-other_square, &d[3]));
        [odd.mul_add(point, &even), odd.mul_add(-point, even)]
    };
    [&[outer(0)][..], &pair(NEAR, far), &pair(FAR, near), &[outer(1)]].concat()
}

/// A weight row's values at the points, with the divisors of the interpolation folded in.
fn evaluate_weight(g: &[Expr], tile: i64) -> Vec<Expr> {
    let at = |point: f64, divisor: f64| {
        g[2].mul_add(point, &g[1]).mul_add(point, &g[0]) * (1.0 / divisor)
    };
    if tile == 2 {
        return vec![g[0].clone(), at(1.0, 2.0), at(-1.0, 2.0), g[2].clone()];
    }
    let (near, far) = (NEAR * NEAR, FAR * FAR);
    let (by_near, by_far) = (2.0 * near * (near - far), 2.0 * far * (far - near));
    vec![
        &g[0] * (1.0 / (near * far)),
        at(NEAR, by_near),
        at(-NEAR, by_near),
        at(FAR, by_far),
        at(-FAR, by_far),
        g[2].clone(),
    ]
}

/// A row of results from the products at the points.
fn interpolate(m: &[Expr]) -> Vec<Expr> {
    let (near_sum, near_difference) = (&m[1] + &m[2], &m[1] - &m[2]);
    if m.len() == 4 {
        return vec![&m[0] + near_sum, near_difference + &m[3]];
    }
    let (far_sum, far_difference) = (&m[3] + &m[4], &m[3] - &m[4]);
    vec![
        &m[0] + &near_sum + &far_sum,
        far_difference.mul_add(FAR, &near_difference * NEAR),
        far_sum.mul_add(FAR * FAR, near_sum * (NEAR * NEAR)),
        far_difference.mul_add(FAR.powi(3), near_difference.mul_add(NEAR.powi(3), &m[5])),
    ]
}

/// Element `at` of a square of `size` transformed along both axes. Once the loops over `at` are
/// unrolled the choices are gone, and the elements share their work.
fn transformed(
    size: i64,
    element: impl Fn(i64, i64) -> Expr,
    transform: impl Fn(&[Expr]) -> Vec<Expr>,
    at: [&Dim; 2],
) -> Expr {
    let pick = |position: &Dim, choices: Vec<Expr>| {
        let numbered = choices.into_iter().zip(0..).reduce(|(earlier, _), (choice, number)| {
            (
                Expr::select(Expr::index(position).compare(CompareOp::Eq, number), choice, earlier),
                number,
            )
        });
        numbered.expect("a transform has results").0
    };
    let column =
        |x: i64| pick(at[0], transform(&(0..size).map(|y| element(y, x)).collect::<Vec<_>>()));
    pick(at[1], transform(&(0..size).map(column).collect::<Vec<_>>()))
}

/// The most that a tile's [`energy`] may be, as a multiple of what a pixel at its centre is expected
/// to give. Even elements give about 100, so one pixel may be some hundred times the others, and
/// then leaves about 1e-4 in its neighbours.
const GREATEST_SPREAD: f64 = 5e4;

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
    let registers = panels::choose_tile(target, &rows, &shapes.outputs, &shapes.inputs);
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
        let (stage, shape) = (kernel.output(), kernel.shape());
        kernel
            .stage(&stage)
            .reorder(&["i2", "i3", "i4", "i0", "i1"])?
            .vectorize("i4")?
            .unroll("i0")?
            .unroll("i1")?;
        parallelize(
            kernel,
            &stage,
            &loops(&shape, 2..4),
            transform_operations(&shape[0], &shape[4]),
        )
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

/// An element of a channels-last image with zeros around it.
fn padded(x: &te::Tensor, at: [&Dim; 4]) -> Expr {
    let at = at.map(Dim::clone);
    Expr::guard(&inside(&at[1..3], &x.shape()[1..3]), x.at(&at), Expr::constant(0f32))
}

/// For each tile, the squares of its products at 4 by 4 points. Every element reaches one of them.
fn energy(products: &te::Tensor, points: i64) -> te::Tensor {
    let (tiles, channels) = products.shape()[2..].split_at(products.rank() - 3);
    let sampled = [0, 1, points - 2, points - 1].map(Dim::from);
    te::reduce("energy", tiles, DType::F32, Reducer::Sum, channels, |i, r| {
        // A sum for each row of points, so that no addition waits for the one before.
        let [a, b, c, d] = sampled.each_ref().map(|y| {
            let [first, others @ ..] =
                sampled.each_ref().map(|x| products.at(&[&[y.clone(), x.clone()], i, r].concat()));
            others.iter().fold(&first * &first, |sum, own| own.mul_add(own, sum))
        });
        (a + b) + (c + d)
    })
}

impl Winograd {
    /// For the 2 by 2 pixels in the middle of each tile, the squares that each is expected to
    /// add to the results. Every window of the tile holds one of them.
    fn centre(
        &self,
        x: &te::Tensor,
        gains: &te::Tensor,
        tile: i64,
        numbering: &[Dim],
        tiles: &[Dim],
    ) -> te::Tensor {
        let (last, shape) = (numbering.len(), [numbering, &[2.into(), 2.into()]].concat());
        te::reduce("centre", &shape, DType::F32, Reducer::Sum, gains.shape(), |i, r| {
            let origin = Dim::reshape(&i[..last], numbering, tiles);
            // The nearest pixel stands in for one of the padding.
            let [y, z] = [0, 1].map(|axis| {
                let at =
                    &origin[axis + 1] * tile + tile / 2 + &i[last + axis] - &self.padding[axis];
                at.maximum(0).minimum(&x.shape()[axis + 1] - 1)
            });
            let element = padded(x, [&origin[0], &y, &z, &r[0]]);
            &element * gains.at(r) * &element
        })
    }

    /// The convolution as it is defined, in a `shape` of whole tiles and panels.
    fn direct(&self, x: &te::Tensor, weight: &te::Tensor, shape: &[&Dim; 4]) -> te::Tensor {
        let (shape, terms) = (shape.map(Dim::clone), &weight.shape()[1..4]);
        te::reduce("direct", &shape, DType::F32, Reducer::Sum, terms, |i, r| {
            let [y, z] = [0, 1].map(|axis| &i[axis + 1] + &r[axis] - &self.padding[axis]);
            padded(x, [&i[0], &y, &z, &r[2]]) * panels::element(weight, &[], r, &i[3])
        })
    }
}

/// Checks each tile of the result in the loop `at` of its stage, and computes it there if it must be.
fn schedule_check(kernel: &mut Anchored, at: &str, columns: i64) -> Result<(), ScheduleError> {
    let out = kernel.output();
    if let Some((direct, _)) = kernel.own_stage("direct") {
        kernel.stage(&direct).compute_at(&out, at)?.split("i3", columns)?;
        accumulate_in_registers(kernel, &direct, &["i2"], "i3i")?;
    }
    if let Some((centre, shape)) = kernel.own_stage("centre") {
        let stage = kernel.stage(&centre).compute_at(&out, at)?.vectorize("r0")?;
        stage.unroll(&axis(shape.len() - 2))?.unroll(&axis(shape.len() - 1))?;
    }
    if let Some((energy, _)) = kernel.own_stage("energy") {
        kernel.stage(&energy).compute_at(&out, at)?.vectorize("r0")?;
    }
    Ok(())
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
            let pixel =
                |at: i64| centre.at(&[&number[..], &[(at / 2).into(), (at % 2).into()]].concat());
            let least = (1..4).fold(pixel(0), |least, at| least.minimum(pixel(at)));
            let limit = (least * GREATEST_SPREAD).minimum(f64::from(f32::MAX));
            let is_even = energy.at(&number).compare(CompareOp::Le, limit);
            Expr::guard(
                &[Dim::lookup(is_even, 2) - 1],
                transformed(points, product, interpolate, [&i[1].modulo(tile), &i[2].modulo(tile)]),
                direct.at(i),
            )
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (out, shape, (weight, packed)) = (kernel.output(), kernel.shape(), kernel.operand(1));
        let [Some((values, transformed)), Some((products, product_shape)), Some((sum, _))] =
            ["values", "products", "sum"].map(|name| kernel.own_stage(name))
        else {
            return Ok(());
        };
        let (points, tile) = (&packed[0], estimate(&packed[0]) - 2);
        let schedule: &mut Schedule = kernel;
        schedule
            .stage(&out)
            .split("i1", tile)?
            .split("i2", tile)?
            .reorder(&["i1o", "i2o", "i3", "i1i", "i2i"])?;
        schedule.stage(&out).vectorize("i3")?.unroll("i1i")?.unroll("i2i")?;
        let last = transformed.len() - 1;
        let order: Vec<String> = (2..=last).chain([0, 1]).map(axis).collect();
        schedule
            .stage(&values)
            .reorder(&order)?
            .vectorize(&axis(last))?
            .unroll("i0")?
            .unroll("i1")?;
        let tiling = Tiling {
            stage: products.clone(),
            shape: product_shape,
            sum,
            terms: transformed[last..].to_vec(),
            panels: (!self.by_rows).then_some(weight),
            row_axis: last - 1,
            batch_axes: vec![0, 1],
            rows: self.tile_rows,
            columns: panels::width(&packed),
        };
        if self.by_rows {
            kernel.stage(&out).parallel("i0")?.parallel("i1o")?;
            schedule_check(kernel, "i2o", tiling.columns)?;
            kernel.stage(&products).compute_at(&out, "i1o")?;
            tiling.serial(kernel, target)?;
            return kernel.stage(&values).compute_at(&out, "i1o").map(drop);
        }
        let tiles = ["i0", "i1o", "i2o"].map(str::to_owned).into_iter().zip(tile_counts(
            &shape[0],
            &shape[1..],
            tile,
        ));
        let each_tile = parallelize(
            kernel,
            &out,
            &tiles.collect::<Vec<_>>(),
            transform_operations(points, &shape[3]),
        )?;
        schedule_check(kernel, &each_tile.unwrap_or_default(), tiling.columns)?;
        parallelize(
            kernel,
            &values,
            &loops(&transformed, [2]),
            transform_operations(points, &transformed[3]),
        )?;
        tiling.parallel(kernel, target)
    }
}
