//! Sizes past which a program is refused. Each is well above what real models need.

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The most elements that a tensor may have, and the largest extent of one axis.
pub const MAX_ELEMENTS: i64 = 1 << 40;

/// The most fields that one operator may return.
pub const MAX_RESULTS: usize = 1 << 16;

/// The most nodes in one graph.
pub const MAX_NODES: usize = 1 << 23;

/// How deeply brackets, blocks, patterns and types may nest.
pub const MAX_NESTING: usize = 128;

/// The most symbols and operations in one dimension's formula. A longer one that is inferred
/// becomes `?`.
pub const MAX_DIMENSION_SIZE: usize = 256;

/// The most parts that one type may be made of.
pub const MAX_TYPE_SIZE: usize = 1 << 17;
