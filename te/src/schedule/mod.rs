//! Schedules: in which order, and where, the elements of a computation are computed.

mod bounds;
mod chain;
mod dataflow;
mod destination;
mod grid;
mod handle;
mod loops;
mod nesting;
mod product;
mod step;

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Computation, Compute, ComputeError, Definition, Expr, ExprKind, Index, LoopKind};
use crate::{Form, Procedure, Rewriter, Stmt, Tensor, compute, placeholder};
pub use bounds::Requirement;
use bounds::{BoundsChecker, Unproved};
pub use chain::StageSchedule;
pub(crate) use destination::Destination;
pub use destination::Window;
pub use handle::{Loop, StageLoops};
pub(crate) use loops::{Level, Relation};
pub(crate) use product::Product;
pub use step::{Action, Binding, Step};

/// Why a schedule cannot be made or lowered.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ScheduleError {
    /// The computation itself is at fault.
    #[error(transparent)]
    Compute(#[from] ComputeError),
    /// A stage was asked for that does not exist. The text lists those that do.
    #[error("{0}")]
    NoStage(String),
    /// A stage has steps of its own that a GPU cannot follow.
    #[error("for a GPU, the stage `{stage}` {reason}")]
    NotForGpu {
        /// Its name.
        stage: String,
        /// What is wrong with its steps.
        reason: String,
    },
    /// A step is illegal.
    #[error("illegal step `{step}`: {reason}")]
    Step {
        /// The step as text.
        step: String,
        /// Why.
        reason: String,
    },
}

/// A computation with the steps applied to it so far. With no steps, each stage is a nest of serial
/// loops that fills a buffer of its own.
///
/// Stages and loops are known by name. A stage has its tensor's name, with a number added if that
/// is taken; its loops start as its axes `i0`, `i1`, ... and `r0`, `r1`, ...
/// [`loops_of`](Self::loops_of) gives handles to them, and a step that makes loops returns theirs.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) outputs: Vec<Tensor>,
    /// Each after those that it reads.
    pub(crate) stages: Vec<Stage>,
    pub(crate) unproved: Unproved,
    pub(crate) destination: Destination,
    /// The buffer that stands for each tensor of the computation.
    buffers: FxHashMap<Tensor, Tensor>,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub buffer: Tensor,
    pub work: Work,
    /// Outermost first.
    pub loops: Vec<Level>,
    pub relations: Vec<Relation>,
    /// The stage and the loop that it is computed in.
    pub attachment: Option<(String, String)>,
    /// Where its buffer is made, if that is further out than it is computed.
    pub storage: Option<Storage>,
    /// Why the loops that carry values must keep their order, if they must.
    pub ordered: Option<String>,
    pub prefetches: Vec<Prefetch>,
    /// The loop whose iterations choose between a body with guards and one without.
    pub specialized: Option<String>,
    /// Whether the independent loops of a procedure get vectors and threads.
    pub spreads: bool,
    /// Whether the threads of a workgroup compute it together, and all read it.
    pub is_shared: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Compute(Compute),
    /// A nest that fills the stage's buffer and, after it, these others.
    Procedure(Vec<Tensor>, Vec<Stmt>),
}

#[derive(Clone, Debug)]
pub(crate) enum Storage {
    /// Outside every loop.
    Root,
    /// In this loop of this stage.
    At(String, String),
}

#[derive(Clone, Debug)]
pub(crate) struct Prefetch {
    pub axis: String,
    pub source: Tensor,
    pub ahead: String,
}

impl Stage {
    fn computing(compute: Compute) -> Stage {
        let axes = compute.axes.iter().chain(&compute.reduce_axes);
        let loops = axes.map(|axis| Level::new(axis, compute.carrying_axes().contains(axis)));
        let ordered = match &compute.form {
            Form::Scan(scan) => {
                Some(format!("each step along `i{}` needs the one before", scan.axis))
            }
            Form::Combine(combiner) => (combiner.counterexample())
                .map(|example| format!("its combiner needs its terms in order: {example}")),
            Form::Plain | Form::Reduce(_) => None,
        };
        let (loops, buffer) = (loops.collect(), compute.results[0].clone());
        Stage { loops, ordered, ..Stage::new(buffer, Work::Compute(compute)) }
    }

    fn new(buffer: Tensor, work: Work) -> Stage {
        Stage {
            buffer,
            work,
            loops: Vec::new(),
            relations: Vec::new(),
            attachment: None,
            storage: None,
            ordered: None,
            prefetches: Vec::new(),
            specialized: None,
            spreads: false,
            is_shared: false,
        }
    }

    pub fn name(&self) -> &str {
        self.buffer.name()
    }

    pub fn compute(&self) -> Option<&Compute> {
        match &self.work {
            Work::Compute(compute) => Some(compute),
            Work::Procedure(..) => None,
        }
    }

    /// The buffers that it fills.
    pub fn buffers(&self) -> impl Iterator<Item = &Tensor> {
        let others = match &self.work {
            Work::Procedure(others, _) => &others[..],
            Work::Compute(compute) => &compute.results[1..],
        };
        std::iter::once(&self.buffer).chain(others)
    }

    /// Every read in its definition.
    pub fn reads(&self) -> Vec<(Tensor, Vec<Index>)> {
        match &self.work {
            Work::Compute(compute) => compute.reads(),
            Work::Procedure(_, body) => Stmt::reads(body),
        }
    }

    pub fn reads_from(&self, buffer: &Tensor) -> bool {
        self.reads().iter().any(|(read, _)| read == buffer)
    }
}

impl Schedule {
    /// The schedule with no steps. Reads that cannot be proved in bounds are checked at run time.
    pub fn new(computation: &Computation) -> Result<Schedule, ScheduleError> {
        computation.check()?;
        let mut schedule = Schedule {
            inputs: Vec::new(),
            outputs: Vec::new(),
            stages: Vec::new(),
            unproved: Unproved::default(),
            destination: Destination::Own,
            buffers: FxHashMap::default(),
            steps: Vec::new(),
        };
        for input in &computation.inputs {
            let buffer = schedule.buffer_for(input);
            schedule.inputs.push(buffer);
        }
        // Each output needs a buffer of its own, even when it is an input or another output.
        let mut outputs: Vec<Tensor> = Vec::new();
        for output in &computation.outputs {
            let taken = computation.inputs.contains(output) || outputs.contains(output);
            let copy = || compute("copy", output.shape(), output.dtype(), |i| output.at(i));
            outputs.push(if taken { copy() } else { output.clone() });
        }
        for tensor in Computation::new(&computation.inputs, &outputs).stages() {
            match tensor.definition() {
                Definition::Placeholder => {}
                Definition::Compute(compute, position) => {
                    schedule.add_compute(compute);
                    let buffer = schedule.buffers[&compute.results[*position]].clone();
                    schedule.buffers.insert(tensor.clone(), buffer);
                }
                Definition::Procedure(procedure, position) => {
                    schedule.add_procedure(procedure);
                    let buffer = schedule.buffers[&procedure.outputs[*position]].clone();
                    schedule.buffers.insert(tensor.clone(), buffer);
                }
            }
        }
        schedule.outputs = outputs.iter().map(|output| schedule.buffers[output].clone()).collect();
        Ok(schedule)
    }

    fn add_compute(&mut self, compute: &Compute) {
        if self.buffers.contains_key(&compute.results[0]) {
            return;
        }
        let results = compute.results.iter().map(|result| self.buffer_for(result)).collect();
        let mut compute = Compute { results, ..compute.clone() };
        let read_buffer = |expr: &Expr| self.read_buffer(expr);
        let mut rewriter = Rewriter::default().and_replacing(&read_buffer);
        compute.exprs_mut().for_each(|expr| *expr = rewriter.expr(expr));
        bounds::check_compute(&mut compute, &mut self.unproved);
        self.stages.push(Stage::computing(compute));
    }

    fn add_procedure(&mut self, procedure: &Arc<Procedure>) {
        if self.buffers.contains_key(&procedure.outputs[0]) {
            return;
        }
        let mut buffers: Vec<_> =
            procedure.outputs.iter().map(|output| self.buffer_for(output)).collect();
        let body = Rewriter::default()
            .and_replacing(&|expr| self.read_buffer(expr))
            .stmts(&procedure.body);
        let body = BoundsChecker::new(buffers[0].name(), &mut self.unproved).stmts(&body);
        self.stages.push(Stage::new(buffers.remove(0), Work::Procedure(buffers, body)));
    }

    fn read_buffer(&self, expr: &Expr) -> Option<Expr> {
        let ExprKind::Read(tensor, at) = expr.kind() else { return None };
        Some(self.buffers.get(tensor)?.at(at))
    }

    fn buffer_for(&mut self, tensor: &Tensor) -> Tensor {
        let buffer = placeholder(&self.unused_name(tensor.name()), tensor.shape(), tensor.dtype());
        self.buffers.insert(tensor.clone(), buffer.clone());
        buffer
    }

    /// A name that is one word of a step, and that no buffer has.
    fn unused_name(&self, wanted: &str) -> String {
        let mut word = wanted.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if word.is_empty() {
            word.push('t');
        }
        let taken = |name: &str| self.buffers.values().any(|buffer| buffer.name() == name);
        let numbered = (2..).map(|number| format!("{word}_{number}"));
        std::iter::once(word.clone()).chain(numbered).find(|name| !taken(name)).unwrap_or_default()
    }

    /// The name of the stage or input that `tensor` is.
    pub fn name_of(&self, tensor: &Tensor) -> Option<&str> {
        let buffer = self.buffers.get(tensor)?;
        let mut computes = self.stages.iter().filter_map(Stage::compute);
        let results = computes.find(|compute| compute.results.contains(buffer));
        Some(results.map_or(buffer, |compute| &compute.results[0]).name())
    }

    /// The names of the stages that are not inlined, each after those that it reads.
    pub fn stage_names(&self) -> Vec<String> {
        self.stages.iter().map(|stage| stage.name().to_owned()).collect()
    }

    /// The buffers that the computation is given, then those that it gives.
    #[doc(hidden)]
    pub fn inputs_and_outputs(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().chain(&self.outputs)
    }

    /// The names of a stage's loops, outermost first.
    pub fn loop_names(&self, stage: &str) -> Vec<String> {
        let loops = self.find(stage).map_or(&[][..], |position| &self.stages[position].loops);
        loops.iter().map(|axis| axis.name.clone()).collect()
    }

    /// Roughly the instructions for one element of a stage, or for one term of it.
    #[doc(hidden)]
    pub fn operations(&self, stage: &str) -> usize {
        let compute = self.find(stage).ok().and_then(|position| self.stages[position].compute());
        compute.map_or(0, Compute::operations)
    }

    /// Whether an index that does not come from data could not be proved in range, and is checked
    /// for each element.
    #[doc(hidden)]
    pub fn checks_indices_in_loops(&self) -> bool {
        self.unproved.is_checked_in_loops
    }

    /// The steps applied so far.
    #[doc(hidden)]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Starts a chain of steps on one stage.
    pub fn stage(&mut self, name: &str) -> StageSchedule<'_> {
        StageSchedule::new(self, name)
    }

    /// Applies a step. An illegal one changes nothing.
    #[doc(hidden)]
    pub fn apply(&mut self, step: Step) -> Result<(), ScheduleError> {
        use Action::{AsProduct, CacheRead, CacheWrite, Rfactor};
        let takes_names = matches!(
            step.action,
            AsProduct { .. } | CacheRead { .. } | CacheWrite | Rfactor { .. }
        );
        let (before, buffers) = (self.stages.clone(), takes_names.then(|| self.buffers.clone()));
        let applied = (self.change(&step))
            .and_then(|()| self.check_nesting())
            .and_then(|()| self.check_grid());
        if let Err(reason) = applied {
            self.stages = before;
            buffers.into_iter().for_each(|before| self.buffers = before);
            return Err(ScheduleError::Step { step: step.to_string(), reason });
        }
        self.steps.push(step);
        Ok(())
    }

    /// Applies the steps of a text, which are separated by `;` or line breaks, as `Display` writes
    /// them. Those before an illegal one stay applied.
    pub fn apply_text(&mut self, text: &str) -> Result<(), ScheduleError> {
        Step::parse_all(text)?.into_iter().try_for_each(|step| self.apply(step))
    }

    fn change(&mut self, step: &Step) -> Result<(), String> {
        let position = self.find(&step.stage)?;
        let stage = &mut self.stages[position];
        if stage.compute().is_none() {
            return Err(format!("`{}` is a loop nest already, and takes no steps", step.stage));
        }
        match &step.action {
            Action::Split { axis, factor } => stage.split(axis, *factor),
            Action::Tile { axes, factors } => stage.tile(axes, *factors),
            Action::Reorder { axes } => stage.reorder(axes),
            Action::Fuse { outer, inner } => stage.fuse(outer, inner),
            Action::Unroll { axis } => stage.mark(axis, LoopKind::Unrolled),
            Action::Vectorize { axis } => stage.mark(axis, LoopKind::Vectorized),
            Action::Parallel { axis } => stage.mark(axis, LoopKind::Parallel),
            Action::Specialize { axis } => {
                stage.find_loop(axis).map(|_| stage.specialized = Some(axis.clone()))
            }
            Action::Bind { axis, to: Binding::Workgroups } => {
                stage.mark(axis, LoopKind::Workgroups)
            }
            Action::Bind { axis, to: Binding::Threads } => stage.mark(axis, LoopKind::Threads),
            Action::Share => stage.share(),
            Action::AsProduct { multiples } => self.as_product(position, *multiples),
            Action::Inline => self.inline(position),
            Action::ComputeAt { consumer, axis } => self.attach(position, consumer, axis),
            Action::StoreAt { consumer, axis } => {
                stage.store(Storage::At(consumer.clone(), axis.clone()))
            }
            Action::StoreRoot => stage.store(Storage::Root),
            Action::CacheRead { source, order } => self.cache_read(position, source, order),
            Action::CacheWrite => self.cache_write(position),
            Action::Rfactor { axis, factor, position: place } => {
                self.rfactor(position, axis, *factor, *place)
            }
            Action::Prefetch { axis, source, ahead } => {
                let source =
                    (self.inputs.iter().chain(self.stages.iter().flat_map(Stage::buffers)))
                        .find(|buffer| buffer.name() == source)
                        .ok_or_else(|| format!("there is no input or stage `{source}`"))?
                        .clone();
                let prefetch = Prefetch { axis: axis.clone(), source, ahead: ahead.clone() };
                self.stages[position].prefetches.push(prefetch);
                Ok(())
            }
        }
    }

    pub(crate) fn find(&self, name: &str) -> Result<usize, String> {
        self.stages.iter().position(|stage| stage.name() == name).ok_or_else(|| {
            format!("there is no stage `{name}`; there are {}", self.stage_names().join(", "))
        })
    }
}

/// The steps, one a line.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}
