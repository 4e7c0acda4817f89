//! A compiled model, and its runs.

use std::sync::{Mutex, TryLockError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;
use tenon::embedding::Sessions;
use tenon::{Error, Outputs, Registry, Request, Signature};

use crate::background::wait_for;
use crate::call::Call;
use crate::errors::{InternalError, ModelError, RunError, raised};
use crate::interrupt::{Cancel, stoppable};
use crate::model::Source;
use crate::options::Options;
use crate::{arrays, fork, ports};

#[pyclass(frozen, module = "tenon._native")]
pub struct Compiled {
    sessions: Sessions,
    signature: Signature,
    has_only_tensors: bool,
    is_on_gpu: bool,
}

impl Compiled {
    pub fn new(compiled: tenon::Compiled, options: &Options) -> Self {
        let (signature, has_only_tensors) = (compiled.signature(), compiled.has_only_tensors());
        let is_on_gpu = options.is_for_gpu;
        Self { sessions: Sessions::new(compiled), signature, has_only_tensors, is_on_gpu }
    }

    fn check_device(&self) -> PyResult<()> {
        if self.is_on_gpu { fork::use_gpu() } else { Ok(()) }
    }

    fn require_only_tensors(&self, what: &str) -> PyResult<()> {
        let message =
            || format!("a model with strings, sequences, maps or optionals has no {what}");
        if self.has_only_tensors { Ok(()) } else { Err(ModelError::new_err(message())) }
    }

    fn serve<'py>(
        &self,
        call: Call<'_, 'py>,
        run: impl FnMut(Request) -> Result<Outputs, Error> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.check_device()?;
        let compiled = &self.sessions.compiled;
        if self.has_only_tensors {
            return call.on_tensors(compiled.inputs(), run);
        }
        call.seed.map_or(Ok(()), |_| self.require_only_tensors("seed for one run"))?;
        call.on_values(compiled, &self.signature)
    }
}

#[pymethods]
impl Compiled {
    #[staticmethod]
    fn load_saved(py: Python, source: Source, options: &Options) -> PyResult<Self> {
        let usable = options.usable()?;
        // SAFETY: `tenon.load_saved` tells its caller that it runs the file's code.
        #[allow(unsafe_code)]
        let load = move || unsafe {
            match source {
                Source::Path(path) => tenon::Compiled::load(path, &usable),
                Source::Contents(own) => {
                    tenon::Compiled::from_saved(own, &usable, &Registry::new())
                }
            }
        };
        Ok(Self::new(wait_for(py, load)?, options))
    }

    fn ports(&self) -> [Vec<ports::Port>; 2] {
        ports::described(&self.signature)
    }

    fn why_compiled_on_load(&self) -> Option<&str> {
        self.sessions.compiled.why_compiled_on_load()
    }

    fn compilations(&self, py: Python) -> usize {
        py.detach(|| self.sessions.compiled.compilations())
    }

    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        outputs: Option<Vec<PyBackedStr>>,
        seed: Option<u64>,
        cancel: Option<&Cancel>,
        by_name: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let call = Call { inputs, outputs, seed, cancel, by_name };
        self.serve(call, |request| self.sessions.run(request))
    }

    fn profile(&self, inputs: &Bound<PyDict>, runs: usize) -> PyResult<String> {
        self.check_device()?;
        self.require_only_tensors("profile")?;
        let compiled = &self.sessions.compiled;
        let named = arrays::copied(inputs, compiled.inputs())?;
        let ordered = tenon::embedding::in_order(compiled, named).map_err(raised)?;
        stoppable(inputs.py(), None, |switch| {
            tenon::cli::profile_as_json(compiled, &ordered, runs, switch)
        })
    }

    fn session(this: Bound<Self>) -> Session {
        let session = Mutex::new(this.get().sessions.compiled.session());
        Session { compiled: this.unbind(), session }
    }
}

#[pyclass(frozen, module = "tenon._native")]
pub struct Session {
    compiled: Py<Compiled>,
    session: Mutex<tenon::Session>,
}

impl Session {
    fn with<T>(&self, work: impl FnOnce(&mut tenon::Session) -> PyResult<T>) -> PyResult<T> {
        match self.session.try_lock() {
            Ok(mut session) => work(&mut session),
            Err(TryLockError::WouldBlock) => {
                Err(RunError::new_err("the session is in a run; give each thread one of its own"))
            }
            Err(TryLockError::Poisoned(_)) => {
                Err(InternalError::new_err("an internal error has left the session unusable"))
            }
        }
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
        let call = Call { inputs, outputs, seed, cancel, by_name: true };
        self.with(|session| self.compiled.get().serve(call, |request| session.run(request)))
    }
}
