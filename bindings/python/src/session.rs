//! One caller's runs, and the state between them.

use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::{self, Tensor};
use crate::call::Call;
use crate::compiled::Compiled;
use crate::errors::{InternalError, RunError, contained};
use crate::interrupt::Cancel;

#[pyclass(frozen, module = "tenon._native")]
pub struct Session {
    compiled: Py<Compiled>,
    session: Mutex<tenon::Session>,
}

impl Session {
    pub fn new(compiled: Py<Compiled>, session: tenon::Session) -> Self {
        Self { compiled, session: session.into() }
    }

    fn lock(&self) -> PyResult<MutexGuard<'_, tenon::Session>> {
        self.compiled.get().check_device()?;
        self.session.try_lock().map_err(|fault| match fault {
            TryLockError::WouldBlock => {
                RunError::new_err("the session is in use; give each thread one of its own")
            }
            TryLockError::Poisoned(_) => {
                InternalError::new_err("an internal error has left the session unusable")
            }
        })
    }

    fn work<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut tenon::Session) -> Result<T, tenon::Error> + Send,
    ) -> PyResult<T> {
        let session = &mut *self.lock()?;
        Ok(py.detach(|| contained(|| work(session)))?)
    }
}

#[pymethods]
impl Session {
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        outputs: Option<Vec<PyBackedStr>>,
        seed: Option<u64>,
        cancel: Option<&Cancel>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (call, session) =
            (Call { inputs, outputs, seed, cancel, by_name: true }, &mut *self.lock()?);
        self.compiled.get().serve(call, |request| session.run(request))
    }

    fn state<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let state = self.work(py, |session| session.state(name))?;
        state.map(|array| arrays::to_numpy(py, &array)).transpose()
    }

    fn set_state(&self, name: &str, value: &Bound<PyAny>) -> PyResult<()> {
        let expected = || arrays::type_of(&self.compiled.get().sessions.compiled.states(), name);
        let array = Tensor::new(name, value, expected)?.to_array()?;
        self.work(value.py(), |session| session.set_state(name, &array))
    }

    fn truncate(&self, py: Python, length: usize) -> PyResult<()> {
        self.work(py, |session| session.truncate(length))
    }

    fn reset(&self) -> PyResult<()> {
        self.lock()?.reset();
        Ok(())
    }

    fn copy(&self, py: Python) -> PyResult<Self> {
        Ok(Self::new(self.compiled.clone_ref(py), self.lock()?.clone()))
    }
}
