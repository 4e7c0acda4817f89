//! Saving a compiled model, and loading one without compiling.

mod source;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
pub(crate) use source::{Numerics, Piece, Pieces, StoredArray};
use tenon_lower::Settings;
use tenon_runtime::plan;
use tenon_runtime::processor::Instructions;
use tenon_runtime::saved::{self, NoCode, Saved, SavedError};
use tenon_runtime::{Formula, Operation, Program, Symbol, lock};
use tenon_te::Var;

use crate::compiled::Backing;
use crate::files::{Access, Draft, FileError};
use crate::state::Paired;
use crate::{Backend, Compiled, Dim, Error, Model, Options, Port, Registry, Source, TensorType};

impl Model {
    /// Compiles it to a `.tenon` file, which [`Compiled::load`] runs without generating code. The
    /// file is replaced only once it is complete.
    ///
    /// The code is for this processor or, if the options name an [instruction set](Options::isa) or a
    /// [platform](Options::platform), for all that have that. Named dimensions stay open. The file also holds the program, from
    /// which it is compiled again where its code does not serve. A model that needs its inputs'
    /// values before it can be typed is saved as its program alone, and so is one for a GPU, or that
    /// has more than [tensors](Self::has_only_tensors).
    pub fn save(&self, path: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
        Ok(self.contents_to_save(path.as_ref(), options)?.write(path.as_ref())?)
    }

    pub(crate) fn contents_to_save(
        &self,
        path: &Path,
        options: &Options,
    ) -> Result<Contents, Error> {
        let refused = |reason: &str| FileError::Write {
            path: path.to_owned(),
            source: std::io::Error::other(reason),
        };
        if !saved::is_saved(path) {
            return Err(refused("the name of a saved model must end in .tenon").into());
        }
        if options.backend == Backend::Interpreter {
            return Err(refused("the interpreter has no code to save").into());
        }
        let settings = Settings { is_for_any_machine: true, ..options.settings() };
        let instructions = settings.generator()?.instructions();
        // With no seed left open, the program gives what the code does, whatever it is loaded with.
        let model = self.clone().seeded(options.seed.or(Some(0)));
        // A driver compiles shaders when they are loaded, whatever is saved.
        let has_code =
            !model.waits_for_inputs() && model.has_only_tensors() && settings.gpu()?.is_none();
        let paired = Paired::new(model.clone(), options)?;
        let plan = has_code.then(|| paired.plan_to_save(&settings)).transpose()?;
        Ok(Contents { plan, instructions, source: source::encode(&model, options) })
    }

    /// The program as a saved model holds it, with no code.
    pub(crate) fn encoded(&self) -> Vec<Bytes> {
        source::encode(self, &Options::new())
    }

    /// The inverse of [`encoded`](Self::encoded).
    pub(crate) fn decoded(bytes: &Bytes) -> Result<Self, Error> {
        Ok(source::decode(bytes, Path::new("<bytes>"), &Registry::new())?.0)
    }
}

impl Paired {
    /// The plan, with what the model and the importer would otherwise stand by for.
    fn plan_to_save(&self, settings: &Settings) -> Result<plan::Plan, Error> {
        let (mut emitted, model) = (self.emitted_alone()?, &self.model);
        emitted.plan.interface.names_may_differ =
            model.deferred.as_ref().is_some_and(|own| own.shares_dimensions());
        let mut plan = emitted.compile(settings).map_err(|fault| model.locate(fault))?.program.plan;
        plan.is_complete &= !model.deferred.as_ref().is_some_and(|own| own.depends_on_inputs());
        // Origins point only at what comes before the constants.
        let before_metadata =
            |text: &str| text[..text.rfind("\n#[metadata]").unwrap_or(text.len())].to_owned();
        plan.source =
            model.source.as_ref().map(|own| (own.name.clone(), before_metadata(&own.text)));
        Ok(plan)
    }
}

/// What is to be saved.
pub(crate) struct Contents {
    plan: Option<plan::Plan>,
    instructions: Instructions,
    source: Vec<Bytes>,
}

impl Contents {
    /// Whether some part of the model has no code until it runs.
    pub fn lacks_code(&self) -> bool {
        self.plan.as_ref().is_none_or(plan::Plan::lacks_code)
    }

    pub fn write(&self, path: &Path) -> Result<(), FileError> {
        let plan = self.plan.as_ref().map(|plan| (plan, self.instructions));
        let source: Vec<&[u8]> = self.source.iter().map(|piece| &piece[..]).collect();
        Draft::new(path, |out| saved::write(out, plan, &source))?.commit()
    }
}

/// A saved model whose header is sound.
pub(crate) struct Opened {
    path: PathBuf,
    saved: Saved,
}

fn unusable(path: &Path, cause: SavedError) -> Error {
    let path = path.to_owned();
    match cause {
        SavedError::Io(source) => FileError::Read { path, source },
        cause => FileError::Contents { path, format: "a saved model", reason: cause.to_string() },
    }
    .into()
}

#[allow(unsafe_code)]
impl Opened {
    pub fn new(path: &Path, access: Access) -> Result<Self, Error> {
        let saved = match access {
            Access::Read => Saved::open(path),
            // SAFETY: mapping is chosen only for a user who has undertaken to leave the file unchanged.
            Access::Map => unsafe { Saved::map(path) },
        };
        Ok(Self { saved: saved.map_err(|cause| unusable(path, cause))?, path: path.to_owned() })
    }

    fn source(&self, options: &Options, registry: &Registry) -> Result<StoredProgram, Error> {
        let bytes = self.saved.source(&mut options.threads.team());
        Ok(StoredProgram {
            bytes: bytes.map_err(|cause| unusable(&self.path, cause))?,
            path: self.path.clone(),
            options: options.clone(),
            registry: registry.clone(),
            compiled: Mutex::default(),
        })
    }

    /// The program that it holds. None of its code is loaded.
    pub fn model(&self, registry: &Registry) -> Result<Model, Error> {
        self.check(&Options::new())?;
        Ok(self.source(&Options::new(), registry)?.decode()?.0)
    }

    /// What it was compiled with.
    pub fn numerics(&self) -> Result<Numerics, Error> {
        source::numerics(&self.source(&Options::new(), &Registry::new())?.bytes, &self.path)
    }

    fn check(&self, options: &Options) -> Result<(), Error> {
        self.saved.check(&mut options.threads.team()).map_err(|cause| unusable(&self.path, cause))
    }

    /// The instruction set of its code and whether some part has none, or why the code cannot run here.
    pub fn code(&self) -> Result<Result<(crate::Isa, bool), NoCode>, Error> {
        self.check(&Options::new())?;
        match self.saved.outline() {
            Ok((instructions, plan)) => Ok(Ok((instructions.isa, plan.lacks_code()))),
            Err(SavedError::NoCode(cause)) => Ok(Err(cause)),
            Err(cause) => Err(unusable(&self.path, cause)),
        }
    }

    /// # Safety
    /// As for [`Compiled::load`].
    pub unsafe fn load(self, options: &Options, registry: &Registry) -> Result<Compiled, Error> {
        let _span = tracing::info_span!("load").entered();
        let compiled_anew = |cause: String| {
            self.check(options)?;
            tracing::warn!("{} is compiled again: {cause}", self.path.display());
            Ok(self.source(options, registry)?.compile()?.in_place_of_saved(cause))
        };
        if options.settings().gpu()?.is_some() {
            return compiled_anew("a file holds no code for a GPU".to_owned());
        }
        // SAFETY: the caller undertakes the same.
        let mut plan = match unsafe { self.saved.plan(&mut options.threads.team()) } {
            Ok(plan) => plan,
            Err(SavedError::NoCode(cause)) => return compiled_anew(cause.to_string()),
            Err(cause) => return Err(unusable(&self.path, cause)),
        };
        let options = &options.for_one_model();
        let stored = (!plan.is_complete).then(|| self.source(options, registry)).transpose()?;
        if stored.is_some() {
            let weights = options.settings().weights;
            plan.regions
                .iter_mut()
                .flat_map(|region| &mut region.general)
                .for_each(|form| weights.share(form));
        } else {
            self.saved
                .check_source(&mut options.threads.team())
                .map_err(|cause| unusable(&self.path, cause))?;
        }
        let mut unnamed = rustc_hash::FxHashMap::default();
        let mut var = |symbol: &Symbol| match &symbol.name {
            Some(name) => Var::named(name),
            None => unnamed.entry(symbol.number).or_insert_with(Var::fresh).clone(),
        };
        let mut port = |plan::Port { name, ty }: &plan::Port| {
            let shape: Vec<_> =
                ty.shape.iter().map(|extent| dim(&extent.formula, &mut var)).collect();
            Port { name: name.clone(), ty: TensorType::new(shape, ty.dtype) }
        };
        let ports = [&plan.interface.inputs, &plan.interface.outputs]
            .map(|own| own.iter().map(&mut port).collect());
        let source = plan.source.take().map(|(name, text)| Arc::new(Source { name, text }));
        let program = Program { plan, specializer: None };
        Ok(Compiled::assemble(program, ports, source, Backing::Saved(stored), options))
    }
}

/// The extent of a port, as a type has it.
fn dim(formula: &Formula, var: &mut dyn FnMut(&Symbol) -> Var) -> Dim {
    match formula {
        Formula::Number(number) => Dim::from(*number),
        Formula::Symbol(symbol) => var(symbol).into(),
        Formula::Sum(terms) => terms.iter().fold(Dim::ZERO, |sum, term| sum + dim(term, var)),
        Formula::Product(factors) => {
            factors.iter().fold(Dim::ONE, |all, factor| all * dim(factor, var))
        }
        Formula::Apply(operation, operands) => {
            let (a, b) = (dim(&operands[0], var), dim(&operands[1], var));
            match operation {
                Operation::Quotient => a.floor_div(b),
                Operation::Remainder => a.modulo(b),
                Operation::Min => a.minimum(b),
                Operation::Max => a.maximum(b),
            }
        }
        Formula::Below(_) | Formula::Overflow => Var::fresh().into(),
    }
}

/// The program of a saved model, which is compiled when a run first needs it.
pub(crate) struct StoredProgram {
    path: PathBuf,
    bytes: Bytes,
    options: Options,
    registry: Registry,
    compiled: Mutex<Option<Compiled>>,
}

impl StoredProgram {
    fn decode(&self) -> Result<(Model, Numerics), Error> {
        source::decode(&self.bytes, &self.path, &self.registry)
    }

    fn compile(&self) -> Result<Compiled, Error> {
        let (model, numerics) = self.decode()?;
        model.into_compiled(&numerics.applied_to(self.options.clone()))
    }

    /// Its compiled form, if a run has needed that.
    pub fn if_compiled(&self) -> Option<Compiled> {
        lock(&self.compiled).clone()
    }

    pub fn compiled(&self) -> Result<Compiled, Error> {
        // Callers that come meanwhile wait, or each would pack the weights for itself.
        let mut kept = lock(&self.compiled);
        let compiled = kept.clone().map_or_else(|| self.compile(), Ok)?;
        Ok(kept.insert(compiled).clone())
    }
}

#[allow(unsafe_code)]
impl Compiled {
    /// Reads a `.tenon` file that [`Model::save`] or `tenon compile` wrote, and does not depend on it
    /// afterwards. A file that is damaged or cut is refused.
    ///
    /// Of the options, the threads, the device and the seed apply. For a GPU, or if the file's code is
    /// for another processor or release, the model is compiled again, and [`why_compiled_on_load`](Self::why_compiled_on_load)
    /// says so. The other options then apply too, but for the level and the states, which the file keeps.
    ///
    /// ```
    /// use tenon::{Array, Compiled, Model, Options};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let path = folder.path().join("total.tenon");
    /// Model::parse("fn (%x: Tensor[(n), int32]) { sum(%x) }")?.save(&path, &Options::new())?;
    /// // SAFETY: this program has just written the file.
    /// let total = unsafe { Compiled::load(&path, &Options::new()) }?;
    /// assert_eq!(total.run(&[vec![1, 2].into()])?, [Array::scalar(3)]);
    /// assert_eq!(total.compilations(), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Safety
    /// The file holds machine code, which can do whatever the process can. It must have been written
    /// by tenon, for someone whom you would trust with a program. Its checksums find damage, not malice.
    pub unsafe fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        // SAFETY: the caller undertakes the same.
        unsafe { Self::load_with(path, options, &Registry::new()) }
    }

    /// As [`load`](Self::load), with the operators of `registry` for compiling again.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn load_with(
        path: impl AsRef<Path>,
        options: &Options,
        registry: &Registry,
    ) -> Result<Self, Error> {
        // SAFETY: the caller undertakes the same.
        unsafe { Opened::new(path.as_ref(), Access::Read)?.load(options, registry) }
    }

    /// As [`load_with`](Self::load_with), but the weights are the file's own pages, which processes
    /// share and the system can take back.
    ///
    /// # Safety
    /// As for [`load`](Self::load). Also, the file must not be modified or truncated while the model
    /// or its results are alive. It may be deleted, or replaced by renaming.
    pub unsafe fn load_mapped(
        path: impl AsRef<Path>,
        options: &Options,
        registry: &Registry,
    ) -> Result<Self, Error> {
        // SAFETY: the caller undertakes the same.
        unsafe { Opened::new(path.as_ref(), Access::Map)?.load(options, registry) }
    }

    /// As [`load_with`](Self::load_with), from the contents of a file. The weights are not copied.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn from_saved(
        contents: impl AsRef<[u8]> + Send + 'static,
        options: &Options,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let path = PathBuf::from("<bytes>");
        let saved = Saved::from_bytes(contents).map_err(|cause| unusable(&path, cause))?;
        // SAFETY: the caller undertakes the same.
        unsafe { Opened { path, saved }.load(options, registry) }
    }
}
