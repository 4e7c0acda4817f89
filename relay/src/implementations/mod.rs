//! Fast ways to compute the contractions. Each is an operator with a compute and a schedule like
//! any other, over operands that `select` has packed or transposed for it. Their names start with
//! `kernel.`, and no program can call them.

mod attention;
mod blocks;
mod convolution;
mod depthwise;
mod direct;
mod matmul;
mod overlap;
mod panels;
mod transposed;
mod winograd;
mod words;

pub(crate) use attention::attention;
pub(crate) use blocks::block_matmul;
pub(crate) use convolution::convolution;
pub(crate) use matmul::matmul;
pub(crate) use transposed::transposed_convolution;
