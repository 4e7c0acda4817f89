//! Compiled kernels, and the checks that make calling them safe.

use std::sync::OnceLock;

use smallvec::SmallVec;
use tenon_te::{Index, LoopProgram, Requirement, Target, Tensor, Var};

use crate::guard::{self, Guarded, Side};
use crate::jit::{Code, Listing};
use crate::layout::{Layout, Phase};
use crate::memory::{ALIGNMENT, Buffer, OutOfMemory};
use crate::{CodegenError, Team};

/// A loop program as machine code.
pub struct Kernel {
    code: Code,
    layout: Layout,
    inputs: usize,
    outputs: usize,
    requirements: Vec<Requirement>,
    /// No index overflows while no symbol is above this. It spares most launches a look at each.
    safe_extent: Option<i64>,
    /// The extents of each phase's parallel loops.
    tasks: Vec<Vec<Index>>,
}

/// Why a kernel did not run to its end.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum LaunchError {
    #[error("the dimension `{name}` has no value, or a negative one")]
    Unbound { name: String },
    #[error("the extent {extent} is negative or too large")]
    Extent { extent: String },
    #[error("the kernel takes {expected} {role}, but was given {found}")]
    Count { role: &'static str, expected: usize, found: usize },
    #[error("`{buffer}` must have {expected} bytes, but has {found}")]
    Size { buffer: String, expected: usize, found: usize },
    #[error("with these dimensions, {fault}")]
    Unmet { fault: String },
    #[error("with these dimensions, the index {index} overflows 64 bits")]
    Overflow { index: String },
    #[error("index {index} is out of range for an axis of extent {extent}")]
    Index { index: i64, extent: i64 },
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

/// A kernel with values for its symbols. It can be run any number of times.
pub struct Launch {
    /// The kernel that it was checked against.
    kernel: std::sync::Arc<Kernel>,
    symbols: Vec<i64>,
    /// The bytes of each buffer.
    sizes: Vec<usize>,
    scratch: usize,
    tasks: Vec<usize>,
}

/// No buffer is larger, so that sums of sizes and offsets cannot overflow.
const MAX_BYTES: usize = 1 << 46;

impl Kernel {
    /// Compiles for `target`, which this processor must support.
    pub fn compile(program: &LoopProgram, target: &Target) -> Result<Kernel, CodegenError> {
        Kernel::build(program, target, None)
    }

    /// The code that [`compile`](Self::compile) would make, as text.
    pub fn listing(program: &LoopProgram, target: &Target) -> Result<Listing, CodegenError> {
        let mut listing = Listing::default();
        Kernel::build(program, target, Some(&mut listing))?;
        Ok(listing)
    }

    fn build(
        program: &LoopProgram,
        target: &Target,
        listing: Option<&mut Listing>,
    ) -> Result<Kernel, CodegenError> {
        let layout = Layout::new(program);
        let phases: Vec<Phase> = program.phases().iter().map(|body| Phase::new(body)).collect();
        let code = Code::compile(&phases, &layout, target, listing)?;
        let is_safe = |most: &i64| code.exact.iter().all(|index| index.fits_64_bits_up_to(*most));
        Ok(Kernel {
            safe_extent: [40, 26, 17, 12, 9].map(|bits| 1 << bits).into_iter().find(is_safe),
            code,
            layout,
            inputs: program.inputs().len(),
            outputs: program.outputs().len(),
            requirements: program.requirements().to_vec(),
            tasks: phases.iter().map(Phase::task_extents).collect(),
        })
    }

    /// Gives the symbols their values, and checks all that depends on those alone.
    pub fn bind(
        self: &std::sync::Arc<Self>,
        value_of: &dyn Fn(&Var) -> Option<i64>,
    ) -> Result<Launch, LaunchError> {
        let symbol = |var: &Var| {
            value_of(var)
                .filter(|&value| value >= 0)
                .ok_or_else(|| LaunchError::Unbound { name: var.name().into() })
        };
        let symbols = self.layout.symbols.iter().map(symbol).collect::<Result<Vec<_>, _>>()?;
        let known = |var: &Var| Some(symbols[self.layout.symbols.binary_search(var).ok()?]);
        let value = |index: &Index| index.eval_with(&known);
        let product = |extents: &[Index], unit: usize| {
            let refused = || LaunchError::Extent { extent: format!("{extents:?}") };
            let values: Option<Vec<usize>> =
                extents.iter().map(|extent| value(extent)?.try_into().ok()).collect();
            let count =
                values.and_then(|values| tenon_te::element_count(&values)?.checked_mul(unit));
            count.filter(|&count| count <= MAX_BYTES).ok_or_else(refused)
        };
        let size = |buffer: &Tensor| product(buffer.shape(), buffer.dtype().size());
        let sizes = self.layout.buffers.iter().map(size).collect::<Result<Vec<_>, _>>()?;
        for Requirement { fault, domain, margin } in &self.requirements {
            let is_idle =
                domain.iter().any(|extent| value(extent).is_some_and(|extent| extent <= 0));
            if !is_idle && value(margin).is_none_or(|margin| margin < 0) {
                return Err(LaunchError::Unmet { fault: fault.clone() });
            }
        }
        let work = || -> Result<_, LaunchError> {
            if self.safe_extent.is_none_or(|most| symbols.iter().any(|&value| value > most))
                && let Some(index) =
                    self.code.exact.iter().find(|index| !index.fits_64_bits(&known))
            {
                return Err(LaunchError::Overflow { index: index.to_string() });
            }
            let mut scratch = Layout::REPORT_BYTES;
            for (buffer, offset) in &self.layout.locals {
                scratch = scratch.max(product(std::slice::from_ref(offset), 1)? + size(buffer)?);
            }
            let tasks = self.tasks.iter().map(|extents| product(extents, 1));
            Ok((scratch, tasks.collect::<Result<_, _>>()?))
        };
        let (scratch, tasks) = match work() {
            // The coordinates of an empty result may divide by 0. No phase is then run.
            Err(_) if sizes[self.inputs..][..self.outputs].iter().all(|&size| size == 0) => {
                (Layout::REPORT_BYTES, Vec::new())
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
struct Addresses {
    buffers: SmallVec<[*mut u8; 8]>,
    scratch: *mut u8,
}

// SAFETY: the addresses are only passed to a kernel, whose tasks write disjoint elements.
unsafe impl Sync for Addresses {}

impl Launch {
    /// Whether the symbols still have the values that it was bound to.
    pub fn fits(&self, value_of: &dyn Fn(&Var) -> Option<i64>) -> bool {
        self.kernel.layout.symbols.iter().map(value_of).eq(self.symbols.iter().copied().map(Some))
    }

    /// The bytes of each output.
    pub fn output_sizes(&self) -> &[usize] {
        &self.sizes[self.kernel.inputs..][..self.kernel.outputs]
    }

    /// Fills `outputs`. Each buffer must have exactly its tensor's size, and needs no alignment.
    /// The `workspace` grows as needed, and is best kept for the next call.
    pub fn run(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        workspace: &mut Buffer,
        team: &mut Team,
    ) -> Result<(), LaunchError> {
        let kernel = &*self.kernel;
        for (role, expected, found) in
            [("inputs", kernel.inputs, inputs.len()), ("outputs", kernel.outputs, outputs.len())]
        {
            if expected != found {
                return Err(LaunchError::Count { role, expected, found });
            }
        }
        let lengths =
            inputs.iter().map(|input| input.len()).chain(outputs.iter().map(|output| output.len()));
        if let Some((position, found)) =
            lengths.enumerate().find(|&(position, length)| length != self.sizes[position])
        {
            let buffer = kernel.layout.buffers[position].name().to_owned();
            return Err(LaunchError::Size { buffer, expected: self.sizes[position], found });
        }

        if *guard::IS_ON {
            let mut sides = [Side::After, Side::Before].into_iter();
            return sides.try_for_each(|side| self.run_guarded(inputs, outputs, side, team));
        }

        let temporaries = self.sizes[kernel.inputs + kernel.outputs..]
            .iter()
            .map(|size| size.next_multiple_of(ALIGNMENT));
        workspace.reserve(
            temporaries
                .clone()
                .fold(self.scratch.saturating_mul(team.size()), usize::saturating_add),
        )?;
        let mut buffers: SmallVec<_> =
            inputs.iter().map(|input| input.as_ptr().cast_mut()).collect();
        buffers.extend(outputs.iter_mut().map(|output| output.as_mut_ptr()));
        let mut free = workspace.as_mut_ptr();
        for size in temporaries {
            buffers.push(free);
            free = free.wrapping_add(size);
        }
        // SAFETY: the sizes were checked above, and the outputs and the workspace are borrowed
        // exclusively, so they overlap nothing.
        unsafe { self.call(&Addresses { buffers, scratch: free }, team) }
    }

    fn run_guarded(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        side: Side,
        team: &mut Team,
    ) -> Result<(), LaunchError> {
        let written = self.sizes[inputs.len()..].iter().map(|&size| Guarded::poisoned(size, side));
        let copies = inputs.iter().map(|input| Guarded::read_only(input, side)).chain(written);
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        // The last worker's scratch needs no distance from a next one's.
        let scratch = Guarded::poisoned(self.scratch * team.size() - ALIGNMENT, side)?;
        let buffers = copies.iter().map(Guarded::start).collect();
        // SAFETY: each buffer is an allocation of its own, of the size that `bind` found.
        unsafe { self.call(&Addresses { buffers, scratch: scratch.start() }, team)? };
        for (output, copy) in outputs.iter_mut().zip(&copies[inputs.len()..]) {
            output.copy_from_slice(copy.bytes());
        }
        Ok(())
    }

    /// # Safety
    /// Each buffer must have its size, the scratch must be aligned and have room for every worker,
    /// and only inputs may overlap.
    unsafe fn call(&self, addresses: &Addresses, team: &mut Team) -> Result<(), LaunchError> {
        let (kernel, failure) = (&*self.kernel, OnceLock::new());
        for (entry, &tasks) in kernel.code.entries().iter().zip(&self.tasks) {
            team.parallel_for(tasks, &|worker, range| {
                let scratch = addresses.scratch.wrapping_add(worker * self.scratch);
                // SAFETY: the code was compiled for this processor, and `kernel` keeps it mapped.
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
                    )
                };
                if status != 0 {
                    // SAFETY: the scratch is aligned, is this worker's, and starts with the report.
                    let [index, extent] = unsafe { scratch.cast::<[i64; 2]>().read() };
                    failure.get_or_init(|| LaunchError::Index { index, extent });
                }
            });
            if let Some(error) = failure.get() {
                return Err(error.clone());
            }
        }
        Ok(())
    }
}
