//! The processor that this program runs on, and the one that code was made for.

mod model;

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tenon_tensor::{Architecture, Isa, Target};

use crate::Platform;

/// The extensions of an architecture that Cranelift's code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Level {
    /// What every processor of the architecture has.
    Base,
    /// x86-64-v2: up to SSE4.2, and POPCNT.
    V2,
    /// x86-64-v3: also AVX2, FMA, F16C, BMI and LZCNT.
    V3,
    /// AArch64 with dot products of signed bytes.
    DotProd,
    /// AArch64 with those, and those of unsigned with signed bytes.
    I8mm,
}

impl Level {
    /// Whether it has all the instructions of `other`.
    pub fn includes(self, other: Level) -> bool {
        use Level::*;
        self == other || matches!((self, other), (_, Base) | (V3, V2) | (I8mm, DotProd))
    }

    fn name(self) -> &'static str {
        match self {
            Level::Base => "nothing",
            Level::V2 => "x86-64-v2",
            Level::V3 => "x86-64-v3",
            Level::DotProd => "dotprod",
            Level::I8mm => "i8mm",
        }
    }
}

/// The instructions that some code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instructions {
    /// Where they run. A file names that before its plan, which no other platform reads.
    #[serde(skip)]
    pub platform: Platform,
    /// Those of its vector blocks.
    #[serde(with = "crate::named")]
    pub isa: Isa,
    /// Whether they include the sum of four products of bytes.
    pub byte_dot: bool,
    /// Those of the rest.
    pub level: Level,
}

impl Instructions {
    /// Those of code for `target` that stays on this machine.
    pub fn on_this_machine(target: &Target) -> Self {
        Self { level: level(), ..Self::on_any_machine(target, Platform::HOST) }
    }

    /// Those of code for every processor that `target` describes.
    pub fn on_any_machine(target: &Target, platform: Platform) -> Self {
        let level = match (target.isa, target.architecture) {
            (Isa::Portable, Architecture::X86_64) => Level::V2,
            (Isa::Portable, _) if target.byte_dot => Level::DotProd,
            (Isa::Portable, _) => Level::Base,
            _ => Level::V3,
        };
        Self { platform, isa: target.isa, byte_dot: target.byte_dot, level }
    }

    /// What this machine lacks of them, if anything.
    pub fn missing(&self) -> Option<&'static str> {
        let needs = [
            (self.platform == Platform::HOST, "another platform"),
            (supports(self.isa), self.isa.name()),
            (level().includes(self.level), self.level.name()),
            (
                !self.byte_dot || has_byte_dot(self.isa),
                if self.isa == Isa::Avx512 { "avx512vnni" } else { "avxvnni" },
            ),
        ];
        needs.into_iter().find_map(|(is_met, name)| (!is_met).then_some(name))
    }
}

fn level() -> Level {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("sse3") && has!("ssse3") && has!("sse4.1") && has!("sse4.2") && has!("popcnt") {
            // A virtual machine may list the extensions of AVX while AVX itself is off.
            let vectors = has!("avx") && has!("avx2") && has!("fma") && has!("f16c");
            let bits = has!("bmi1") && has!("bmi2") && has!("lzcnt");
            return if vectors && bits { Level::V3 } else { Level::V2 };
        }
    }
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        if has!("dotprod") {
            return if has!("i8mm") { Level::I8mm } else { Level::DotProd };
        }
    }
    Level::Base
}

/// Whether this processor can run code for `isa`.
pub fn supports(isa: Isa) -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let avx2 = level() == Level::V3;
        match isa {
            Isa::Avx2 => return avx2,
            Isa::Avx512 => {
                return avx2
                    && has!("avx512f")
                    && has!("avx512bw")
                    && has!("avx512dq")
                    && has!("avx512vl");
            }
            _ => {}
        }
    }
    isa == Isa::Portable
}

/// The widest instruction set that this processor has.
pub fn best_isa() -> Isa {
    Isa::ALL.iter().copied().rfind(|&isa| supports(isa)).unwrap_or(Isa::Portable)
}

fn has_byte_dot(isa: Isa) -> bool {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => std::arch::is_x86_feature_detected!("avxvnni"),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => std::arch::is_x86_feature_detected!("avx512vnni"),
        Isa::Portable => level().includes(Level::DotProd),
        _ => false,
    }
}

/// This processor, when it runs `isa`.
pub fn target(isa: Isa) -> Target {
    let mut target = Target::new(isa);
    target.byte_dot = has_byte_dot(isa);
    // A virtual machine takes many microseconds to answer.
    static CACHE_BYTES: LazyLock<[Option<i64>; 2]> = LazyLock::new(model::cache_bytes);
    let [l1_bytes, l2_bytes] = *CACHE_BYTES;
    target.l1_bytes = l1_bytes.unwrap_or(target.l1_bytes);
    target.l2_bytes = l2_bytes.unwrap_or(target.l2_bytes);
    target
}

/// The processor's name, which tells apart the machines that a measurement may not carry over to.
pub fn processor_name() -> String {
    model::name().unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}
