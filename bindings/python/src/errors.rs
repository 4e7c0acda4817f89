//! Errors and panics as Python's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::{PyErr, import_exception};
use tenon::Error;
use tenon::files::FileError as File;

import_exception!(tenon._errors, Cancelled);
import_exception!(tenon._errors, DeviceError);
import_exception!(tenon._errors, FileError);
import_exception!(tenon._errors, InputError);
import_exception!(tenon._errors, InternalError);
import_exception!(tenon._errors, ModelError);
import_exception!(tenon._errors, RunError);

/// Why a call of the library has no result.
pub enum Failure {
    Library(Box<Error>),
    Panic(String),
}

impl Failure {
    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Library(error) if matches!(**error, Error::Cancelled))
    }
}

/// Runs `work`, which may panic.
pub fn contained<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Failure> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|error| Failure::Library(error.into())),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(Failure::Panic(text.unwrap_or("it has no message").to_owned()))
        }
    }
}

/// The exception for an error of the library.
pub fn raised(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        Error::File(File::Read { .. } | File::Write { .. }) => FileError::new_err(message),
        Error::Input(_) | Error::Array(_) => InputError::new_err(message),
        Error::Run(_) => RunError::new_err(message),
        Error::Adapter(_) => DeviceError::new_err(message),
        Error::Cancelled => Cancelled::new_err(message),
        _ => ModelError::new_err(message),
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Library(error) => raised(*error),
            Failure::Panic(text) => {
                InternalError::new_err(format!("tenon has met a fault of its own: {text}"))
            }
        }
    }
}
