//! Runs all the passes of a loop whose body is one segment, and whose shapes do not change.
//!
//! What a pass of any other loop does anew is done once here: types are checked, kernels are bound,
//! and each tensor gets its place. A pass is then its kernels, and allocates nothing.

use smallvec::SmallVec;
use tenon_tensor::element_count;

use super::Run;
use super::launch::{Places, Source, misshapen};
use super::loops::Looping;
use super::memory::Arena;
use super::region::violation;
use super::replay::Replay;
use crate::plan::{Loop, Place, Region, Segment, Stage, Work};
use crate::view::Shape;
use crate::{Bindings, RunError, View};

/// For no more passes than this, a [`Replay`] saves less than it costs.
const FEW_PASSES: usize = 3;

/// What an input of a loop's region is in each pass.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Pass,
    Carried(usize),
    Fixed,
}

/// One of the tensors that a pass gives.
struct Given {
    /// Its [`Place::Input`] is a position among the sources.
    place: Place,
    shape: Shape,
    size: usize,
}

/// The body of a loop, with every tensor in its place.
pub(super) struct Bound<'p, 'a> {
    segment: &'p Segment,
    bindings: Bindings,
    /// The segment's inputs, and then the other tensors that a pass needs.
    sources: Vec<Source<'a>>,
    /// The positions among those of the pass's number, and of each carried tensor.
    pass: Option<usize>,
    carried: Vec<usize>,
    next: Vec<Given>,
    slices: Vec<Given>,
}

impl<'p, 'a> Bound<'p, 'a> {
    /// The body whose only instruction runs `region`, if its general form serves every pass.
    pub fn new(
        region: &'p Region,
        inputs: &[View<'a>],
        roles: &[Role],
        carried: &[View<'a>],
        frame: &Bindings,
    ) -> Option<Self> {
        let form = region.general.as_ref()?;
        let [stage @ Stage { work: Some(Work::Segment(segment)), .. }] = &form.stages[..] else {
            return None;
        };
        let (bindings, is_as_typed) = region.bindings(inputs, frame);
        if segment.device.is_some() || !is_as_typed || violation(&stage.checks, &bindings).is_some()
        {
            return None;
        }
        let constants = form.constants.0.iter().map(View::from);
        let tensors: Vec<View> = inputs.iter().cloned().chain(constants).collect();
        let mut used = stage.inputs.clone();
        let mut given = |&result: &usize| {
            let (place, dtype, shape) = match tensors.get(result) {
                Some(tensor) => {
                    let position = used.iter().position(|&own| own == result).unwrap_or(used.len());
                    used.extend((position == used.len()).then_some(result));
                    (Place::Input(position), tensor.dtype(), tensor.shape().into())
                }
                None => {
                    let (place, ty) = &segment.results[result - tensors.len()];
                    (*place, ty.dtype, ty.extents(&bindings))
                }
            };
            Some(Given { place, size: element_count(&shape)? * dtype.size(), shape })
        };
        let mut next: Vec<Given> = form.results.iter().map(&mut given).collect::<Option<_>>()?;
        let slices = next.split_off(carried.len());
        if next.iter().zip(carried).any(|(next, own)| *next.shape != *own.shape()) {
            return None;
        }
        let position = |role: Role| used.iter().position(|&own| roles.get(own) == Some(&role));
        let mut sources: Vec<_> =
            used.iter().map(|&own| Source::View(tensors[own].clone())).collect();
        let placed = |(number, tensor): (usize, &View<'a>)| {
            position(Role::Carried(number)).unwrap_or_else(|| {
                sources.push(Source::View(tensor.clone()));
                sources.len() - 1
            })
        };
        let carried = carried.iter().enumerate().map(placed).collect();
        Some(Self { segment, bindings, pass: position(Role::Pass), sources, carried, next, slices })
    }

    /// The carried tensors that a pass replaces.
    fn changing(&self) -> Vec<usize> {
        let changes = |&own: &usize| self.next[own].place != Place::Input(self.carried[own]);
        (0..self.carried.len()).filter(changes).collect()
    }

    /// Runs the passes, from the first, and leaves the last tensors in `carried`.
    pub fn run(
        mut self,
        plan: &Loop,
        state: &mut Looping,
        carried: &mut [View<'a>],
        run: &mut Run,
    ) -> Result<(), RunError> {
        for source in &self.sources {
            let Source::View(view) = source else { continue };
            view.fetch()?;
        }
        let changing = self.changing();
        for &own in &changing {
            let mut slot = std::mem::take(&mut state.spare[1 + 2 * own]);
            // The first value can be taken over only once this holds it no longer.
            self.sources[self.carried[own]] = Source::View(View::blank());
            match carried[own].as_own() {
                Some(spent) => slot.swap(spent),
                None => slot.fill(carried[own].bytes())?,
            }
            self.sources[self.carried[own]] = Source::Own(slot);
        }
        if let Some(pass) = self.pass {
            self.sources[pass] = Source::Own(std::mem::take(&mut state.spare[0]));
        }
        let mut arena = run.memory.take(self.segment);
        arena.rebind(&self.bindings);
        let done = self.repeat(plan, state, &changing, &mut arena, run);
        run.memory.put_back(self.segment, arena);
        done?;
        let mut taken = |position: usize| self.sources[position].as_own().map(std::mem::take);
        state.spare[0] = self.pass.and_then(&mut taken).unwrap_or_default();
        for own in changing {
            let slot = &mut state.spare[1 + 2 * own];
            *slot = taken(self.carried[own]).unwrap_or_default();
            let (dtype, shape) = (carried[own].dtype(), self.next[own].shape.clone());
            carried[own] = View::made(dtype, shape, slot.lend().into()).map_err(misshapen)?;
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        plan: &Loop,
        state: &mut Looping,
        changing: &[usize],
        arena: &mut Arena,
        run: &mut Run,
    ) -> Result<(), RunError> {
        let uses = |place: Place| {
            self.next.iter().chain(&self.slices).filter(move |own| own.place == place)
        };
        // A slot that is only stacked is replaced by its place in the stack.
        let is_direct: Vec<bool> = (self.slices.iter())
            .map(|own| {
                matches!(own.place, Place::Slot(slot) if self.segment.can_redirect(slot))
                    && uses(own.place).count() == 1
            })
            .collect();
        // One that is carried changes places with what it replaces. Any further use of it is a copy.
        let is_swapped: Vec<bool> = (self.next.iter().enumerate())
            .map(|(number, own)| {
                matches!(own.place, Place::Slot(_))
                    && self.next[..number].iter().all(|earlier| earlier.place != own.place)
            })
            .collect();
        let condition = plan.condition.map(|own| self.carried[own]);
        let swapped: SmallVec<[Place; 8]> = changing
            .iter()
            .filter(|&&own| is_swapped[own])
            .map(|&own| self.next[own].place)
            .collect();
        let (first, mut replay) = (state.done, None::<Replay>);
        while state.done < state.limit
            && condition.is_none_or(|own| self.sources[own].bytes() != [0])
        {
            run.check_cancel()?;
            if let Some(slot) = self.pass.and_then(|pass| self.sources[pass].as_own()) {
                slot.fill(&(state.done as i64).to_le_bytes())?;
            }
            let range =
                (state.done, if condition.is_some() { state.done + 1 } else { state.limit });
            let (mut targets, mut later) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 8]>::new());
            // A kernel may write over an input, so those are read first.
            for ((stack, slice), &is_direct) in
                state.stacks.iter_mut().zip(&self.slices).zip(&is_direct)
            {
                let room = &mut stack.room(range, &slice.shape, slice.size)?[..slice.size];
                match slice.place {
                    Place::Input(position) => room.copy_from_slice(self.sources[position].bytes()),
                    Place::Slot(slot) if is_direct => targets.push((slot, room)),
                    place => later.push((place, room)),
                }
            }
            for &own in changing {
                if let Place::Input(position) = self.next[own].place {
                    state.spare[2 + 2 * own].fill(self.sources[position].bytes())?;
                }
            }
            let (segment, inputs) = (self.segment, &mut self.sources[..]);
            let mut places = Places { segment, arena, inputs, targets: &mut targets };
            match &mut replay {
                // SAFETY: this loop has the arena and the sources to itself. Between passes it swaps
                // only the `swapped` slots and its own sources, and `is_direct` is the same in all.
                #[allow(unsafe_code)]
                Some(replay) => unsafe { replay.run(&mut places, run)? },
                None => places.run_all(None, run)?,
            }
            if state.done == first && state.limit - first > FEW_PASSES {
                replay = Replay::new(&mut places, &swapped, run);
            }
            later.into_iter().for_each(|(place, room)| room.copy_from_slice(places.bytes(place)));
            for &own in changing.iter().filter(|&&own| !is_swapped[own]) {
                if let place @ (Place::Slot(_) | Place::Constant(_)) = self.next[own].place {
                    state.spare[2 + 2 * own].fill(places.bytes(place))?;
                }
            }
            for &own in changing {
                let next = match self.next[own].place {
                    Place::Slot(slot) if is_swapped[own] => &mut arena.slots[slot],
                    _ => &mut state.spare[2 + 2 * own],
                };
                if let Source::Own(slot) = &mut self.sources[self.carried[own]] {
                    slot.swap(next);
                }
            }
            state.done += 1;
        }
        Ok(())
    }
}
