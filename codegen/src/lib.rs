//! Machine code and threads for tenon's loop nests.
//!
//! Cranelift compiles every kernel. The innermost regions that have vectorized loops become blocks
//! of a small vector IR, which Cranelift also takes, in 128-bit vectors; for AVX2 and AVX-512, which
//! Cranelift lacks, an emitter encodes them and Cranelift's code calls them.

mod foreign;
#[allow(unsafe_code)]
mod guard;
pub mod host;
#[allow(unsafe_code)]
mod jit;
#[allow(unsafe_code)]
mod kernel;
mod layout;
mod memory;
mod scalar;
#[allow(unsafe_code)]
mod team;
mod vector;
mod x86;

pub use foreign::portable_code;
pub use jit::Listing;
pub use kernel::{Kernel, Launch, LaunchError};
pub use memory::{Buffer, OutOfMemory};
pub use team::Team;
use tenon_te::Isa;

/// Why a loop program could not be compiled.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CodegenError {
    /// The processor lacks the instruction set.
    #[error("this processor does not have {0}")]
    Unsupported(Isa),
    /// Cranelift, the register allocator or the encoder refused.
    #[error("code generation failed: {0}")]
    Backend(String),
}

impl CodegenError {
    fn backend(error: impl std::fmt::Display) -> CodegenError {
        CodegenError::Backend(error.to_string())
    }
}
