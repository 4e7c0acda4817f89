//! From an optimised graph to scheduled computes: all that depends on how a target runs it.
//!
//! The [`passes`] give calls their fast implementations, pack the weights for those, and group the
//! calls into kernels.

#![forbid(unsafe_code)]

mod choice;
mod constness;
mod implementations;
pub mod passes;
mod selection;

pub use choice::{Choice, Chooser};
