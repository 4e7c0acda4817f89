//! Running a plan.

mod form;
mod growing;
mod headroom;
mod keys;
mod launch;
mod loops;
mod machine;
mod memory;
mod passes;
mod placed;
mod region;
#[allow(unsafe_code)]
mod replay;
mod segment;

use std::ops::ControlFlow;
use std::sync::Arc;

pub use keys::{Keys, Runs};
pub use machine::call;
pub use memory::Memory;
pub use region::{Specializer, Unmet, Violation};
use tenon_tensor::{Array, DType};

use crate::plan::{Plan, Segment};
use crate::{Bindings, Cancel, Origin, RunError, Team, Value, View};

/// A plan that can be run, from many threads at once.
pub struct Program {
    /// What runs.
    pub plan: Plan,
    /// What compiles a region again when the plan's assumptions fail.
    pub specializer: Option<Arc<dyn Specializer>>,
}

/// What one run works with.
pub struct Run<'a> {
    /// The threads. One team serves all the kernels, since the body of a loop may be too short to
    /// gather its own.
    pub team: Team<'a>,
    /// The memory, which is best kept for the next run.
    pub memory: &'a mut Memory,
    /// The keys of the random operators.
    pub keys: Keys,
    /// A switch that stops it.
    pub cancel: Option<&'a Cancel>,
    /// For each output, whether it is wanted. The others have no meaningful value.
    pub wanted: Option<&'a [bool]>,
    /// For each output, whether it stays on the device, if it is there.
    pub kept: Option<&'a [bool]>,
    /// What is told of each kernel.
    pub observer: Option<Observer<'a>>,
    /// The caller's memory for each output, or for none.
    pub rooms: Vec<Room<'a>>,
}

/// The caller's memory for one output. If all the outputs fit theirs, those that the last kernels of
/// the run compute are written there, and have no meaningful value among the results.
pub struct Room<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// How many it holds.
    pub length: usize,
    /// Its bytes, unless only some of their values are valid.
    pub bytes: Option<&'a mut [u8]>,
    /// The shape of the output, once that has been written to the start.
    pub filled: Option<Vec<usize>>,
}

/// Watches a run, and may cancel it.
pub type Observer<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

/// What an [`Observer`] is told.
pub enum Event<'a> {
    /// A call of a kernel begins.
    Begins,
    /// It has ended: this call of this segment, with these dimensions.
    Ended(&'a Segment, usize, &'a Bindings),
}

impl<'a> Run<'a> {
    /// A run for all outputs, which nothing stops or watches.
    pub fn new(team: Team<'a>, memory: &'a mut Memory, keys: Keys) -> Self {
        let (cancel, wanted, kept, observer, rooms) = Default::default();
        Self { team, memory, keys, cancel, wanted, kept, observer, rooms }
    }

    /// Waits for the device, if there is one, and fetches what the caller is to read. A fault on the
    /// device came before any that has ended the run.
    fn settle<'v>(
        &mut self,
        result: Result<Value<'v>, RunError>,
        may_be_placed: bool,
    ) -> Result<Value<'v>, RunError> {
        let stream = self.memory.running_stream();
        let value = match result {
            Ok(value) => value,
            Err(RunError::Cancelled) => return result,
            Err(fault) => return stream.map_or(Ok(()), |own| own.finish(&[])).and(Err(fault)),
        };
        if stream.is_some() || may_be_placed {
            let mut tensors = self.kept.map_or_else(|| value.reachable(), |_| value.views());
            let mut kept = self.kept.into_iter().flatten();
            tensors.retain(|_| kept.next() != Some(&true));
            View::fetch_all(&tensors)?;
        }
        stream.map_or(Ok(()), |own| own.finish(&[])).map(|()| value)
    }

    fn check_cancel(&self) -> Result<(), RunError> {
        if self.cancel.is_some_and(Cancel::is_on) { Err(RunError::Cancelled) } else { Ok(()) }
    }

    fn tell(&mut self, event: Event) -> Result<(), RunError> {
        let stops = self.observer.as_mut().is_some_and(|observer| observer(event).is_break());
        if stops { Err(RunError::Cancelled) } else { Ok(()) }
    }
}

/// A tree that shares its branches can be far larger than the memory that it takes.
const MOST_RESULT_PARTS: usize = 1 << 24;

impl Program {
    /// The plan's function of this name.
    pub fn global<'a>(self: &Arc<Self>, name: &str) -> Option<Value<'a>> {
        let function = *self.plan.globals.get(name)?;
        Some(Value::closure(self.clone(), function, Bindings::default(), Vec::new()))
    }

    /// Runs `@main` on a tensor for each input port, and gives the tensors of its result.
    pub fn run(self: &Arc<Self>, inputs: &[View], run: &mut Run) -> Result<Vec<Array>, RunError> {
        Ok(self.evaluate(inputs, run)?.arrays())
    }

    /// As [`run`](Self::run), and gives the result as it is, whatever its type.
    pub fn evaluate<'a>(
        self: &Arc<Self>,
        inputs: &[View<'a>],
        run: &mut Run,
    ) -> Result<Value<'a>, RunError> {
        self.accept(inputs)?;
        self.call_main(inputs.iter().cloned(), run)
    }

    fn call_main<'a>(
        self: &Arc<Self>,
        inputs: impl Iterator<Item = View<'a>>,
        run: &mut Run,
    ) -> Result<Value<'a>, RunError> {
        let missing = || RunError::Inputs("there is no @main to run".to_owned());
        let main = self.global("main").ok_or_else(missing)?;
        let placed =
            |input: View<'a>| if self.plan.is_for_device { input.mirrored() } else { input };
        let mut tensors = inputs.map(placed);
        let parameters = &self.plan.functions[self.plan.globals["main"]].parameters;
        let arguments = parameters.iter().map(|(_, ty)| Value::assemble(ty, &mut tensors));
        let result = call(&main, arguments.collect(), run)?;
        if result.tag().is_some() && result.has_more_parts_than(MOST_RESULT_PARTS) {
            let message = format!("the result is past the limit of {MOST_RESULT_PARTS} parts");
            return Err(crate::Fault::Invalid(message).at(&Origin::Unknown).into());
        }
        Ok(result)
    }

    fn accept(&self, inputs: &[View]) -> Result<(), RunError> {
        let (interface, mut bindings) = (&self.plan.interface, Bindings::default());
        let (expected, found) = (interface.inputs.len(), inputs.len());
        if expected != found {
            let message = format!("the model takes {expected} input(s), but was given {found}");
            return Err(RunError::Inputs(message));
        }
        for (port, input) in interface.inputs.iter().zip(inputs) {
            let (dtype, shape) = (input.dtype(), input.shape());
            port.ty.bind(shape, &mut bindings);
            if dtype != port.ty.dtype || !port.ty.admits(shape, &bindings) {
                return Err(RunError::Inputs(format!(
                    "input {:?} must have type {}, but holds {dtype} in the shape {shape:?}",
                    port.name, port.ty
                )));
            }
        }
        match interface.assumptions.iter().find_map(|condition| condition.fault(&bindings)) {
            Some(fault) => Err(RunError::Unmet(fault.at(&Origin::Unknown).into())),
            None => Ok(()),
        }
    }
}
