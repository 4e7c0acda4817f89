//! Chooses how to compute a convolution. Most ways work with the channels last.

use te::schedules::estimate;
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Convolution, Pad, Window};

use super::cells::Reach;
use super::depthwise::Depthwise;
use super::rows::RowConv;
use super::words::Terms;
use super::{direct, matmul, panels, patches, winograd};
use crate::choice::Planner;
use crate::selection::Selection;

/// With fewer input channels than this, the input is read as it is instead of being transposed.
const FEW_CHANNELS: i64 = 8;

/// A convolution's extents, whatever its layouts.
#[derive(Clone)]
pub(super) struct Shapes {
    pub batch: Dim,
    pub groups: i64,
    /// In each group.
    pub inputs: Dim,
    /// In each group.
    pub outputs: Dim,
    pub windows: Vec<Window>,
    /// The spatial extents of the result.
    pub places: Vec<Dim>,
}

impl Shapes {
    pub fn cells(&self) -> Dim {
        self.windows.iter().map(|window| &window.size).product()
    }

    /// A copy of the input with its borders.
    pub fn padded<'f>(&self, x: Value<'f>, channels_first: bool) -> Value<'f> {
        let mut widths = vec![[Dim::ZERO, Dim::ZERO]; x.rank()];
        for (window, axis) in self.windows.iter().zip(if channels_first { 2 } else { 1 }..) {
            widths[axis] = [window.before.clone(), window.after.clone()];
        }
        x.apply(Pad::new(widths))
    }
}

/// The order of axes that moves the channels to the end.
pub(super) fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// A call of `op`, by its implementation if it has one.
pub(super) fn fastest(
    op: Convolution,
    selection: &mut Selection,
    operands: [NodeId; 2],
) -> Result<NodeId, Error> {
    match convolution(&op, selection, &operands)? {
        Some(implemented) => Ok(implemented),
        None => selection.builder().call(op, &operands),
    }
}

pub(super) fn convolution(
    op: &Convolution,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    let (x, weight) = (selection.tensor_type(operands[0]), selection.tensor_type(operands[1]));
    let geometry = op.geometry(&x.shape, &weight.shape)?;
    let (target, dtype, rank) =
        (selection.planner(), op.out_dtype.unwrap_or(x.dtype), geometry.data_shape.len());
    let Some(terms) = Terms::of([x.dtype, weight.dtype], dtype, &target) else { return Ok(None) };
    // A weight of the other sign would need the sum of every window as a correction.
    let terms =
        if terms == Terms::Bytes && weight.dtype != DType::I8 { Terms::Pairs } else { terms };
    let terms = terms.for_weight(x.dtype, operands[1], selection);
    let places = geometry
        .windows
        .iter()
        .zip(&geometry.data_shape[2..])
        .map(|(window, extent)| window.count(extent, false));
    let shapes = Shapes {
        batch: geometry.data_shape[0].clone(),
        groups: op.groups,
        inputs: geometry.kernel_shape[1].clone(),
        outputs: geometry.kernel_shape[0].floor_div(op.groups),
        places: places.collect(),
        windows: geometry.windows.clone(),
    };
    if [x.size(), weight.size()].iter().chain(&shapes.places).any(|size| *size == Dim::ZERO) {
        return Ok(None);
    }

    let logical = selection
        .builder()
        .compose(&operands[..1], |_, [x]| geometry.data.to_logical(x))?
        .unwrap_or(operands[0]);
    let is_depthwise = shapes.groups > 1 && shapes.inputs == Dim::ONE && shapes.outputs == Dim::ONE;
    let arrives_channels_first = logical == operands[0] && selection.held_order(logical).is_none();
    let keeps_channels_first = arrives_channels_first
        && match is_depthwise {
            true => {
                Depthwise::is_small(&shapes.cells())
                    && !selection.has_turned_rows(logical)
                    && shapes.windows[rank - 3].stride == 1
                    && estimate(&shapes.places[rank - 3]) >= 2 * target.lanes()
            }
            false => {
                terms == Terms::Floats
                    && shapes.groups == 1
                    && estimate(&shapes.inputs) < FEW_CHANNELS
                    && !(patches::are_apart(&shapes) && shapes.cells() != Dim::ONE)
            }
        };
    let by_rows = !is_depthwise && terms.dtype().is_float() && RowConv::suits(&shapes, &target);
    let channels_last = channels_last(rank);
    let x = if keeps_channels_first || by_rows {
        logical
    } else {
        selection.transposed(logical, &channels_last)?
    };
    let may_transform =
        terms == Terms::Floats && selection.may_regroup() && selection.is_constant(operands[1]);

    let computed = selection.builder().compose(&[x, operands[1]], |_, [x, weight]| {
        let weight = geometry.kernel.to_logical(weight);
        let result = if is_depthwise {
            Depthwise::apply(x, weight, &shapes, keeps_channels_first, terms.dtype())
        } else if by_rows {
            RowConv::apply(x.cast(terms.dtype()), weight.cast(terms.dtype()), &shapes)
        } else if keeps_channels_first {
            direct::apply(x, weight, &shapes, true, terms, &target)
        } else {
            with_channels_last(x, weight, &shapes, terms, may_transform, &target)
        };
        result.cast(dtype)
    })?;
    let Some(computed) = computed else { return Ok(None) };
    let logical = if by_rows || (is_depthwise && keeps_channels_first) {
        computed
    } else {
        selection.restored(computed, &channels_last)?
    };
    if geometry.out.block(1) == 1 && (2..rank).chain([0]).all(|axis| geometry.out.block(axis) == 1)
    {
        let mut order: Vec<usize> = (0..rank).collect();
        order.sort_by_key(|&axis| geometry.out.position(axis));
        return if order.is_sorted() {
            Ok(Some(logical))
        } else {
            selection.transposed(logical, &order).map(Some)
        };
    }
    selection.builder().try_compose(&[logical], |_, [logical]| geometry.out.to_stored(logical))
}

/// Whether the product for one cell of the window is long enough to have a kernel of its own.
fn repays_kernels(shapes: &Shapes) -> bool {
    estimate(&(&shapes.inputs * &shapes.outputs)) >= 64 * 64
}

fn with_channels_last<'f>(
    x: Value<'f>,
    weight: Value<'f>,
    shapes: &Shapes,
    terms: Terms,
    may_transform: bool,
    target: &Planner,
) -> Value<'f> {
    if patches::are_apart(shapes) {
        let matrix = weight.move_axis(1, -1).merge_axes(1, x.rank() - 1).transpose(&[1, 0]);
        return matmul::product(patches::as_rows(x, shapes), matrix, terms, target);
    }
    let lattices = winograd::lattices(shapes);
    let plain = lattices.as_ref().unwrap_or(shapes);
    let tile = may_transform.then(|| winograd::cheapest_tile(plain, target)).flatten();
    // Winograd's saves most of the multiplications too.
    let paying = f64::EPSILON..if tile.is_some() { 0.3 } else { 0.65 };
    let reach = Reach::of(x, shapes).filter(|_| may_transform && repays_kernels(shapes));
    if let Some(reach) = reach.filter(|reach| paying.contains(&reach.share(shapes))) {
        return reach.convolve(x, weight, shapes, target);
    }
    match tile {
        Some(tile) => {
            let convolve = |x: Value<'f>| {
                winograd::apply(x.cast(DType::F32), weight.cast(DType::F32), plain, tile, target)
            };
            if lattices.is_some() {
                winograd::by_lattices(x, shapes, convolve)
            } else {
                convolve(x)
            }
        }
        None if shapes.groups == 1 && terms == Terms::Floats => {
            let rows = shapes.places.iter().product::<Dim>() * &shapes.batch;
            let extents = [&rows, &shapes.outputs, &shapes.inputs, &shapes.cells()];
            panels::in_parts(target, extents, |start, end| {
                let (x, weight) = (x.slice(-1, &start, &end), weight.slice(1, &start, &end));
                let shapes = Shapes { inputs: end - start, ..shapes.clone() };
                direct::apply(x, weight, &shapes, false, terms, target)
            })
        }
        None => direct::apply(x, weight, shapes, false, terms, target),
    }
}
