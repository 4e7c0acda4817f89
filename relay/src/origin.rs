//! Where a node came from.

use std::sync::Arc;

/// A range of bytes in source text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first byte.
    pub start: usize,
    /// One past the last byte.
    pub end: usize,
}

/// Where a node came from. Passes keep it, for errors and for the profile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing was recorded.
    #[default]
    Unknown,
    /// A piece of source text.
    Text(Span),
    /// A node of an imported model, or a label given to a builder.
    Name(Arc<str>),
    /// A line of Rust that built it.
    Code(&'static std::panic::Location<'static>),
}
