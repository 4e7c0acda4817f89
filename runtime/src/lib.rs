//! Runs compiled models. It has no compiler and no importer in it.
//!
//! A [`Plan`](plan::Plan) is plain data: instructions, formulas for shapes, checks, constants and
//! machine code. The compiler makes one in memory, [`saved`] writes and reads one, and a
//! [`Program`] runs it.

pub mod device;
#[allow(unsafe_code)]
pub mod kernel;
pub mod plan;
pub mod processor;
#[allow(unsafe_code)]
pub mod saved;

mod buffer;
mod cancel;
mod fault;
mod formula;
mod named;
mod platform;
mod run;
mod slot;
#[allow(unsafe_code)]
mod team;
mod value;
mod view;

pub use buffer::{ALIGNMENT, Buffer};
pub use cancel::Cancel;
pub use fault::{Failure, Fault, Origin, RunError};
pub use formula::{Bindings, Formula, Operation, Symbol};
pub use platform::{Platform, UnknownPlatform};
pub use run::{
    Event, Keys, Memory, Observer, Program, Room, Run, Runs, Specializer, Unmet, Violation, call,
};
pub use slot::{Slot, lock};
pub use team::Team;
pub use tenon_tensor::{Array, ArrayError, DType, Element, Isa};
pub use value::{Tag, Value};
pub use view::View;
