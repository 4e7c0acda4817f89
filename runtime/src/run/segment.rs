//! Runs a segment's kernels.

use bytes::Bytes;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_tensor::{Array, ArrayError};

use super::memory::{Arena, Slot};
use super::{Event, Run};
use crate::plan::{Call, Code, Constants, Place, Segment, TensorType};
use crate::{Bindings, Cancel, Fault, RunError, Team, View};

fn misshapen(cause: ArrayError) -> RunError {
    Fault::Invalid(cause.to_string()).into()
}

impl Segment {
    /// The caller has checked that the inputs have their types under `bindings`, which give every
    /// symbol a value, and that no extent in the graph is negative or too large.
    pub(super) fn run<'a>(
        &self,
        inputs: &[View<'a>],
        bindings: &Bindings,
        wanted: Option<&[bool]>,
        run: &mut Run,
    ) -> Result<Vec<View<'a>>, RunError> {
        let needed = wanted.map(|wanted| self.needed_calls(wanted));
        let mut arena = run.memory.take(self);
        arena.rebind(bindings);
        let results = (|| {
            for (number, call) in self.calls.iter().enumerate() {
                if needed.as_ref().is_none_or(|needed| needed[number]) {
                    run.check_cancel()?;
                    run.tell(Event::Begins)?;
                    self.run_call(call, &mut arena, inputs, &mut run.team, run.cancel)?;
                    run.tell(Event::Ended(self, number, bindings))?;
                }
            }
            self.results(&mut arena, inputs, wanted)
        })();
        run.memory.put_back(self, arena);
        results
    }

    /// For each call, whether a wanted result depends on it.
    fn needed_calls(&self, wanted: &[bool]) -> Vec<bool> {
        let (mut is_read, mut needed) = (vec![false; self.slots], vec![false; self.calls.len()]);
        let read = |place: &Place, is_read: &mut [bool]| {
            if let Place::Slot(slot) = *place {
                is_read[slot] = true;
            }
        };
        for ((place, _), _) in self.results.iter().zip(wanted).filter(|(_, wanted)| **wanted) {
            read(place, &mut is_read);
        }
        for (call, needed) in self.calls.iter().zip(&mut needed).rev() {
            call.outputs.iter().for_each(|&slot| *needed |= std::mem::take(&mut is_read[slot]));
            if *needed {
                call.inputs.iter().for_each(|place| read(place, &mut is_read));
            }
        }
        needed
    }

    /// Runs a segment that has no inputs, and lets go of each constant after its last use. So a
    /// weight and its packed form need not all be in memory at once. `was_read` is told of each use.
    pub fn run_once(
        mut self,
        team: &mut Team,
        was_read: fn(&[u8]),
    ) -> Result<Vec<Array>, RunError> {
        let mut last_uses = vec![0; self.constants.0.len()];
        let reads =
            (0..).zip(&self.calls).flat_map(|(n, call)| call.inputs.iter().map(move |x| (x, n)));
        for (place, number) in
            reads.chain(self.results.iter().map(|(place, _)| (place, usize::MAX)))
        {
            if let Place::Constant(position) = *place {
                last_uses[position] = number;
            }
        }
        let mut arena = Arena::new(&self);
        for (number, call) in self.calls.iter().enumerate() {
            self.run_call(call, &mut arena, &[], team, None)?;
            for place in &call.inputs {
                let Place::Constant(position) = *place else { continue };
                was_read(self.constants.0[position].bytes());
                if last_uses[position] == number {
                    self.constants.0[position] = Constants::blank();
                }
            }
        }
        Ok(self.results(&mut arena, &[], None)?.into_iter().map(View::into_array).collect())
    }

    fn run_call(
        &self,
        call: &Call,
        arena: &mut Arena,
        inputs: &[View],
        team: &mut Team,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        let mut outputs: SmallVec<[Slot; 1]> =
            call.outputs.iter().map(|&slot| std::mem::take(&mut arena.slots[slot])).collect();
        let mut done = self.launch(call, arena, inputs, &mut outputs, team, cancel);
        call.outputs.iter().zip(outputs).for_each(|(&slot, output)| arena.slots[slot] = output);
        if let Err(RunError::Failed(failure)) = &mut done {
            let (operator, origin) = call.members[self.kernels[call.kernel].suspect].clone();
            (failure.operator, failure.origin) = (Some(operator), origin);
        }
        done
    }

    fn results<'a>(
        &self,
        arena: &mut Arena,
        inputs: &[View<'a>],
        wanted: Option<&[bool]>,
    ) -> Result<Vec<View<'a>>, RunError> {
        let mut given: FxHashMap<usize, Bytes> = FxHashMap::default();
        let result = |(number, (place, ty)): (usize, &(Place, TensorType))| {
            let shape = ty.extents(&arena.bindings);
            let bytes = match *place {
                _ if wanted.is_some_and(|wanted| !wanted[number]) => {
                    return Ok(Constants::blank().into());
                }
                Place::Input(position) => return inputs[position].reshaped(shape),
                Place::Constant(position) => self.constants.0[position].bytes(),
                Place::Slot(slot) => {
                    given.entry(slot).or_insert_with(|| arena.slots[slot].give_away())
                }
            };
            Array::from_bytes(ty.dtype, &shape, bytes.clone()).map(View::from)
        };
        self.results.iter().enumerate().map(result).collect::<Result<_, _>>().map_err(misshapen)
    }

    fn launch(
        &self,
        call: &Call,
        arena: &mut Arena,
        inputs: &[View],
        outputs: &mut [Slot],
        team: &mut Team,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        let Arena { slots, workspace, bindings, launches } = arena;
        let bytes = |place: &Place| match *place {
            Place::Input(position) => inputs[position].bytes(),
            Place::Constant(position) => self.constants.0[position].bytes(),
            Place::Slot(slot) => slots[slot].bytes(),
        };
        match &self.kernels[call.kernel].code {
            Code::Machine(kernel) => {
                let launch = match &mut launches[call.kernel] {
                    Some(launch) => launch,
                    unbound => unbound.insert(kernel.bind(bindings)?),
                };
                for (slot, &size) in outputs.iter_mut().zip(launch.output_sizes()) {
                    slot.resize(size)?;
                }
                let operands: SmallVec<[&[u8]; 8]> = call.inputs.iter().map(bytes).collect();
                let mut outputs: SmallVec<[_; 1]> =
                    outputs.iter_mut().map(Slot::bytes_mut).collect();
                launch.run(&operands, &mut outputs, workspace, team, cancel)
            }
            Code::Routine(routine, types) => {
                let operand = |(place, ty): (&Place, &TensorType)| {
                    let bytes = match *place {
                        Place::Constant(position) => self.constants.0[position].bytes().clone(),
                        _ => Bytes::copy_from_slice(bytes(place)),
                    };
                    Array::from_bytes(ty.dtype, &ty.extents(bindings), bytes).map_err(misshapen)
                };
                let operands: Result<Vec<_>, _> =
                    call.inputs.iter().zip(types).map(operand).collect();
                for (slot, value) in outputs.iter_mut().zip(routine.run(&operands?, bindings)?) {
                    slot.resize(value.bytes().len())?;
                    slot.bytes_mut().copy_from_slice(value.bytes());
                }
                Ok(())
            }
        }
    }
}
