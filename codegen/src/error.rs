//! Why there is no code.

use tenon_runtime::Platform;
use tenon_te::Isa;

/// Why a loop program could not be compiled.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CodegenError {
    /// Cranelift, the register allocator or the encoder refused.
    #[error("code generation failed: {0}")]
    Backend(String),
    /// The program's loops are bound to workgroups or threads.
    #[error("this schedule has steps for a GPU, and is being compiled for the processor")]
    ForGpu,
    /// The instruction set is of another architecture than the platform.
    #[error("{1} has no {0}")]
    Foreign(Isa, Platform),
    /// This build of Cranelift lacks the platform's architecture.
    #[error("code for {0} can only be made on that architecture")]
    Unsupported(Platform),
}

impl CodegenError {
    pub(crate) fn backend(error: impl std::fmt::Display) -> CodegenError {
        CodegenError::Backend(error.to_string())
    }
}
