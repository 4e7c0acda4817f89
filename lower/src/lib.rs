//! From a module to a plan of the runtime: all that depends on how a target runs it.
//!
//! The [`passes`] give calls their fast implementations, pack the weights for those, and group the
//! calls into kernels. [`planning`] runs them in order, and puts the results together.

#![forbid(unsafe_code)]

mod choice;
mod constness;
mod error;
mod implementations;
pub mod passes;
pub mod planning;
mod recent;
mod regrouping;
mod selection;
mod settings;
mod threads;
mod weights;

pub use choice::{Choice, Chooser};
pub use error::Error;
pub use recent::Recent;
pub use settings::{Backend, Device, Machine, OptLevel, Settings, Tuned};
pub use threads::Threads;
pub use weights::WeightStore;
