//! Loads Caffe2 nets as models.
//!
//! A net declares no types. Until each input has been given one it is *deferred*, and is translated
//! for the arrays that it is run on. After that it is an ONNX model like any other.

mod evaluator;
mod stored;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use evaluator::Evaluator;
pub(crate) use stored::StoredNets;
use tenon_caffe2::{Given, Net, Nets};
use tenon_relay::Builder;
use tenon_te::Var;

use crate::deferred::Deferred;
use crate::error::in_net;
use crate::files::{self, Access, has_extension};
use crate::{Array, DType, Error, InputError, Model, TensorType, View, onnx};

/// A net in its binary form.
#[derive(Debug)]
struct File {
    name: String,
    binary: Bytes,
}

#[derive(Debug)]
struct Files {
    predict: File,
    init: Option<File>,
    nets: Nets,
}

/// Nets that have been read, and what has been said of their inputs so far.
#[derive(Clone, Debug)]
pub(crate) struct Untyped {
    files: Arc<Files>,
    given: BTreeMap<String, Given>,
}

const EXTENSIONS: [&str; 2] = ["pb", "pbtxt"];

/// Whether a path names a net.
pub(crate) fn is_net(path: &Path) -> bool {
    EXTENSIONS.iter().any(|extension| has_extension(path, extension))
}

/// The init net beside `a_predict_net.pb` is `a_init_net` or else `init_net`, in either form.
fn init_net_beside(predict: &Path) -> Option<PathBuf> {
    let stem = predict.file_stem()?.to_string_lossy();
    let paired = stem.rsplit_once("predict").map(|(start, end)| format!("{start}init{end}"));
    let stems = paired.into_iter().chain(["init_net".to_owned()]);
    let paths = stems
        .flat_map(|stem| EXTENSIONS.map(|own| predict.with_file_name(format!("{stem}.{own}"))));
    // A link to nothing is found, so that it is reported.
    paths.filter(|path| path != predict).find(|path| path.symlink_metadata().is_ok())
}

/// A tensor's type, as Relay text writes it.
pub(crate) fn parse_type(text: &str) -> Option<TensorType> {
    let model = Model::parse(&format!("fn (%x: {text}) {{ () }}")).ok()?;
    let [port] = <[_; 1]>::try_from(model.inputs()).ok()?;
    (port.name == "x").then_some(port.ty)
}

impl File {
    fn read(path: &Path, access: Access) -> Result<Self, Error> {
        let (name, mut binary) = (path.display().to_string(), files::contents(path, access)?);
        if has_extension(path, "pbtxt") {
            binary =
                tenon_caffe2::binary_form(&binary).map_err(|cause| in_net(&name, cause))?.into();
        }
        Ok(Self { name, binary })
    }

    fn decode(&self) -> Result<Net, Error> {
        Net::decode(self.binary.clone()).map_err(|cause| in_net(&self.name, cause))
    }
}

impl Untyped {
    /// Reads a predict net, and the init net that is named or else is beside it.
    pub fn read(predict: &Path, init: Option<&Path>, access: Access) -> Result<Self, Error> {
        let init = init.map(Path::to_owned).or_else(|| init_net_beside(predict));
        Self::decode(
            File::read(predict, access)?,
            init.map(|own| File::read(&own, access)).transpose()?,
        )
    }

    fn decode(predict: File, init: Option<File>) -> Result<Self, Error> {
        let nets =
            Nets::new(predict.decode()?, init.as_ref().map_or(Ok(Net::default()), File::decode)?)
                .map_err(|cause| in_net(&predict.name, cause))?;
        Ok(Self { files: Arc::new(Files { predict, init, nets }), given: BTreeMap::new() })
    }

    /// The inputs that still need a type.
    pub fn untyped(&self) -> impl Iterator<Item = &String> {
        self.files.nets.inputs().filter(|name| !self.given.contains_key(*name))
    }

    /// The inputs, each with its type if it has one.
    fn inputs(&self) -> impl Iterator<Item = (&String, Option<&TensorType>)> {
        self.files.nets.external().iter().filter_map(|own| match self.given.get(&own.name) {
            Some(Given::Input(ty)) => Some((&own.name, Some(ty))),
            Some(Given::Weight(_)) => None,
            None => own.is_input.then_some((&own.name, None)),
        })
    }

    /// The blobs that are no inputs, and may be given another value.
    pub fn defaults(&self) -> impl Iterator<Item = &str> {
        let others = self.files.nets.external().iter().filter(|own| !own.is_input);
        others.map(|own| &*own.name).filter(|&name| !self.given.contains_key(name))
    }

    /// Makes these blobs inputs, even if the init net fills them.
    pub fn with_types(
        mut self,
        types: impl IntoIterator<Item = (String, TensorType)>,
    ) -> Result<Self, Error> {
        for (name, ty) in types {
            if self.files.nets.external().iter().all(|own| own.name != name) {
                let known = self.files.nets.inputs().cloned().collect();
                return Err(InputError::Unknown { kind: "input", name, known }.into());
            }
            if self.given.insert(name.clone(), Given::Input(ty)).is_some() {
                return Err(InputError::Repeated { name }.into());
            }
        }
        Ok(self)
    }

    pub fn with_weights<'w>(
        mut self,
        weights: impl IntoIterator<Item = (&'w str, &'w Array)>,
    ) -> Self {
        let weight =
            |(name, array): (&str, &Array)| (name.to_owned(), Given::Weight(array.clone()));
        self.given.extend(weights.into_iter().map(weight));
        self
    }

    pub fn with_dimension(mut self, name: &str, value: i64) -> Self {
        let fixed = |symbol: &Var| (*symbol == Var::named(name)).then(|| value.into());
        for given in self.given.values_mut() {
            if let Given::Input(ty) = given {
                ty.shape.iter_mut().for_each(|extent| *extent = extent.substitute(&fixed));
            }
        }
        self
    }

    /// The types of those `arrays`, which are in the order of the inputs, whose inputs have none.
    pub fn missing_types(
        &self,
        arrays: &[Option<View>],
    ) -> Result<Vec<(String, TensorType)>, Error> {
        let (mut types, mut names) = (Vec::new(), Vec::new());
        for (position, (name, _)) in self.inputs().enumerate().filter(|(_, (_, ty))| ty.is_none()) {
            match arrays.get(position).and_then(Option::as_ref) {
                Some(own) => types.push((
                    name.clone(),
                    TensorType::new(own.shape().iter().copied(), own.dtype()),
                )),
                None => names.push(name.clone()),
            }
        }
        if names.is_empty() { Ok(types) } else { Err(InputError::Untyped { names }.into()) }
    }

    /// A model with the inputs and no result. An input with no type appears as a vector of floats.
    pub fn interface(&self) -> Model {
        let mut builder = Builder::new();
        let mut parameter = |(name, ty): (&String, Option<&TensorType>)| {
            builder.variable(
                name,
                ty.cloned().unwrap_or_else(|| TensorType::new([Var::fresh()], DType::F32)),
            )
        };
        let parameters: Vec<_> = self.inputs().map(&mut parameter).collect();
        let nothing = builder.tuple(&[]);
        let deferred = Some(Arc::new(Deferred::Caffe2(self.clone())));
        Model { deferred, ..builder.finish(&parameters, nothing).into() }
    }

    /// The translated model, or a deferred one if an input has no type.
    pub fn into_model(self) -> Result<Model, Error> {
        if self.untyped().next().is_some() {
            return Ok(self.interface());
        }
        let name = self.files.predict.name.clone();
        let translation = self.files.nets.translate(&self.given, &Evaluator);
        onnx::translated(name.clone(), translation.map_err(|cause| in_net(&name, cause))?)
    }
}

impl Model {
    /// Reads a Caffe2 predict net and its init net, each a `.pb` or a `.pbtxt` file. With no `init`,
    /// that is looked for beside the predict net.
    ///
    /// A net declares no types, so `inputs` states them, and may name dimensions. A blob in it is an
    /// input even if the init net fills it. While an input has no type, the model has no outputs yet,
    /// and is compiled for the types of the arrays that it is run on.
    ///
    /// ```no_run
    /// use tenon::{DType, Model, TensorType, named};
    ///
    /// let data = TensorType::new([named("batch"), 784.into()], DType::F32);
    /// let model = Model::load_caffe2("predict_net.pb", None, &[("data", data)])?;
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn load_caffe2(
        predict: impl AsRef<Path>,
        init: Option<&Path>,
        inputs: &[(&str, TensorType)],
    ) -> Result<Self, Error> {
        let types = inputs.iter().map(|(name, ty)| ((*name).to_owned(), ty.clone()));
        Untyped::read(predict.as_ref(), init, Access::Read)?.with_types(types)?.into_model()
    }
}
