//! The reference interpreter: evaluates a [`Computation`] directly, with no schedule.
//!
//! Each stage is translated to a short list of instructions, and each of them works on a *row*: the
//! values of one expression at consecutive positions of one axis. That spreads the cost of
//! interpreting over many elements. Every read and write is checked against its tensor's shape.

mod carried;
mod executor;
mod instructions;
mod rows;
mod stage;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::{
    Array, ArrayError, Bindings, Computation, ComputeError, DType, Definition, Form, Index, Tensor,
    element_count,
};

/// Why a computation has no result.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum InterpError {
    /// An index read from data lies outside the axis that it indexes.
    #[error("index {index} is out of range for an axis of extent {extent}")]
    IndexOutOfRange {
        /// The index.
        index: i64,
        /// The axis's extent.
        extent: i64,
    },
    /// A stage's own coordinates leave a tensor, which is a fault in the stage's definition.
    #[error(
        "coordinate {coordinate} is outside axis {axis} of `{tensor}`, which has extent {extent}"
    )]
    OutOfBounds {
        /// The tensor read or written.
        tensor: String,
        /// The axis at fault.
        axis: usize,
        /// The coordinate on that axis.
        coordinate: i64,
        /// That axis's extent.
        extent: i64,
    },
    /// An index is divided by a number that is not positive.
    #[error("an index is divided by {0}")]
    Divisor(i64),
    /// An index can get too large for the arithmetic that computes it.
    #[error("with these dimensions, the index {0} overflows 64 bits")]
    Overflow(String),
    /// An extent is negative, or mentions a symbol that has no value.
    #[error("the dimension {0} has no valid value")]
    Dimension(String),
    /// The arrays given do not match the computation's inputs.
    #[error("{0}")]
    Inputs(String),
    /// A stage is not well formed.
    #[error(transparent)]
    Compute(#[from] ComputeError),
    /// A result does not fit in memory.
    #[error(transparent)]
    Array(#[from] ArrayError),
}

/// The outputs of `computation` on `inputs`, with its symbols given by `bindings`.
///
/// Large stages run on the current `rayon` pool. The results do not depend on its size.
pub fn run(
    computation: &Computation,
    inputs: &[Array],
    bindings: &Bindings,
) -> Result<Vec<Array>, InterpError> {
    computation.check()?;
    let mut known = Available { values: FxHashMap::default(), bindings };
    known.bind_inputs(&computation.inputs, inputs)?;
    // The results of each definition, by the first of its placeholders.
    let mut finished = FxHashMap::default();
    for tensor in computation.stages() {
        let (first, position) = match tensor.definition() {
            Definition::Compute(compute, position) => (&compute.results[0], *position),
            Definition::Procedure(procedure, position) => (&procedure.outputs[0], *position),
            Definition::Placeholder => {
                unreachable!("`check` refuses a placeholder that is no input")
            }
        };
        let results = match finished.entry(first.clone()) {
            Entry::Occupied(done) => done.into_mut(),
            Entry::Vacant(entry) => entry.insert(known.results_of(tensor.definition())?),
        };
        known.values.insert(tensor, results[position].clone());
    }
    Ok(computation.outputs.iter().map(|output| known.values[output].clone()).collect())
}

/// What a stage may refer to.
struct Available<'a> {
    values: FxHashMap<Tensor, Array>,
    bindings: &'a Bindings,
}

impl Available<'_> {
    fn results_of(&self, definition: &Definition) -> Result<Vec<Array>, InterpError> {
        match definition {
            Definition::Compute(compute, _) => match compute.form {
                Form::Plain | Form::Reduce(_) => Ok(vec![stage::run_compute(compute, self)?]),
                Form::Combine(_) | Form::Scan(_) => carried::run(compute, self),
            },
            Definition::Procedure(procedure, _) => stage::run_procedure(procedure, self),
            Definition::Placeholder => Ok(Vec::new()),
        }
    }

    fn bind_inputs(
        &mut self,
        placeholders: &[Tensor],
        arrays: &[Array],
    ) -> Result<(), InterpError> {
        if placeholders.len() != arrays.len() {
            let (expected, found) = (placeholders.len(), arrays.len());
            return Err(InterpError::Inputs(format!("expected {expected} inputs, found {found}")));
        }
        for (placeholder, array) in placeholders.iter().zip(arrays) {
            let (dtype, shape) = (placeholder.dtype(), self.shape(placeholder.shape())?);
            if (array.dtype(), array.shape()) != (dtype, &shape[..]) {
                return Err(InterpError::Inputs(format!(
                    "input `{}` must be {dtype}{shape:?}, but is {}{:?}",
                    placeholder.name(),
                    array.dtype(),
                    array.shape()
                )));
            }
            self.values.insert(placeholder.clone(), array.clone());
        }
        Ok(())
    }

    fn shape<'i>(
        &self,
        extents: impl IntoIterator<Item = &'i Index>,
    ) -> Result<Vec<usize>, InterpError> {
        let value = |extent: &Index| {
            let value = extent.eval(self.bindings).and_then(|value| usize::try_from(value).ok());
            value.ok_or_else(|| InterpError::Dimension(extent.to_string()))
        };
        extents.into_iter().map(value).collect()
    }
}

/// The bytes of a tensor of zeros.
fn zeros(dtype: DType, shape: &[usize]) -> Result<Vec<u8>, ArrayError> {
    let length = element_count(shape).and_then(|count| count.checked_mul(dtype.size()));
    let bytes = length.and_then(|length| bytemuck::try_zeroed_vec(length).ok());
    bytes.ok_or_else(|| ArrayError::Memory { dtype, shape: shape.to_vec() })
}
