//! Stopping a run from another thread.

use crate::pointers::{create, free};
use crate::status::TenonStatus;

/// A switch that stops the runs that it is given to, in the middle of a kernel too.
pub struct TenonCancel(pub(crate) tenon_runtime::Cancel);

/// Makes a switch that is off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_cancel_new(out: *mut *mut TenonCancel) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { create(out, || Ok(TenonCancel(tenon_runtime::Cancel::new()))) }
}

/// Turns it on or off. A signal handler may call this.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_cancel_set(cancel: Option<&TenonCancel>, is_on: bool) {
    match cancel {
        Some(TenonCancel(switch)) if is_on => switch.cancel(),
        Some(TenonCancel(switch)) => switch.reset(),
        None => {}
    }
}

/// Frees a switch that no run is using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_cancel_free(cancel: *mut TenonCancel) {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { free(cancel) }
}
