//! Runs that Ctrl-C or a `Cancel` stops.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;

use crate::errors::contained;
use crate::sigint;

thread_local! {
    static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Whether this is the one thread on which Python handles signals.
pub fn is_main_thread(py: Python) -> PyResult<bool> {
    if let Some(known) = IS_MAIN.get() {
        return Ok(known);
    }
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    let is_main = main.eq(threading.call_method0("get_ident")?)?;
    IS_MAIN.set(Some(is_main));
    Ok(is_main)
}

/// The thread that has forked is the main one of the child.
pub fn become_main_thread() {
    IS_MAIN.set(Some(true));
}

#[pyclass(frozen, subclass, module = "tenon._native")]
#[derive(Default)]
pub struct Cancel {
    switch: tenon::Cancel,
    /// Whether the main thread's run was given it. That one reads the switch of [`sigint`].
    has_main_run: AtomicBool,
}

#[pymethods]
impl Cancel {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn cancel(&self) {
        self.switch.cancel();
        if self.has_main_run.load(Ordering::Relaxed) {
            sigint::stop_run();
        }
    }

    fn reset(&self) {
        self.switch.reset();
    }

    fn is_on(&self) -> bool {
        self.switch.is_on()
    }
}

/// Does `run` without the GIL. It starts again if a signal has stopped it whose handler raises nothing.
pub fn stoppable<T: Send>(
    py: Python,
    cancel: Option<&Cancel>,
    mut run: impl FnMut(&tenon::Cancel) -> Result<T, tenon::Error> + Send,
) -> PyResult<T> {
    if !is_main_thread(py)? {
        let switch = cancel.map(|own| own.switch.clone()).unwrap_or_default();
        return Ok(py.detach(|| contained(|| run(&switch)))?);
    }
    let is_cancelled = || cancel.is_some_and(Cancel::is_on);
    let mark = |is| cancel.iter().for_each(|own| own.has_main_run.store(is, Ordering::Relaxed));
    loop {
        let switch = sigint::switch();
        py.check_signals()?;
        if is_cancelled() {
            switch.cancel();
        }
        mark(true);
        let outcome = py.detach(|| contained(|| run(switch)));
        mark(false);
        match outcome {
            Err(failure) if failure.is_cancelled() && !is_cancelled() => py.check_signals()?,
            outcome => return Ok(outcome?),
        }
    }
}
