//! Runs a segment's kernels.

use std::sync::Arc;

use smallvec::SmallVec;
use tenon_tensor::Array;

use super::launch::{Places, Source, Target, misshapen};
use super::memory::Arena;
use super::{Event, Run};
use crate::plan::{Constants, Place, Segment, TensorType};
use crate::slot::Lent;
use crate::{Bindings, RunError, Team, View};

impl Places<'_, '_, '_> {
    /// Runs the calls, or those that are `needed`.
    pub(super) fn run_all(
        &mut self,
        needed: Option<&[bool]>,
        run: &mut Run,
    ) -> Result<(), RunError> {
        let segment = self.segment;
        for (number, call) in segment.calls.iter().enumerate() {
            if needed.is_none_or(|needed| needed[number]) {
                run.check_cancel()?;
                run.tell(Event::Begins)?;
                self.run(call, &mut run.team, run.cancel)?;
                run.tell(Event::Ended(segment, number, &self.arena.bindings))?;
            }
        }
        Ok(())
    }
}

impl<'a> Places<'_, 'a, '_> {
    /// The results. One that is not wanted, or that is in a target, is blank.
    fn results(&mut self, wanted: Option<&[bool]>) -> Result<Vec<View<'a>>, RunError> {
        let mut lent: SmallVec<[Option<Arc<Lent>>; 8]> =
            SmallVec::from_elem(None, self.segment.slots);
        let result = |(number, (place, ty)): (usize, &(Place, TensorType))| {
            let shape = ty.extents(&self.arena.bindings);
            match *place {
                _ if wanted.is_some_and(|wanted| !wanted[number]) => Ok(View::blank()),
                Place::Slot(slot) if self.targets.iter().any(|(own, _)| *own == slot) => {
                    Ok(View::blank())
                }
                Place::Slot(slot) => {
                    let bytes =
                        lent[slot].get_or_insert_with(|| self.arena.slots[slot].lend().into());
                    View::made(ty.dtype, shape, bytes.clone())
                }
                Place::Constant(position) => {
                    let bytes = self.segment.constants.0[position].bytes().clone();
                    Array::from_bytes(ty.dtype, &shape, bytes).map(View::from)
                }
                Place::Input(position) => match &self.inputs[position] {
                    Source::View(view) => view.reshaped(shape),
                    Source::Own(_) => unreachable!("a loop reads its results where they are"),
                },
            }
        };
        let results = self.segment.results.iter().enumerate().map(result);
        results.collect::<Result<_, _>>().map_err(misshapen)
    }
}

impl Segment {
    /// The caller has checked that the inputs have their types under `bindings`, which give every
    /// symbol a value, and that no extent in the graph is negative or too large.
    pub(super) fn run<'a>(
        &self,
        inputs: &mut [Source<'a>],
        targets: &mut [Target],
        bindings: &Bindings,
        wanted: Option<&[bool]>,
        run: &mut Run,
    ) -> Result<Vec<View<'a>>, RunError> {
        let needed = wanted.map(|wanted| self.needed_calls(wanted));
        let mut arena = run.memory.take(self);
        arena.rebind(bindings);
        let mut places = Places { segment: self, arena: &mut arena, inputs, targets };
        let results = places.run_all(needed.as_deref(), run).and_then(|()| places.results(wanted));
        run.memory.put_back(self, arena);
        results
    }

    /// For each call, whether a wanted result depends on it.
    pub(super) fn needed_calls(&self, wanted: &[bool]) -> Vec<bool> {
        let (mut is_read, mut needed) = (vec![false; self.slots], vec![false; self.calls.len()]);
        let read = |place: Place, is_read: &mut [bool]| {
            if let Place::Slot(slot) = place {
                is_read[slot] = true;
            }
        };
        for ((place, _), _) in self.results.iter().zip(wanted).filter(|(_, wanted)| **wanted) {
            read(*place, &mut is_read);
        }
        for (call, needed) in self.calls.iter().zip(&mut needed).rev() {
            call.outputs.iter().for_each(|&slot| *needed |= std::mem::take(&mut is_read[slot]));
            if *needed {
                call.reads().for_each(|place| read(place, &mut is_read));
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
        let reads = (0..).zip(&self.calls).flat_map(|(n, call)| call.reads().map(move |x| (x, n)));
        for (place, number) in reads.chain(self.results.iter().map(|&(own, _)| (own, usize::MAX))) {
            if let Place::Constant(position) = place {
                last_uses[position] = number;
            }
        }
        let arena = &mut Arena::new(&self);
        for (number, call) in self.calls.iter().enumerate() {
            Places { segment: &self, arena, inputs: &mut [], targets: &mut [] }
                .run(call, team, None)?;
            for place in call.reads() {
                let Place::Constant(position) = place else { continue };
                was_read(self.constants.0[position].bytes());
                if last_uses[position] == number {
                    self.constants.0[position] = Constants::blank();
                }
            }
        }
        let mut places = Places { segment: &self, arena, inputs: &mut [], targets: &mut [] };
        Ok(places.results(None)?.into_iter().map(View::into_array).collect())
    }
}
