//! The GPUs that can be chosen.

use std::fmt;
use std::sync::Arc;

use tenon_runtime::device::Accelerator;
use tenon_te::GpuTarget;

/// A GPU, as one of the system's graphics interfaces offers it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Adapter {
    /// Its name.
    pub name: String,
    /// `Vulkan`, `Metal` or `DirectX 12`.
    pub interface: &'static str,
    /// `discrete`, `integrated`, `virtual`, `other` or `software`.
    pub kind: &'static str,
    /// The name and the version of its driver.
    pub driver: String,
    /// The bytes of the largest tensor that a kernel can be given there.
    pub most_bytes: usize,
    /// What its kernels can use.
    pub target: GpuTarget,
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, interface, kind, driver, .. } = self;
        write!(f, "{name} ({kind}, {interface}, {driver})")
    }
}

/// An adapter that is ready for work. Clones share it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Gpu {
    /// What it is.
    pub adapter: Arc<Adapter>,
    /// What runs its kernels.
    pub accelerator: Arc<Accelerator>,
}

/// Why there is no GPU to compile for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum AdapterError {
    #[error("this tenon was built without GPU support; build it with `--features gpu`")]
    NotBuilt,
    #[error(
        "no GPU was found; install a driver for Vulkan, Metal or DirectX 12 (on Linux also the Vulkan loader, libvulkan1), or run on the processor with `--device cpu`"
    )]
    NoAdapter,
    #[error(
        "there is no GPU number {number}; `tenon devices` lists the {count} that there are, from 0"
    )]
    NoSuchAdapter { number: usize, count: usize },
    #[error("the GPU {adapter} cannot be used: {reason}")]
    Unusable { adapter: String, reason: String },
}
