//! A schedule as a shader that can be called by itself.

use std::sync::{Arc, OnceLock};

use tenon_codegen::Symbols;
use tenon_gpu::Gpu;
use tenon_relay::Origin;
use tenon_runtime::device::DeviceKernel;
use tenon_runtime::plan::{self, Call, Code, Constants, Launchable, OnDevice, Place, Segment};
use tenon_runtime::{Bindings, Fault, Formula, Memory, Run, Runs, Team};
use tenon_te::{Array, LoopProgram};

use crate::Error;
use crate::spare::Spare;

pub(super) struct Shader {
    pub source: String,
    /// Its one call.
    segment: Segment,
    memory: Spare<Memory>,
}

impl Shader {
    pub fn compile(
        program: &LoopProgram,
        outputs: &[plan::TensorType],
        gpu: &Gpu,
        symbols: &Symbols,
    ) -> Result<Self, Error> {
        let shader = tenon_gpu::emit(program, &gpu.adapter.target, &|index| symbols.formula(index));
        let shader = shader.map_err(|why| refusal(&why.to_string()))?;
        let (source, name) =
            (shader.source.clone(), program.outputs().first().map_or("", |own| own.name()));
        // Its steps are for a GPU alone, so the processor cannot stand in.
        let stand_in = Box::new(|| Err(Fault::NotCompiled.into()));
        let kernels = vec![Launchable {
            name: name.to_owned(),
            flops: Formula::Number(0),
            checks_indices: false,
            suspect: 0,
            code: Code::Device(
                DeviceKernel::new(gpu.accelerator.clone(), shader, stand_in)?.into(),
            ),
            why_on_processor: OnceLock::new(),
        }];
        let call = Call {
            kernel: 0,
            members: vec![(name.into(), Default::default())],
            inputs: (0..program.inputs().len()).map(Place::Input).collect(),
            outputs: (0..outputs.len()).collect(),
            base: None,
        };
        let segment = Segment {
            device: OnDevice::of(&kernels),
            kernels,
            calls: vec![call],
            constants: Constants::default(),
            results: (0..).map(Place::Slot).zip(outputs.iter().cloned()).collect(),
            slots: outputs.len(),
            identity: Arc::default(),
        };
        Ok(Self { source, segment, memory: Spare::default() })
    }

    pub fn run(
        &self,
        inputs: &[Array],
        bindings: &Bindings,
        team: Team,
    ) -> Result<Vec<Array>, Error> {
        if let Code::Device(kernel) = &self.segment.kernels[0].code {
            kernel.bind(bindings).map_err(|why| refusal(&why))?;
        }
        let keys = Runs::repeating(0).next_keys();
        Ok(self.memory.lend(|memory| {
            self.segment.run_alone(inputs, bindings, &mut Run::new(team, memory, keys))
        })?)
    }
}

fn refusal(why: &str) -> Error {
    Error::program(format!("the kernel cannot run on the GPU: {why}"), &Origin::Unknown)
}
