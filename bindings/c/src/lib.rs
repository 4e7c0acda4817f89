//! tenon's interface for C. `include/tenon.h` is generated from it, and starts with the rules that
//! every caller undertakes to keep.

#![allow(unsafe_code, reason = "every call takes pointers")]
#![allow(clippy::missing_safety_doc, reason = "the header's rules are the same for all")]

mod cancel;
mod engine;
mod model;
mod options;
mod pointers;
mod session;
mod status;
mod tensor;

use std::ffi::c_char;

/// The release, such as "0.2.0". The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Whether this library can compile, and not only run saved models.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_has_compiler() -> bool {
    cfg!(feature = "compiler")
}
