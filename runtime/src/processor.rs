//! The processor that this program runs on, and the one that code was made for.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tenon_tensor::{Isa, Target};

/// The levels of x86-64, which decide the instructions outside wide vector blocks. Other
/// architectures have only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    /// What every processor of the architecture has.
    Base,
    /// x86-64-v2: up to SSE4.2, and POPCNT.
    V2,
    /// x86-64-v3: also AVX2, FMA, F16C, BMI and LZCNT.
    V3,
}

/// The instructions that some code may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instructions {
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
        Self { level: level(), ..Self::on_any_machine(target) }
    }

    /// Those of code for every processor that `target` describes.
    pub fn on_any_machine(target: &Target) -> Self {
        let level = match target.isa {
            Isa::Portable if cfg!(target_arch = "x86_64") => Level::V2,
            Isa::Portable => Level::Base,
            _ => Level::V3,
        };
        Self { isa: target.isa, byte_dot: target.byte_dot, level }
    }

    /// What this processor lacks of them, if anything.
    pub fn missing(&self) -> Option<&'static str> {
        let needs = [
            (supports(self.isa), self.isa.name()),
            (
                !self.byte_dot || has_byte_dot(self.isa),
                if self.isa == Isa::Avx512 { "avx512vnni" } else { "avxvnni" },
            ),
            (
                self.level <= level(),
                if self.level == Level::V2 { "x86-64-v2" } else { "x86-64-v3" },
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
        _ => false,
    }
}

/// This processor, when it runs `isa`.
pub fn target(isa: Isa) -> Target {
    let mut target = Target::new(isa);
    target.byte_dot = has_byte_dot(isa);
    // A virtual machine takes many microseconds to answer.
    static CACHE_BYTES: LazyLock<[Option<i64>; 2]> = LazyLock::new(cache_bytes);
    let [l1_bytes, l2_bytes] = *CACHE_BYTES;
    target.l1_bytes = l1_bytes.unwrap_or(target.l1_bytes);
    target.l2_bytes = l2_bytes.unwrap_or(target.l2_bytes);
    target
}

/// The sizes of a core's first two levels of data cache.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_mut))]
fn cache_bytes() -> [Option<i64>; 2] {
    let mut sizes = [None; 2];
    #[cfg(target_arch = "x86_64")]
    for cache in raw_cpuid::CpuId::new().get_cache_parameters().into_iter().flatten() {
        let lines = cache.associativity() * cache.physical_line_partitions() * cache.sets();
        let bytes = (lines * cache.coherency_line_size()) as i64;
        match (cache.level(), cache.cache_type()) {
            (1, raw_cpuid::CacheType::Data) => sizes[0] = Some(bytes),
            (2, _) => sizes[1] = Some(bytes),
            _ => {}
        }
    }
    sizes
}

/// The processor's name, which tells apart the machines that a measurement may not carry over to.
pub fn processor_name() -> String {
    #[cfg(target_arch = "x86_64")]
    {
        let cpu = raw_cpuid::CpuId::new();
        if let (Some(brand), Some(features)) =
            (cpu.get_processor_brand_string(), cpu.get_feature_info())
        {
            return format!(
                "{} (family {}, model {})",
                brand.as_str().trim(),
                features.family_id(),
                features.model_id()
            );
        }
    }
    std::env::consts::ARCH.to_owned()
}
