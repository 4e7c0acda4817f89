//! What schedules and shaders need to know about a GPU.

/// A GPU, as plain data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GpuTarget {
    /// The most threads in a workgroup.
    pub threads: i64,
    /// The bytes of memory that they can share.
    pub shared_bytes: i64,
    /// The most tensors that one kernel can be given.
    pub bindings: usize,
    /// Whether it has 64-bit integers.
    pub has_int64: bool,
    /// Whether it can write 16 bits without their neighbours.
    pub has_int16: bool,
    /// Whether neighbouring threads can exchange values without memory.
    pub has_subgroups: bool,
}

impl GpuTarget {
    /// What WebGPU requires of every adapter.
    pub const LEAST: GpuTarget = GpuTarget {
        threads: 256,
        shared_bytes: 16 << 10,
        bindings: 7,
        has_int64: false,
        has_int16: false,
        has_subgroups: false,
    };

    /// What a desktop's or a server's has.
    pub const TYPICAL: GpuTarget = GpuTarget {
        threads: 1024,
        shared_bytes: 32 << 10,
        bindings: 27,
        has_int64: true,
        has_int16: true,
        has_subgroups: true,
    };
}
