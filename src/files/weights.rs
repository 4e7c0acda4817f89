//! Files of named tensors.

use std::path::Path;

use tenon_te::Array;

use super::{Access, FileError, Malformed, Notes, contents, npy, params, safetensors};

/// What a `.safetensors`, `.npz` or `.params` file holds.
#[derive(Debug, Default)]
pub(crate) struct Weights {
    /// Sorted by name.
    pub tensors: Vec<(String, Array)>,
    /// The entries of a type that tenon lacks, each with the error for whoever needs it.
    pub unsupported: Vec<(String, FileError)>,
    pub notes: Notes,
}

impl Weights {
    pub fn read(path: &Path, access: Access) -> Result<Self, FileError> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let without_notes = |entries| (entries, Notes::new());
        let (format, decoded) = match extension.as_str() {
            "safetensors" => (".safetensors", safetensors::decode(contents(path, access)?)),
            "npz" => (".npz", npy::decode_archive(contents(path, access)?).map(without_notes)),
            "params" => {
                ("TVM's .params", params::decode(contents(path, access)?).map(without_notes))
            }
            _ => return Err(FileError::UnknownFormat { path: path.to_owned() }),
        };
        let (mut entries, notes) = decoded.map_err(|fault| fault.in_file(path, format))?;
        entries.sort_by(|(left, _), (right, _)| left.cmp(right));
        let mut weights = Self { notes, ..Self::default() };
        for (name, entry) in entries {
            let error = |fault: Malformed| fault.in_entry(&name).in_file(path, format);
            match entry {
                Ok(array) => weights.tensors.push((name, array)),
                Err(fault @ Malformed::ElementType(_)) => {
                    weights.unsupported.push((name.clone(), error(fault)))
                }
                Err(fault) => return Err(error(fault)),
            }
        }
        Ok(weights)
    }

    /// The tensors. An unsupported entry is an error if it `is_needed`, or if there is nothing else.
    pub fn supported(
        self,
        is_needed: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, Array)>, FileError> {
        let Self { tensors, unsupported, .. } = self;
        let fault = unsupported.into_iter().find(|(name, _)| is_needed(name) || tensors.is_empty());
        fault.map_or(Ok(tensors), |(_, fault)| Err(fault))
    }
}

/// Reads named tensors from a `.safetensors`, `.npz` or `.params` file, sorted by name.
///
/// Entries of a type that tenon lacks are left out, unless there are no others.
/// [`Model::with_weights_from`](crate::Model::with_weights_from) refuses one that the model takes.
pub fn read_weights(path: impl AsRef<Path>) -> Result<Vec<(String, Array)>, FileError> {
    Weights::read(path.as_ref(), Access::Read)?.supported(|_| false)
}

/// As [`read_weights`], but the tensors of a large file are its own pages, which processes share.
///
/// # Safety
/// The file must not be modified or truncated while a tensor, or a model made with one, is alive.
/// It may be deleted, or replaced by renaming.
#[allow(unsafe_code)]
pub unsafe fn map_weights(path: impl AsRef<Path>) -> Result<Vec<(String, Array)>, FileError> {
    Weights::read(path.as_ref(), Access::Map)?.supported(|_| false)
}
