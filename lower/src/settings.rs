//! How a program is compiled.

use std::sync::Arc;

use tenon_codegen::Generator;
use tenon_relay::Origin;
use tenon_relay::optimizer::{CostFunction, Rule};
use tenon_runtime::plan::Routine;
use tenon_runtime::processor;
use tenon_te::{Isa, Target};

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

/// What a search found for calls and kernels, which are known by their signatures.
pub trait Tuned: Send + Sync {
    /// Whether there is nothing to look up.
    fn is_empty(&self) -> bool;

    /// The option that a call's implementation takes for this choice.
    fn option(&self, call: &str, isa: Isa, choice: &str) -> Option<&String>;

    /// A kernel's whole schedule.
    fn steps(&self, kernel: &str, isa: Isa) -> Option<&[String]>;

    /// Is told that what it has for a signature does not fit. The default is used unless it fails.
    fn set_aside(&self, signature: &str, isa: Isa, reason: String) -> Result<(), String>;
}

/// All that compiling depends on, besides the program.
#[derive(Clone)]
pub struct Settings {
    /// How much the program may be rewritten.
    pub level: OptLevel,
    /// What evaluates the operators.
    pub backend: Backend,
    /// `None` is the widest that this processor has.
    pub isa: Option<Isa>,
    /// Whether a named instruction set stands for every processor that has it, and not for this one.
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
        match self.isa.unwrap_or_else(processor::best_isa) {
            isa if self.is_for_any_machine && self.isa.is_some() => {
                Ok(Generator::for_any_machine(isa))
            }
            isa if processor::supports(isa) => {
                Ok(Generator::for_this_machine(processor::target(isa)))
            }
            isa => {
                Err(Error::program(format!("this processor does not have {isa}"), &Origin::Unknown))
            }
        }
    }

    /// The processor that the code is for.
    pub fn target(&self) -> Result<Target, Error> {
        Ok(self.generator()?.target().clone())
    }
}
