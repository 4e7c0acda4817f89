//! The passes between a straight-line graph of primitives and its kernels, in the order they run:
//!
//! 1. [`optimize`] finds the cheapest program that its rules show to be equal, and
//!    [`merge_siblings`] joins the products that share an operand.
//! 2. [`select`] gives contractions their fast implementations, and carries their layouts along.
//! 3. [`split_constants`] sets aside what can be computed once, such as the packing of weights.
//! 4. [`fuse`] groups the calls, and each group becomes a [`Kernel`].

mod choice;
mod constants;
mod fuse;
mod kernel;
mod layout;
mod rewrite;
mod select;
mod share;
mod siblings;

pub(crate) use choice::Planner;
pub use choice::{Choice, Chooser};
pub use constants::{Unfolded, split_constants};
pub use fuse::{Group, fuse, fused_module, unfused};
pub use kernel::{Anchored, Definition, Kernel};
pub use rewrite::{
    Call, Class, CostFunction, Explanation, Rule, RuleFault, Term, built_in_rules, check_rule,
    check_rule_spares, estimated_time, optimize,
};
pub use select::{Selection, select};
pub use siblings::merge_siblings;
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
    Ok(Computation::new(&inputs, &op.checked_compute(&inputs, results)?))
}
