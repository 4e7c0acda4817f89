//! What the compiler and the runtime both speak of: element types, arrays, the meaning of each
//! scalar operation, and the description of a processor.

#![forbid(unsafe_code)]

mod array;
mod dtype;
mod float;
#[cfg(feature = "ndarray")]
mod ndarray;
mod scalar;
mod semantics;
mod target;

pub use array::{Array, ArrayError, element_count};
pub use dtype::{DType, Element, ForeignNames};
pub use float::{FloatFormat, Specials};
pub use half::{bf16, f16};
pub use scalar::Scalar;
pub use semantics::{Arithmetic, BinaryOp, CompareOp, Reducer, UnaryOp};
pub use target::{Architecture, Isa, Target};
