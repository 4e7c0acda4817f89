//! What the evaluator needs of a GPU, and the tensors that live on one.

mod pool;
mod resident;
mod shader;
mod stream;

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
pub(crate) use resident::Resident;
use rustc_hash::FxHashMap;
pub use shader::{DeviceKernel, DeviceLaunch, Dispatch, MOST_PARAMETERS, RESERVED_WORDS, Shader};
pub use stream::MOST_LAUNCHES;
pub(crate) use stream::{Allocation, Stream};

use crate::{Cancel, Fault, RunError, lock};

/// A buffer or a compiled shader, which only its device can make sense of.
pub type Handle = Arc<dyn Any + Send + Sync>;

/// Memory apart from the processor's, and a way to run shaders on it.
pub trait Device: Send + Sync {
    /// The size of the largest buffer that a shader can be given.
    fn most_bytes(&self) -> usize;

    /// Makes a shader ready to be launched.
    fn compile(&self, shader: &Shader) -> Result<Handle, Fault>;

    /// A new buffer. Its size is a multiple of 4.
    fn allocate(&self, bytes: usize) -> Result<Handle, Fault>;

    /// Fills the start of a buffer, before all that has not been [finished](Queue::finish) yet.
    fn write(&self, buffer: &Handle, bytes: &[u8]) -> Result<(), Fault>;

    /// An empty list of commands.
    fn queue(&self) -> Result<Box<dyn Queue>, Fault>;
}

/// The commands of one session. None runs before they are finished.
pub trait Queue: Send {
    /// Copies the start of one buffer to an offset in another. Both numbers are multiples of 4.
    fn copy(&mut self, from: &Handle, to: &Handle, offset: usize, length: usize);

    /// Runs each entry point of a shader. There are at most [`MOST_LAUNCHES`] in one submission, and
    /// `number` counts them.
    fn launch(&mut self, shader: &Handle, buffers: &[Handle], launch: &DeviceLaunch, number: usize);

    /// Submits the commands and waits for them. `receive` is then given the first bytes of each of the
    /// `wanted` buffers in turn, unless an index was out of range.
    fn finish(
        &mut self,
        wanted: &[(Handle, usize)],
        cancel: Option<&Cancel>,
        receive: &mut dyn FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<Option<BadIndex>, RunError>;

    /// Ends a run: drops the commands that are left, and what was kept only for earlier runs.
    fn review(&mut self);

    /// Lets go of every buffer that it keeps for later.
    fn release(&mut self);
}

/// The first index from data that a submission found out of range.
#[allow(missing_docs, reason = "the summary names the fields")]
pub struct BadIndex {
    /// The number of the launch that found it.
    pub launch: usize,
    pub index: i64,
    pub extent: i64,
}

/// A device, with the weights that are on it.
pub struct Accelerator {
    /// The device.
    pub device: Arc<dyn Device>,
    /// By where their bytes are, which stay there while they are alive.
    weights: Mutex<FxHashMap<(usize, usize), Weak<Resident>>>,
}

impl Accelerator {
    /// A device with no weights yet.
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self { device, weights: Mutex::default() }
    }

    /// The one tensor for each of these constants, whichever forms and sessions use them.
    pub(crate) fn weights<'a>(&self, all: impl Iterator<Item = &'a Bytes>) -> Vec<Arc<Resident>> {
        let mut weights = lock(&self.weights);
        weights.retain(|_, weight| weight.strong_count() > 0);
        let shared = |bytes: &Bytes| {
            let known = weights.entry((bytes.as_ptr().addr(), bytes.len())).or_default();
            known.upgrade().unwrap_or_else(|| {
                let new = Arc::new(Resident::weight(bytes.clone()));
                *known = Arc::downgrade(&new);
                new
            })
        };
        all.map(shared).collect()
    }
}
