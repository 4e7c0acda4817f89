//! This processor's name and caches. An x86-64 tells them itself, and of others the system is asked.

pub use source::{cache_bytes, name};

#[cfg(target_arch = "x86_64")]
mod source {
    use raw_cpuid::{CacheType, CpuId};

    /// The sizes of a core's first two levels of data cache.
    pub fn cache_bytes() -> [Option<i64>; 2] {
        let mut sizes = [None; 2];
        for cache in CpuId::new().get_cache_parameters().into_iter().flatten() {
            let lines = cache.associativity() * cache.physical_line_partitions() * cache.sets();
            let bytes = (lines * cache.coherency_line_size()) as i64;
            match (cache.level(), cache.cache_type()) {
                (1, CacheType::Data) => sizes[0] = Some(bytes),
                (2, _) => sizes[1] = Some(bytes),
                _ => {}
            }
        }
        sizes
    }

    pub fn name() -> Option<String> {
        let cpu = CpuId::new();
        let (brand, features) = (cpu.get_processor_brand_string()?, cpu.get_feature_info()?);
        let (family, model) = (features.family_id(), features.model_id());
        Some(format!("{} (family {family}, model {model})", brand.as_str().trim()))
    }
}

#[cfg(all(not(target_arch = "x86_64"), target_os = "macos"))]
#[allow(unsafe_code)]
mod source {
    use std::ffi::CStr;

    /// The bytes of a setting of the kernel, followed by zeros.
    fn sysctl<const N: usize>(name: &CStr) -> Option<[u8; N]> {
        let (mut bytes, mut length) = ([0; N], N);
        let (room, nothing) = (bytes.as_mut_ptr().cast(), std::ptr::null_mut());
        // SAFETY: the name ends in a zero, the call writes at most `length` bytes, and it sets nothing.
        let status = unsafe { libc::sysctlbyname(name.as_ptr(), room, &mut length, nothing, 0) };
        (status == 0).then_some(bytes)
    }

    /// Those of the fastest kind of core. Several share one second level.
    pub fn cache_bytes() -> [Option<i64>; 2] {
        let number = |name| sysctl(name).map(i64::from_le_bytes).filter(|&number| number > 0);
        let shared = number(c"hw.perflevel0.l2cachesize").zip(number(c"hw.perflevel0.cpusperl2"));
        [number(c"hw.perflevel0.l1dcachesize"), shared.map(|(bytes, cores)| bytes / cores)]
    }

    pub fn name() -> Option<String> {
        let bytes = sysctl::<128>(c"machdep.cpu.brand_string")?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
    }
}

#[cfg(not(any(target_arch = "x86_64", target_os = "macos")))]
mod source {
    use std::path::Path;

    use super::sysfs;

    const FIRST_CORE: &str = "/sys/devices/system/cpu/cpu0";

    pub fn cache_bytes() -> [Option<i64>; 2] {
        sysfs::cache_bytes(Path::new(FIRST_CORE))
    }

    pub fn name() -> Option<String> {
        sysfs::name(Path::new(FIRST_CORE))
    }
}

/// What Linux says in the folder of one core.
#[cfg(any(test, not(any(target_arch = "x86_64", target_os = "macos"))))]
mod sysfs {
    use std::path::Path;

    fn read(folder: &Path, file: &str) -> Option<String> {
        Some(std::fs::read_to_string(folder.join(file)).ok()?.trim().to_owned())
    }

    /// The members of a mask of cores, which is in hexadecimal with commas.
    fn count(folder: &Path, file: &str) -> Option<i64> {
        let digits = read(folder, file)?;
        let ones = digits.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones);
        Some(i64::from(ones.sum::<u32>())).filter(|&count| count > 0)
    }

    pub fn cache_bytes(core: &Path) -> [Option<i64>; 2] {
        let threads = count(core, "topology/thread_siblings").unwrap_or(1);
        let share = |cache: &Path| {
            let kibibytes: u32 = read(cache, "size")?.strip_suffix('K')?.parse().ok()?;
            let cores = (count(cache, "shared_cpu_map").unwrap_or(1) / threads).max(1);
            Some((i64::from(kibibytes) << 10) / cores).filter(|&bytes| bytes > 0)
        };
        ["1", "2"].map(|level| {
            let mut caches = core.join("cache").read_dir().ok()?.flatten().map(|own| own.path());
            let holds_data =
                |cache: &Path| read(cache, "type").is_some_and(|ty| ty != "Instruction");
            share(
                &caches
                    .find(|own| read(own, "level").as_deref() == Some(level) && holds_data(own))?,
            )
        })
    }

    pub fn name(core: &Path) -> Option<String> {
        let register = read(core, "regs/identification/midr_el1")?;
        let bits = u64::from_str_radix(register.strip_prefix("0x")?, 16).ok()?;
        Some(format!(
            "aarch64 (implementer {:#x}, part {:#x})",
            bits >> 24 & 0xff,
            bits >> 4 & 0xfff
        ))
    }

    #[test]
    fn a_core_has_its_share_of_each_cache() {
        let core = tempfile::tempdir().unwrap();
        assert_eq!((cache_bytes(core.path()), name(core.path())), ([None; 2], None));
        let write = |path: &str, text: &str| {
            let path = core.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        // A Cortex-A72, of which four share the second level.
        write("regs/identification/midr_el1", "0x00000000410fd083");
        let caches = [
            ["1", "Instruction", "48K", "1"],
            ["1", "Data", "32K", "1"],
            ["2", "Unified", "1024K", "00,0f"],
        ];
        for (number, values) in caches.into_iter().enumerate() {
            for (file, value) in ["level", "type", "size", "shared_cpu_map"].into_iter().zip(values)
            {
                write(&format!("cache/index{number}/{file}"), value);
            }
        }
        assert_eq!(cache_bytes(core.path()), [Some(32 << 10), Some(256 << 10)]);
        assert_eq!(name(core.path()).unwrap(), "aarch64 (implementer 0x41, part 0xd08)");
    }
}
