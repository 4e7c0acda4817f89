//! From the caller's pointers to Rust's values.
//!
//! Each function is sound if its pointer is null or keeps to the rules at the start of the header.

use std::ffi::{CStr, c_char};
use std::path::Path;

use crate::status::{Failure, Outcome, TenonStatus, bad_input, reported};

pub fn null(what: &str) -> Failure {
    bad_input(format!("{what} is NULL"))
}

unsafe fn string<'a>(pointer: *const c_char, what: &str) -> Outcome<&'a CStr> {
    // SAFETY: a string ends in a zero, and is valid during the call.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }).ok_or_else(|| null(what))
}

pub unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Outcome<&'a str> {
    // SAFETY: the caller undertakes the same.
    unsafe { string(pointer, what) }?
        .to_str()
        .map_err(|_| bad_input(format!("{what} is not UTF-8")))
}

pub unsafe fn path<'a>(pointer: *const c_char, what: &str) -> Outcome<&'a Path> {
    #[cfg(unix)]
    {
        use std::os::unix::ffi::OsStrExt;
        // SAFETY: the caller undertakes the same.
        Ok(Path::new(std::ffi::OsStr::from_bytes(unsafe { string(pointer, what) }?.to_bytes())))
    }
    #[cfg(not(unix))]
    {
        // SAFETY: the caller undertakes the same.
        unsafe { text(pointer, what) }.map(Path::new)
    }
}

/// The pointer may be null if there are no items.
pub unsafe fn items<'a, T>(pointer: *const T, count: usize, what: &str) -> Outcome<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(what)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(bad_input(format!("{what} cannot be {count} long")))
        }
        // SAFETY: it points to so many items, which are valid during the call.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// Writes what `make` gives to `*out`.
pub unsafe fn fill<T>(out: *mut T, make: impl FnOnce() -> Outcome<T>) -> TenonStatus {
    reported(|| {
        if out.is_null() {
            return Err(null("out"));
        }
        let value = make()?;
        // SAFETY: it points to room for one.
        unsafe { out.write(value) };
        Ok(())
    })
}

/// Writes a new handle to `*out`, or else null.
pub unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Outcome<T>) -> TenonStatus {
    // SAFETY: the caller undertakes the same.
    unsafe {
        fill(out, || Ok(std::ptr::null_mut()));
        fill(out, || Ok(Box::into_raw(Box::new(make()?))))
    }
}

pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: `create` made it, and it is not used again.
        drop(unsafe { Box::from_raw(handle) });
    }
}
