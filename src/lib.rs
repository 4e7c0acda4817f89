//! A tensor-expression compiler in the style of TVM and Relay.

#[doc(hidden)]
pub mod files;
