//! The processor that this program runs on.

use std::sync::LazyLock;

use tenon_te::{Isa, Target};

/// Whether this processor can run code for `isa`.
pub fn supports(isa: Isa) -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let avx2 = has_fma() && has!("avx2") && has!("f16c");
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

pub(crate) fn has_byte_dot() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("avx512vnni");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// A virtual machine may list the extensions of AVX while AVX itself is off.
pub(crate) fn has_fma() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("avx")
        && std::arch::is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// This processor, when it runs `isa`.
pub fn target(isa: Isa) -> Target {
    let mut target = Target::new(isa);
    target.byte_dot = isa == Isa::Avx512 && has_byte_dot();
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
