//! The one place where memory becomes executable.

use std::sync::atomic::AtomicBool;

use memmap2::{Mmap, MmapMut};

use super::{Object, Phase};
use crate::Fault;

/// The function of a [`Phase`].
pub type Entry = unsafe extern "C" fn(
    *const *mut u8,
    *const i64,
    *mut u8,
    usize,
    usize,
    *const AtomicBool,
) -> i32;

/// Pages that can be executed and not written. They are freed when this is dropped.
pub struct Code(Mmap);

impl Code {
    pub fn load(object: &Object) -> Result<Code, Fault> {
        let bytes = object.code.len();
        let mut pages = MmapMut::map_anon(bytes.max(1)).map_err(|_| Fault::Memory { bytes })?;
        pages[..bytes].copy_from_slice(&object.code);
        for &(at, helper) in &object.helpers {
            pages[at..][..8].copy_from_slice(&(helper.address() as u64).to_le_bytes());
        }
        let refused =
            |cause| Fault::Invalid(format!("the system refuses executable memory: {cause}"));
        let pages = pages.make_exec().map_err(refused)?;
        #[cfg(all(target_arch = "aarch64", unix))]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *const u8, end: *const u8);
            }
            let range = pages.as_ptr_range();
            // SAFETY: the range is mapped, and the call only brings the instruction cache up to date.
            unsafe { __clear_cache(range.start, range.end) };
        }
        Ok(Code(pages))
    }

    /// The function of one of the object's phases, valid while `self` lives.
    pub fn entry(&self, phase: &Phase) -> Entry {
        // SAFETY: the address is inside executable pages. Whoever loaded the kernel answers for there
        // being a function of this type at it.
        unsafe { std::mem::transmute::<*const u8, Entry>(&self.0[phase.entry]) }
    }
}
