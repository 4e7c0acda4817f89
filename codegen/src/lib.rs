//! Machine code for tenon's loop nests.
//!
//! Cranelift compiles every kernel. The innermost regions that have vectorized loops become blocks
//! of a small vector IR, which Cranelift also takes, in 128-bit vectors; for AVX2 and AVX-512, which
//! Cranelift lacks, an emitter encodes them and Cranelift's code calls them.

mod backend;
#[allow(unsafe_code)]
mod kernel;
mod layout;
mod link;
mod scalar;
mod symbols;
mod vector;
mod x86;

pub use kernel::{Generator, portable_code};
pub use link::Listing;
pub use symbols::Symbols;

/// Why a loop program could not be compiled.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CodegenError {
    /// Cranelift, the register allocator or the encoder refused.
    #[error("code generation failed: {0}")]
    Backend(String),
}

impl CodegenError {
    fn backend(error: impl std::fmt::Display) -> CodegenError {
        CodegenError::Backend(error.to_string())
    }
}
