//! The cost model: a call's estimated time in nanoseconds on one core.

use tenon_te::Target;
use tenon_te::schedules::{estimate, multiply_adds, operation_count};

use crate::{Fusion, Op, TensorType, computation_of};

const INSTRUCTIONS_PER_NANOSECOND: f64 = 5.0;
const BYTES_PER_NANOSECOND: f64 = 20.0;
const KERNEL_LAUNCH: f64 = 100.0;
/// Element-wise and indexing work is usually fused, and then touches no memory.
const CHANCE_OF_OWN_KERNEL: f64 = 0.25;
/// Even what is free counts a little, so that shorter programs win ties.
const ANY_CALL: f64 = 0.01;

/// Estimates the time of a call from its operator, its operands' types and its results' types.
pub type CostFunction = dyn Fn(&Op, &[TensorType], &[TensorType], &Target) -> f64 + Send + Sync;

/// The built-in estimate: arithmetic at the target's vector width, plus memory traffic.
pub fn estimated_time(
    op: &Op,
    operands: &[TensorType],
    results: &[TensorType],
    target: &Target,
) -> f64 {
    if op.is_view() {
        return ANY_CALL;
    }
    let bytes = |types: &[TensorType]| {
        types.iter().map(|ty| estimate(&ty.size()) as f64 * ty.dtype.size() as f64).sum::<f64>()
    };
    let operations = op.operations(operands).unwrap_or_else(|| {
        let Ok(computation) = computation_of(op, operands, results) else { return 0.0 };
        match op.fusion() {
            // Narrow integers are multiplied several to a lane.
            Fusion::Contraction if operands[0].dtype.is_int() => {
                estimate(&multiply_adds(&computation)) as f64
                    * operands[0].dtype.size().min(4) as f64
                    / 4.0
            }
            _ => operation_count(&computation),
        }
    });
    let is_wide = operands.iter().chain(results).any(|ty| ty.dtype.size() > 4);
    let arithmetic = operations
        / if is_wide { 1.0 } else { target.lanes() as f64 }
        / INSTRUCTIONS_PER_NANOSECOND;
    let traffic = match op.fusion() {
        Fusion::Elementwise | Fusion::Injective => {
            CHANCE_OF_OWN_KERNEL * (KERNEL_LAUNCH + 2.0 * bytes(results) / BYTES_PER_NANOSECOND)
        }
        _ => KERNEL_LAUNCH + (bytes(operands) + bytes(results)) / BYTES_PER_NANOSECOND,
    };
    ANY_CALL + arithmetic + traffic
}

/// Work on constants is done once, when compiling.
pub(super) const OF_CONSTANT: f64 = ANY_CALL / 16.0;
