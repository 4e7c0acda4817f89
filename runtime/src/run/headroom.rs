//! Ends a run that gathers values before it has taken the last of the memory.
//!
//! A tensor's memory may be refused, but Rust aborts if that of a small object is, even of an error.

use memmap2::MmapMut;

use crate::{Fault, Tag, Value};

/// What the system must still be willing to give.
const RESERVE_BYTES: usize = 32 << 20;
/// It is asked again when the run may have taken this much more.
const INTERVAL_BYTES: usize = 2 << 20;
/// More than the small objects of one instruction take.
const INSTRUCTION_BYTES: usize = 2 << 10;

/// An estimate of what a run has taken since the system was last asked.
#[derive(Default)]
pub(super) struct Headroom {
    taken: usize,
}

impl Headroom {
    /// Counts a region's result, which is a tensor or a tuple of those.
    pub fn count(&mut self, result: &Value) {
        if let Value::Tensor(tensor) = result {
            let bytes = tensor
                .shape()
                .iter()
                .fold(tensor.dtype().size(), |all, &own| all.saturating_mul(own));
            self.taken = self.taken.saturating_add(bytes).saturating_add(INSTRUCTION_BYTES);
        } else if matches!(result.tag(), Some(Tag::Tuple)) {
            result.fields().iter().for_each(|field| self.count(field));
        }
    }

    /// Counts an instruction that may keep values alive, and fails if memory is running out.
    pub fn check(&mut self) -> Result<(), Fault> {
        self.taken = self.taken.saturating_add(INSTRUCTION_BYTES);
        if self.taken >= INTERVAL_BYTES {
            self.taken = 0;
            // The pages are never touched, so this costs two system calls.
            MmapMut::map_anon(RESERVE_BYTES).map_err(|_| Fault::Memory { bytes: RESERVE_BYTES })?;
        }
        Ok(())
    }
}
