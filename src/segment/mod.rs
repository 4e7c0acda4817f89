//! Compiles and runs a straight-line graph of primitives.

mod arena;
mod executable;
mod interpreted;
mod pipeline;
mod slots;
mod stages;
mod threads;

use std::time::{Duration, Instant};

pub(crate) use arena::{Arena, Slot, lock};
use executable::Purpose;
pub(crate) use executable::{Executable, Observer, Step, array};
use interpreted::Interpreted;
pub(crate) use pipeline::{schedule, target};
pub use stages::Stage;
pub(crate) use stages::scheduled_text;
use tenon_codegen::Team;
use tenon_lower::Choice;
use tenon_relay::Dataflow;
use tenon_te::{Array, Bindings};
pub(crate) use threads::Threads;

use crate::{Backend, Error, Options};

/// A compiled [`Dataflow`].
pub(crate) struct Segment {
    body: Body,
    /// The time that the rewrites took.
    pub optimize_time: Duration,
    /// What its implementations left open to tuning.
    pub choices: Vec<Choice>,
}

enum Body {
    /// The reference, so nothing is rewritten.
    Interpreted(Interpreted, Threads),
    Compiled(Executable),
}

impl Segment {
    pub(crate) fn compile(flow: Dataflow, options: &Options) -> Result<Self, Error> {
        if options.backend == Backend::Interpreter {
            let body = Body::Interpreted(Interpreted::new(flow)?, options.threads.clone());
            return Ok(Self { body, optimize_time: Duration::ZERO, choices: Vec::new() });
        }
        let start = Instant::now();
        let (flow, _) = pipeline::optimized(flow, options)?;
        let optimize_time = start.elapsed();
        let pipeline::Fused { flow, groups, choices } = pipeline::fused(flow, options)?;
        Ok(Self {
            body: Body::Compiled(Executable::new(&flow, &groups, options, Purpose::Running)?),
            optimize_time,
            choices,
        })
    }

    /// Its kernels, unless it is interpreted.
    pub(crate) fn executable(&self) -> Option<&Executable> {
        match &self.body {
            Body::Compiled(executable) => Some(executable),
            Body::Interpreted(..) => None,
        }
    }

    /// Runs it. The caller has checked that the inputs have the parameters' types under `bindings`,
    /// which give every symbol a value, and that no extent in the graph is negative or too large.
    pub(crate) fn run(
        &self,
        inputs: &[Array],
        bindings: &Bindings,
        team: &mut Team,
    ) -> Result<Vec<Array>, Error> {
        self.run_observed(inputs, bindings, team, &mut |_| Ok(()))
    }

    /// As [`run`](Self::run), and tells `observe` of each kernel that has finished.
    pub(crate) fn run_observed(
        &self,
        inputs: &[Array],
        bindings: &Bindings,
        team: &mut Team,
        observe: Observer,
    ) -> Result<Vec<Array>, Error> {
        match &self.body {
            Body::Compiled(executable) => executable.run(inputs, bindings, team, observe),
            Body::Interpreted(interpreted, threads) => {
                threads.install(|| interpreted.run(inputs, bindings))
            }
        }
    }
}
