//! What the importer asks of its surroundings: the files beside a model, and the odd constant.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tenon_relay::Module;
use tenon_te::Array;

use crate::{Backend, Model, Options, files};

/// By default there is none, as for a model that is only in memory.
#[derive(Debug, Default)]
pub(super) struct Folder {
    path: PathBuf,
    /// Where a file may really be once links are followed: in the folder or, as in a download cache
    /// whose entries are all links, beside the model's own target.
    real_paths: Vec<PathBuf>,
    mapped: Mutex<FxHashMap<PathBuf, Bytes>>,
}

impl Folder {
    pub fn of(model: &Path) -> Self {
        let path = model.parent().unwrap_or(Path::new("")).to_owned();
        let beside_target =
            model.canonicalize().ok().and_then(|target| Some(target.parent()?.to_owned()));
        let real_paths =
            path.join(".").canonicalize().ok().into_iter().chain(beside_target).collect();
        Self { path, real_paths, mapped: Mutex::default() }
    }
}

impl Folder {
    fn external_file(&self, location: &Path) -> Result<Bytes, String> {
        if self.real_paths.is_empty() {
            return Err(
                "cannot be found, because the model was not loaded from a folder".to_owned()
            );
        }
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = mapped.get(location) {
            return Ok(bytes.clone());
        }
        let path = self.path.join(location);
        let real = path
            .canonicalize()
            .map_err(|fault| format!("is missing ({}: {fault})", path.display()))?;
        if !self.real_paths.iter().any(|folder| real.starts_with(folder)) {
            return Err("is a link that points outside the model's folder".to_owned());
        }
        if !real.is_file() {
            return Err("is not a regular file".to_owned());
        }
        let bytes = files::map(&path).map_err(|fault| format!("is unusable: {fault}"))?;
        Ok(mapped.entry(location.to_owned()).or_insert(bytes).clone())
    }
}

impl tenon_onnx::Host for Folder {
    fn external_data(&self, location: &Path, range: Range<u64>) -> Result<Bytes, String> {
        let file = self.external_file(location)?;
        if range.end > file.len() as u64 {
            return Err(format!("is truncated: it has {} bytes of {}", file.len(), range.end));
        }
        Ok(file.slice(range.start as usize..range.end as usize))
    }

    fn evaluate(&self, module: Module) -> Result<Array, String> {
        let compiled = Model::from(module).compile(&Options::new().backend(Backend::Interpreter));
        let mut results =
            compiled.and_then(|compiled| compiled.run(&[])).map_err(|fault| fault.to_string())?;
        results.pop().ok_or_else(|| "it has no value".to_owned())
    }
}
