//! Models on the whole library.

use std::path::Path;

use tenon::embedding::refuse_saved;
use tenon::files::FileError;
use tenon::{Cancel, Device, Dim, Error, Model, OptLevel, Options, Port, Request, View};

use super::Source;
use crate::options::TenonOptions;
use crate::status::{Failure, Outcome, TenonStatus};
use crate::tensor::Described;

const OPENER_OF_SAVED: &str = "tenon_load_saved";

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::File(FileError::Read { .. } | FileError::Write { .. }) => TenonStatus::File,
            Error::Input(_) | Error::Array(_) => TenonStatus::Input,
            Error::Run(_) => TenonStatus::Run,
            Error::Adapter(_) => TenonStatus::Device,
            Error::Cancelled => TenonStatus::Cancelled,
            _ => TenonStatus::Model,
        };
        Self(status, error.to_string())
    }
}

fn converted(TenonOptions { threads, seed, opt, isa, gpu, states }: TenonOptions) -> Options {
    let level = opt.map_or_else(OptLevel::default, |number| OptLevel::ALL[usize::from(number)]);
    let options = Options::new().opt(level).device(gpu.map_or(Device::Cpu, Device::Adapter));
    let options = threads.into_iter().fold(options, Options::threads);
    let options = seed.into_iter().fold(options, Options::seed);
    let options = states.iter().fold(options, |all, [output, input]| all.state(output, input));
    isa.into_iter().fold(options, Options::isa)
}

fn read(source: Source) -> Result<Model, Error> {
    match source {
        Source::File(path) => {
            refuse_saved(path, &[], OPENER_OF_SAVED)?;
            Model::load(path)
        }
        Source::Onnx(contents) => {
            refuse_saved(Path::new("<bytes>"), contents, OPENER_OF_SAVED)?;
            Model::from_onnx(contents.to_vec())
        }
        Source::Text(text) => Model::parse(text),
    }
}

pub fn compile(source: Source, options: TenonOptions) -> Outcome<Compiled> {
    Compiled::new(read(source)?.into_compiled(&converted(options))?)
}

pub fn save(source: Source, options: TenonOptions, path: &Path) -> Outcome<()> {
    Ok(read(source)?.save(path, &converted(options))?)
}

/// # Safety
/// As for [`tenon::Compiled::load`].
pub unsafe fn load(path: &Path, options: TenonOptions) -> Outcome<Compiled> {
    // SAFETY: the caller undertakes the same.
    Compiled::new(unsafe { tenon::Compiled::load(path, &converted(options)) }?)
}

pub struct Compiled(tenon::Compiled);

impl Compiled {
    fn new(compiled: tenon::Compiled) -> Outcome<Self> {
        if !compiled.has_only_tensors() {
            let message =
                "the C interface has no strings, sequences, maps or optionals, and the model does";
            return Err(Failure(TenonStatus::Model, message.to_owned()));
        }
        Ok(Self(compiled))
    }

    pub fn ports(&self) -> [Vec<Described>; 2] {
        let described = |Port { name, ty, .. }: &Port| {
            Described::port(name, ty.dtype, ty.shape.iter().map(Dim::as_const))
        };
        [self.0.inputs(), self.0.outputs()].map(|ports| ports.iter().map(described).collect())
    }

    pub fn why_compiled_on_load(&self) -> Option<&str> {
        self.0.why_compiled_on_load()
    }

    pub fn session(&self) -> Session {
        Session(self.0.session())
    }
}

pub struct Session(tenon::Session);

impl Session {
    pub fn reset(&mut self) {
        self.0.reset();
    }

    pub fn truncate(&mut self, length: usize) -> Outcome<()> {
        Ok(self.0.truncate(length)?)
    }

    pub fn run(
        &mut self,
        inputs: Vec<(&str, View)>,
        cancel: Option<&Cancel>,
    ) -> Outcome<Vec<Described>> {
        let request = cancel.into_iter().fold(Request::new(), Request::cancel);
        let request = inputs.into_iter().fold(request, |all, (name, own)| all.input(name, own));
        self.0.run(request)?.iter().map(|(name, array)| Described::result(name, array)).collect()
    }
}
