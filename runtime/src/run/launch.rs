//! One call of a kernel: its operands, and the place of its result.

use std::sync::Arc;

use bytes::Bytes;
use tenon_tensor::{Array, ArrayError};

use super::memory::Arena;
use crate::kernel::Kernel;
use crate::plan::{Base, Call, Code, Place, Routine, Segment, TensorType};
use crate::{Cancel, Fault, Origin, RunError, Slot, Team, View};

pub(super) fn misshapen(cause: ArrayError) -> RunError {
    Fault::Invalid(cause.to_string()).into()
}

/// An input of a segment.
pub(super) enum Source<'a> {
    View(View<'a>),
    /// Memory that a loop keeps from one pass to the next.
    Own(Slot),
}

impl Source<'_> {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::View(view) => view.bytes(),
            Self::Own(slot) => slot.bytes(),
        }
    }

    /// Its memory, if nothing else holds that.
    pub fn as_own(&mut self) -> Option<&mut Slot> {
        match self {
            Self::View(view) => view.as_own(),
            Self::Own(slot) => Some(slot),
        }
    }
}

/// The slot of a result that [can have one](Segment::can_redirect), and the memory of just its size that takes the place of that slot.
pub(super) type Target<'a> = (usize, &'a mut [u8]);

impl Segment {
    /// Whether other memory can take the place of a result's slot: it is the first output of its kernel.
    pub(super) fn can_redirect(&self, slot: usize) -> bool {
        self.calls.iter().all(|call| !call.outputs[1..].contains(&slot))
    }

    /// The operator and the origin that a fault in `call` is blamed on.
    pub(super) fn suspect<'c>(&self, call: &'c Call) -> &'c (Arc<str>, Origin) {
        &call.members[self.kernels[call.kernel].suspect]
    }

    /// The error with the operator and the origin of the call that it arose in, unless it has some.
    #[cold]
    pub(super) fn blamed(&self, call: &Call, mut error: RunError) -> RunError {
        if let RunError::Failed(failure) = &mut error
            && failure.operator.is_none()
        {
            let (operator, origin) = self.suspect(call).clone();
            (failure.operator, failure.origin) = (Some(operator), origin);
        }
        error
    }
}

/// Where the tensors of a running segment are.
pub(super) struct Places<'r, 'a, 't> {
    pub segment: &'r Segment,
    pub arena: &'r mut Arena,
    pub inputs: &'r mut [Source<'a>],
    pub targets: &'r mut [Target<'t>],
}

impl Places<'_, '_, '_> {
    pub fn target_of(&self, slot: usize) -> Option<usize> {
        self.targets.iter().position(|(own, _)| *own == slot)
    }

    pub fn bytes(&self, place: Place) -> &[u8] {
        match place {
            Place::Input(position) => self.inputs[position].bytes(),
            Place::Constant(position) => self.segment.constants.0[position].bytes(),
            Place::Slot(slot) => match self.target_of(slot) {
                Some(target) => self.targets[target].1,
                None => self.arena.slots[slot].bytes(),
            },
        }
    }

    pub fn run(
        &mut self,
        call: &Call,
        team: &mut Team,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        let kernel = &self.segment.kernels[call.kernel];
        let done = match &kernel.code {
            Code::Machine(code) => self.launch(call, code, team, cancel),
            Code::Routine(routine, types) => self.interpret(call, &**routine, types),
            Code::Device(_) => unreachable!("its segment runs on its device"),
        };
        done.map_err(|error| self.segment.blamed(call, error))
    }

    /// Gives the slot `output` this size, and `base` at its start.
    fn start_from(&mut self, base: Base, output: usize, size: usize) -> Result<(), Fault> {
        if let Some(target) = self.target_of(output) {
            if base.place != Place::Slot(output) {
                let memory = std::mem::take(&mut self.targets[target].1);
                let bytes = self.bytes(base.place);
                memory[..bytes.len()].copy_from_slice(bytes);
                self.targets[target].1 = memory;
            }
            return Ok(());
        }
        if base.place != Place::Slot(output) {
            let mut slot = std::mem::take(&mut self.arena.slots[output]);
            let spent = match base.place {
                Place::Input(position) if base.is_spent => self.inputs[position].as_own(),
                Place::Slot(spent) if base.is_spent => Some(&mut self.arena.slots[spent]),
                _ => None,
            };
            match spent {
                Some(spent) => slot.swap(spent),
                None => {
                    slot.resize(size)?;
                    let bytes = self.bytes(base.place);
                    slot.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
                }
            }
            self.arena.slots[output] = slot;
        }
        self.arena.slots[output].extend_to(size)
    }

    fn launch(
        &mut self,
        call: &Call,
        kernel: &Arc<Kernel>,
        team: &mut Team,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        let Arena { launches, bindings, .. } = self.arena;
        let first_size = match &mut launches[call.kernel] {
            Some(launch) => launch.output_sizes()[0],
            unbound => unbound.insert(kernel.bind(bindings)?).output_sizes()[0],
        };
        if let Some(base) = call.base {
            self.start_from(base, call.outputs[0], first_size)?;
        }
        let Places { segment, arena, inputs, targets } = self;
        let Arena { slots, workspace, launches, .. } = arena;
        let launch = launches[call.kernel].as_ref().expect("it has just been bound");
        let target_of = |slot: usize| targets.iter().position(|(own, _)| *own == slot);
        // Only the first output is ever in a target. It is borrowed in its place, and any others are moved out.
        let (first, target) = (call.outputs[0], target_of(call.outputs[0]));
        let mut others = Vec::new();
        for (&slot, &size) in call.outputs.iter().zip(launch.output_sizes()).skip(1) {
            slots[slot].resize(size)?;
            others.push(std::mem::take(&mut slots[slot]));
        }
        let (before, slot, after) = split_around(slots, Some(first));
        let (earlier, target, later) = split_around(targets, target);
        let output = match (target, slot) {
            (Some((_, memory)), _) => &mut **memory,
            (None, Some(slot)) => {
                slot.resize(first_size)?;
                slot.bytes_mut()
            }
            (None, None) => &mut [],
        };
        let bytes = |place: &Place| match *place {
            Place::Input(position) => inputs[position].bytes(),
            Place::Constant(position) => segment.constants.0[position].bytes(),
            Place::Slot(slot) => match earlier.iter().chain(later).find(|(own, _)| *own == slot) {
                Some((_, memory)) => &**memory,
                None if slot < first => before[slot].bytes(),
                None => after[slot - first - 1].bytes(),
            },
        };
        if others.is_empty() {
            return launch.run(
                call.inputs.iter().map(bytes),
                &mut [output],
                workspace,
                team,
                cancel,
            );
        }
        let mut outputs: Vec<_> =
            [output].into_iter().chain(others.iter_mut().map(Slot::bytes_mut)).collect();
        let done = launch.run(call.inputs.iter().map(bytes), &mut outputs, workspace, team, cancel);
        call.outputs[1..].iter().zip(others).for_each(|(&slot, own)| slots[slot] = own);
        done
    }

    fn interpret(
        &mut self,
        call: &Call,
        routine: &dyn Routine,
        types: &[TensorType],
    ) -> Result<(), RunError> {
        let bindings = &self.arena.bindings;
        let operand = |(&place, ty): (&Place, &TensorType)| {
            let bytes = match place {
                Place::Constant(position) => self.segment.constants.0[position].bytes().clone(),
                _ => Bytes::copy_from_slice(self.bytes(place)),
            };
            Array::from_bytes(ty.dtype, &ty.extents(bindings), bytes).map_err(misshapen)
        };
        let operands: Result<Vec<_>, _> = call.inputs.iter().zip(types).map(operand).collect();
        for (&output, value) in call.outputs.iter().zip(routine.run(&operands?, bindings)?) {
            self.arena.slots[output].fill(value.bytes())?;
        }
        Ok(())
    }
}

/// The item at `position`, if there is one, with those before and after it.
fn split_around<T>(items: &mut [T], position: Option<usize>) -> (&[T], Option<&mut T>, &[T]) {
    let (before, rest) = items.split_at_mut(position.unwrap_or(items.len()));
    match rest.split_first_mut() {
        Some((item, after)) => (before, Some(item), after),
        None => (before, None, &[]),
    }
}
