//! What schedules need to know about a processor.

use std::fmt;

/// An instruction set that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Cranelift alone, with 128-bit vectors. It runs on every processor that Cranelift supports.
    Portable,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// x86-64 with AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Isa {
    /// Every instruction set, the widest last.
    pub const ALL: &[Isa] = &[Isa::Portable, Isa::Avx2, Isa::Avx512];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Isa::Portable => "portable",
            Isa::Avx2 => "avx2",
            Isa::Avx512 => "avx512",
        }
    }

    /// The inverse of [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Isa> {
        Self::ALL.iter().copied().find(|isa| isa.name() == name)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A family of processors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// Any other that Cranelift supports.
    Other,
}

impl Architecture {
    /// The one that this program runs on.
    pub const HOST: Architecture = cfg_select! {
        target_arch = "x86_64" => { Architecture::X86_64 }
        target_arch = "aarch64" => { Architecture::Aarch64 }
        _ => { Architecture::Other }
    };
}

const CACHE_LINE_BYTES: i64 = 64;

/// A processor, as plain data. Schedules ask what it can do, and only code generation asks for its
/// instruction set. The number of threads is no part of it, so that results cannot depend on that
/// number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Target {
    /// The architecture, which decides what [`Isa::Portable`] has.
    pub architecture: Architecture,
    /// The instruction set.
    pub isa: Isa,
    /// Whether one instruction sums four products of bytes into each lane.
    pub byte_dot: bool,
    /// Bytes of first-level data cache per core.
    pub l1_bytes: i64,
    /// Bytes of second-level cache per core.
    pub l2_bytes: i64,
}

impl Target {
    /// A typical processor with this instruction set. A portable one has this machine's architecture.
    pub fn new(isa: Isa) -> Target {
        let architecture =
            if isa == Isa::Portable { Architecture::HOST } else { Architecture::X86_64 };
        Target { architecture, isa, byte_dot: false, l1_bytes: 32 << 10, l2_bytes: 512 << 10 }
    }

    /// The 32-bit lanes of a vector register.
    pub fn lanes(&self) -> i64 {
        match self.isa {
            Isa::Portable => 4,
            Isa::Avx2 => 8,
            Isa::Avx512 => 16,
        }
    }

    /// The number of vector registers.
    pub fn registers(&self) -> i64 {
        if self.isa == Isa::Avx512 || self.architecture == Architecture::Aarch64 { 32 } else { 16 }
    }

    /// Whether a multiply-add is sure to be one instruction, with no register for the product.
    pub fn has_fused_multiply_add(&self) -> bool {
        self.isa != Isa::Portable || self.architecture == Architecture::Aarch64
    }

    /// Whether a vector is as wide as a cache line, so that each load of one needs a line of its own.
    pub fn vector_fills_cache_line(&self) -> bool {
        4 * self.lanes() >= CACHE_LINE_BYTES
    }
}
