//! How a program is compiled.

use std::sync::{Arc, OnceLock};

use tenon_codegen::Generator;
use tenon_gpu::{AdapterError, Gpu};
use tenon_relay::Origin;
use tenon_relay::optimizer::{CostFunction, Rule};
use tenon_runtime::plan::Routine;
use tenon_runtime::{Platform, processor};
use tenon_te::{GpuTarget, Isa, Target};

use crate::{Error, Threads, WeightStore};

/// How much a program may be rewritten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OptLevel {
    /// A kernel for each operator, and no rewrites.
    None,
    /// Fusion, and the rewrites that keep rounding.
    Exact,
    /// Everything, including rewrites that change rounding.
    #[default]
    Full,
}

impl OptLevel {
    /// The levels, in the order of the numbers that `--opt` takes.
    pub const ALL: &[Self] = &[Self::None, Self::Exact, Self::Full];
}

/// What evaluates the operators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Machine code, generated when the model is compiled.
    #[default]
    Jit,
    /// The reference interpreter, with no schedule and no machine code.
    Interpreter,
}

/// Where the kernels run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// On the processor.
    #[default]
    Cpu,
    /// On the first of the machine's adapters, which is the likeliest to be fastest. What that cannot
    /// do runs on the processor.
    Gpu,
    /// Likewise on the adapter with this position among them.
    Adapter(usize),
}

impl Device {
    /// The device that `cpu`, `gpu` or `gpu:N` names.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "cpu" => Some(Self::Cpu),
            "gpu" => Some(Self::Gpu),
            _ => name.strip_prefix("gpu:")?.parse().ok().map(Self::Adapter),
        }
    }
}

/// What a search has measured on.
#[derive(Clone, Debug, PartialEq)]
pub enum Machine {
    /// This machine's processor, with an instruction set.
    Processor(Isa),
    /// An adapter of this name.
    Gpu(String),
}

/// What a search found for calls and kernels, which are known by their signatures.
pub trait Tuned: Send + Sync {
    /// Whether there is nothing to look up.
    fn is_empty(&self) -> bool;

    /// The option that a call's implementation takes for this choice.
    fn option(&self, call: &str, machine: &Machine, choice: &str) -> Option<&String>;

    /// A kernel's whole schedule.
    fn steps(&self, kernel: &str, machine: &Machine) -> Option<&[String]>;

    /// Is told that what it has for a signature does not fit. The default is used unless it fails.
    fn set_aside(&self, signature: &str, machine: &Machine, reason: String) -> Result<(), String>;
}

/// All that compiling depends on, besides the program.
#[derive(Clone)]
pub struct Settings {
    /// How much the program may be rewritten.
    pub level: OptLevel,
    /// Whether the operands of `float32` products are rounded to `bfloat16`.
    pub narrows_products: bool,
    /// What evaluates the operators.
    pub backend: Backend,
    /// Where the kernels run.
    pub device: Device,
    /// That device, once it has been opened. All that is compiled for one model stays with it.
    pub opened: Arc<OnceLock<Result<Gpu, AdapterError>>>,
    /// A GPU to write shaders for, if there is no device to run them.
    pub described_gpu: Option<GpuTarget>,
    /// `None` is the widest that this processor has.
    pub isa: Option<Isa>,
    /// `None` is this machine's. With one, the instruction set is portable unless it is named.
    pub platform: Option<Platform>,
    /// Whether a named instruction set or platform stands for every processor that has it, and not for this one.
    pub is_for_any_machine: bool,
    /// What runs in place of every straight-line graph.
    pub substitute: Option<Arc<dyn Routine>>,
    /// The threads that compile, fold and interpret.
    pub threads: Threads,
    /// Schedules and implementations in place of the defaults.
    pub tuning: Arc<dyn Tuned>,
    /// The optimiser's rules beyond the built-in ones.
    pub rules: Vec<Rule>,
    /// Whether those are its only ones.
    pub omits_built_in_rules: bool,
    /// What the optimiser minimises, if that is not its own estimate.
    pub cost: Option<Arc<CostFunction>>,
    /// Whether the model has state, and so is mostly run for one step at a time.
    pub has_state: bool,
    /// Where the model's packed weights are shared.
    pub weights: WeightStore,
    /// Whether the store is also told how they were made. Planning sets it for the regions that it keeps.
    pub remembers_recipes: bool,
    /// Is told of each constant that folding has read, whose pages it may let go of.
    pub was_read: fn(&[u8]),
}

impl Settings {
    /// What generates the code. It is an error if that is for this processor, and cannot run on it.
    pub fn generator(&self) -> Result<Generator, Error> {
        let refused = |reason: String| Error::program(reason, &Origin::Unknown);
        if self.is_for_any_machine && (self.isa.is_some() || self.platform.is_some()) {
            let isa = self.isa.unwrap_or(Isa::Portable);
            return Generator::for_any_machine(isa, self.platform.unwrap_or_default())
                .map_err(|fault| refused(fault.to_string()));
        }
        match (self.isa.unwrap_or_else(processor::best_isa), self.platform) {
            (_, Some(other)) if other != Platform::HOST => {
                Err(refused(format!("code for {other} can be saved, but cannot run here")))
            }
            (isa, _) if processor::supports(isa) => {
                Ok(Generator::for_this_machine(processor::target(isa)))
            }
            (isa, _) => Err(refused(format!("this processor does not have {isa}"))),
        }
    }

    /// The GPU that runs the kernels, if one is to.
    pub fn gpu(&self) -> Result<Option<&Gpu>, Error> {
        let number = match (self.backend, self.device) {
            (Backend::Interpreter, _) | (_, Device::Cpu) => return Ok(None),
            (_, Device::Gpu) => 0,
            (_, Device::Adapter(number)) => number,
        };
        let opened = self.opened.get_or_init(|| tenon_gpu::open(number));
        Ok(Some(opened.as_ref().map_err(Clone::clone)?))
    }

    /// The GPU that the kernels are for, if they are for one.
    pub fn gpu_target(&self) -> Result<Option<&GpuTarget>, Error> {
        Ok(self.gpu()?.map(|gpu| &gpu.adapter.target).or(self.described_gpu.as_ref()))
    }

    /// What the kernels are tuned for.
    pub fn machine(&self) -> Result<Machine, Error> {
        Ok(match (self.gpu()?, &self.described_gpu) {
            (Some(gpu), _) => Machine::Gpu(gpu.adapter.name.clone()),
            (None, Some(_)) => Machine::Gpu(String::new()),
            (None, None) => Machine::Processor(self.target()?.isa),
        })
    }

    /// The processor that the code is for.
    pub fn target(&self) -> Result<Target, Error> {
        Ok(self.generator()?.target().clone())
    }
}
