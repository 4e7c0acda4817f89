//! tenon's second target: loop nests as WGSL, and a device that runs them.
//!
//! The emitter knows no operator, and needs no adapter. The device is behind the feature `device`.

mod adapter;
#[cfg(feature = "device")]
mod device;
mod wgsl;

pub use adapter::{Adapter, AdapterError, Gpu};
#[cfg(feature = "device")]
pub use device::{adapters, lose, open};
pub use wgsl::{Unsupported, emit};

/// Without the feature there are none to list.
#[cfg(not(feature = "device"))]
pub fn adapters() -> Result<Vec<Adapter>, AdapterError> {
    Err(AdapterError::NotBuilt)
}

/// Without the feature there is none to open.
#[cfg(not(feature = "device"))]
pub fn open(_: usize) -> Result<Gpu, AdapterError> {
    Err(AdapterError::NotBuilt)
}
