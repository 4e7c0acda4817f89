//! The machine's GPUs, and results that stay on one.

use crate::{Adapter, Array, DType, Error, View};

/// The GPUs of this machine, the likeliest to be fastest first. It is an error if tenon was built
/// without the feature `gpu`.
pub fn adapters() -> Result<Vec<Adapter>, Error> {
    Ok(tenon_gpu::adapters()?)
}

/// A result that was [kept](crate::Request::keep) where it was computed, to be an
/// [input](crate::Request::kept_input) of later runs, of any model. Clones share it.
#[derive(Clone, Debug)]
pub struct DeviceArray(pub(crate) View<'static>);

impl DeviceArray {
    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Whether a GPU has its elements, and the processor has never needed them.
    pub fn is_only_on_device(&self) -> bool {
        self.0.is_away()
    }

    /// Its elements, which are fetched the first time.
    pub fn to_array(&self) -> Result<Array, Error> {
        self.0.fetch()?;
        Ok(self.0.clone().into_array())
    }
}

/// A first value, for a run that has no earlier one to take it from.
impl From<Array> for DeviceArray {
    fn from(array: Array) -> Self {
        Self(array.into())
    }
}
