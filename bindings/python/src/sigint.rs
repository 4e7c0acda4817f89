//! A handler of SIGINT that stops the main thread's run, and then calls Python's.
//!
//! Python's own only notes the signal for later, and a second thread to watch for that would cost a
//! short run more than its arithmetic.

use std::sync::OnceLock;

use tenon::Cancel;

static SWITCH: OnceLock<Cancel> = OnceLock::new();

/// The switch that SIGINT turns on from now. It is off.
pub fn switch() -> &'static Cancel {
    let switch = SWITCH.get_or_init(Cancel::new);
    switch.reset();
    #[cfg(unix)]
    handler::install();
    switch
}

/// Turns it on.
pub fn stop_run() {
    SWITCH.get().into_iter().for_each(Cancel::cancel);
}

#[cfg(unix)]
mod handler {
    use std::ffi::c_int;
    use std::ptr;
    use std::sync::OnceLock;

    type Handler = extern "C" fn(c_int);

    static PYTHONS: OnceLock<Handler> = OnceLock::new();

    extern "C" fn handle(signal: c_int) {
        // Python's comes first, so that a run that has stopped finds the signal noted.
        if let Some(pythons) = PYTHONS.get() {
            pythons(signal);
        }
        super::stop_run();
    }

    /// Is called for every run, because `signal.signal` puts Python's handler back.
    pub fn install() {
        // SAFETY: zeros are a valid `sigaction`, and without a new one the call only fills the old.
        let mut action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGINT, ptr::null(), &mut action);
            action
        };
        let (current, own) = (action.sa_sigaction, handle as Handler as usize);
        let is_plain = action.sa_flags & libc::SA_SIGINFO == 0;
        if !is_plain || [libc::SIG_DFL, libc::SIG_IGN, own].contains(&current) {
            return;
        }
        // SAFETY: without `SA_SIGINFO`, what is neither of the two constants is such a function.
        let first =
            PYTHONS.get_or_init(|| unsafe { std::mem::transmute::<usize, Handler>(current) });
        // Any other may be calling this one, which must then not call it.
        if *first as usize == current {
            action.sa_sigaction = own;
            // SAFETY: `handle` only uses atomics, and calls what was the handler.
            unsafe { libc::sigaction(libc::SIGINT, &action, ptr::null_mut()) };
        }
    }
}
