//! A compiled model as plain data.
//!
//! A [`Plan`] has instructions for control flow, closures, data types and references. Each stretch
//! of operator calls is one instruction, which runs a [`Region`].

mod constants;
mod instruction;
mod region;
mod segment;
mod types;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use constants::Constants;
pub use instruction::{Action, Block, Destination, Function, Instruction, Loop, Operand, Pattern};
pub use region::{
    Check, Condition, Form, KnownElement, Region, RegionInput, RegionResult, Stage, Work,
};
pub use segment::{Base, Call, Code, Launchable, OnDevice, Place, Routine, Segment};
use serde::{Deserialize, Serialize};
pub use types::{Extent, Port, Structure, TensorType};

/// A compiled program.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// What `@main` takes and gives.
    pub interface: Interface,
    /// The number of each function that has a name.
    pub globals: BTreeMap<Arc<str>, usize>,
    /// Every function and closure.
    pub functions: Vec<Function>,
    /// Their bodies, and the arms in those.
    pub blocks: Vec<Block>,
    /// The loops in them.
    pub loops: Vec<Loop>,
    /// The stretches of operator calls.
    pub regions: Vec<Region>,
    /// The tensors that instructions name.
    pub constants: Constants,
    /// Whether no inputs that the model takes can need other code.
    pub is_complete: bool,
    /// Whether its kernels were compiled for a device.
    #[serde(skip)]
    pub is_for_device: bool,
    /// The name and the text of the source that origins refer to.
    pub source: Option<(String, String)>,
}

/// How a model is called.
#[derive(Default, Serialize, Deserialize)]
pub struct Interface {
    /// The tensors that it takes, in order.
    pub inputs: Vec<Port>,
    /// The tensors that it gives, in order.
    pub outputs: Vec<Port>,
    /// What the whole program assumes of the inputs' dimensions.
    pub assumptions: Vec<Condition>,
    /// Whether axes of one name may differ in length, for which the program must be compiled again.
    pub names_may_differ: bool,
    /// The outputs that a session hands to inputs of its next run.
    pub states: Vec<State>,
}

/// An output and an input, by their positions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the summary names the fields")]
pub struct State {
    pub output: usize,
    pub input: usize,
    /// The axis along which the program's own tensors grow, if they do.
    pub axis: Option<usize>,
    /// Whether the ports have that axis moved to the front, and the output is the input with more appended.
    pub is_appended: bool,
}

impl Plan {
    /// Whether some region can be compiled only once it runs.
    pub fn lacks_code(&self) -> bool {
        self.regions.iter().any(|region| region.general.is_none())
    }

    /// The kernels of each straight-line part, in order.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.regions.iter().flat_map(|region| &region.general).flat_map(Form::segments)
    }

    /// Every table of constants, in the order of [`tables_mut`](Self::tables_mut).
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Constants> {
        let forms = self.regions.iter().flat_map(|region| &region.general);
        forms.flat_map(Form::tables).chain([&self.constants])
    }

    pub(crate) fn tables_mut(&mut self) -> impl Iterator<Item = &mut Constants> {
        let forms = self.regions.iter_mut().flat_map(|region| &mut region.general);
        forms.flat_map(Form::tables_mut).chain([&mut self.constants])
    }
}
