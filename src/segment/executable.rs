//! A graph as a list of compiled kernels, and the running of that list.

use std::error::Error as StdError;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_codegen::Team;
use tenon_lower::passes::{FusedCalls, Group};
use tenon_relay::{Dataflow, Origin, TensorType, TypeError};
use tenon_te::{self as te, Array, Bindings, Computation, Index, Target, schedules};

use super::arena::{Arena, Slot, lock};
use super::pipeline;
use super::slots::{self, Place};
use crate::{Error, Options};

/// Why a kernel could not be compiled or run. It becomes an [`Error`] once its place is known.
pub(super) type Fault = Box<dyn StdError + Send + Sync>;

/// Called after each step with its number. An error ends the run.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(usize) -> Result<(), Error>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Running,
    /// It runs once, so small kernels are not worth compiling.
    Folding,
}

/// The interpreter does this many operations in the time that it takes to compile a kernel.
const OPERATIONS_WORTH_COMPILING: f64 = 50_000.0;

pub(crate) struct Executable {
    pub kernels: Vec<Compiled>,
    pub steps: Vec<Step>,
    constants: Vec<Array>,
    results: Vec<(Place, TensorType)>,
    slots: usize,
    /// One for each run that has been going on at the same time.
    arenas: Mutex<Vec<Arena>>,
}

pub(crate) struct Compiled {
    pub kernel: FusedCalls,
    /// The additions and multiplications of its sums of products.
    pub flops: Index,
    /// Whether it checks, element by element, indices that could not be proved in range.
    pub checks_indices: bool,
    code: Code,
}

enum Code {
    Machine(Arc<tenon_codegen::Kernel>),
    Interpreted(Computation),
}

pub(crate) struct Step {
    /// A position in [`Executable::kernels`].
    pub kernel: usize,
    /// The operator and the origin of each member.
    pub members: Vec<(&'static str, Origin)>,
    inputs: Vec<Place>,
    outputs: Vec<usize>,
}

impl Step {
    fn blame(&self, kernel: &FusedCalls, fault: &Fault) -> (String, &'static str, &Origin) {
        let (operator, origin) = &self.members[kernel.suspect()];
        (fault.to_string(), operator, origin)
    }
}

impl Compiled {
    fn new(
        kernel: &FusedCalls,
        target: &Target,
        options: &Options,
        purpose: Purpose,
    ) -> Result<Self, Fault> {
        let _span = tracing::debug_span!("kernel", name = kernel.name()).entered();
        let definition = kernel.compute()?;
        let computation = &definition.computation;
        let traffic = || {
            computation
                .outputs
                .iter()
                .map(|output| schedules::estimate(&output.size()) as f64)
                .sum::<f64>()
        };
        let flops = schedules::multiply_adds(computation) * 2;
        let mut checks_indices = false;
        let code = if purpose == Purpose::Folding
            && schedules::operation_count(computation) + traffic() < OPERATIONS_WORTH_COMPILING
        {
            Code::Interpreted(definition.computation)
        } else {
            let schedule = super::schedule(kernel, &definition, target, options)?;
            checks_indices = schedule.checks_indices_in_loops();
            Code::Machine(Arc::new(tenon_codegen::Kernel::compile(&schedule.lower()?, target)?))
        };
        Ok(Self { kernel: kernel.clone(), flops, checks_indices, code })
    }
}

impl Executable {
    pub(super) fn new(
        flow: &Dataflow,
        groups: &[Group],
        options: &Options,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        let _span = tracing::info_span!("codegen").entered();
        let graph = &flow.graph;
        let (mut distinct, mut numbers): (Vec<FusedCalls>, FxHashMap<FusedCalls, usize>) =
            Default::default();
        let (mut calls, mut steps) = (Vec::new(), Vec::new());
        for group in groups {
            let (kernel, inputs) = FusedCalls::new(graph, group);
            let kernel = *numbers.entry(kernel).or_insert_with_key(|kernel| {
                distinct.push(kernel.clone());
                distinct.len() - 1
            });
            let members = group
                .members
                .iter()
                .filter_map(|&id| Some((graph[id].as_call()?.0.name(), graph[id].origin.clone())));
            steps.push(Step {
                kernel,
                members: members.collect(),
                inputs: Vec::new(),
                outputs: Vec::new(),
            });
            calls.push((inputs, group.root()));
        }
        let plan = slots::plan(flow, &calls);
        for (step, places) in steps.iter_mut().zip(plan.calls) {
            (step.inputs, step.outputs) = places;
        }

        let target = pipeline::target(options)?;
        let compiled = options
            .threads
            .map(&distinct, |kernel| Compiled::new(kernel, &target, options, purpose));
        if let Some((step, Err(fault))) =
            steps.iter().map(|step| (step, &compiled[step.kernel])).find(|(_, own)| own.is_err())
        {
            let (message, operator, origin) = step.blame(&distinct[step.kernel], fault);
            // An operator may refuse to define its compute, as for shapes that are not numbers.
            let error = if fault.is::<TypeError>() { Error::program } else { Error::compiler };
            return Err(error(format!("{operator}: {message}"), origin));
        }
        let types = flow.results.iter().map(|&result| graph.tensor_type(result).clone());
        Ok(Self {
            kernels: compiled.into_iter().flatten().collect(),
            steps,
            constants: plan.constants,
            results: plan.results.into_iter().zip(types).collect(),
            slots: plan.slots,
            arenas: Mutex::default(),
        })
    }

    pub(super) fn run(
        &self,
        inputs: &[Array],
        bindings: &Bindings,
        team: &mut Team,
        observe: Observer,
    ) -> Result<Vec<Array>, Error> {
        let mut arena = lock(&self.arenas).pop().unwrap_or_default();
        arena.slots.resize_with(self.slots, Slot::default);
        if arena.bindings != *bindings {
            arena.bindings.clone_from(bindings);
            for launch in &mut arena.launches {
                launch.take_if(|launch| !launch.fits(&|symbol| bindings.get(symbol)));
            }
        }
        arena.launches.resize_with(self.kernels.len(), || None);
        let results = self.run_in(&mut arena, inputs, team, observe);
        lock(&self.arenas).push(arena);
        results
    }

    fn run_in(
        &self,
        arena: &mut Arena,
        inputs: &[Array],
        team: &mut Team,
        observe: Observer,
    ) -> Result<Vec<Array>, Error> {
        for (number, step) in self.steps.iter().enumerate() {
            self.run_step(step, arena, inputs, team)?;
            observe(number)?;
        }
        self.results(arena, inputs)
    }

    /// Runs a graph that has no parameters, and lets go of each constant after its last use. So a
    /// weight and its packed form need not all be in memory at once.
    pub(super) fn run_once(mut self, team: &mut Team) -> Result<Vec<Array>, Error> {
        let mut last_uses = FxHashMap::default();
        let reads = self
            .steps
            .iter()
            .enumerate()
            .flat_map(|(n, step)| step.inputs.iter().map(move |x| (x, n)));
        for (place, number) in
            reads.chain(self.results.iter().map(|(place, _)| (place, usize::MAX)))
        {
            if let Place::Constant(position) = *place {
                last_uses.insert(position, number);
            }
        }
        let mut arena = Arena::default();
        arena.slots.resize_with(self.slots, Slot::default);
        arena.launches.resize_with(self.kernels.len(), || None);
        for (number, step) in self.steps.iter().enumerate() {
            self.run_step(step, &mut arena, &[], team)?;
            for place in &step.inputs {
                let Place::Constant(position) = *place else { continue };
                crate::files::release_pages(self.constants[position].bytes());
                if last_uses[&position] == number {
                    self.constants[position] = Array::scalar(false);
                }
            }
        }
        self.results(&mut arena, &[])
    }

    fn run_step(
        &self,
        step: &Step,
        arena: &mut Arena,
        inputs: &[Array],
        team: &mut Team,
    ) -> Result<(), Error> {
        let mut outputs: SmallVec<[Slot; 1]> =
            step.outputs.iter().map(|&slot| std::mem::take(&mut arena.slots[slot])).collect();
        let done = self.launch(step, arena, inputs, &mut outputs, team);
        step.outputs.iter().zip(outputs).for_each(|(&slot, output)| arena.slots[slot] = output);
        done.map_err(|fault| {
            let (message, operator, origin) = step.blame(&self.kernels[step.kernel].kernel, &fault);
            Error::run(message, Some(operator), origin)
        })
    }

    fn results(&self, arena: &mut Arena, inputs: &[Array]) -> Result<Vec<Array>, Error> {
        let mut given: FxHashMap<usize, Bytes> = FxHashMap::default();
        let result = |(place, ty): &(Place, TensorType)| {
            let bytes = match *place {
                Place::Input(position) => inputs[position].bytes(),
                Place::Constant(position) => self.constants[position].bytes(),
                Place::Slot(slot) => {
                    given.entry(slot).or_insert_with(|| arena.slots[slot].give_away())
                }
            };
            Ok(array(ty.dtype, &ty.shape, bytes.clone(), &arena.bindings)?)
        };
        self.results.iter().map(result).collect()
    }

    fn launch(
        &self,
        step: &Step,
        arena: &mut Arena,
        inputs: &[Array],
        outputs: &mut [Slot],
        team: &mut Team,
    ) -> Result<(), Fault> {
        let Arena { slots, workspace, bindings, launches } = arena;
        let bytes = |place: &Place| match *place {
            Place::Input(position) => &inputs[position].bytes()[..],
            Place::Constant(position) => self.constants[position].bytes(),
            Place::Slot(slot) => slots[slot].bytes(),
        };
        let operands: SmallVec<[&[u8]; 8]> = step.inputs.iter().map(bytes).collect();
        match &self.kernels[step.kernel].code {
            Code::Machine(kernel) => {
                let launch = match &mut launches[step.kernel] {
                    Some(launch) => launch,
                    unbound => unbound.insert(kernel.bind(&|symbol| bindings.get(symbol))?),
                };
                outputs
                    .iter_mut()
                    .zip(launch.output_sizes())
                    .try_for_each(|(slot, &size)| slot.resize(size))?;
                let mut outputs: SmallVec<[&mut [u8]; 1]> =
                    outputs.iter_mut().map(|slot| &mut slot.buffer[..slot.length]).collect();
                Ok(launch.run(&operands, &mut outputs, workspace, team)?)
            }
            Code::Interpreted(computation) => {
                let operand = |((place, bytes), x): ((&Place, &[u8]), &te::Tensor)| {
                    let bytes = match *place {
                        Place::Constant(position) => self.constants[position].bytes().clone(),
                        _ => Bytes::copy_from_slice(bytes),
                    };
                    array(x.dtype(), x.shape(), bytes, bindings)
                };
                let operands = step
                    .inputs
                    .iter()
                    .zip(operands)
                    .zip(&computation.inputs)
                    .map(operand)
                    .collect::<Result<Vec<_>, _>>()?;
                for (slot, value) in
                    outputs.iter_mut().zip(te::interp::run(computation, &operands, bindings)?)
                {
                    slot.resize(value.bytes().len())?;
                    slot.buffer[..slot.length].copy_from_slice(value.bytes());
                }
                Ok(())
            }
        }
    }
}

pub(crate) fn array(
    dtype: te::DType,
    shape: &[Index],
    bytes: Bytes,
    bindings: &Bindings,
) -> Result<Array, te::ArrayError> {
    // An extent without a value cannot match the bytes, which is then the error.
    let extent = |extent: &Index| {
        extent.eval(bindings).and_then(|value| value.try_into().ok()).unwrap_or(usize::MAX)
    };
    Array::from_bytes(dtype, &shape.iter().map(extent).collect::<Vec<_>>(), bytes)
}
