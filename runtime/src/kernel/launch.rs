//! Calling a kernel, after the checks that make that safe.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::guard::{self, Guarded, Side};
use super::{Kernel, REPORT_BYTES, Requirement, Storage, status};
use crate::{ALIGNMENT, Bindings, Buffer, Cancel, Fault, Formula, RunError, Symbol, Team};

/// A kernel with values for its symbols. It can be run any number of times.
pub struct Launch {
    /// The kernel that it was checked against.
    kernel: Arc<Kernel>,
    symbols: Vec<i64>,
    /// The bytes of each buffer.
    sizes: Vec<usize>,
    scratch: usize,
    tasks: Vec<usize>,
}

/// The code looks for a cancellation only inside a task, so that a short one spends no register on it.
const TASKS_BETWEEN_LOOKS: usize = 16;

/// No buffer is larger, so that sums of sizes and offsets cannot overflow.
const MAX_BYTES: usize = 1 << 46;

fn product(extents: &[Formula], unit: usize, bindings: &Bindings) -> Result<usize, Fault> {
    let refused = || Fault::Extent { extent: Formula::Product(extents.into()).to_string() };
    let values: Option<SmallVec<[usize; 8]>> =
        extents.iter().map(|extent| extent.eval(bindings)?.try_into().ok()).collect();
    let count = values.and_then(|values| tenon_tensor::element_count(&values)?.checked_mul(unit));
    count.filter(|&count| count <= MAX_BYTES).ok_or_else(refused)
}

impl Storage {
    pub(crate) fn bytes(&self, bindings: &Bindings) -> Result<usize, Fault> {
        product(&self.shape, self.element_bytes, bindings)
    }
}

impl Requirement {
    pub(crate) fn check(&self, bindings: &Bindings) -> Result<(), Fault> {
        let is_empty = |extent: &Formula| extent.eval(bindings).is_some_and(|extent| extent <= 0);
        if self.domain.iter().any(is_empty) || self.margin.eval(bindings) >= Some(0) {
            return Ok(());
        }
        Err(Fault::Unmet { requirement: self.fault.clone() })
    }
}

impl Kernel {
    /// Gives the symbols their values, and checks all that depends on those alone.
    pub fn bind(self: &Arc<Self>, bindings: &Bindings) -> Result<Launch, Fault> {
        let object = &self.object;
        let symbol = |symbol: &Symbol| {
            let value = bindings.get(symbol).filter(|&value| value >= 0);
            value.ok_or_else(|| Fault::Unbound { name: symbol.to_string() })
        };
        let symbols = object.symbols.iter().map(symbol).collect::<Result<Vec<_>, _>>()?;
        let product = |extents: &[Formula], unit: usize| product(extents, unit, bindings);
        let size = |buffer: &Storage| buffer.bytes(bindings);
        let sizes = object.buffers.iter().map(size).collect::<Result<Vec<_>, _>>()?;
        object.requirements.iter().try_for_each(|own| own.check(bindings))?;
        let work = || -> Result<_, Fault> {
            if object.safe_extent.is_none_or(|most| symbols.iter().any(|&value| value > most))
                && let Some(index) = object.exact.iter().find(|own| own.bounds(bindings).is_none())
            {
                return Err(Fault::Overflow { index: index.to_string() });
            }
            let mut scratch = REPORT_BYTES;
            for (offset, buffer) in &object.locals {
                scratch = scratch.max(product(std::slice::from_ref(offset), 1)? + size(buffer)?);
            }
            let tasks = object.phases.iter().map(|phase| product(&phase.tasks, 1));
            Ok((scratch, tasks.collect::<Result<_, _>>()?))
        };
        let (scratch, tasks) = match work() {
            // The coordinates of an empty result may divide by 0. No phase is then run.
            Err(_) if sizes[object.inputs..][..object.outputs].iter().all(|&size| size == 0) => {
                (REPORT_BYTES, Vec::new())
            }
            work => work?,
        };
        // Workers keep a cache line apart, or fetching ahead would take each other's.
        Ok(Launch {
            kernel: self.clone(),
            symbols,
            sizes,
            scratch: scratch.next_multiple_of(ALIGNMENT) + ALIGNMENT,
            tasks,
        })
    }
}

/// Addresses that the workers of one launch share.
pub(crate) struct Addresses {
    pub buffers: SmallVec<[*mut u8; 16]>,
    scratch: *mut u8,
}

// SAFETY: the addresses are only passed to a kernel, whose tasks write disjoint elements.
unsafe impl Sync for Addresses {}

static NEVER: AtomicBool = AtomicBool::new(false);

impl Launch {
    /// Whether the symbols still have the values that it was bound to.
    pub fn fits(&self, bindings: &Bindings) -> bool {
        let values = self.kernel.object.symbols.iter().map(|symbol| bindings.get(symbol));
        values.eq(self.symbols.iter().copied().map(Some))
    }

    /// The bytes of each output.
    pub fn output_sizes(&self) -> &[usize] {
        &self.sizes[self.kernel.object.inputs..][..self.kernel.object.outputs]
    }

    /// Fills `outputs`. Each buffer must have exactly its tensor's size, and needs no alignment.
    /// The `workspace` grows as needed, and is best kept for the next call.
    #[inline]
    pub fn run<'a>(
        &self,
        inputs: impl Iterator<Item = &'a [u8]>,
        outputs: &mut [&mut [u8]],
        workspace: &mut Buffer,
        team: &mut Team,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        let kernel = &self.kernel.object;
        let mut addresses = Addresses { buffers: SmallVec::new(), scratch: std::ptr::null_mut() };
        if *guard::IS_ON {
            return self.run_guarded(&inputs.collect::<Vec<_>>(), outputs, team, cancel);
        }
        for (position, input) in inputs.enumerate() {
            self.check_size(position, input.len())?;
            addresses.buffers.push(input.as_ptr().cast_mut());
        }
        self.check_counts(addresses.buffers.len(), outputs.len())?;
        for (position, output) in (kernel.inputs..).zip(outputs.iter_mut()) {
            self.check_size(position, output.len())?;
            addresses.buffers.push(output.as_mut_ptr());
        }
        self.add_workspace(&mut addresses, workspace, team)?;
        // SAFETY: the sizes were checked above, and the outputs and the workspace are borrowed
        // exclusively, so they overlap nothing.
        unsafe { self.call(&addresses, team, cancel) }
    }

    /// The addresses for a [`call`](Self::call) on these inputs and outputs, unless launches are guarded.
    pub(crate) fn addresses(
        &self,
        buffers: impl Iterator<Item = *mut u8>,
        workspace: &mut Buffer,
        team: &Team,
    ) -> Option<Addresses> {
        let mut addresses = Addresses { buffers: buffers.collect(), scratch: std::ptr::null_mut() };
        self.add_workspace(&mut addresses, workspace, team).ok()?;
        (!*guard::IS_ON).then_some(addresses)
    }

    /// Places the temporaries and the scratch.
    #[inline]
    fn add_workspace(
        &self,
        addresses: &mut Addresses,
        workspace: &mut Buffer,
        team: &Team,
    ) -> Result<(), Fault> {
        let kernel = &self.kernel.object;
        let sizes = self.sizes[kernel.inputs + kernel.outputs..].iter();
        let temporaries = sizes.map(|size| size.next_multiple_of(ALIGNMENT));
        let scratch = self.scratch.saturating_mul(team.size());
        workspace.reserve(temporaries.clone().fold(scratch, usize::saturating_add))?;
        addresses.scratch = workspace.as_mut_ptr();
        for size in temporaries {
            addresses.buffers.push(addresses.scratch);
            addresses.scratch = addresses.scratch.wrapping_add(size);
        }
        Ok(())
    }

    #[inline]
    fn check_counts(&self, inputs: usize, outputs: usize) -> Result<(), Fault> {
        let expected = (self.kernel.object.inputs, self.kernel.object.outputs);
        if (inputs, outputs) == expected {
            return Ok(());
        }
        let given = (inputs, outputs);
        Err(Fault::Invalid(format!(
            "the kernel's inputs and outputs number {expected:?}, not {given:?}"
        )))
    }

    /// A buffer past the last is left to [`check_counts`](Self::check_counts).
    #[inline]
    pub(crate) fn check_size(&self, position: usize, found: usize) -> Result<(), Fault> {
        let Some(expected) = self.sizes.get(position).filter(|&&own| own != found) else {
            return Ok(());
        };
        let buffer = &self.kernel.object.buffers[position].name;
        Err(Fault::Invalid(format!("`{buffer}` must have {expected} bytes, but has {found}")))
    }

    #[cold]
    fn run_guarded(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        team: &mut Team,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        self.check_counts(inputs.len(), outputs.len())?;
        let lengths = inputs.iter().map(|own| own.len()).chain(outputs.iter().map(|own| own.len()));
        lengths.enumerate().try_for_each(|(position, found)| self.check_size(position, found))?;
        let kept = self.kernel.object.keeps_output.then(|| outputs[0].to_vec());
        for side in [Side::After, Side::Before] {
            let written =
                self.sizes[inputs.len()..].iter().map(|&size| Guarded::poisoned(size, side));
            let copies = inputs.iter().map(|input| Guarded::read_only(input, side)).chain(written);
            let mut copies = copies.collect::<Result<Vec<_>, _>>()?;
            if let Some(kept) = &kept {
                copies[inputs.len()] = Guarded::writable(kept, side)?;
            }
            // The last worker's scratch needs no distance from a next one's.
            let scratch = Guarded::poisoned(self.scratch * team.size() - ALIGNMENT, side)?;
            let buffers = copies.iter().map(Guarded::start).collect();
            // SAFETY: each buffer is an allocation of its own, of the size that `bind` found.
            unsafe { self.call(&Addresses { buffers, scratch: scratch.start() }, team, cancel)? };
            for (output, copy) in outputs.iter_mut().zip(&copies[inputs.len()..]) {
                output.copy_from_slice(copy.bytes());
            }
        }
        Ok(())
    }

    /// # Safety
    /// Each buffer must have its size, the scratch must be aligned and have room for every worker,
    /// and only inputs may overlap.
    #[inline]
    pub(crate) unsafe fn call(
        &self,
        addresses: &Addresses,
        team: &mut Team,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        let (kernel, cancelled) = (&*self.kernel, cancel.map_or(&NEVER, |own| own.flag()));
        let absent = || Fault::Invalid("the kernel was compiled for another processor".to_owned());
        let code = kernel.code.get().ok_or_else(absent)?;
        for (phase, &tasks) in kernel.object.phases.iter().zip(&self.tasks) {
            let entry = code.entry(phase);
            let run = |worker: usize, range: Range<usize>| {
                let scratch = addresses.scratch.wrapping_add(worker * self.scratch);
                // SAFETY: whoever loaded the code answers for it, and `kernel` keeps it mapped.
                // A `LoopProgram` stays in bounds, never writes an input, and has tasks that write
                // disjoint elements, given that `bind` checked its requirements and that the indices
                // which the code compares or divides do not wrap. The caller
                // answers for the buffers, and no other running task has this worker's scratch.
                let status = unsafe {
                    entry(
                        addresses.buffers.as_ptr(),
                        self.symbols.as_ptr(),
                        scratch,
                        range.start,
                        range.end,
                        cancelled,
                    )
                };
                match status {
                    status::DONE => Ok(()),
                    status::CANCELLED => Err(RunError::Cancelled),
                    _ => {
                        // SAFETY: the scratch is aligned, is this worker's, and starts with the report.
                        let [index, extent] = unsafe { scratch.cast::<[i64; 2]>().read() };
                        Err(Fault::Index { index, extent }.into())
                    }
                }
            };
            // The kernels of a loop's pass are often this small.
            if tasks == 1 {
                run(0, 0..1)?;
                continue;
            }
            let mut failure = OnceLock::new();
            team.parallel_for(tasks, &|worker, range| {
                for first in range.clone().step_by(TASKS_BETWEEN_LOOKS) {
                    if cancelled.load(Ordering::Relaxed) {
                        failure.get_or_init(|| RunError::Cancelled);
                    }
                    if failure.get().is_some() {
                        return;
                    }
                    if let Err(error) =
                        run(worker, first..range.end.min(first + TASKS_BETWEEN_LOOKS))
                    {
                        failure.get_or_init(|| error);
                    }
                }
            });
            if let Some(error) = failure.take() {
                return Err(error);
            }
        }
        Ok(())
    }
}
