//! The caller's memory, as a place for results.

use tenon_runtime::Room;
use tenon_te::{Array, ArrayError, Element};

/// Memory that [`Compiled::run_into`](crate::Compiled::run_into) can write to: a `Vec`, an array or
/// a mutable slice of elements.
pub trait Buffer: Sealed {}

/// No other crate can name this, so it may change.
pub trait Sealed {
    /// Its memory, for a kernel to write to.
    fn room(&mut self) -> Room<'_>;
    /// Copies the elements of `result`, which fits, to its start.
    fn receive(&mut self, result: &Array) -> Result<(), ArrayError>;
}

macro_rules! buffers {
    ($([$($generics:tt)*] $buffer:ty),*) => {$(
        impl<T: Element, $($generics)*> Buffer for $buffer {}

        impl<T: Element, $($generics)*> Sealed for $buffer {
            fn room(&mut self) -> Room<'_> {
                Room { dtype: T::DTYPE, length: self.len(), bytes: T::bytes_of(self), filled: None }
            }

            fn receive(&mut self, result: &Array) -> Result<(), ArrayError> {
                self[..result.len()].copy_from_slice(&result.elements()?);
                Ok(())
            }
        }
    )*};
}

buffers!([] Vec<T>, [] &mut [T], [const N: usize] [T; N]);
