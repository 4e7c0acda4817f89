//! Convolution as a product whose rows are read from the image where they lie, with no copy for
//! each cell of the window.

use te::schedules::estimate;
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

use super::borders::Bordered;
use super::convolution::Shapes;
use super::panels;
use super::tiling::Tiling;
use super::words::{Terms, with_other_sign};
use crate::choice::Planner;

/// A register tile with this many places is about as fast as any.
const ENOUGH_PLACES: i64 = 5;

/// The convolution of `x` with a weight in `OIHW` order. The result has its channels last.
pub(super) fn apply<'f>(
    x: Value<'f>,
    weight: Value<'f>,
    shapes: &Shapes,
    channels_first: bool,
    terms: Terms,
    target: &Planner,
) -> Value<'f> {
    let rank = shapes.windows.len();
    // A copy with its borders costs little beside the product, which then needs no masks.
    let (strides, dilation, padding) = Window::attributes(&shapes.windows);
    let x = if terms == Terms::Pairs { x.cast(DType::I16) } else { x };
    let (x, padding) =
        match terms == Terms::Floats && !channels_first && pads_by_rows(shapes, target) {
            true => (x, Some(padding)),
            false => (shapes.padded(x, channels_first), None),
        };
    // Signed bytes are made 128 more, borders and all, and each sum then loses what that added.
    let is_shifted = terms.has_bytes() && x.dtype() == DType::I8;
    let excess = is_shifted.then(|| {
        weight.cast(DType::I32).sum(&(1..weight.rank()).collect::<Vec<_>>()).flatten() * 128.0
    });
    let x = if is_shifted { with_other_sign(x) } else { x };
    let group_axis = if channels_first { 1 } else { rank + 1 };
    let x = terms.words(
        x.split_axis(group_axis, &[shapes.groups.into(), shapes.inputs.clone()]),
        group_axis + 1,
    );

    let by_group = weight.split_axis(0, &[shapes.groups.into(), shapes.outputs.clone()]);
    let order: Vec<usize> = [0].into_iter().chain(3..rank + 3).chain([2, 1]).collect();
    let weight = terms.words(by_group.transpose(&order), rank + 1);
    // The places of a tile are neighbours in memory, unless the image is too narrow for that.
    let outer = [std::slice::from_ref(&shapes.batch), &shapes.places].concat();
    let filled = |axis: &usize| match outer[*axis].as_const() {
        None if *axis == 0 => 1,
        _ => estimate(&outer[*axis]).min(ENOUGH_PLACES),
    };
    let row_axis = (0..=rank).max_by_key(filled).unwrap_or(rank);
    let tile = panels::choose_tile(
        target,
        terms,
        [&outer[row_axis], &shapes.outputs, &(shapes.cells() * weight.dim(-2))],
    );
    let op = DirectConv {
        strides,
        dilation,
        padding,
        channels_first,
        outputs: shapes.outputs.clone(),
        row_axis: row_axis as i64,
        tile_rows: tile.rows,
        terms,
    };
    let sums = x.apply_with(op, &[panels::pack(weight, tile.columns, 1)]).merge_axes(rank + 1, 2);
    excess.map_or(sums, |excess| sums - excess)
}

/// Whether each row of the result should make its own padded copy of the rows that it reads: those and the
/// weights stay in the cache, and a copy of the whole image would not.
fn pads_by_rows(shapes: &Shapes, target: &Target) -> bool {
    const FEWEST_PLACES: i64 = 12;
    let numbers = |dims: &[Dim]| dims.iter().map(Dim::as_const).collect::<Option<Vec<_>>>();
    let ([down, across], Some(&[height, width])) =
        (&shapes.windows[..], numbers(&shapes.places).as_deref())
    else {
        return false;
    };
    let row = &shapes.inputs * shapes.groups * width * across.stride;
    let weights = shapes.cells() * &shapes.inputs * &shapes.outputs * shapes.groups;
    let sizes = [&row * down.span() + weights, row * height * down.stride];
    let cache = target.l2_bytes / 4;
    shapes.windows.iter().any(|window| &window.before + &window.after != Dim::ZERO)
        && height.min(width) >= FEWEST_PLACES
        && down.span().as_const() <= Some(4 * down.stride)
        && numbers(&sizes).is_some_and(|own| own[0] <= cache / 2 && own[1] > cache / 2)
}

attributes! {
    /// The convolution of `(batch, place..., group, input)` with the panels
    /// `(group, panel, cell..., input, width)`, as `(batch, place..., group, output)`.
    pub struct DirectConv = "kernel.conv" {
        /// One for each spatial axis.
        strides: Vec<i64>,
        /// One for each spatial axis.
        dilation: Vec<i64>,
        /// Before each spatial axis, then after each. There is none if the input has its borders.
        padding: Option<Vec<Dim>>,
        /// Whether the input is `(batch, group, input, place...)` instead.
        channels_first: bool,
        /// The output channels of a group.
        outputs: Dim,
        /// The axis of the result along which a register tile has its places.
        row_axis: i64,
        /// How many those are.
        tile_rows: i64,
        /// What the elements hold.
        terms: Terms,
    }
}

impl DirectConv {
    fn windows(&self, panels: &[Dim]) -> Result<Vec<Window>, TypeError> {
        let padding = self.padding.as_deref().unwrap_or_default();
        Window::for_each_axis(&panels[2..panels.len() - 2], &self.strides, &self.dilation, padding)
    }
}

impl Operator for DirectConv {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, panels] = solver.tensors()?;
        let extents = &x.shape[if self.channels_first { 3 } else { 1 }..];
        let mut shape = vec![x.shape[0].clone()];
        shape.extend(
            self.windows(&panels.shape)?
                .iter()
                .zip(extents)
                .map(|(window, extent)| window.count(extent, false)),
        );
        shape.extend([panels.shape[0].clone(), self.outputs.clone()]);
        Ok(TensorType::new(shape, self.terms.dtype()).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, panels, out) = (&operands[0], &operands[1], &results[0]);
        let (windows, rank) = (self.windows(panels.shape())?, self.strides.len());
        let shape = panels::whole_panels(&out.shape, panels::width(panels.shape()));
        let first = if self.channels_first { 3 } else { 1 };
        let image = Bordered { image: x, windows: &windows, first };
        let x = if self.padding.is_none() { x.clone() } else { image.copy(x.dtype()) };
        let sum = te::reduce(
            "sum",
            &shape,
            out.dtype,
            Reducer::Sum,
            &panels.shape()[2..rank + 3],
            |i, r| {
                let source: Vec<Dim> =
                    (0..rank).map(|axis| windows[axis].source(&i[axis + 1], &r[axis])).collect();
                let channel = [i[rank + 1].clone(), r[rank].clone()];
                let at = if self.channels_first {
                    [&i[..1], &channel, &source]
                } else {
                    [&i[..1], &source, &channel]
                };
                self.terms.product(
                    x.at(&image.in_copy(&at.concat())),
                    panels::element(panels, &channel[..1], r, &i[rank + 2]),
                )
            },
        );
        each("conv", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let ((panels, packed), rank) = (kernel.operand(1), self.strides.len());
        let tiling = Tiling {
            result: kernel.output_loops()?,
            sum: kernel.own_loops("sum")?,
            terms: packed[2..rank + 3].to_vec(),
            panels: Some(panels),
            row_axis: self.row_axis as usize,
            batch_axes: vec![rank + 1],
            rows: self.tile_rows,
            columns: panels::width(&packed),
        };
        if self.padding.is_none() {
            return tiling.parallel(kernel, target);
        }
        let ((image, _), padded) = (kernel.operand(0), kernel.own_loops("padded")?);
        let [row, tile] = tiling.by_rows(kernel, target)?;
        kernel.compute_at(&padded.stage, &row)?;
        kernel.prefetch(&tile, &image, &row)?;
        kernel.vectorize(&padded.axes[rank + 2])
    }
}
