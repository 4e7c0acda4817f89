//! How a model is compiled and run.

use std::sync::Arc;

use tenon_te::Isa;

use crate::Tuning;
use crate::segment::Threads;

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

/// Settings for [`Model::compile`](crate::Model::compile). The default is the fastest.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) level: OptLevel,
    pub(crate) backend: Backend,
    /// `None` is the widest that the processor has.
    pub(crate) isa: Option<Isa>,
    pub(crate) threads: Threads,
    pub(crate) seed: u64,
    pub(crate) tuning: Arc<Tuning>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how much the program may be rewritten.
    #[must_use]
    pub fn opt(self, level: OptLevel) -> Self {
        Self { level, ..self }
    }

    /// Sets what evaluates the operators.
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Compiles for this instruction set, instead of the widest that the processor has.
    #[must_use]
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Gives the model a pool of its own with this many threads, instead of the one that the
    /// process shares. With 1, it runs on the calling thread.
    #[must_use]
    pub fn threads(self, count: usize) -> Self {
        Self { threads: Threads::own(count), ..self }
    }

    /// Uses the schedules and implementations that `tenon tune` found on this processor.
    #[must_use]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning: Arc::new(tuning), ..self }
    }

    /// Sets the seed of the random operators.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}
