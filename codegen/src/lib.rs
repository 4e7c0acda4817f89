//! Machine code for tenon's loop nests.
//!
//! Cranelift compiles every kernel. The innermost regions that have vectorized loops become blocks
//! of a small vector IR, which Cranelift also takes, in 128-bit vectors; for AVX2 and AVX-512, which
//! Cranelift lacks, an emitter encodes them. There and on AArch64, the kernel's code calls them.

mod backend;
mod codes;
mod error;
#[allow(unsafe_code)]
mod kernel;
mod layout;
mod link;
mod scalar;
mod symbols;
mod vector;
mod x86;

pub use error::CodegenError;
pub use kernel::{Generated, Generator};
pub use link::Listing;
pub use symbols::Symbols;
