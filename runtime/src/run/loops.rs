//! A loop between two of its passes.

use std::sync::Arc;

use tenon_tensor::element_count;

use super::Memory;
use super::launch::misshapen;
use crate::device::{Resident, Stream};
use crate::plan::{Loop, TensorType};
use crate::view::Shape;
use crate::{Bindings, Fault, Origin, RunError, Slot, Tag, Value, View};

/// An unfinished loop.
pub(super) struct Looping {
    pub number: usize,
    /// How many passes have run.
    pub done: usize,
    /// The most that may.
    pub limit: usize,
    /// The dimensions around the loop, and those that each pass starts with.
    pub outside: Bindings,
    pub inside: Bindings,
    pub stacks: Vec<Stack>,
    /// Memory for bound passes: one slot for their number, and two for each carried tensor.
    pub spare: Vec<Slot>,
}

/// The slices of the passes so far, one after another.
pub(super) struct Stack {
    slot: Slot,
    /// That of the first slice.
    shape: Option<Shape>,
    /// What holds them instead of the slot, while all have come from a device.
    placed: Option<Resident>,
}

impl Stack {
    /// Adds slice number `done` without fetching it, if it can. Otherwise all so far are in the slot.
    fn push_on_device(
        &mut self,
        done: usize,
        slice: &View,
        stream: Option<&Arc<Stream>>,
    ) -> Result<bool, RunError> {
        let is_like_others =
            done == 0 || self.placed.is_some() && self.shape.as_deref() == Some(slice.shape());
        let away = slice.away().filter(|own| is_like_others && own.length % 4 == 0);
        let fits = |(own, stream): &(&Resident, &Arc<Stream>)| {
            own.is_of(stream) && (done + 1) * own.length <= stream.most_bytes()
        };
        let Some((away, stream)) = away.zip(stream).filter(fits) else {
            if let Some(placed) = self.placed.take() {
                Resident::fetch(vec![&placed])?;
                self.slot.fill(placed.host().map_or(&[], |bytes| bytes))?;
            }
            return Ok(false);
        };
        self.shape = Some(slice.shape().into());
        self.placed = Some(stream.append(self.placed.take(), away)?);
        Ok(true)
    }

    /// The memory of the slices from number `first` up to `end`.
    pub fn room(
        &mut self,
        (first, end): (usize, usize),
        shape: &[usize],
        size: usize,
    ) -> Result<&mut [u8], Fault> {
        let expected = self.shape.get_or_insert_with(|| shape.into());
        if **expected != *shape {
            return Err(Fault::Slice { expected: expected.to_vec(), found: shape.to_vec() });
        }
        let length = end.saturating_mul(size);
        if first == 0 {
            self.slot.resize(length)?
        } else {
            self.slot.extend_to(length)?
        };
        Ok(&mut self.slot.bytes_mut()[first * size..])
    }

    fn finish<'a>(
        &mut self,
        passes: usize,
        ty: &TensorType,
        bindings: &Bindings,
    ) -> Result<View<'a>, RunError> {
        // Without a pass, an extent that only a pass would give a value to is 0.
        let unknown_as_zero = |extent| if extent == usize::MAX { 0 } else { extent };
        let mut shape = self
            .shape
            .take()
            .unwrap_or_else(|| ty.extents(bindings).into_iter().map(unknown_as_zero).collect());
        shape.insert(0, passes);
        if let Some(placed) = self.placed.take() {
            return Ok(View::placed(ty.dtype, shape, placed.into()));
        }
        let size = element_count(&shape).map_or(usize::MAX, |count| count * ty.dtype.size());
        self.slot.extend_to(size)?;
        View::made(ty.dtype, shape, self.slot.lend().into()).map_err(misshapen)
    }
}

impl Looping {
    pub fn new(
        plan: &Loop,
        number: usize,
        limit: Option<i64>,
        bindings: &Bindings,
        memory: &mut Memory,
    ) -> Self {
        let spare_count = 1 + 2 * plan.carried.len();
        let mut spare = memory.take_for_loop(number, spare_count + plan.slices.len());
        let stacks = spare
            .drain(spare_count..)
            .map(|slot| Stack { slot, shape: None, placed: None })
            .collect();
        Self {
            number,
            done: 0,
            limit: limit.map_or(usize::MAX, |limit| limit.max(0).try_into().unwrap_or(usize::MAX)),
            outside: bindings.clone(),
            inside: Bindings::default(),
            stacks,
            spare,
        }
    }

    /// Whether there is another pass, if these are its carried tensors.
    pub fn goes_on(&self, plan: &Loop, carried: &[View]) -> Result<bool, RunError> {
        Ok(self.done < self.limit && plan.condition.map_or(Ok(true), |own| carried[own].holds())?)
    }

    /// The number of the next pass, as a tensor.
    pub fn pass<'a>(&mut self) -> Result<View<'a>, RunError> {
        let slot = &mut self.spare[0];
        slot.fill(&(self.done as i64).to_le_bytes())?;
        View::made(tenon_tensor::DType::I64, Shape::new(), slot.lend().into()).map_err(misshapen)
    }

    /// Stacks the slices of what a pass gave, and gives the tensors that it carries to the next.
    pub fn end_pass<'a>(
        &mut self,
        given: Value<'a>,
        origin: &Origin,
        memory: &Memory,
    ) -> Result<Vec<View<'a>>, RunError> {
        let mut tensors = Vec::new();
        given.flatten_into(&mut tensors);
        let slices = tensors.drain(tensors.len() - self.stacks.len()..);
        for (stack, slice) in self.stacks.iter_mut().zip(slices) {
            if stack.push_on_device(self.done, &slice, memory.running_stream())? {
                continue;
            }
            slice.fetch()?;
            let bytes = slice.bytes();
            let room = stack.room((self.done, self.done + 1), slice.shape(), bytes.len());
            room.map_err(|fault| fault.at(origin))?.copy_from_slice(bytes);
        }
        self.done += 1;
        Ok(tensors)
    }

    /// The tuple of the last carried tensors and the stacks.
    pub fn finish<'a>(
        mut self,
        plan: &Loop,
        mut tensors: Vec<View<'a>>,
        bindings: &mut Bindings,
        memory: &mut Memory,
    ) -> Result<Value<'a>, RunError> {
        *bindings = self.outside.clone();
        for ((_, ty), tensor) in plan.carried.iter().zip(&tensors) {
            ty.bind(tensor.shape(), &mut self.outside);
        }
        for (stack, ty) in self.stacks.iter_mut().zip(&plan.slices) {
            tensors.push(stack.finish(self.done, ty, &self.outside)?);
        }
        self.spare.extend(self.stacks.into_iter().map(|stack| stack.slot));
        memory.put_back_for_loop(self.number, self.spare);
        Ok(Value::compound(Tag::Tuple, tensors.into_iter().map(Value::Tensor).collect()))
    }
}
