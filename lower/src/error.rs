//! Why a program could not be compiled.

use tenon_relay::{Origin, TypeError};
use tenon_runtime::RunError;

/// A fault that compiling met.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is in the program, or in the compiler.
    #[error(transparent)]
    Program(#[from] tenon_relay::Error),
    /// A computation on constants failed.
    #[error(transparent)]
    Folding(#[from] RunError),
    /// The GPU that was asked for is not there.
    #[error(transparent)]
    Adapter(#[from] tenon_gpu::AdapterError),
}

impl Error {
    /// A fault of the program that is found before it runs.
    pub(crate) fn program(message: impl ToString, origin: &Origin) -> Self {
        tenon_relay::Error::new(TypeError::Invalid(message.to_string()), origin.clone()).into()
    }

    /// A failure to compile a program that is right.
    pub(crate) fn compiler(message: impl ToString, origin: &Origin) -> Self {
        tenon_relay::Error::new(TypeError::Compiler(message.to_string()), origin.clone()).into()
    }

    /// Whether it is a [failure to compile](Self::compiler), which no other shapes or path excuse.
    pub(crate) fn is_compilers(&self) -> bool {
        matches!(self, Self::Program(fault) if matches!(*fault.cause, TypeError::Compiler(_)))
    }
}
