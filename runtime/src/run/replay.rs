//! Runs a loop's kernels again on the addresses that its first pass used.
//!
//! Finding and checking its operands takes longer than a small kernel runs. Here that is done again
//! only for the few that move: the carried tensors, and the places in the stacks.

use smallvec::SmallVec;

use super::launch::{Places, Source};
use super::{Event, Run};
use crate::RunError;
use crate::kernel::Addresses;
use crate::plan::{Call, Code, Place};

struct Recorded {
    addresses: Addresses,
    /// The positions of the inputs that move.
    moving_inputs: SmallVec<[usize; 4]>,
    output_moves: bool,
}

/// The addresses of each call of a segment.
pub(super) struct Replay(Vec<Recorded>);

impl Replay {
    /// That of a segment which has just run in `places`, if each call is machine code that fills one
    /// fresh output. Between passes, the `swapped` slots get other memory.
    pub fn new(places: &mut Places, swapped: &[Place], run: &Run) -> Option<Self> {
        let segment = places.segment;
        let record = |call: &Call| {
            let (Code::Machine(_), None, &[output]) =
                (&segment.kernels[call.kernel].code, call.base, &call.outputs[..])
            else {
                return None;
            };
            let moves = |place: Place| match place {
                Place::Input(position) => matches!(places.inputs[position], Source::Own(_)),
                Place::Slot(slot) => swapped.contains(&place) || places.target_of(slot).is_some(),
                Place::Constant(_) => false,
            };
            let moving_inputs =
                (0..call.inputs.len()).filter(|&at| moves(call.inputs[at])).collect();
            let output_moves = moves(Place::Slot(output));
            let mut buffers: SmallVec<[_; 16]> =
                call.inputs.iter().map(|&place| places.bytes(place).as_ptr().cast_mut()).collect();
            let arena = &mut *places.arena;
            buffers.push(arena.slots[output].bytes_mut().as_mut_ptr());
            let launch = arena.launches[call.kernel].as_ref()?;
            let addresses =
                launch.addresses(buffers.into_iter(), &mut arena.workspace, &run.team)?;
            Some(Recorded { addresses, moving_inputs, output_moves })
        };
        segment.calls.iter().map(record).collect::<Option<_>>().map(Self)
    }

    /// Runs a pass.
    ///
    /// # Safety
    /// Since it was made, the arena and the inputs of `places` must have changed only by this, and by
    /// other memory or contents for the swapped slots and the [`Source::Own`] inputs. The same slots
    /// must have targets.
    pub unsafe fn run(&mut self, places: &mut Places, run: &mut Run) -> Result<(), RunError> {
        let segment = places.segment;
        for (number, (call, recorded)) in segment.calls.iter().zip(&mut self.0).enumerate() {
            run.check_cancel()?;
            run.tell(Event::Begins)?;
            let done = recorded.follow(call, places).and_then(|()| {
                let launch = places.arena.launches[call.kernel].as_ref().expect("it has run");
                // SAFETY: the first pass checked the sizes of these places, and grew the slots and the
                // workspace to the most that any call needs, so their memory has stayed where it was
                // recorded. `follow` has checked the rest anew. The output is none of the inputs,
                // or the first pass could not have borrowed both.
                unsafe { launch.call(&recorded.addresses, &mut run.team, run.cancel) }
            });
            done.map_err(|error| segment.blamed(call, error))?;
            run.tell(Event::Ended(segment, number, &places.arena.bindings))?;
        }
        Ok(())
    }
}

impl Recorded {
    /// Finds the operands that move.
    #[inline]
    fn follow(&mut self, call: &Call, places: &mut Places) -> Result<(), RunError> {
        let buffers = &mut self.addresses.buffers[..];
        let target = places.target_of(call.outputs[0]);
        let launch = places.arena.launches[call.kernel].as_ref().expect("it has run");
        for &position in &self.moving_inputs {
            let bytes = places.bytes(call.inputs[position]);
            launch.check_size(position, bytes.len())?;
            buffers[position] = bytes.as_ptr().cast_mut();
        }
        if self.output_moves {
            let bytes = match target {
                Some(target) => &mut *places.targets[target].1,
                None => {
                    let slot = &mut places.arena.slots[call.outputs[0]];
                    slot.resize(launch.output_sizes()[0])?;
                    slot.bytes_mut()
                }
            };
            launch.check_size(call.inputs.len(), bytes.len())?;
            buffers[call.inputs.len()] = bytes.as_mut_ptr();
        }
        Ok(())
    }
}
