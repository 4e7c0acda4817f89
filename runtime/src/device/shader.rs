//! Kernels for a device, and the checks before one is launched.

use std::sync::{Arc, OnceLock};

use super::{Accelerator, Handle};
use crate::kernel::{Kernel, Requirement, Storage};
use crate::{Bindings, Formula, RunError};

/// A shader's first words are 0, which no driver can know, and the number of the launch.
pub const RESERVED_WORDS: usize = 2;
/// The most words that may follow those.
pub const MOST_PARAMETERS: usize = 256 - RESERVED_WORDS;
/// An index has 32 bits, and a workgroup may count a little past the end of a loop.
const MOST_INDEX: i64 = (1 << 31) - (1 << 16);

/// One thread of a GPU is about a hundred times slower than a core, so a scan needs this many lines,
/// unless it is short.
const FEWEST_LINES: i64 = 128;
const SHORT_SCAN: i64 = 4096;

/// A kernel as WGSL.
#[derive(Default)]
pub struct Shader {
    /// The text.
    pub source: String,
    /// Its entry points, which run one after the other.
    pub dispatches: Vec<Dispatch>,
    /// The numbers that it is given, of which it uses the low 32 bits.
    pub parameters: Vec<Formula>,
    /// The inputs, the outputs, then the temporaries.
    pub buffers: Vec<Storage>,
    /// How many of the buffers are inputs.
    pub inputs: usize,
    /// How many are outputs.
    pub outputs: usize,
    /// What it needs in order to stay in bounds.
    pub requirements: Vec<Requirement>,
    /// The indices that must fit 32 bits for it to be right.
    pub exact: Vec<Formula>,
    /// The steps and the lines of each scan in it.
    pub scans: Vec<[Formula; 2]>,
}

/// One entry point of a shader.
pub struct Dispatch {
    /// Its name.
    pub entry: String,
    /// How many workgroups run it.
    pub workgroups: Formula,
}

/// What a shader needs for some values of the symbols.
#[derive(Default)]
pub struct DeviceLaunch {
    /// The bytes of each buffer.
    pub sizes: Vec<usize>,
    /// The value of each parameter.
    pub parameters: Vec<i32>,
    /// For each entry point, unless there is nothing to compute.
    pub workgroups: Vec<u32>,
}

impl Shader {
    /// Whether it mentions no symbol.
    pub fn is_fixed(&self) -> bool {
        let shapes = self.buffers.iter().flat_map(|buffer| &buffer.shape);
        let required =
            self.requirements.iter().flat_map(|own| own.domain.iter().chain([&own.margin]));
        let mut all = shapes.chain(required).chain(&self.parameters).chain(&self.exact);
        all.all(|formula| formula.symbols().is_empty())
    }

    /// Its launch with these dimensions, or why a device whose buffers have `most_bytes` has none.
    pub fn bind(&self, bindings: &Bindings, most_bytes: usize) -> Result<DeviceLaunch, String> {
        let too_large = || "its indices do not fit 32 bits".to_owned();
        let size = |buffer: &Storage| {
            let bytes = buffer.bytes(bindings).map_err(|fault| fault.to_string())?;
            if bytes > most_bytes {
                return Err(format!(
                    "a tensor has {bytes} bytes, and the adapter's limit is {most_bytes}"
                ));
            }
            (bytes / buffer.element_bytes < MOST_INDEX as usize)
                .then_some(bytes)
                .ok_or_else(too_large)
        };
        let sizes = self.buffers.iter().map(size).collect::<Result<Vec<_>, _>>()?;
        self.requirements
            .iter()
            .try_for_each(|own| own.check(bindings))
            .map_err(|own| own.to_string())?;
        if sizes[self.inputs..][..self.outputs].iter().all(|&size| size == 0) {
            return Ok(DeviceLaunch { sizes, ..DeviceLaunch::default() });
        }
        let is_serial = |[steps, lines]: &[Formula; 2]| {
            steps.eval(bindings) > Some(SHORT_SCAN) && lines.eval(bindings) < Some(FEWEST_LINES)
        };
        if self.scans.iter().any(is_serial) {
            return Err("it is a long scan with few lines, and so serial".to_owned());
        }
        let fits = |index: &Formula| {
            index
                .bounds(bindings)
                .is_some_and(|(low, high)| low >= -MOST_INDEX && high <= MOST_INDEX)
        };
        let launch = || {
            self.exact.iter().all(fits).then_some(())?;
            let parameters = self.parameters.iter().map(|own| Some(own.eval(bindings)? as i32));
            let count = |own: &Dispatch| own.workgroups.eval(bindings)?.try_into().ok();
            let workgroups = self.dispatches.iter().map(count).collect::<Option<_>>()?;
            Some(DeviceLaunch { sizes, parameters: parameters.collect::<Option<_>>()?, workgroups })
        };
        launch().ok_or_else(too_large)
    }
}

type Compile = dyn Fn() -> Result<Kernel, RunError> + Send + Sync;

/// A shader that is ready on a device.
pub struct DeviceKernel {
    pub(crate) accelerator: Arc<Accelerator>,
    shader: Shader,
    pub(crate) compiled: Handle,
    compile_for_processor: Box<Compile>,
    on_processor: OnceLock<Arc<Kernel>>,
}

impl DeviceKernel {
    /// Compiles it. The last argument is called once some dimensions are past the device's limits.
    pub fn new(
        accelerator: Arc<Accelerator>,
        mut shader: Shader,
        compile_for_processor: Box<Compile>,
    ) -> Result<Self, RunError> {
        let compiled = accelerator.device.compile(&shader)?;
        shader.source = String::new();
        Ok(Self {
            accelerator,
            shader,
            compiled,
            compile_for_processor,
            on_processor: OnceLock::new(),
        })
    }

    /// Its launch with these dimensions, or why its device has none.
    pub fn bind(&self, bindings: &Bindings) -> Result<DeviceLaunch, String> {
        self.shader.bind(bindings, self.accelerator.device.most_bytes())
    }

    /// The same kernel as machine code.
    pub(crate) fn on_processor(&self) -> Result<&Arc<Kernel>, RunError> {
        if let Some(kernel) = self.on_processor.get() {
            return Ok(kernel);
        }
        let kernel = (self.compile_for_processor)()?;
        Ok(self.on_processor.get_or_init(|| kernel.into()))
    }
}

impl std::fmt::Debug for DeviceKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("DeviceKernel")
    }
}
