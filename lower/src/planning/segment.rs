//! A straight-line graph of primitives, as kernels and the calls of them.

use std::error::Error as StdError;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::Choice;
use crate::passes::{FusedCalls, FusedCompute, Group};
use rustc_hash::FxHashMap;
use tenon_codegen::Generator;
use tenon_relay::{Dataflow, TensorType, TypeError};
use tenon_runtime::device::DeviceKernel;
use tenon_runtime::plan::{Call, Code, Constants, Launchable, OnDevice, Segment, Work};
use tenon_runtime::{RunError, processor};
use tenon_te::{Tensor, schedules};

use super::interpreted::{HostCalls, InterpretedGraph, InterpretedKernel};
use super::{Compiler, Placement, origin, pipeline, placement, slots, tensor_type};
use crate::{Backend, Error};

/// Why a kernel could not be compiled. It becomes an [`Error`] once its place is known.
pub type Refusal = Box<dyn StdError + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Running,
    /// It runs once, here and now, so small kernels are not worth compiling.
    Folding,
}

/// The interpreter does this many operations in the time that it takes to compile a kernel.
const OPERATIONS_WORTH_COMPILING: f64 = 50_000.0;

/// How a segment came about, for `tenon tune` and `tenon bench`.
pub struct Notes {
    /// The calls in each of its kernels.
    pub kernels: Vec<FusedCalls>,
    /// What its implementations left open to tuning.
    pub choices: Vec<Choice>,
    /// The time that the rewrites took.
    pub optimize_time: Duration,
}

impl Compiler {
    pub(super) fn work(&self, flow: Dataflow) -> Result<(Work, Option<Notes>), Error> {
        let settings = &self.settings;
        if let Some(routine) = &settings.substitute {
            return Ok((Work::Routine(routine.clone()), None));
        }
        // The interpreter is the reference, so nothing is rewritten for it.
        if settings.backend == Backend::Interpreter {
            return Ok((Work::Routine(Arc::new(InterpretedGraph::new(flow, self)?)), None));
        }
        let start = Instant::now();
        let (flow, _) = pipeline::optimized(flow, settings)?;
        let optimize_time = start.elapsed();
        let pipeline::Fused { flow, groups, choices } = pipeline::fused(flow, settings)?;
        let (segment, kernels) = self.segment(&flow, &groups, Purpose::Running)?;
        Ok((Work::Segment(segment), Some(Notes { kernels, choices, optimize_time })))
    }

    pub(super) fn segment(
        &self,
        flow: &Dataflow,
        groups: &[Group],
        purpose: Purpose,
    ) -> Result<(Segment, Vec<FusedCalls>), Error> {
        let _span = tracing::info_span!("codegen").entered();
        let graph = &flow.graph;
        let (mut distinct, mut numbers): (Vec<FusedCalls>, FxHashMap<FusedCalls, usize>) =
            Default::default();
        let (mut operands, mut kernels) = (Vec::new(), Vec::new());
        for group in groups {
            let (kernel, inputs) = FusedCalls::new(graph, group);
            kernels.push(*numbers.entry(kernel).or_insert_with_key(|kernel| {
                distinct.push(kernel.clone());
                distinct.len() - 1
            }));
            operands.push((inputs, group.root()));
        }
        let members = |group: &Group| -> Vec<_> {
            let member = |&id| Some((graph[id].as_call()?.0.name(), &graph[id].origin));
            group.members.iter().filter_map(member).collect()
        };

        let mut generator = self.settings.generator()?;
        if purpose == Purpose::Folding && generator.instructions().missing().is_some() {
            generator = Generator::for_this_machine(processor::target(processor::best_isa()));
        }
        let mut counted: Vec<_> = distinct.iter().map(|calls| (calls, 0)).collect();
        kernels.iter().for_each(|&kernel| counted[kernel].1 += 1);
        let compile = |&(calls, count): &_| self.kernel(calls, count, &generator, purpose);
        let compiled = self.settings.threads.map(&counted, compile);
        for (group, &kernel) in groups.iter().zip(&kernels) {
            let Err(refusal) = &compiled[kernel] else { continue };
            let (operator, origin) = members(group)[distinct[kernel].suspect()];
            // An operator may refuse to define its compute, as for shapes that are not numbers.
            let error = if refusal.is::<TypeError>() { Error::program } else { Error::compiler };
            return Err(error(format!("{operator}: {refusal}"), origin));
        }

        let (compiled, updated): (Vec<_>, Vec<_>) = compiled.into_iter().flatten().unzip();
        let call = |((mut inputs, root), &kernel): ((Vec<_>, _), &usize)| {
            let base = updated[kernel].map(|position: usize| inputs.remove(position));
            slots::Call { inputs, base, root }
        };
        let places = slots::plan(flow, operands.into_iter().zip(&kernels).map(call).collect());
        let call = |slots::Placed { number, inputs, outputs, base }| {
            let members =
                members(&groups[number]).into_iter().map(|(name, own)| (name.into(), origin(own)));
            Call { kernel: kernels[number], members: members.collect(), inputs, outputs, base }
        };
        let types =
            flow.results.iter().map(|&id| tensor_type(graph.tensor_type(id), &self.symbols));
        let segment = Segment {
            device: OnDevice::of(&compiled),
            kernels: compiled,
            calls: places.calls.into_iter().map(call).collect(),
            constants: Constants(places.constants),
            results: places.results.into_iter().zip(types).collect(),
            slots: places.slots,
            identity: Arc::default(),
        };
        Ok((segment, distinct))
    }

    /// The kernel for `count` calls, and the position of the input that it takes as its base instead.
    fn kernel(
        &self,
        calls: &FusedCalls,
        count: u32,
        generator: &Generator,
        purpose: Purpose,
    ) -> Result<(Launchable, Option<usize>), Refusal> {
        let _span = tracing::debug_span!("kernel", name = calls.name()).entered();
        if let Some(launchable) = self.on_host(calls)? {
            return Ok((launchable, None));
        }
        if purpose == Purpose::Running && self.settings.gpu()?.is_none() {
            return self.machine_code(calls, generator);
        }
        let compute = calls.compute()?;
        let computation = &compute.computation;
        let traffic = || {
            let sizes =
                computation.outputs.iter().map(|output| schedules::estimate(&output.size()) as f64);
            sizes.sum::<f64>()
        };
        let flops = self.symbols.formula(&(schedules::multiply_adds(computation) * 2));
        let why_on_processor = OnceLock::new();
        let (code, checks_indices) = if purpose == Purpose::Running
            && let Some((shader, checks)) =
                self.shader(calls, &compute, generator, &why_on_processor)?
        {
            (Code::Device(shader.into()), checks)
        } else if purpose == Purpose::Folding
            && (schedules::operation_count(computation) + traffic()) * f64::from(count)
                < OPERATIONS_WORTH_COMPILING
        {
            let ty =
                |x: &Tensor| tensor_type(&TensorType::new(x.shape(), x.dtype()), &self.symbols);
            let types = computation.inputs.iter().map(ty).collect();
            let routine = InterpretedKernel(compute.computation, self.symbols.clone());
            (Code::Routine(Box::new(routine), types), false)
        } else {
            let (launchable, updated) = self.machine_code(calls, generator)?;
            return Ok((Launchable { why_on_processor, ..launchable }, updated));
        };
        let (name, suspect) = (calls.name(), calls.suspect());
        Ok((Launchable { name, flops, checks_indices, suspect, code, why_on_processor }, None))
    }

    /// What stands for a kernel, if the calls are done on the host.
    fn on_host(&self, calls: &FusedCalls) -> Result<Option<Launchable>, Refusal> {
        let Some(function) = calls.on_host() else { return Ok(None) };
        if self.settings.gpu()?.is_some() {
            return Err(
                TypeError::invalid("a model that changes strings cannot run on a GPU").into()
            );
        }
        let types = calls.input_types().iter().map(|ty| tensor_type(ty, &self.symbols)).collect();
        Ok(Some(Launchable {
            name: calls.name(),
            flops: self.symbols.formula(&0.into()),
            checks_indices: false,
            suspect: calls.suspect(),
            code: Code::Routine(Box::new(HostCalls(function, self.symbols.clone())), types),
            why_on_processor: OnceLock::new(),
        }))
    }

    /// The kernel on the GPU, if one is asked for and can run it, and whether it checks its indices.
    fn shader(
        &self,
        calls: &FusedCalls,
        compute: &FusedCompute,
        generator: &Generator,
        why_not: &OnceLock<String>,
    ) -> Result<Option<(DeviceKernel, bool)>, Refusal> {
        let Some(gpu) = self.settings.gpu()? else { return Ok(None) };
        let (schedule, shader) =
            match placement(calls, compute, &gpu.adapter.target, &self.settings, &self.symbols)? {
                Placement::Device(schedule, shader) => (schedule, shader),
                Placement::Processor(why) => {
                    why_not.get_or_init(|| why);
                    return Ok(None);
                }
            };
        let (calls, generator, symbols) = (calls.clone(), generator.clone(), self.symbols.clone());
        let for_processor = move || -> Result<_, Refusal> {
            Ok(generator
                .compile(&calls.compute()?.schedule(generator.target())?.lower()?, &symbols)?)
        };
        let for_processor = Box::new(move || for_processor().map_err(RunError::Compiler));
        let kernel = DeviceKernel::new(gpu.accelerator.clone(), shader, for_processor)?;
        Ok(Some((kernel, schedule.checks_indices_in_loops())))
    }
}
