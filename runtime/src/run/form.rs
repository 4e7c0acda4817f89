//! Runs the stages of one form of a region.

use std::borrow::Cow;

use smallvec::SmallVec;
use tenon_tensor::{Array, element_count};

use super::launch::{Source, Target};
use super::region::violation;
use super::{Room, Run, Violation};
use crate::plan::{Form, Place, Segment, Stage, Work};
use crate::{Bindings, Fault, RunError, View};

impl Form {
    /// For each of its tensors, whether a wanted result or a dimension needs it.
    fn needed(&self, inputs: usize, wanted: &[bool]) -> Vec<bool> {
        let mut end = inputs + self.constants.0.len();
        end += self.stages.iter().map(|stage| stage.outputs).sum::<usize>();
        let mut needed = vec![false; end];
        self.results.iter().zip(wanted).for_each(|(&result, wanted)| needed[result] |= wanted);
        for stage in self.stages.iter().rev() {
            stage.reads.iter().for_each(|&(_, source, _)| needed[source] = true);
            end -= stage.outputs;
            if needed[end..][..stage.outputs].contains(&true) {
                stage.inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        needed
    }

    /// Gives its results. After a violation `tensors` are the inputs again, for another form to try.
    pub(super) fn run<'a>(
        &self,
        tensors: &mut Vec<View<'a>>,
        bindings: &Bindings,
        gives_outputs: bool,
        run: &mut Run,
    ) -> Result<Result<Vec<View<'a>>, Violation>, RunError> {
        let (inputs, mut bindings) = (tensors.len(), Cow::Borrowed(bindings));
        let is_for_outputs = |count: usize| gives_outputs && count == self.results.len();
        let wanted = run.wanted.filter(|wanted| is_for_outputs(wanted.len()));
        let needed = wanted.map(|wanted| self.needed(inputs, wanted));
        tensors.extend(self.constants.0.iter().map(View::from));
        for (number, stage) in self.stages.iter().enumerate() {
            let mut unmet = violation(&stage.checks, &bindings);
            if unmet.is_none() {
                let wanted = needed.as_ref().map(|all| &all[tensors.len()..][..stage.outputs]);
                let is_last = number + 1 == self.stages.len();
                let fills_rooms =
                    is_last && !run.rooms.is_empty() && is_for_outputs(run.rooms.len());
                let operands = self.operands(stage, is_last, tensors);
                let outputs = match &stage.work {
                    Some(_) if wanted.is_some_and(|wanted| !wanted.contains(&true)) => {
                        vec![View::blank(); stage.outputs]
                    }
                    Some(Work::Segment(segment @ Segment { device: Some(device), .. })) => {
                        segment.run_on(device, operands.into_iter(), &bindings, wanted, run)?
                    }
                    Some(Work::Segment(segment)) => {
                        View::fetch_all(&operands)?;
                        let mut operands: SmallVec<[_; 4]> =
                            operands.into_iter().map(Source::View).collect();
                        let mut rooms =
                            if fills_rooms { std::mem::take(&mut run.rooms) } else { Vec::new() };
                        let mut targets = self.targets(segment, tensors, &bindings, &mut rooms);
                        let outputs =
                            segment.run(&mut operands, &mut targets, &bindings, wanted, run);
                        run.rooms.append(&mut rooms);
                        outputs?
                    }
                    Some(Work::Routine(routine)) => {
                        View::fetch_all(&operands)?;
                        let operands: Vec<Array> =
                            operands.into_iter().map(View::into_array).collect();
                        routine.run(&operands, &bindings)?.into_iter().map(View::from).collect()
                    }
                    None => Vec::new(),
                };
                tensors.extend(outputs);
                unmet = read_dimensions(stage, tensors, &mut bindings)?;
            }
            if let Some(violation) = unmet {
                tensors.truncate(inputs);
                return Ok(Err(violation));
            }
        }
        Ok(Ok(self.results.iter().map(|&result| tensors[result].clone()).collect()))
    }

    /// The last stage can meet no more violations, so it takes those that are not results, and may
    /// write over them.
    fn operands<'a>(
        &self,
        stage: &Stage,
        is_last: bool,
        tensors: &mut [View<'a>],
    ) -> SmallVec<[View<'a>; 4]> {
        let operand = |input: &usize| {
            let tensor = &mut tensors[*input];
            let is_taken = is_last && tensor.as_own().is_some() && !self.results.contains(input);
            if is_taken { std::mem::replace(tensor, View::blank()) } else { tensor.clone() }
        };
        stage.inputs.iter().map(operand).collect()
    }

    /// The rooms that the last stage's `segment` can write to, if every result fits its own.
    fn targets<'r>(
        &self,
        segment: &Segment,
        earlier: &[View],
        bindings: &Bindings,
        rooms: &'r mut [Room],
    ) -> Vec<Target<'r>> {
        let computed = |result: usize| segment.results.get(result.checked_sub(earlier.len())?);
        let fits = |(&result, room): (&usize, &Room)| {
            let (dtype, count) = match computed(result) {
                Some((_, ty)) => (ty.dtype, element_count(&ty.extents(bindings))),
                None => (earlier[result].dtype(), element_count(earlier[result].shape())),
            };
            dtype == room.dtype && count.is_some_and(|count| count <= room.length)
        };
        if !self.results.iter().zip(&*rooms).all(fits) {
            return Vec::new();
        }
        let place = |&result: &usize| computed(result).map(|&(place, _)| place);
        let target = |(result, room): (&usize, &'r mut Room)| {
            let &(own @ Place::Slot(slot), ref ty) = computed(*result)? else { return None };
            let is_alone =
                self.results.iter().filter(|other| place(other) == Some(own)).count() == 1;
            let (shape, bytes) = (
                ty.extents(bindings),
                room.bytes.as_mut().filter(|_| is_alone && segment.can_redirect(slot))?,
            );
            let size = element_count(&shape)? * ty.dtype.size();
            room.filled = Some(shape.to_vec());
            Some((slot, &mut bytes[..size]))
        };
        self.results.iter().zip(rooms).filter_map(target).collect()
    }
}

fn read_dimensions(
    stage: &Stage,
    tensors: &[View],
    bindings: &mut Cow<Bindings>,
) -> Result<Option<Violation>, RunError> {
    View::fetch_all(stage.reads.iter().map(|(_, source, _)| &tensors[*source]))?;
    for (symbol, source, origin) in &stage.reads {
        let extent = tensors[*source].extent()?;
        if extent < 0 {
            let failure = Fault::NegativeExtent { extent }.at(origin);
            return Ok(Some(Violation { failure, broadcasting: Vec::new() }));
        }
        bindings.to_mut().bind(symbol, extent);
    }
    Ok(None)
}
