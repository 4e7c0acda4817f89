//! Tensors on disk: NumPy's `.npy` and `.npz`, `.safetensors`, ONNX's `.pb` and TVM's `.params`.
//!
//! What has been read does not depend on its file, unless [`map_weights`] gave it.
//! Every write goes to a temporary file that replaces its destination only once it is complete.
//!
//! ```
//! use tenon::{Array, files};
//!
//! # let folder = tempfile::tempdir()?;
//! let (path, array) = (folder.path().join("x.npy"), Array::vector(vec![1f32, 2.0]));
//! files::write_npy(&path, &array)?;
//! assert_eq!(files::read_npy(&path)?, array);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod contents;
mod draft;
mod lock;
mod map;
mod npy;
mod pages;
mod params;
mod safetensors;
#[cfg(test)]
mod tests;
mod weights;

use std::io;
use std::path::{Path, PathBuf};

use tenon_te::Array;

pub(crate) use contents::{Access, Opened, contents};
pub(crate) use draft::Draft;
pub(crate) use lock::Lock;
pub(crate) use map::release_pages;
pub(crate) use pages::apart;
pub(crate) use safetensors::Notes;
pub(crate) use weights::Weights;
pub use weights::{map_weights, read_weights};

/// A file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The operating system refused to open or read it.
    #[error("cannot read {}: {source}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        source: io::Error,
    },
    /// The operating system refused to create or fill it.
    #[error("cannot write {}: {source}", path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        source: io::Error,
    },
    /// Its contents are not what its format prescribes, or hold something that tenon has no type for.
    #[error("cannot read {} as {format}: {reason}", path.display())]
    Contents {
        /// The file.
        path: PathBuf,
        /// The format that it was read as.
        format: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// Its name does not say which format of weights it holds.
    #[error("cannot tell the format of {}: expected .safetensors, .npz or .params", path.display())]
    UnknownFormat {
        /// The file.
        path: PathBuf,
    },
    /// It is the small text file that Git LFS leaves in place of contents it has not fetched.
    #[error("{} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`", path.display())]
    LfsPointer {
        /// The file.
        path: PathBuf,
    },
}

/// Why some bytes are not a file of their format.
#[derive(Debug, thiserror::Error)]
enum Malformed {
    #[error("it is truncated")]
    Truncated,
    #[error("its elements have type {0}, which tenon does not support")]
    ElementType(String),
    #[error("tensor {name:?}: {source}")]
    Entry { name: String, source: Box<Malformed> },
    #[error("{0}")]
    Other(String),
}

/// A tensor of a weights file, or why there is none under that name.
type Entry = (String, Result<Array, Malformed>);

impl Malformed {
    fn other(reason: impl ToString) -> Self {
        Self::Other(reason.to_string())
    }

    fn in_entry(self, name: &str) -> Self {
        Self::Entry { name: name.to_owned(), source: Box::new(self) }
    }

    fn in_file(self, path: &Path, format: &'static str) -> FileError {
        FileError::Contents { path: path.to_owned(), format, reason: self.to_string() }
    }
}

impl From<io::Error> for Malformed {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::other(error),
        }
    }
}

/// Reads a NumPy `.npy` file of any header version, byte order and axis order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Array, FileError> {
    let path = path.as_ref();
    npy::decode(contents(path, Access::Read)?).map_err(|fault| fault.in_file(path, ".npy"))
}

/// Reads a `.pb` file that holds one ONNX tensor, or a `.npy` file under any other name.
pub fn read_tensor(path: impl AsRef<Path>) -> Result<Array, FileError> {
    let path = path.as_ref();
    if !has_extension(path, "pb") {
        return read_npy(path);
    }
    let decoded =
        tenon_onnx::decode_tensor(contents(path, Access::Read)?, &Alone).map(|(_, array)| array);
    decoded.map_err(|fault| Malformed::other(fault).in_file(path, "an ONNX tensor"))
}

/// Writes a NumPy `.npy` file.
pub fn write_npy(path: impl AsRef<Path>, array: &Array) -> Result<(), FileError> {
    draft_npy(path.as_ref(), array)?.commit()
}

pub(crate) fn draft_npy(path: &Path, array: &Array) -> Result<Draft, FileError> {
    Draft::new(path, |out| npy::encode(array, out))
}

/// Writes named tensors to a `.safetensors` file.
pub fn write_safetensors(
    path: impl AsRef<Path>,
    weights: &[(String, Array)],
) -> Result<(), FileError> {
    draft_safetensors(path.as_ref(), weights, None)?.commit()
}

pub(crate) fn draft_safetensors(
    path: &Path,
    weights: &[(String, Array)],
    notes: Option<Notes>,
) -> Result<Draft, FileError> {
    Draft::new(path, |out| safetensors::encode(weights, notes, out))
}

/// The surroundings of a `.pb` file, which belongs to no model.
struct Alone;

impl tenon_onnx::Environment for Alone {
    fn external_data(&self, _: &Path, _: std::ops::Range<u64>) -> Result<bytes::Bytes, String> {
        Err("cannot be read, because only a model can have external data".to_owned())
    }

    fn evaluate(&self, _: tenon_relay::Module) -> Result<Array, String> {
        Err("a tensor's file holds no graph".to_owned())
    }
}

/// In any mix of cases.
pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
