//! What the bindings for other languages need beyond the public API.

use std::path::Path;

pub use bytes::Bytes;
pub use tenon_te::note_fork;

use crate::files::{self, Access, FileError};
use crate::port::{all_given, by_position};
use crate::spare::Spare;
use crate::{Array, Compiled, Error, Model, Outputs, Registry, Request, Session, onnx};

/// Refuses the contents of a saved model, with the name of the call that does open one.
pub fn refuse_saved(path: &Path, contents: &[u8], opener: &str) -> Result<(), Error> {
    if !tenon_runtime::saved::is_saved(path) && !contents.starts_with(tenon_runtime::saved::MAGIC) {
        return Ok(());
    }
    let reason = format!("it is a saved model, which holds machine code; `{opener}` runs that");
    Err(FileError::Contents { path: path.to_owned(), format: "a program", reason }.into())
}

/// The contents of a model's file.
pub fn read(path: &Path) -> Result<Bytes, Error> {
    Ok(files::contents(path, Access::Read)?)
}

/// The ONNX model with these contents, whatever its file's name. Its external data is beside that.
pub fn onnx_at(path: &Path, contents: Bytes) -> Result<Model, Error> {
    onnx::from_contents(path, contents, &Registry::new(), Access::Read)
}

/// A model with its weights, as pieces of bytes that hold no machine code.
pub fn encode(model: &Model) -> Vec<Bytes> {
    model.encoded()
}

/// The model whose [pieces](encode) have been joined.
pub fn decode(bytes: &Bytes) -> Result<Model, Error> {
    Model::decoded(bytes)
}

/// Named inputs, in the order that a model takes them.
pub fn in_order(compiled: &Compiled, named: Vec<(String, Array)>) -> Result<Vec<Array>, Error> {
    all_given(compiled.inputs(), by_position(compiled.inputs(), named)?)
}

/// A compiled model that lends each run a session.
pub struct Sessions {
    /// The model.
    pub compiled: Compiled,
    spare: Spare<Option<Session>>,
}

impl Sessions {
    /// It has no sessions until it runs.
    pub fn new(compiled: Compiled) -> Self {
        Self { compiled, spare: Spare::default() }
    }

    /// Runs the model.
    pub fn run(&self, request: Request) -> Result<Outputs, Error> {
        self.spare
            .lend(|session| session.get_or_insert_with(|| self.compiled.session()).run(request))
    }
}
