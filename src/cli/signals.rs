//! Keeps signals from cutting a write short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::TERM_SIGNALS;
use signal_hook::{flag, low_level};

/// Makes a write past the limit on file size fail, where it would end the process.
pub(super) fn survive_file_size_limit() {
    #[cfg(unix)]
    let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// Runs `write`. A signal to end the process takes effect after it, so that no draft is left behind.
pub(super) fn held_during<T>(write: impl FnOnce() -> T) -> T {
    let (is_over, caught) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    for &signal in TERM_SIGNALS {
        // Without the handlers, the destination is still never half-written.
        let _ = flag::register_usize(signal, caught.clone(), signal as usize)
            .and_then(|_| flag::register_conditional_default(signal, is_over.clone()));
    }
    let outcome = write();
    is_over.store(true, Ordering::SeqCst);
    if let signal @ 1.. = caught.load(Ordering::SeqCst) {
        let _ = low_level::emulate_default_handler(signal as i32);
    }
    outcome
}
