//! Errors and panics as status codes, with a message for each thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How a call ended. Later releases may add kinds of failure.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "each build of the library has most of them")]
pub enum TenonStatus {
    /// It succeeded.
    Ok = 0,
    /// An argument or an input is not one that the call or the model takes.
    Input = 1,
    /// The system would not read or write a file.
    File = 2,
    /// A model is malformed, is ill-typed, or uses what tenon does not support.
    Model = 3,
    /// A run failed, as when an index is out of range or memory is refused.
    Run = 4,
    /// The GPU that was asked for is not there, or cannot be used.
    Device = 5,
    /// A run was stopped by its `TenonCancel`.
    Cancelled = 6,
    /// This needs the compiler, and the library was built without it.
    NoCompiler = 7,
    /// A fault in tenon itself. The session that met it should be freed.
    Internal = 8,
}

pub struct Failure(pub TenonStatus, pub String);

pub type Outcome<T> = Result<T, Failure>;

pub fn bad_input(message: impl ToString) -> Failure {
    Failure(TenonStatus::Input, message.to_string())
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Text for C, which cannot hold a zero.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs the body of a call, which may panic.
pub fn reported(work: impl FnOnce() -> Outcome<()>) -> TenonStatus {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it has no message");
        Err(Failure(TenonStatus::Internal, format!("tenon has met a fault of its own: {text}")))
    });
    let Err(Failure(status, message)) = outcome else { return TenonStatus::Ok };
    // A thread that is ending has no place for a message.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// The message of the last call that failed on this thread, in UTF-8. It is valid until another does.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
