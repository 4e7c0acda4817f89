//! Work that cannot be cancelled, such as compiling. Ctrl-C leaves it to finish on a thread of its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::{Failure, contained};
use crate::interrupt::is_main_thread;

/// How long Ctrl-C may go unnoticed.
const POLL: Duration = Duration::from_millis(20);
/// What the main thread usually has.
const STACK_BYTES: usize = 8 << 20;

static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// Whether some thread is at such work.
pub fn is_busy() -> bool {
    UNDER_WAY.load(Ordering::SeqCst) > 0
}

/// Does `work` without the GIL.
pub fn wait_for<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> Result<T, tenon::Error> + Send + 'static,
) -> PyResult<T> {
    let hears_signals = is_main_thread(py)?;
    UNDER_WAY.fetch_add(1, Ordering::SeqCst);
    let work = move || {
        let outcome = contained(work);
        UNDER_WAY.fetch_sub(1, Ordering::SeqCst);
        outcome
    };
    let ((give, given), (answer, mut answers)) = (mpsc::channel(), mpsc::channel());
    if hears_signals {
        let serve = move || given.iter().take(1).try_for_each(|work| answer.send(call(work)));
        // If the system refuses a thread, the work comes back below.
        let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(serve);
    } else {
        drop(given);
    }
    if let Err(mpsc::SendError(work)) = give.send(work) {
        return Ok(py.detach(work)?);
    }
    loop {
        let answers = &mut answers;
        match py.detach(move || answers.recv_timeout(POLL)) {
            Ok(outcome) => return Ok(outcome?),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(gone) => return Err(Failure::Panic(gone.to_string()).into()),
        }
    }
}

fn call<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    work()
}
