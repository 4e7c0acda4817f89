//! Cranelift, set up for a processor.

use std::sync::OnceLock;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use tenon_runtime::processor::{Instructions, Level};
use tenon_te::Isa;

use crate::CodegenError;

fn flags() -> settings::Flags {
    let mut flags = settings::builder();
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [
        ("opt_level", "speed"),
        ("enable_verifier", verify),
        ("unwind_info", "false"),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ] {
        flags.set(name, value).expect("Cranelift has these settings");
    }
    settings::Flags::new(flags)
}

/// For this machine's architecture, with these instructions and no others.
pub fn with(instructions: Instructions) -> Result<OwnedTargetIsa, CodegenError> {
    static BUILT: [[OnceLock<Result<OwnedTargetIsa, CodegenError>>; 2]; 3] =
        [const { [const { OnceLock::new() }; 2] }; 3];
    let (level, is_avx512) = (instructions.level, instructions.isa == Isa::Avx512);
    let extensions = [
        (level >= Level::V2, "has_sse3 has_ssse3 has_sse41 has_sse42 has_popcnt"),
        (level >= Level::V3, "has_avx has_avx2 has_fma has_bmi1 has_bmi2 has_lzcnt"),
        (is_avx512, "has_avx512f has_avx512dq has_avx512vl"),
    ];
    let build = || {
        let mut builder =
            cranelift_native::builder_with_options(false).map_err(CodegenError::backend)?;
        for (_, names) in extensions.into_iter().filter(|(is_used, _)| *is_used) {
            names
                .split(' ')
                .try_for_each(|name| builder.enable(name))
                .map_err(CodegenError::backend)?;
        }
        builder.finish(flags()).map_err(CodegenError::backend)
    };
    BUILT[level as usize][usize::from(is_avx512)].get_or_init(build).clone()
}

/// For a target triple, which Cranelift must have been built with.
pub fn named(triple: &str) -> Result<OwnedTargetIsa, CodegenError> {
    let builder = isa::lookup_by_name(triple).map_err(CodegenError::backend)?;
    builder.finish(flags()).map_err(CodegenError::backend)
}
