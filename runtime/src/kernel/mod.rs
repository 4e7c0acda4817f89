//! Kernels: machine code, and the checks that make calling it safe.

mod guard;
mod helpers;
mod launch;
mod loader;

use std::sync::OnceLock;

pub use helpers::Helper;
pub(crate) use launch::Addresses;
pub use launch::Launch;
use serde::{Deserialize, Serialize};

use crate::{Fault, Formula, Symbol};

/// What a phase's function returns.
pub mod status {
    /// It has done its tasks.
    pub const DONE: i32 = 0;
    /// A lookup failed. The index and its extent are the first two words of the scratch.
    pub const OUT_OF_RANGE: i32 = 1;
    /// It found the run cancelled.
    pub const CANCELLED: i32 = 2;
}

/// The scratch starts with this much room for reporting a failed lookup.
pub const REPORT_BYTES: usize = crate::ALIGNMENT;

/// A kernel as data. Its code runs at any address that is a multiple of the widest vector.
#[derive(Serialize, Deserialize)]
pub struct Object {
    /// The machine code of all its phases.
    pub code: Vec<u8>,
    /// The places in the code for the 8-byte address of a helper.
    pub helpers: Vec<(usize, Helper)>,
    /// Its functions, which run one after the other.
    pub phases: Vec<Phase>,
    /// The symbols whose values the code is given, in order.
    pub symbols: Vec<Symbol>,
    /// The inputs, the outputs, then the temporaries.
    pub buffers: Vec<Storage>,
    /// How many of the buffers are inputs.
    pub inputs: usize,
    /// How many are outputs.
    pub outputs: usize,
    /// Whether it leaves or reads what its one output held before.
    pub keeps_output: bool,
    /// What each worker keeps in its scratch, and at which offset.
    pub locals: Vec<(Formula, Storage)>,
    /// What the code needs in order to stay in bounds.
    pub requirements: Vec<Requirement>,
    /// The indices that must fit 64 bits for the code to be right.
    pub exact: Vec<Formula>,
    /// They all do while no symbol is above this, which spares most launches a look at each.
    pub safe_extent: Option<i64>,
}

/// One function of a kernel: `fn(buffers, symbols, scratch, first_task, end_task, cancelled)`, which
/// returns a [`status`].
#[derive(Serialize, Deserialize)]
pub struct Phase {
    /// Where it starts in the code.
    pub entry: usize,
    /// The extents of its parallel loops. A task is one point of them.
    pub tasks: Vec<Formula>,
}

/// The memory of one tensor.
#[derive(Serialize, Deserialize)]
pub struct Storage {
    /// Its name, for errors.
    pub name: String,
    /// Its extents.
    pub shape: Vec<Formula>,
    /// The bytes of one element.
    pub element_bytes: usize,
}

/// A number that must not be negative, unless a loop around its use is empty.
#[derive(Serialize, Deserialize)]
pub struct Requirement {
    /// What would happen otherwise.
    pub fault: String,
    /// The extents of those loops.
    pub domain: Vec<Formula>,
    /// The number.
    pub margin: Formula,
}

/// An [`Object`] that can be called once it has been [loaded](Self::load).
#[derive(Serialize, Deserialize)]
pub struct Kernel {
    object: Object,
    #[serde(skip)]
    code: OnceLock<loader::Code>,
}

impl From<Object> for Kernel {
    fn from(object: Object) -> Self {
        Self { object, code: OnceLock::new() }
    }
}

impl Kernel {
    /// Makes its code executable.
    ///
    /// # Safety
    /// The object must be what tenon's code generator made of a loop program, in this release and
    /// for a processor whose instructions this one has.
    pub unsafe fn load(&self) -> Result<(), Fault> {
        let code = loader::Code::load(&self.object)?;
        self.code.get_or_init(|| code);
        Ok(())
    }
}
