//! The passes between a straight-line graph of primitives and its kernels, in the order they run:
//!
//! 1. [`select`] gives contractions their fast implementations, and carries their layouts along.
//! 2. [`split_constants`] sets aside what can be computed once, such as the packing of weights.
//! 3. [`fuse`] groups the calls, and each group becomes a [`Kernel`].

mod constants;
mod fuse;
mod kernel;
mod layout;
mod select;

pub use constants::{Unfolded, split_constants};
pub use fuse::{Group, fuse, fused_module, unfused};
pub use kernel::{Anchored, Definition, Kernel};
pub use select::{Selection, select};
use tenon_te::{self as te, Computation};

use crate::{Op, TensorType, TypeError};

/// What one call computes, from placeholders for its operands.
pub fn computation_of(
    op: &Op,
    operands: &[TensorType],
    results: &[TensorType],
) -> Result<Computation, TypeError> {
    let placeholder = |(position, x): (usize, &TensorType)| {
        te::placeholder(&format!("x{position}"), &x.shape, x.dtype)
    };
    let inputs: Vec<_> = operands.iter().enumerate().map(placeholder).collect();
    Ok(Computation::new(&inputs, &op.compute(&inputs, results)?))
}
