//! A compiled model.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;
use tenon::embedding::Sessions;
use tenon::{Error, Outputs, Registry, Request, Signature};

use crate::background::wait_for;
use crate::call::Call;
use crate::errors::{ModelError, raised};
use crate::interrupt::{Cancel, stoppable};
use crate::model::Source;
use crate::options::Options;
use crate::session::Session;
use crate::{arrays, fork, ports};

#[pyclass(frozen, module = "tenon._native")]
pub struct Compiled {
    pub sessions: Sessions,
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

    pub fn check_device(&self) -> PyResult<()> {
        if self.is_on_gpu { fork::use_gpu() } else { Ok(()) }
    }

    fn require_only_tensors(&self, what: &str) -> PyResult<()> {
        let message =
            || format!("a model with strings, sequences, maps or optionals has no {what}");
        if self.has_only_tensors { Ok(()) } else { Err(ModelError::new_err(message())) }
    }

    pub fn serve<'py>(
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

    fn states(&self) -> Vec<ports::Port> {
        self.sessions.compiled.states().iter().map(ports::of_tensor).collect()
    }

    fn session(this: Bound<Self>) -> Session {
        let session = this.get().sessions.compiled.session();
        Session::new(this.unbind(), session)
    }
}
