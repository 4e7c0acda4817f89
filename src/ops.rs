//! Built-in operators as Rust structs, for [`Graph::call`](crate::Graph::call) and for passes.
//!
//! The fields are Relay's attributes, and `new` takes those that have no default:
//!
//! ```
//! use tenon::ops::{ConvKind, Convolution};
//!
//! let strided = Convolution { strides: vec![2, 2], ..Convolution::new(ConvKind::Conv2d) };
//! ```
//!
//! Write them in this way, with `..`, since a later release may give an operator more attributes.
//! Any other operator is made from its name by [`Definition::instantiate`](crate::ir::Definition::instantiate).

pub use tenon_relay::ops::{
    ArgKind, ArgReduce, BatchFlatten, BatchNorm, BiasAdd, Binary, BinaryKind, BroadcastTo, Cast,
    Clip, Concatenate, ConvKind, ConvTranspose, ConvTransposeKind, Convolution, Cuts, Dense,
    ExpandDims, EyeLike, Gather, IndexMode, LayerNorm, LeakyRelu, Matmul, NanToNum, OneHot, Pad,
    PadMode, Pool, PoolKind, Reduce, ReduceKind, Relu, Reshape, SliceMode, Softmax, SoftmaxKind,
    Split, Squeeze, Stack, StridedSlice, Take, Tile, Transpose, Unary, UnaryKind, Where,
};
