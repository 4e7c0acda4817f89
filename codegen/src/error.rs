//! Why there is no code.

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
}

impl CodegenError {
    pub(crate) fn backend(error: impl std::fmt::Display) -> CodegenError {
        CodegenError::Backend(error.to_string())
    }
}
