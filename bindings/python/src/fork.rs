//! What `os.fork` needs, whose child has none of its parent's threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::DeviceError;
use crate::{background, interrupt};

static HAS_USED_GPU: AtomicBool = AtomicBool::new(false);
static PARENT_HAS_USED_GPU: AtomicBool = AtomicBool::new(false);

/// Waits for the threads that load or compile, since they may hold locks that the child needs.
#[pyfunction]
pub fn before_fork(py: Python) {
    while background::is_busy() {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
}

#[pyfunction]
pub fn after_fork_in_child() {
    tenon::embedding::note_fork();
    interrupt::become_main_thread();
    PARENT_HAS_USED_GPU.store(HAS_USED_GPU.load(Relaxed), Relaxed);
}

/// Refuses a GPU whose driver has lost its threads, and would wait for them for ever.
pub fn use_gpu() -> PyResult<()> {
    if PARENT_HAS_USED_GPU.load(Relaxed) {
        return Err(DeviceError::new_err(
            "a GPU cannot be used after a fork from a process that has used one; start workers with \"spawn\"",
        ));
    }
    HAS_USED_GPU.store(true, Relaxed);
    Ok(())
}
