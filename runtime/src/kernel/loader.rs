//! The one place where memory becomes executable.

use std::sync::atomic::AtomicBool;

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
pub struct Code(pages::Executable);

impl Code {
    pub fn load(object: &Object) -> Result<Code, Fault> {
        let pages = pages::executable(object.code.len().max(1), |bytes| {
            bytes[..object.code.len()].copy_from_slice(&object.code);
            for &(at, helper) in &object.helpers {
                bytes[at..][..8].copy_from_slice(&(helper.address() as u64).to_le_bytes());
            }
        })?;
        #[cfg(target_arch = "aarch64")]
        invalidate_instruction_cache(&pages);
        Ok(Code(pages))
    }

    /// The function of one of the object's phases, valid while `self` lives.
    pub fn entry(&self, phase: &Phase) -> Entry {
        // SAFETY: the address is inside executable pages. Whoever loaded the kernel answers for there
        // being a function of this type at it.
        unsafe { std::mem::transmute::<*const u8, Entry>(&self.0[phase.entry]) }
    }
}

fn refused(cause: std::io::Error) -> Fault {
    Fault::Invalid(format!("the system refuses executable memory: {cause}"))
}

/// AArch64 does not fetch what was written as data until it is told to.
#[cfg(target_arch = "aarch64")]
fn invalidate_instruction_cache(code: &[u8]) {
    cfg_select! {
        target_vendor = "apple" => {
            unsafe extern "C" {
                fn sys_icache_invalidate(start: *const u8, length: usize);
            }
            // SAFETY: the range is mapped, and the call changes none of it.
            unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) };
        }
        windows => {
            #[link(name = "kernel32")]
            unsafe extern "system" {
                fn GetCurrentProcess() -> isize;
                fn FlushInstructionCache(process: isize, start: *const u8, length: usize) -> i32;
            }
            // SAFETY: the range is mapped in this process, and the call changes none of it.
            unsafe { FlushInstructionCache(GetCurrentProcess(), code.as_ptr(), code.len()) };
        }
        _ => {
            unsafe extern "C" {
                fn __clear_cache(start: *const u8, end: *const u8);
            }
            // SAFETY: the range is mapped, and the call changes none of it.
            unsafe { __clear_cache(code.as_ptr(), code.as_ptr_range().end) };
        }
    }
}

#[cfg(not(target_os = "macos"))]
mod pages {
    use super::{Fault, refused};

    pub type Executable = memmap2::Mmap;

    pub fn executable(bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<Executable, Fault> {
        let mut pages = memmap2::MmapMut::map_anon(bytes).map_err(|_| Fault::Memory { bytes })?;
        fill(&mut pages);
        pages.make_exec().map_err(refused)
    }
}

/// A hardened process may only execute what it has mapped with `MAP_JIT`.
#[cfg(target_os = "macos")]
mod pages {
    use std::io;

    use libc::{MAP_ANON, MAP_FAILED, MAP_JIT, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

    use super::{Fault, refused};

    pub struct Executable {
        start: *mut libc::c_void,
        bytes: usize,
    }

    // SAFETY: it owns its pages, and any thread may unmap them.
    unsafe impl Send for Executable {}
    // SAFETY: they are not written once it has been made.
    unsafe impl Sync for Executable {}

    pub fn executable(bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<Executable, Fault> {
        let (access, kind) = (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON | MAP_JIT);
        // SAFETY: the system chooses the address, so no memory in use is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        if start == MAP_FAILED {
            return Err(refused(io::Error::last_os_error()));
        }
        let pages = Executable { start, bytes };
        // On Apple's own processors, each thread sees such pages as either writable or executable.
        #[cfg(target_arch = "aarch64")]
        // SAFETY: this thread runs no generated code until it has switched back.
        unsafe {
            libc::pthread_jit_write_protect_np(0)
        };
        // SAFETY: these bytes are mapped, zeroed and writable, and nothing else refers to them.
        fill(unsafe { std::slice::from_raw_parts_mut(start.cast(), bytes) });
        #[cfg(target_arch = "aarch64")]
        // SAFETY: nothing writes to them from here on.
        unsafe {
            libc::pthread_jit_write_protect_np(1)
        };
        #[cfg(not(target_arch = "aarch64"))]
        // SAFETY: the range is this mapping, and nothing writes to it from here on.
        if unsafe { libc::mprotect(start, bytes, PROT_READ | PROT_EXEC) } != 0 {
            return Err(refused(io::Error::last_os_error()));
        }
        Ok(pages)
    }

    impl std::ops::Deref for Executable {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            // SAFETY: they stay mapped, readable and unchanged until this is dropped.
            unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes) }
        }
    }

    impl Drop for Executable {
        fn drop(&mut self) {
            // SAFETY: the range is this mapping, which nothing borrows any more.
            unsafe { libc::munmap(self.start, self.bytes) };
        }
    }
}
