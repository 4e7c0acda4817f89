//! Cranelift, set up for a processor.

use std::sync::Mutex;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use tenon_runtime::processor::{Instructions, Level};
use tenon_runtime::{Platform, lock};
use tenon_te::Isa;

use crate::CodegenError;

/// Cranelift for one platform, with some instructions and no others.
#[derive(Clone)]
pub struct Backend {
    /// For loops and scalars.
    pub optimizing: OwnedTargetIsa,
    /// For blocks that are optimised already. It keeps their instructions in order, where the other
    /// puts all of a loop's loads before its arithmetic, and so runs out of registers.
    pub verbatim: OwnedTargetIsa,
}

impl Backend {
    pub fn with(instructions: Instructions) -> Result<Backend, CodegenError> {
        static BUILT: Mutex<Vec<(Instructions, Backend)>> = Mutex::new(Vec::new());
        let mut built = lock(&BUILT);
        if let Some((_, backend)) = built.iter().find(|(own, _)| *own == instructions) {
            return Ok(backend.clone());
        }
        let builder = builder(instructions)?;
        let at = |level| builder.finish(flags(level)).map_err(CodegenError::backend);
        let backend = Backend { optimizing: at("speed")?, verbatim: at("none")? };
        built.push((instructions, backend.clone()));
        Ok(backend)
    }
}

fn flags(opt_level: &str) -> settings::Flags {
    let mut flags = settings::builder();
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [
        ("opt_level", opt_level),
        ("enable_verifier", verify),
        ("unwind_info", "false"),
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
    ] {
        flags.set(name, value).expect("Cranelift has these settings");
    }
    settings::Flags::new(flags)
}

fn builder(instructions: Instructions) -> Result<isa::Builder, CodegenError> {
    let Instructions { platform, level, isa, .. } = instructions;
    let mut builder = match platform.triple().filter(|_| platform != Platform::HOST) {
        Some(triple) => {
            isa::lookup_by_name(triple).map_err(|_| CodegenError::Unsupported(platform))?
        }
        None => cranelift_native::builder_with_options(false).map_err(CodegenError::backend)?,
    };
    let extensions = [
        (level.includes(Level::V2), "has_sse3 has_ssse3 has_sse41 has_sse42 has_popcnt"),
        (level.includes(Level::V3), "has_avx has_avx2 has_fma has_bmi1 has_bmi2 has_lzcnt"),
        (isa == Isa::Avx512, "has_avx512f has_avx512dq has_avx512vl"),
        (level.includes(Level::DotProd), "has_dotprod"),
        (level.includes(Level::I8mm), "has_i8mm"),
    ];
    for (_, names) in extensions.into_iter().filter(|(is_used, _)| *is_used) {
        names
            .split(' ')
            .try_for_each(|name| builder.enable(name))
            .map_err(CodegenError::backend)?;
    }
    Ok(builder)
}
