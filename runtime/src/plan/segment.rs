//! A straight-line graph as a list of calls of kernels.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tenon_tensor::Array;

use super::{Constants, TensorType};
use crate::device::{Accelerator, DeviceKernel, Resident};
use crate::kernel::Kernel;
use crate::{Bindings, Formula, Origin, RunError};

/// Calls of kernels, and the places of the tensors between them.
#[derive(Serialize, Deserialize)]
pub struct Segment {
    /// Its distinct kernels.
    pub kernels: Vec<Launchable>,
    /// The calls, in order.
    pub calls: Vec<Call>,
    /// The weights, as the kernels read them.
    pub constants: Constants,
    /// The tensors that it gives.
    pub results: Vec<(Place, TensorType)>,
    /// How many slots it uses.
    pub slots: usize,
    /// What a [`Memory`](crate::Memory) knows it by, and learns from that it is gone.
    #[serde(skip)]
    pub identity: Arc<()>,
    /// Its device, if one of its kernels is a shader.
    #[serde(skip)]
    pub device: Option<OnDevice>,
}

/// What a segment has on its device.
pub struct OnDevice {
    pub(crate) accelerator: Arc<Accelerator>,
    /// One for each constant, from the first run on.
    pub(crate) weights: OnceLock<Vec<Arc<Resident>>>,
}

impl OnDevice {
    /// That of a segment with these kernels, if it needs one.
    pub fn of(kernels: &[Launchable]) -> Option<Self> {
        kernels.iter().find_map(|kernel| match &kernel.code {
            Code::Device(own) => {
                Some(Self { accelerator: own.accelerator.clone(), weights: OnceLock::new() })
            }
            _ => None,
        })
    }
}

/// A kernel, with what a profile says of it.
#[derive(Serialize, Deserialize)]
pub struct Launchable {
    /// The operators in it.
    pub name: String,
    /// The additions and multiplications of its sums of products.
    pub flops: Formula,
    /// Whether it checks, element by element, indices that could not be proved in range.
    pub checks_indices: bool,
    /// The member of a call that is blamed for a fault.
    pub suspect: usize,
    /// What runs.
    pub code: Code,
    /// Why it has run on the processor, though a device was asked for.
    #[serde(skip)]
    pub why_on_processor: OnceLock<String>,
}

impl Launchable {
    /// Whether it is a shader, which the processor has never had to stand in for.
    pub fn is_on_device(&self) -> bool {
        matches!(self.code, Code::Device(_)) && self.why_on_processor.get().is_none()
    }
}

/// What does the work of a kernel.
#[derive(Serialize, Deserialize)]
pub enum Code {
    /// Machine code.
    Machine(Arc<Kernel>),
    /// Something of the compiler's, with the types of its inputs. It cannot be saved.
    #[serde(skip)]
    Routine(Box<dyn Routine>, Vec<TensorType>),
    /// A shader. It cannot be saved.
    #[serde(skip)]
    Device(Box<DeviceKernel>),
}

/// A function of tensors that the compiler supplies, such as its interpreter.
pub trait Routine: Send + Sync {
    /// Its results.
    fn run(&self, inputs: &[Array], bindings: &Bindings) -> Result<Vec<Array>, RunError>;
}

impl std::fmt::Debug for dyn Routine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Routine")
    }
}

/// One call of a kernel.
#[derive(Serialize, Deserialize)]
pub struct Call {
    /// A position in [`Segment::kernels`].
    pub kernel: usize,
    /// The operator and the origin of each call that was fused into it.
    pub members: Vec<(Arc<str>, Origin)>,
    /// What it reads.
    pub inputs: Vec<Place>,
    /// The slots that it writes.
    pub outputs: Vec<usize>,
    /// What its one output starts as, if the kernel writes only a part of that.
    pub base: Option<Base>,
}

/// The tensor that an output starts as. The output may be longer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Base {
    /// Where it is. That may be the output's own slot.
    pub place: Place,
    /// Whether the segment has no further use for it, so that its memory can be taken over.
    pub is_spent: bool,
}

impl Call {
    /// Its inputs and its base.
    pub fn reads(&self) -> impl Iterator<Item = Place> {
        self.inputs.iter().copied().chain(self.base.map(|base| base.place))
    }
}

/// Where a tensor lives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// It is this input of the segment.
    Input(usize),
    /// It is this constant of the segment.
    Constant(usize),
    /// In a buffer that grows to what it must hold, and that later tensors reuse.
    Slot(usize),
}
