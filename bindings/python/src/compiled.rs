//! A compiled model, and its runs.

use std::sync::{Mutex, TryLockError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList};
use tenon::embedding::Sessions;
use tenon::{Error, Outputs, Registry, Request};

use crate::arrays::{self, Tensor};
use crate::background::wait_for;
use crate::errors::{InputError, InternalError, RunError, raised};
use crate::interrupt::{Cancel, stoppable};
use crate::model::Source;
use crate::options::Options;
use crate::{fork, ports};

#[pyclass(frozen, module = "tenon._native")]
pub struct Compiled {
    sessions: Sessions,
    is_on_gpu: bool,
}

/// What Python gives a run.
struct Call<'a, 'py> {
    inputs: &'a Bound<'py, PyDict>,
    outputs: Option<Vec<PyBackedStr>>,
    seed: Option<u64>,
    cancel: Option<&'a Cancel>,
    /// Whether the results are wanted as a dictionary, and not as a list.
    by_name: bool,
}

impl Compiled {
    pub fn new(compiled: tenon::Compiled, options: &Options) -> Self {
        Self { sessions: Sessions::new(compiled), is_on_gpu: options.is_for_gpu }
    }

    fn check_device(&self) -> PyResult<()> {
        if self.is_on_gpu { fork::use_gpu() } else { Ok(()) }
    }

    fn serve<'py>(
        &self,
        Call { inputs, outputs, seed, cancel, by_name }: Call<'_, 'py>,
        mut run: impl FnMut(Request) -> Result<Outputs, Error> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.check_device()?;
        let (py, ports) = (inputs.py(), self.sessions.compiled.inputs());
        let tensor = |(name, value): (Bound<'py, PyAny>, Bound<'py, PyAny>)| {
            let unnamed =
                |_| InputError::new_err(format!("an input's name is a str, not {name:?}"));
            let name: PyBackedStr = name.extract().map_err(unnamed)?;
            let tensor = Tensor::new(&name, &value, || arrays::type_of(ports, &name))?;
            Ok((name, tensor))
        };
        // Converting may run Python code, during which the dictionary may change.
        let items: Vec<_> = inputs.iter().collect();
        let tensors = items.into_iter().map(tensor).collect::<PyResult<Vec<_>>>()?;
        let mut request = seed.into_iter().fold(Request::new(), Request::seed);
        for (name, tensor) in &tensors {
            request = request.input(name, tensor.view()?);
        }
        if let Some(names) = &outputs {
            request = request.outputs(names.iter().map(|name| &**name));
        }
        let results = stoppable(py, cancel, |switch| run(request.clone().cancel(switch)))?;
        let (list, dictionary) = (PyList::empty(py), by_name.then(|| PyDict::new(py)));
        results.hand_over(|name, result, is_sole| {
            let result =
                if is_sole { arrays::given_up(py, result) } else { arrays::to_numpy(py, &result) }?;
            match &dictionary {
                Some(dictionary) => dictionary.set_item(name, result),
                None => list.append(result),
            }
        })?;
        Ok(dictionary.map_or(list.into_any(), Bound::into_any))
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
        let compiled = &self.sessions.compiled;
        [compiled.inputs(), compiled.outputs()].map(ports::described)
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
