//! Runs a segment that has shaders. A tensor stays where it was made until the other side reads it.

use std::sync::Arc;

use smallvec::SmallVec;
use tenon_tensor::{Array, DType};

use super::launch::misshapen;
use super::memory::Arena;
use super::{Event, Run};
use crate::device::{Allocation, DeviceKernel, DeviceLaunch, Handle, Resident, Stream};
use crate::kernel::Kernel;
use crate::plan::{Base, Call, Code, OnDevice, Place, Segment, TensorType};
use crate::{Bindings, RunError, Slot, Tag, Value, View};

/// The tensors of the running segment. Those in slots and the constants are plain bytes.
struct Placed<'r, 'a> {
    segment: &'r Segment,
    stream: Arc<Stream>,
    inputs: Vec<View<'a>>,
    weights: &'r [Arc<Resident>],
    slots: Vec<View<'a>>,
}

fn as_bytes<'a>(resident: Arc<Resident>) -> View<'a> {
    View::placed(DType::U8, [resident.length][..].into(), resident)
}

impl Segment {
    /// Runs a segment that has a device, as a whole run of its own. Its inputs must have their types.
    pub fn run_alone(
        &self,
        inputs: &[Array],
        bindings: &Bindings,
        run: &mut Run,
    ) -> Result<Vec<Array>, RunError> {
        let device = self.device.as_ref().expect("the caller has made it of a shader");
        let results = self.run_on(device, inputs.iter().map(View::from), bindings, None, run);
        let tuple =
            |all: Vec<_>| Value::compound(Tag::Tuple, all.into_iter().map(Value::Tensor).collect());
        let results = run.settle(results.map(tuple), false);
        run.memory.review();
        Ok(results?.arrays())
    }

    /// As [`run`](Self::run).
    pub(super) fn run_on<'a>(
        &self,
        device: &OnDevice,
        inputs: impl Iterator<Item = View<'a>>,
        bindings: &Bindings,
        wanted: Option<&[bool]>,
        run: &mut Run,
    ) -> Result<Vec<View<'a>>, RunError> {
        let constants = self.constants.0.iter().map(|own| own.bytes());
        let mut placed = Placed {
            segment: self,
            stream: run.memory.stream(&device.accelerator, run.cancel)?,
            inputs: inputs.map(View::mirrored).collect(),
            weights: device.weights.get_or_init(|| device.accelerator.weights(constants)),
            slots: vec![View::blank(); self.slots],
        };
        let mut arena = run.memory.take(self);
        arena.rebind(bindings);
        let done = placed.run_all(wanted.map(|own| self.needed_calls(own)), &mut arena, run);
        run.memory.put_back(self, arena);
        done?;
        let result = |(number, (place, ty)): (usize, &(Place, TensorType))| match *place {
            _ if wanted.is_some_and(|wanted| !wanted[number]) => Ok(View::blank()),
            // A weight's buffer is for this device alone, and a result may go to another.
            Place::Constant(position) => {
                View::from(&self.constants.0[position]).retyped(ty.dtype, ty.extents(bindings))
            }
            place => placed.get(place).retyped(ty.dtype, ty.extents(bindings)),
        };
        self.results.iter().enumerate().map(result).collect::<Result<_, _>>().map_err(misshapen)
    }
}

impl<'a> Placed<'_, 'a> {
    fn get(&self, place: Place) -> View<'a> {
        match place {
            Place::Input(position) => self.inputs[position].clone(),
            Place::Constant(position) => as_bytes(self.weights[position].clone()),
            Place::Slot(slot) => self.slots[slot].clone(),
        }
    }

    fn run_all(
        &mut self,
        needed: Option<Vec<bool>>,
        arena: &mut Arena,
        run: &mut Run,
    ) -> Result<(), RunError> {
        let segment = self.segment;
        for (number, call) in segment.calls.iter().enumerate() {
            if needed.as_ref().is_none_or(|needed| needed[number]) {
                run.check_cancel()?;
                run.tell(Event::Begins)?;
                self.run(call, arena, run).map_err(|error| segment.blamed(call, error))?;
                // An observer is told when the kernel has really ended.
                if run.observer.is_some() {
                    self.stream.finish(&[])?;
                }
                run.tell(Event::Ended(segment, number, &arena.bindings))?;
            }
        }
        Ok(())
    }

    fn run(&mut self, call: &Call, arena: &mut Arena, run: &mut Run) -> Result<(), RunError> {
        let kernel = &self.segment.kernels[call.kernel];
        let shader = match &kernel.code {
            Code::Machine(code) => return self.on_processor(call, code, arena, run),
            Code::Device(shader) => shader,
            Code::Routine(..) => unreachable!("only constants are computed by those"),
        };
        match arena.device_launches[call.kernel].get_or_insert_with(|| shader.bind(&arena.bindings))
        {
            Ok(launch) => self.on_device(call, shader, launch),
            Err(why) => {
                kernel.why_on_processor.get_or_init(|| why.clone());
                self.on_processor(call, shader.on_processor()?, arena, run)
            }
        }
    }

    /// The buffer of a tensor, which is uploaded if it has none here. One that it cannot keep, since
    /// it has one on another device, joins `held`.
    fn buffer(&self, tensor: &View, held: &mut Vec<Allocation>) -> Result<Handle, RunError> {
        let resident = tensor.resident().expect("all its tensors are placed");
        let is_elsewhere = (resident.stream())
            .is_some_and(|own| !Arc::ptr_eq(&own.accelerator, &self.stream.accelerator));
        if let Some(allocation) = resident.allocation().filter(|_| !is_elsewhere) {
            return Ok(allocation.handle().clone());
        }
        tensor.fetch()?;
        let allocation = self.stream.upload(tensor.bytes(), resident.is_weight)?;
        let handle = allocation.handle().clone();
        if !is_elsewhere {
            return Ok(resident.place(allocation).handle().clone());
        }
        held.push(allocation);
        Ok(handle)
    }

    /// A buffer of `size` bytes that starts as `base`. It is the base's own if nothing else needs that.
    fn start_from(
        &mut self,
        base: Base,
        output: usize,
        size: usize,
    ) -> Result<Allocation, RunError> {
        let tensor = match base.place {
            Place::Slot(slot) if base.is_spent || slot == output => {
                std::mem::replace(&mut self.slots[slot], View::blank())
            }
            Place::Input(position) if base.is_spent => {
                std::mem::replace(&mut self.inputs[position], View::blank())
            }
            place => self.get(place),
        };
        let mut held = Vec::new();
        let from = self.buffer(&tensor, &mut held)?;
        let resident = tensor.resident().cloned().expect("all its tensors are placed");
        drop(tensor);
        let (length, is_ours) = (resident.length, resident.is_of(&self.stream));
        let is_roomy = resident.allocation().is_some_and(|own| own.capacity() >= size);
        if is_ours && is_roomy && Arc::strong_count(&resident) == 1 {
            return Ok(Arc::into_inner(resident)
                .and_then(Resident::into_allocation)
                .expect("it was checked"));
        }
        let allocation = self.stream.allocate(size)?;
        self.stream.copy(&from, &allocation, 0, length);
        Ok(allocation)
    }

    fn on_device(
        &mut self,
        call: &Call,
        kernel: &DeviceKernel,
        launch: &DeviceLaunch,
    ) -> Result<(), RunError> {
        let (mut buffers, mut held) = (SmallVec::<[Handle; 8]>::new(), Vec::new());
        for &place in &call.inputs {
            buffers.push(self.buffer(&self.get(place), &mut held)?);
        }
        let mut written = SmallVec::<[Allocation; 2]>::new();
        for (position, &size) in launch.sizes[call.inputs.len()..].iter().enumerate() {
            written.push(match (call.base, call.outputs.get(position)) {
                (Some(base), Some(&output)) => self.start_from(base, output, size)?,
                (_, output) => {
                    // What the slot held is dead, and its buffer may serve again at once.
                    output.into_iter().for_each(|&slot| self.slots[slot] = View::blank());
                    self.stream.allocate(size)?
                }
            });
        }
        buffers.extend(written.iter().map(|own| own.handle().clone()));
        if !launch.workgroups.is_empty() {
            self.stream.launch(kernel, &buffers, launch, self.segment.suspect(call))?;
        }
        let sizes = &launch.sizes[call.inputs.len()..];
        for ((&slot, allocation), &size) in call.outputs.iter().zip(written).zip(sizes) {
            self.slots[slot] = as_bytes(Resident::on_device(allocation, size).into());
        }
        Ok(())
    }

    fn on_processor(
        &mut self,
        call: &Call,
        kernel: &Arc<Kernel>,
        arena: &mut Arena,
        run: &mut Run,
    ) -> Result<(), RunError> {
        let launch = match &mut arena.launches[call.kernel] {
            Some(launch) => launch,
            unbound => unbound.insert(kernel.bind(&arena.bindings)?),
        };
        let operands: SmallVec<[View; 4]> = call.reads().map(|place| self.get(place)).collect();
        View::fetch_all(&operands)?;
        let (inputs, base) = operands.split_at(call.inputs.len());
        let mut slots = SmallVec::<[Slot; 2]>::new();
        for (&slot, &size) in call.outputs.iter().zip(launch.output_sizes()) {
            self.slots[slot] = View::blank();
            arena.slots[slot].resize(size)?;
            slots.push(std::mem::take(&mut arena.slots[slot]));
        }
        let mut outputs: SmallVec<[_; 2]> = slots.iter_mut().map(Slot::bytes_mut).collect();
        if let [base] = base {
            outputs[0][..base.bytes().len()].copy_from_slice(base.bytes());
        }
        let inputs = inputs.iter().map(View::bytes);
        launch.run(inputs, &mut outputs, &mut arena.workspace, &mut run.team, run.cancel)?;
        drop(outputs);
        for (&position, mut slot) in call.outputs.iter().zip(slots) {
            self.slots[position] = as_bytes(Resident::on_host(slot.give_away()).into());
            arena.slots[position] = slot;
        }
        Ok(())
    }
}
