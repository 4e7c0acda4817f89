//! A schedule as code that can be called by itself.

use std::fmt;
use std::sync::Arc;

use tenon_codegen::{Generator, Symbols};
use tenon_lower::Threads;
use tenon_lower::planning::tensor_type;
use tenon_relay::{Origin, TensorType};
use tenon_runtime::{self as runtime, Buffer, RunError, Slot};
use tenon_te::{Array, Bindings, LoopProgram, Schedule, Tensor, Var};

use super::shader::Shader;
use crate::spare::Spare;
use crate::{Error, InputError, Options, Port};

/// A compiled [`Schedule`]. It can be called from many threads at once, with any extents.
pub struct Kernel {
    code: Code,
    symbols: Symbols,
    program: LoopProgram,
    inputs: Vec<Port>,
    outputs: Vec<runtime::plan::TensorType>,
    threads: Threads,
    /// The outputs and the workspace.
    memory: Spare<(Vec<Slot>, Buffer)>,
}

enum Code {
    Machine(Arc<runtime::kernel::Kernel>, Generator),
    Shader(Box<Shader>),
}

impl Kernel {
    /// Compiles it. Of the options, the device, the instruction set and the threads apply. On a GPU,
    /// the stages that have no steps get the default ones, and what it cannot run is an error.
    pub fn compile(schedule: &Schedule, options: &Options) -> Result<Self, Error> {
        let (settings, symbols, mut schedule) =
            (options.settings(), Symbols::default(), schedule.clone());
        if let Some(target) = settings.gpu_target()? {
            tenon_te::schedules::gpu::automatic(&mut schedule, target)?;
        }
        let program = schedule.lower()?;
        let port = |input: &Tensor| Port {
            name: input.name().to_owned(),
            ty: TensorType::new(input.shape(), input.dtype()),
        };
        let ty = |output: &Tensor| {
            tensor_type(&TensorType::new(output.shape(), output.dtype()), &symbols)
        };
        let outputs: Vec<_> = program.outputs().iter().map(ty).collect();
        let code = match settings.gpu()? {
            Some(gpu) => Code::Shader(Shader::compile(&program, &outputs, gpu, &symbols)?.into()),
            None => {
                let generator = settings.generator()?;
                let code = generator.compile(&program, &symbols);
                Code::Machine(
                    code.map_err(|fault| Error::program(fault, &Origin::Unknown))?.into(),
                    generator,
                )
            }
        };
        Ok(Self {
            code,
            inputs: program.inputs().iter().map(port).collect(),
            outputs,
            program,
            symbols,
            threads: options.threads.clone(),
            memory: Spare::default(),
        })
    }

    /// Its loop nests, as text for people to read.
    pub fn loops(&self) -> String {
        self.program.to_string()
    }

    /// Its machine code or its shader, as text for people to read.
    pub fn assembly(&self) -> Result<String, Error> {
        let listing = match &self.code {
            Code::Machine(_, generator) => generator.listing(&self.program),
            Code::Shader(shader) => return Ok(shader.source.clone()),
        };
        Ok(listing.map_err(|fault| Error::program(fault, &Origin::Unknown))?.asm)
    }

    /// Calls it. The named extents get their values from the inputs' shapes.
    pub fn run(&self, inputs: &[Array]) -> Result<Vec<Array>, Error> {
        self.run_with(inputs, &[])
    }

    /// Calls it, with values for the named extents that no input determines.
    ///
    /// ```
    /// use tenon::te::{self, Computation, Expr, Kernel, Schedule};
    /// use tenon::{Array, DType, Options, named};
    ///
    /// let squares = te::compute("squares", [named("n")], DType::I32, |i| Expr::index(&i[0] * &i[0]));
    /// let schedule = Schedule::new(&Computation::new(&[], &[squares]))?;
    /// let kernel = Kernel::compile(&schedule, &Options::new())?;
    /// assert_eq!(kernel.run_with(&[], &[("n", 4)])?, [Array::vector(vec![0, 1, 4, 9])]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn run_with(
        &self,
        inputs: &[Array],
        extents: &[(&str, usize)],
    ) -> Result<Vec<Array>, Error> {
        let bindings = self.symbols.of_symbols(&self.bindings(inputs, extents)?);
        let code = match &self.code {
            Code::Machine(code, _) => code,
            Code::Shader(shader) => return shader.run(inputs, &bindings, self.threads.team()),
        };
        self.memory.lend(|(slots, workspace)| {
            self.launch(code, inputs, &bindings, slots, workspace)?;
            workspace.review();
            let result = |(ty, slot): (&runtime::plan::TensorType, &mut Slot)| {
                Ok(Array::from_bytes(ty.dtype, &ty.extents(&bindings), slot.give_away())?)
            };
            self.outputs.iter().zip(slots).map(result).collect()
        })
    }

    fn bindings(&self, inputs: &[Array], extents: &[(&str, usize)]) -> Result<Bindings, Error> {
        if inputs.len() != self.inputs.len() {
            let (expected, found) = (self.inputs.len(), inputs.len());
            return Err(InputError::Count { expected, found }.into());
        }
        let given = |&(name, value): &(&str, usize)| {
            (Var::named(name), i64::try_from(value).unwrap_or(i64::MAX))
        };
        let mut bindings: Bindings = extents.iter().map(given).collect();
        // An extent such as `n * m` can be checked only once later inputs have been seen.
        for _ in 0..2 {
            for (port, input) in self.inputs.iter().zip(inputs) {
                port.accept(input, &mut bindings)?;
            }
        }
        Ok(bindings)
    }

    fn launch(
        &self,
        code: &Arc<runtime::kernel::Kernel>,
        inputs: &[Array],
        bindings: &runtime::Bindings,
        slots: &mut Vec<Slot>,
        workspace: &mut Buffer,
    ) -> Result<(), RunError> {
        let launch = code.bind(bindings)?;
        slots.resize_with(launch.output_sizes().len(), Slot::default);
        slots
            .iter_mut()
            .zip(launch.output_sizes())
            .try_for_each(|(slot, &size)| slot.resize(size))?;
        let inputs: Vec<&[u8]> = inputs.iter().map(|input| &input.bytes()[..]).collect();
        let mut outputs: Vec<&mut [u8]> = slots.iter_mut().map(Slot::bytes_mut).collect();
        launch.run(inputs.into_iter(), &mut outputs, workspace, &mut self.threads.team(), None)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Kernel").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
