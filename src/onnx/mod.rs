//! Loads ONNX files as models.
//!
//! Most import at once. One in which an input decides an axis or a rank is *deferred*: it has inputs
//! but no body yet, and is imported when those inputs arrive.

mod cache;
mod folder;

use std::path::Path;
use std::sync::Arc;

pub(crate) use cache::DemandCache;
use folder::Folder;
use tenon_onnx::{Demand, ImportError, Input, Specialization};
use tenon_relay::{Builder, Dim, TensorType};
use tenon_te::{Array, Bindings, Var};

use crate::{Error, Model, Port, files};

/// A decoded file, and the folder that its external data is in.
#[derive(Debug)]
struct File {
    name: String,
    model: tenon_onnx::Model,
    folder: Folder,
}

/// An import in progress.
#[derive(Clone, Debug)]
pub(crate) struct Import {
    file: Arc<File>,
    given: Specialization,
    /// The inputs that have become constants.
    weights: Vec<(String, Array)>,
}

/// An import that waits for some of the model's inputs.
#[derive(Debug)]
pub(crate) struct Deferred {
    import: Import,
    demand: Demand,
}

/// Why an ONNX file could not be imported.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct OnnxError {
    file: String,
    cause: Box<ImportError>,
}

fn in_file(file: &str, cause: ImportError) -> Error {
    OnnxError { file: file.to_owned(), cause: Box::new(cause) }.into()
}

/// Whether a path names an ONNX file.
pub(crate) fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

pub(crate) fn load(path: &Path) -> Result<Model, Error> {
    let name = path.display().to_string();
    let model =
        tenon_onnx::Model::decode(files::map(path)?).map_err(|cause| in_file(&name, cause))?;
    let file = Arc::new(File { name, model, folder: Folder::of(path) });
    Import { file, given: Specialization::default(), weights: Vec::new() }.run()
}

impl Import {
    fn run(self) -> Result<Model, Error> {
        let File { name, model, folder } = &*self.file;
        let metadata = model.metadata();
        let imported = match model.import(&self.given, folder) {
            Ok(module) => Model::from(module).with_weights(&self.weights)?,
            Err(ImportError::Demand(demand)) => {
                let interface = self.interface();
                Model { deferred: Some(Arc::new(Deferred { import: self, demand })), ..interface }
            }
            Err(cause) => return Err(in_file(name, cause)),
        };
        Ok(Model { metadata, ..imported })
    }

    /// The inputs that are not weights.
    fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.file
            .model
            .inputs()
            .iter()
            .filter(|input| self.weights.iter().all(|(name, _)| *name != input.name))
    }

    /// A model with the inputs and no result. An input whose rank is open appears as a vector.
    fn interface(&self) -> Model {
        let mut builder = Builder::new();
        let mut parameter = |input: &Input| {
            let shape = self.given.shape_of(input).unwrap_or_else(|| vec![Dim::from(Var::fresh())]);
            builder.variable(&input.name, TensorType::new(shape, input.dtype))
        };
        let parameters: Vec<_> = self.inputs().map(&mut parameter).collect();
        let nothing = builder.tuple(&[]);
        builder.finish(&parameters, nothing).into()
    }

    /// Checks an input against its declaration, and gives values to the dimensions that it determines.
    fn accept(&self, input: &Input, array: &Array, bindings: &mut Bindings) -> Result<(), Error> {
        let shape = self.given.shape_of(input).unwrap_or_else(|| TensorType::of(array).shape);
        Port { name: input.name.clone(), ty: TensorType::new(shape, input.dtype) }
            .accept(array, bindings)
    }
}

impl Deferred {
    /// The error for an operation that needs the model's body.
    pub(crate) fn error(&self) -> Error {
        in_file(&self.import.file.name, ImportError::Demand(self.demand.clone()))
    }

    /// What is needed of `inputs`, which are in the model's order. It is an error if one is absent.
    fn answers(&self, inputs: &[Option<&Array>]) -> Result<Specialization, Error> {
        let (mut given, mut bindings) = (self.import.given.clone(), Bindings::new());
        for (input, array) in self.import.inputs().zip(inputs) {
            let (wants_value, wants_shape) = (
                self.demand.values.contains(&input.name),
                self.demand.shapes.contains(&input.name),
            );
            let Some(&array) = array.as_ref() else {
                if wants_value || wants_shape { return Err(self.error()) } else { continue }
            };
            self.import.accept(input, array, &mut bindings)?;
            given.values.extend(wants_value.then(|| (input.name.clone(), array.clone())));
            given.shapes.extend(wants_shape.then(|| (input.name.clone(), array.shape().to_vec())));
        }
        for name in &self.demand.dimensions {
            given
                .dimensions
                .insert(name.clone(), bindings.get(&Var::named(name)).ok_or_else(|| self.error())?);
        }
        if given == self.import.given { Err(self.error()) } else { Ok(given) }
    }

    fn resume(&self, given: Specialization) -> Result<Model, Error> {
        Import { given, ..self.import.clone() }.run()
    }

    pub(crate) fn with_dimension(&self, name: &str, value: i64) -> Result<Model, Error> {
        let mut given = self.import.given.clone();
        given.dimensions.insert(name.to_owned(), value);
        self.resume(given)
    }

    /// The model with these inputs as constants, or nothing if it has none of them.
    pub(crate) fn with_weights(&self, weights: &[(String, Array)]) -> Result<Option<Model>, Error> {
        let (mut import, mut bindings) = (self.import.clone(), Bindings::new());
        for input in self.import.inputs() {
            if let Some((name, array)) = weights.iter().find(|(name, _)| *name == input.name) {
                self.import.accept(input, array, &mut bindings)?;
                import.given.values.insert(name.clone(), array.clone());
                import.weights.push((name.clone(), array.clone()));
            }
        }
        (import.weights.len() > self.import.weights.len()).then(|| import.run()).transpose()
    }
}

impl Model {
    /// The model with a body for just these inputs, if it is deferred. Only those that it waits for
    /// need be present, and it is right only while they keep their values.
    pub(crate) fn resolved_for(mut self, inputs: &[Option<Array>]) -> Result<Self, Error> {
        let inputs: Vec<_> = inputs.iter().map(Option::as_ref).collect();
        while let Some(deferred) = self.deferred {
            self = deferred.resume(deferred.answers(&inputs)?)?;
        }
        Ok(self)
    }
}
