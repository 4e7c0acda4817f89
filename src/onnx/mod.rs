//! Loads ONNX files as models.
//!
//! Most import at once. One in which an input decides an axis or a rank is *deferred*: it has inputs
//! but no body yet, and is imported when those inputs arrive. A body that takes two dimensions to be
//! equal is imported again, in the same way, for inputs in which they are not. So is one whose file
//! gives two axes one name.

mod folder;
mod stored;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use folder::Folder;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
pub(crate) use stored::StoredImport;
use tenon_onnx::proto::ModelProto;
use tenon_onnx::{Assembly, Demand, ImportError, Imported, Input, Specialization};
use tenon_relay::{Builder, Dim, Registry, TensorType};
use tenon_te::{Array, Bindings, Var};

use crate::boundary::Boundary;
use crate::deferred::Deferred;
use crate::error::in_file;
use crate::files::{self, Access};
use crate::{Error, Model, Port, Signature, ValuePort, ValueType, View};

/// A decoded file, and the folder that its external data is in.
#[derive(Debug)]
struct File {
    name: String,
    /// None if the model was made in memory.
    bytes: Option<Bytes>,
    model: tenon_onnx::Model,
    folder: Folder,
}

/// An import in progress.
#[derive(Clone, Debug)]
pub(crate) struct Import {
    file: Arc<File>,
    given: Specialization,
    /// The tensors that the file takes, for what is given.
    tensors: Vec<Input>,
    /// The inputs that have become constants.
    weights: Vec<(String, Array)>,
    /// What the user has done to the model, for a saved model to repeat.
    edits: Vec<Edit>,
}

#[derive(Clone, Debug)]
enum Edit {
    Dimension(String, i64),
    Weights(Vec<(String, Array)>),
    Last(String, i64),
}

/// An import that may have to be repeated, once the model's inputs are known or for other weights.
#[derive(Debug)]
pub(crate) struct Repeatable {
    import: Import,
    reason: Reason,
    /// The extents of each input, unless its rank is open.
    shapes: Vec<Option<Vec<Dim>>>,
    pub boundary: Option<Arc<Boundary>>,
}

#[derive(Debug)]
enum Reason {
    /// The model has no body until this is known.
    Waits(Demand),
    /// The model's body is right only while each of these pairs is equal.
    Assumes(Vec<[Dim; 2]>),
}

/// Whether a path names an ONNX file.
pub(crate) fn is_onnx(path: &Path) -> bool {
    files::has_extension(path, "onnx")
}

pub(crate) fn load(path: &Path, registry: &Registry, access: Access) -> Result<Model, Error> {
    from_contents(path, files::contents(path, access)?, registry, access)
}

/// As [`load`], for a file that has been read.
pub(crate) fn from_contents(
    path: &Path,
    bytes: Bytes,
    registry: &Registry,
    access: Access,
) -> Result<Model, Error> {
    let read_folder = |model: &tenon_onnx::Model| Folder::read(path, model.external_data(), access);
    decode(path.display().to_string(), bytes, read_folder, registry)
}

fn decode(
    name: String,
    bytes: Bytes,
    read_folder: impl FnOnce(&tenon_onnx::Model) -> Folder,
    registry: &Registry,
) -> Result<Model, Error> {
    let model = tenon_onnx::Model::decode(bytes.clone(), registry)
        .map_err(|cause| in_file(&name, cause))?;
    File { name, bytes: Some(bytes), folder: read_folder(&model), model }.import()
}

/// Imports what another format has been translated to.
pub(crate) fn translated(name: String, proto: ModelProto) -> Result<Model, Error> {
    let model =
        tenon_onnx::Model::new(proto, &Registry::new()).map_err(|cause| in_file(&name, cause))?;
    File { name, bytes: None, folder: Folder::default(), model }.import()
}

impl File {
    fn import(self) -> Result<Model, Error> {
        let (file, given) = (Arc::new(self), Specialization::default());
        Import { file, given, tensors: Vec::new(), weights: Vec::new(), edits: Vec::new() }.run()
    }
}

impl Import {
    fn run(mut self) -> Result<Model, Error> {
        let File { name, model, folder, .. } = &*self.file;
        let metadata = model.metadata();
        self.tensors = model.inputs(&self.given).map_err(|cause| in_file(name, cause))?;
        let (imported, reason, boundary) = match model.import(&self.given, folder) {
            Ok(Imported { module, outputs, assumed_equal, .. }) => {
                let boundary = Some(self.boundary(Some(outputs))).filter(|own| !own.is_plain());
                let may_repeat = !assumed_equal.is_empty()
                    || model.shares_dimensions()
                    || !model.defaults().is_empty()
                    || boundary.is_some();
                let reason = may_repeat.then_some(Reason::Assumes(assumed_equal));
                let mut model = Model::from(module).with_weights(&self.weights)?;
                for edit in &self.edits {
                    if let Edit::Last(output, axis) = edit {
                        model = model.last_of(output, *axis)?;
                    }
                }
                (model, reason, boundary)
            }
            Err(ImportError::Demand(demand)) => {
                (self.interface(), Some(Reason::Waits(demand)), Some(self.boundary(None)))
            }
            Err(cause) => return Err(in_file(name, cause)),
        };
        let deferred = reason.map(|reason| {
            let shapes = self.inputs().map(|input| self.given.shape_of(input)).collect();
            let boundary = boundary.map(Arc::new);
            Arc::new(Deferred::Onnx(Repeatable { import: self, reason, shapes, boundary }))
        });
        Ok(Model { metadata, deferred, ..imported })
    }

    fn is_weight(&self, name: &str) -> bool {
        self.weights.iter().any(|(own, _)| own == name)
    }

    fn boundary(&self, assemblies: Option<Vec<Assembly>>) -> Boundary {
        let [inputs, outputs] = self.file.model.declared();
        let port =
            |(name, ty): &(String, ValueType)| ValuePort { name: name.clone(), ty: ty.clone() };
        let declared = Signature {
            inputs: inputs.iter().filter(|(name, _)| !self.is_weight(name)).map(port).collect(),
            outputs: outputs.iter().map(port).collect(),
        };
        let is_weight = inputs.iter().map(|(name, _)| self.is_weight(name)).collect();
        Boundary { declared, assemblies, strings: self.file.model.strings().cloned(), is_weight }
    }

    /// The inputs that are not weights.
    fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.tensors.iter().filter(|input| !self.is_weight(&input.name))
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
    fn accept(&self, input: &Input, array: &View, bindings: &mut Bindings) -> Result<(), Error> {
        let actual = || array.shape().iter().map(|&extent| extent.into()).collect();
        let shape = self.given.shape_of(input).unwrap_or_else(actual);
        Port { name: input.name.clone(), ty: TensorType::new(shape, input.dtype) }
            .accept(array.clone(), bindings)
    }
}

impl Repeatable {
    pub(crate) fn given(&self) -> &Specialization {
        &self.import.given
    }

    /// Whether the model's body is seen at a glance to serve inputs of these shapes. This is all that
    /// most runs pay for the chance of another import.
    pub(crate) fn plainly_serves(&self, inputs: &[View]) -> bool {
        let Reason::Assumes(pairs) = &self.reason else { return false };
        let mut lengths = SmallVec::<[(&Var, i64); 8]>::new();
        for (shape, input) in self.shapes.iter().zip(inputs) {
            let Some(shape) = shape.as_ref().filter(|own| own.len() == input.shape().len()) else {
                return false;
            };
            for (symbol, &length) in shape.iter().map(Dim::as_var).zip(input.shape()) {
                let Some(symbol) = symbol else { continue };
                match lengths.iter().find(|(own, _)| *own == symbol) {
                    Some(&(_, earlier)) if earlier != length as i64 => return false,
                    Some(_) => {}
                    None => lengths.push((symbol, length as i64)),
                }
            }
        }
        let length =
            |symbol: &Var| lengths.iter().find(|(own, _)| *own == symbol).map(|&(_, own)| own);
        pairs
            .iter()
            .all(|[a, b]| a.eval_with(&length).is_some_and(|own| b.eval_with(&length) == Some(own)))
    }

    /// What to import the model with for `inputs`, which are in its order, unless its body serves
    /// them already. It is an error if one that it waits for is absent.
    pub(crate) fn answers(&self, inputs: &[Option<View>]) -> Result<Option<Specialization>, Error> {
        let (mut given, mut bindings) = (self.import.given.clone(), Bindings::new());
        let present = || {
            self.import
                .inputs()
                .zip(inputs)
                .filter_map(|(input, array)| Some((input, array.as_ref()?)))
        };
        if given.separate_conflicts(present().map(|(input, array)| (input, array.shape()))) {
            return Ok(Some(given));
        }
        present().try_for_each(|(input, array)| self.import.accept(input, array, &mut bindings))?;
        let named = |symbol: Var| Some((symbol.name().to_owned(), bindings.get(&symbol)?));
        match &self.reason {
            Reason::Waits(demand) => {
                for (Input { name, .. }, array) in present() {
                    demand.values.get(name).map_or(Ok(()), |_| array.fetch())?;
                    given.values.extend(
                        demand
                            .values
                            .get(name)
                            .map(|name| (name.clone(), array.clone().into_array())),
                    );
                    given.shapes.extend(
                        demand.shapes.get(name).map(|name| (name.clone(), array.shape().to_vec())),
                    );
                }
                given.dimensions.extend(
                    demand.dimensions.iter().map(|name| Var::named(name)).filter_map(named),
                );
                if given == self.import.given {
                    return Err(in_file(
                        &self.import.file.name,
                        ImportError::Demand(demand.clone()),
                    ));
                }
                Ok(Some(given))
            }
            Reason::Assumes(pairs) => {
                let broken =
                    || pairs.iter().filter(|[a, b]| a.eval(&bindings) != b.eval(&bindings));
                let Some(sides) = broken().next() else { return Ok(None) };
                // Fixing only the side that broadcasts leaves the other free to vary.
                let unit = sides
                    .iter()
                    .find(|side| side.as_const().is_none() && side.eval(&bindings) == Some(1));
                // A 0 changes what a reshape means, so the other pairs may be false because of it.
                let empty = broken().flatten().filter(|side| side.eval(&bindings) == Some(0));
                let fixed = unit.map_or(&sides[..], std::slice::from_ref).iter().chain(empty);
                given.dimensions.extend(fixed.flat_map(Dim::vars).filter_map(named));
                Ok((given != self.import.given).then_some(given))
            }
        }
    }

    /// Whether the model has no body yet.
    pub(crate) fn waits(&self) -> bool {
        matches!(self.reason, Reason::Waits(_))
    }

    /// Whether some inputs need another import.
    pub(crate) fn depends_on_inputs(&self) -> bool {
        self.shares_dimensions()
            || !matches!(&self.reason, Reason::Assumes(pairs) if pairs.is_empty())
    }

    /// Whether the file gives several axes one name, though they need not be equally long.
    pub(crate) fn shares_dimensions(&self) -> bool {
        self.import.file.model.shares_dimensions()
    }

    /// The pairs of dimensions that the model's body takes to be equal.
    pub(crate) fn assumed_equal(&self) -> &[[Dim; 2]] {
        match &self.reason {
            Reason::Assumes(pairs) => pairs,
            Reason::Waits(_) => &[],
        }
    }

    /// The inputs that need no value, because they have an initializer.
    pub(crate) fn defaults(&self) -> impl Iterator<Item = &str> {
        self.import.file.model.defaults().iter().map(|input| &*input.name)
    }

    /// The import again with checks of what it assumes, if it assumes anything.
    pub(crate) fn checking_guesses(&self) -> Option<Result<Model, Error>> {
        let mut given = self.import.given.clone();
        given.checks_guesses = true;
        (!self.assumed_equal().is_empty()).then(|| self.resume(given))
    }

    pub(crate) fn resume(&self, given: Specialization) -> Result<Model, Error> {
        Import { given, ..self.import.clone() }.run()
    }

    pub(crate) fn with_dimension(&self, name: &str, value: i64) -> Result<Model, Error> {
        let mut import = self.import.clone();
        import.given.dimensions.insert(name.to_owned(), value);
        import.edits.push(Edit::Dimension(name.to_owned(), value));
        import.run()
    }

    pub(crate) fn with_last(&self, output: &str, axis: i64) -> Result<Model, Error> {
        let mut import = self.import.clone();
        import.edits.push(Edit::Last(output.to_owned(), axis));
        import.run()
    }

    /// The model with some of its inputs, or of their defaults, replaced by constants.
    pub(crate) fn with_weights(&self, weights: &FxHashMap<&str, &Array>) -> Result<Model, Error> {
        let (mut import, mut bindings) = (self.import.clone(), Bindings::new());
        let bound =
            || self.import.inputs().filter_map(|input| Some((input, *weights.get(&*input.name)?)));
        let is_carrier = |input: &Input| {
            let [declared, _] = self.import.file.model.declared();
            !declared
                .iter()
                .any(|(name, ty)| *name == input.name && matches!(ty, ValueType::Tensor { .. }))
        };
        if let Some((input, _)) = bound().find(|(input, _)| is_carrier(input)) {
            let message =
                format!("{:?} cannot be a weight, since it is no tensor of the file's", input.name);
            return Err(in_file(&self.import.file.name, ImportError::Graph(message)));
        }
        import.given.separate_conflicts(bound().map(|(input, array)| (input, array.shape())));
        for (input, array) in bound() {
            import.accept(input, &array.into(), &mut bindings)?;
            import.weights.push((input.name.clone(), array.clone()));
        }
        let values: Vec<_> =
            weights.iter().map(|(&name, &array)| (name.to_owned(), array.clone())).collect();
        import.given.values.extend(values.iter().cloned());
        import.edits.push(Edit::Weights(values));
        import.run()
    }
}

impl Model {
    /// Reads the contents of an ONNX file that has no external data. The weights are not copied.
    ///
    /// ```no_run
    /// let model = tenon::Model::from_onnx(std::fs::read("model.onnx")?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_onnx(contents: impl AsRef<[u8]> + Send + 'static) -> Result<Self, Error> {
        Self::from_onnx_with(contents, &Registry::new())
    }

    /// As [`from_onnx`](Self::from_onnx). A node `Op` of the domain `acme` calls the operator
    /// `acme.Op` of `registry`, with the node's inputs and attributes.
    pub fn from_onnx_with(
        contents: impl AsRef<[u8]> + Send + 'static,
        registry: &Registry,
    ) -> Result<Self, Error> {
        decode(
            "<ONNX model>".to_owned(),
            Bytes::from_owner(contents),
            |_| Folder::default(),
            registry,
        )
    }
}
