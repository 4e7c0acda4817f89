//! The cost model: a call's estimated time in nanoseconds on one core.
//!
//! The rates are fitted to `examples/cost_model.rs` on one processor. Only their ratios decide anything.

use smallvec::SmallVec;
use tenon_te::Target;
use tenon_te::schedules::{estimate, multiply_adds, operation_count};

use crate::ops::{ConvGeometry, Convolution, Matmul, Slice, Window};
use crate::{Dim, Fusion, Op, TensorType, computation_of};

/// Vector multiply-adds in a register tile.
const MULTIPLY_ADDS_PER_NANOSECOND: f64 = 2.5;
/// Vector instructions in other kernels, which also load and store.
const INSTRUCTIONS_PER_NANOSECOND: f64 = 2.0;
const BYTES_PER_NANOSECOND: f64 = 16.0;
const KERNEL_LAUNCH: f64 = 100.0;
/// Even what is free counts a little, so that shorter programs win ties.
pub(super) const ANY_CALL: f64 = 0.01;

/// A depthwise convolution loads a vector for each multiply-add.
const DEPTHWISE_SLOWDOWN: f64 = 2.5;
/// A narrow product sums along its depth, and then across the lanes of a vector.
const FOLDING_STEPS: f64 = 10.0;
/// Winograd's transform of one point of a tile, in multiply-adds.
const TRANSFORM_STEPS: f64 = 9.0;
/// A transpose of rows and columns, in instructions for each vector.
const TURNING_STEPS: f64 = 4.0;

/// Estimates the time of a call from its operator, its operands' types and its results' types.
pub type CostFunction = dyn Fn(&Op, &[TensorType], &[TensorType], &Target) -> f64 + Send + Sync;

/// The built-in estimate of a call that is a kernel of its own: arithmetic at the target's vector
/// width, plus memory traffic.
pub fn estimated_time(
    op: &Op,
    operands: &[TensorType],
    results: &[TensorType],
    target: &Target,
) -> f64 {
    let Estimate { work, write, reads } = Estimate::of(op, operands, results, target);
    work + write + reads.iter().sum::<f64>()
}

/// A call's time, in the parts that fusion does and does not save.
pub(super) struct Estimate {
    pub work: f64,
    /// Starting a kernel, and storing its results.
    pub write: f64,
    pub reads: SmallVec<[f64; 3]>,
}

fn count(extent: &Dim) -> f64 {
    estimate(extent) as f64
}

fn elements(shape: &[Dim]) -> f64 {
    shape.iter().map(count).product()
}

fn transfer(ty: &TensorType) -> f64 {
    elements(&ty.shape) * ty.dtype.size() as f64 / BYTES_PER_NANOSECOND
}

/// The time to copy a tensor into another order, as packing and a change of layout do.
pub(super) fn rearranging(ty: &TensorType) -> f64 {
    let is_line = ty.shape.iter().filter(|extent| **extent != Dim::ONE).count() < 2;
    if is_line { 0.0 } else { KERNEL_LAUNCH + 2.0 * transfer(ty) }
}

impl Estimate {
    pub fn of(op: &Op, operands: &[TensorType], results: &[TensorType], target: &Target) -> Self {
        if op.is_view() {
            return Estimate {
                work: ANY_CALL,
                write: 0.0,
                reads: operands.iter().map(|_| 0.0).collect(),
            };
        }
        let written: f64 = results.iter().map(transfer).sum();
        // An index-only operator reads no more than it gives.
        let most = if op.fusion() == Fusion::Injective { written } else { f64::INFINITY };
        let is_wide =
            operands.iter().chain(results).any(|ty| ty.dtype.size() > 4 && ty.size() != Dim::ONE);
        let is_wide = is_wide && (op.fusion() != Fusion::Injective || results[0].dtype.size() > 4);
        let lanes = target.lanes() as f64 / if is_wide { 2.0 } else { 1.0 };
        let work = match op.fusion() {
            Fusion::Contraction => contraction(op, operands, results, lanes),
            _ => instructions(op, operands, results) / lanes / INSTRUCTIONS_PER_NANOSECOND,
        };
        let reads = operands.iter().map(|operand| transfer(operand).min(most)).collect();
        Estimate { work: ANY_CALL + work, write: KERNEL_LAUNCH + written, reads }
    }
}

/// The instructions of a call in scalar code, without those that move its operands and results.
fn instructions(op: &Op, operands: &[TensorType], results: &[TensorType]) -> f64 {
    let order = results.first().and_then(|result| op.permutation(result.rank()));
    match order {
        _ if op.is::<Slice>() => 0.0,
        Some(order) if order.last() == order.iter().max() => 0.0,
        Some(_) => TURNING_STEPS * elements(&results[0].shape),
        None => op.operations(operands).unwrap_or_else(|| {
            computation_of(op, operands, results).map_or(0.0, |own| operation_count(&own))
        }),
    }
}

fn contraction(op: &Op, operands: &[TensorType], results: &[TensorType], lanes: f64) -> f64 {
    let geometry = |own: &Convolution| own.geometry(&operands[0].shape, &operands[1].shape).ok();
    let steps = if let Some(product) = op.downcast_ref::<Matmul>() {
        let (a, out) = (&operands[0], &results[0]);
        let depth = count(&a.shape[a.rank() - if product.transpose_a { 2 } else { 1 }]);
        let (rows, columns) = out.shape.split_at(out.rank() - 1);
        let (columns, along_depth) = (elements(columns), 2.0 * depth / lanes + FOLDING_STEPS);
        let tiled = (columns / lanes).ceil() * depth;
        let is_narrow = 2.0 * columns <= lanes && !product.transpose_a;
        elements(rows) * if is_narrow { tiled.min(columns * along_depth) } else { tiled }
    } else if let Some((own, geometry)) =
        op.downcast_ref().and_then(|own| Some((own, geometry(own)?)))
    {
        convolution(&geometry, own.groups as f64, &results[0], lanes)
    } else {
        let counted =
            || computation_of(op, operands, results).map_or(0.0, |own| count(&multiply_adds(&own)));
        op.operations(operands).unwrap_or_else(counted) / lanes
    };
    // Narrow integers are multiplied several to a lane.
    let narrow = operands.first().map(|own| own.dtype).filter(|dtype| dtype.is_int());
    steps * narrow.map_or(1.0, |dtype| dtype.size().min(4) as f64 / 4.0)
        / MULTIPLY_ADDS_PER_NANOSECOND
}

/// The time of a convolution, in vector multiply-adds.
fn convolution(geometry: &ConvGeometry, groups: f64, result: &TensorType, lanes: f64) -> f64 {
    let (shape, kernel) = (geometry.out.logical_shape(&result.shape), &geometry.kernel_shape);
    let (batch, places, cells) = (count(&shape[0]), elements(&shape[2..]), elements(&kernel[2..]));
    let (inputs, outputs) = (count(&kernel[1]), count(&kernel[0]) / groups);
    let vectors = |channels: f64| (channels / lanes).ceil();
    if groups > 1.0 && inputs == 1.0 && outputs == 1.0 {
        return batch * places * cells * vectors(groups) * DEPTHWISE_SLOWDOWN;
    }
    let direct = batch * places * cells * groups * inputs * vectors(outputs);
    let is_plain =
        |window: &Window| window.size == 3.into() && window.stride == 1 && window.dilation == 1;
    let may_transform = groups == 1.0 && shape.len() == 4 && result.dtype.is_float();
    if !may_transform || !geometry.windows.iter().all(is_plain) {
        return direct;
    }
    let by_winograd = |tile: f64| {
        let tiles: f64 = shape[2..].iter().map(|extent| (count(extent) / tile).ceil()).product();
        let points = (tile + 2.0).powi(2);
        let each =
            inputs * vectors(outputs) + TRANSFORM_STEPS * (vectors(inputs) + vectors(outputs));
        let added_bytes = 4.0 * (points - cells) * inputs * outputs;
        batch * tiles * points * each
            + added_bytes / BYTES_PER_NANOSECOND * MULTIPLY_ADDS_PER_NANOSECOND
    };
    direct.min(by_winograd(2.0)).min(by_winograd(4.0))
}
