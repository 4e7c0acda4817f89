//! Elements that are in the processor's memory, in a device's, or in both.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::{Allocation, Stream};
use crate::RunError;

/// They never change, so each side is filled at most once, when it is first needed.
pub(crate) struct Resident {
    pub length: usize,
    host: OnceLock<Bytes>,
    device: OnceLock<Allocation>,
    pub is_weight: bool,
}

impl Resident {
    /// Elements that someone else holds for the processor.
    pub fn borrowed(length: usize) -> Self {
        Self { length, host: OnceLock::new(), device: OnceLock::new(), is_weight: false }
    }

    pub fn on_host(bytes: Bytes) -> Self {
        Self { host: bytes.clone().into(), ..Self::borrowed(bytes.len()) }
    }

    pub fn weight(bytes: Bytes) -> Self {
        Self { is_weight: true, ..Self::on_host(bytes) }
    }

    pub fn on_device(allocation: Allocation, length: usize) -> Self {
        let host = if length == 0 { Bytes::new().into() } else { OnceLock::new() };
        Self { host, device: allocation.into(), ..Self::borrowed(length) }
    }

    pub fn host(&self) -> Option<&Bytes> {
        self.host.get()
    }

    pub fn allocation(&self) -> Option<&Allocation> {
        self.device.get()
    }

    pub fn into_allocation(self) -> Option<Allocation> {
        self.device.into_inner()
    }

    /// The stream that has made or uploaded it.
    pub fn stream(&self) -> Option<&Arc<Stream>> {
        self.allocation()?.home.as_ref()
    }

    pub fn is_of(&self, stream: &Arc<Stream>) -> bool {
        self.stream().is_some_and(|own| Arc::ptr_eq(own, stream))
    }

    pub(super) fn receive(&self, bytes: Bytes) {
        self.host.get_or_init(|| bytes);
    }

    /// Its buffer, which is `allocation` unless another thread has been quicker.
    pub fn place(&self, allocation: Allocation) -> &Allocation {
        self.device.get_or_init(|| allocation)
    }

    /// Brings these from their devices, with one submission for each stream.
    pub fn fetch(mut all: Vec<&Resident>) -> Result<(), RunError> {
        while let Some(stream) = all.iter().find_map(|own| own.stream()) {
            let is_settled = |own: &&Resident| own.allocation().is_some_and(Allocation::is_settled);
            let (settled, awaited): (Vec<_>, Vec<_>) =
                all.extract_if(.., |own| own.is_of(stream)).partition(is_settled);
            if !settled.is_empty() {
                stream.read(&settled)?;
            }
            if !awaited.is_empty() {
                stream.finish(&awaited)?;
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes", self.length)
    }
}
