//! A program that has been read and checked.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use tenon::embedding::{self, Bytes};
use tenon::{Error, Export};

use crate::background::wait_for;
use crate::compiled::Compiled;
use crate::declared::Declared;
use crate::errors::{InternalError, ModelError};
use crate::options::Options;
use crate::{arrays, ports};

const OPENER_OF_SAVED: &str = "tenon.load_saved";

/// The contents of a file, or its path.
#[derive(FromPyObject)]
pub enum Source {
    Contents(PyBackedBytes),
    Path(PathBuf),
}

/// It is empty once `give_up` has taken the model.
#[pyclass(frozen, module = "tenon._native")]
pub struct Model(Mutex<Option<tenon::Model>>);

impl From<tenon::Model> for Model {
    fn from(model: tenon::Model) -> Self {
        Self(Mutex::new(Some(model)))
    }
}

fn taken() -> PyErr {
    InternalError::new_err("the model has been given up for its compiled form")
}

/// An ONNX model of any name, with the contents of its file.
fn read_onnx(source: Source) -> Result<(tenon::Model, Bytes), Error> {
    let (path, contents) = match source {
        Source::Contents(contents) => (None, Bytes::from_owner(contents)),
        Source::Path(path) => (Some(path.clone()), embedding::read(&path)?),
    };
    let name = path.as_deref().unwrap_or(Path::new("<bytes>"));
    embedding::refuse_saved(name, &contents, OPENER_OF_SAVED)?;
    let model = match &path {
        Some(path) => embedding::onnx_at(path, contents.clone()),
        None => tenon::Model::from_onnx(contents.clone()),
    };
    Ok((model?, contents))
}

impl Model {
    fn place(&self) -> MutexGuard<'_, Option<tenon::Model>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self) -> PyResult<tenon::Model> {
        self.place().clone().ok_or_else(taken)
    }

    fn work<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(tenon::Model) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let model = self.get()?;
        wait_for(py, || work(model))
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python, source: Source) -> PyResult<Self> {
        let load = || match source {
            Source::Path(path) => {
                embedding::refuse_saved(&path, &[], OPENER_OF_SAVED)?;
                tenon::Model::load(path)
            }
            contents => Ok(read_onnx(contents)?.0),
        };
        wait_for(py, load).map(Self::from)
    }

    #[staticmethod]
    fn load_onnx(py: Python, source: Source) -> PyResult<(Self, Declared)> {
        let load = || read_onnx(source).map(|(model, contents)| (model, Declared::read(&contents)));
        let (model, declared) = wait_for(py, load)?;
        Ok((model.into(), declared.map_err(|fault| ModelError::new_err(fault.to_string()))?))
    }

    #[staticmethod]
    fn parse(py: Python, text: String) -> PyResult<Self> {
        wait_for(py, move || tenon::Model::parse(&text)).map(Self::from)
    }

    #[staticmethod]
    fn decode(py: Python, bytes: PyBackedBytes) -> PyResult<Self> {
        wait_for(py, || embedding::decode(&Bytes::from_owner(bytes))).map(Self::from)
    }

    fn encode<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.work(py, |model| Ok(embedding::encode(&model).concat()))?))
    }

    fn ports(&self) -> PyResult<[Vec<ports::Port>; 2]> {
        Ok(ports::described(&self.get()?.signature()))
    }

    fn dimensions(&self) -> PyResult<Vec<String>> {
        Ok(self.get()?.dimensions())
    }

    fn metadata(&self) -> PyResult<Vec<(String, String)>> {
        Ok(self.get()?.metadata().to_vec())
    }

    fn text(&self, py: Python) -> PyResult<String> {
        if !self.get()?.has_only_tensors() {
            return Err(ModelError::new_err(
                "Relay text has no strings, sequences, maps or optionals",
            ));
        }
        self.work(py, |model| Ok(model.to_text()))
    }

    fn with_dimension(&self, py: Python, name: String, value: usize) -> PyResult<Self> {
        self.work(py, move |model| model.with_dimension(&name, value)).map(Self::from)
    }

    fn with_weights(&self, py: Python, weights: &Bound<PyDict>) -> PyResult<Self> {
        let weights = arrays::copied(weights, &self.get()?.inputs())?;
        self.work(py, move |model| model.with_weights(&weights)).map(Self::from)
    }

    fn with_weights_from(&self, py: Python, path: PathBuf) -> PyResult<Self> {
        self.work(py, |model| model.with_weights_from(path)).map(Self::from)
    }

    fn with_last(&self, py: Python, output: String, axis: i64) -> PyResult<Self> {
        self.work(py, move |model| model.with_last(&output, axis)).map(Self::from)
    }

    fn gradient(&self, py: Python, names: Vec<String>) -> PyResult<Self> {
        self.work(py, move |model| model.gradient(&names)).map(Self::from)
    }

    fn export(
        &self,
        py: Python,
        path: PathBuf,
        opset: Option<i64>,
        inputs: &Bound<PyDict>,
    ) -> PyResult<()> {
        let export = opset.into_iter().fold(Export::new(), Export::opset);
        let inputs = arrays::copied(inputs, &self.get()?.inputs())?.into_iter();
        let export = inputs.fold(export, |export, (name, value)| export.input(&name, value));
        self.work(py, move |model| model.export_onnx(path, &export))
    }

    fn save(&self, py: Python, path: PathBuf, options: &Options) -> PyResult<()> {
        let options = options.usable()?;
        self.work(py, move |model| model.save(path, &options))
    }

    fn compile(&self, py: Python, options: &Options) -> PyResult<Compiled> {
        Self::from(self.get()?).give_up(py, options)
    }

    /// As `compile`, but the weights are freed as they are packed.
    fn give_up(&self, py: Python, options: &Options) -> PyResult<Compiled> {
        let (usable, model) = (options.usable()?, self.place().take().ok_or_else(taken)?);
        Ok(Compiled::new(wait_for(py, move || model.into_compiled(&usable))?, options))
    }
}
