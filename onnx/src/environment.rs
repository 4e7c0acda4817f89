//! The files and the evaluator that an import is lent.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use tenon_relay::Module;
use tenon_te::Array;

/// What an import needs from the program around it.
pub trait Environment {
    /// Exactly these bytes of a file beside the model. `location` is relative and has no `..` in it.
    /// An error completes the sentence "the file ...".
    fn external_data(&self, location: &Path, range: Range<u64>) -> Result<Bytes, String>;

    /// The result of a module whose `@main` takes nothing and gives one tensor.
    fn evaluate(&self, module: Module) -> Result<Array, String>;
}
