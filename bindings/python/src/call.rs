//! One run, from Python's arguments to its results.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList};
use tenon::{Compiled, Error, Outputs, Port, Request, Signature};

use crate::arrays::{self, Tensor};
use crate::errors::InputError;
use crate::interrupt::{Cancel, stoppable};
use crate::values;

pub struct Call<'a, 'py> {
    pub inputs: &'a Bound<'py, PyDict>,
    pub outputs: Option<Vec<PyBackedStr>>,
    pub seed: Option<u64>,
    pub cancel: Option<&'a Cancel>,
    /// Whether the results are wanted as a dictionary, and not as a list.
    pub by_name: bool,
}

enum Results<'py> {
    ByName(Bound<'py, PyDict>),
    InOrder(Bound<'py, PyList>),
}

impl<'py> Results<'py> {
    fn add(&self, name: &str, result: Bound<'py, PyAny>) -> PyResult<()> {
        match self {
            Self::ByName(dictionary) => dictionary.set_item(name, result),
            Self::InOrder(list) => list.append(result),
        }
    }

    fn into_any(self) -> Bound<'py, PyAny> {
        match self {
            Self::ByName(dictionary) => dictionary.into_any(),
            Self::InOrder(list) => list.into_any(),
        }
    }
}

impl<'py> Call<'_, 'py> {
    /// They are taken at once, since converting one may run Python code that changes the dictionary.
    fn named_inputs(&self) -> PyResult<Vec<(PyBackedStr, Bound<'py, PyAny>)>> {
        let named = |(name, value): (Bound<'py, PyAny>, _)| match name.extract() {
            Ok(name) => Ok((name, value)),
            Err(_) => Err(InputError::new_err(format!("an input's name is a str, not {name:?}"))),
        };
        self.inputs.iter().map(named).collect()
    }

    fn no_results(&self) -> Results<'py> {
        let py = self.inputs.py();
        if self.by_name {
            Results::ByName(PyDict::new(py))
        } else {
            Results::InOrder(PyList::empty(py))
        }
    }

    /// Runs a model that has only tensors of numbers, which are borrowed.
    pub fn on_tensors(
        self,
        ports: &[Port],
        mut run: impl FnMut(Request) -> Result<Outputs, Error> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, named) = (self.inputs.py(), self.named_inputs()?);
        let tensors = named
            .iter()
            .map(|(name, value)| Tensor::new(name, value, || arrays::type_of(ports, name)));
        let tensors = tensors.collect::<PyResult<Vec<_>>>()?;
        let mut request = self.seed.into_iter().fold(Request::new(), Request::seed);
        for ((name, _), tensor) in named.iter().zip(&tensors) {
            request = request.input(name, tensor.view()?);
        }
        if let Some(names) = &self.outputs {
            request = request.outputs(names.iter().map(|name| &**name));
        }
        let outputs = stoppable(py, self.cancel, |switch| run(request.clone().cancel(switch)))?;
        let results = self.no_results();
        outputs.hand_over(|name, array, is_sole| {
            let array =
                if is_sole { arrays::given_up(py, array) } else { arrays::to_numpy(py, &array) };
            results.add(name, array?)
        })?;
        Ok(results.into_any())
    }

    /// Runs any model, on copies of its values.
    pub fn on_values(
        self,
        compiled: &Compiled,
        signature: &Signature,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, ports) = (self.inputs.py(), &signature.outputs);
        let inputs = values::inputs(&signature.inputs, &self.named_inputs()?)?;
        let position = |name: &PyBackedStr| {
            let found = ports.iter().position(|port| port.name == **name);
            found.ok_or_else(|| values::unknown("output", name, ports))
        };
        let chosen: Vec<usize> = match &self.outputs {
            Some(names) => names.iter().map(position).collect::<PyResult<_>>()?,
            None => (0..ports.len()).collect(),
        };
        let outputs =
            stoppable(py, self.cancel, |switch| compiled.run_values_cancellable(&inputs, switch))?;
        let results = self.no_results();
        for position in chosen {
            results.add(&ports[position].name, values::result(py, &outputs[position])?)?;
        }
        Ok(results.into_any())
    }
}
