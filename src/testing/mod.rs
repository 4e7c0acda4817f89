//! The checks that tenon's own operators and rules must pass, for use on anyone's.
//!
//! ```
//! use tenon::{Registry, testing};
//!
//! testing::check_operator(&Registry::new(), "nan_to_num")?;
//! # Ok::<(), testing::Failure>(())
//! ```

#[cfg(test)]
mod aarch64;
mod compare;
mod device;
pub(crate) mod examples;
mod fusion;
#[cfg(all(test, feature = "gpu"))]
mod gpu;
mod gradient;
mod layout;
#[cfg(test)]
mod wgsl;

#[cfg(feature = "cli")]
pub(crate) use compare::difference;
pub use compare::{Tolerance, compare};
pub use device::check_operator_on;
pub use examples::check_operator;
pub use gradient::check_gradient;
pub use tenon_relay::optimizer::{RuleFault, check_pattern, check_rule, check_rule_spares};

use crate::{Error, Isa};

/// A check that did not pass.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Something that should have worked gave an error.
    #[error(transparent)]
    Error(#[from] Error),
    /// A value, a type or a message is not the expected one.
    #[error("{0}")]
    Mismatch(String),
    /// One of those, and what was being checked.
    #[error("{context}: {source}")]
    #[allow(missing_docs, reason = "the message documents the fields")]
    During { context: String, source: Box<Failure> },
}

impl Failure {
    fn during(self, context: impl ToString) -> Self {
        Self::During { context: context.to_string(), source: Box::new(self) }
    }
}

/// The instruction sets that this processor can run.
pub fn host_isas() -> Vec<Isa> {
    Isa::ALL.iter().copied().filter(|&isa| tenon_runtime::processor::supports(isa)).collect()
}
