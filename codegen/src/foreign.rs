//! Code for other processors than this one, to show that it can be generated.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::{Context, isa};
use tenon_te::{Isa, LoopProgram, Target};

use crate::layout::{Layout, Phase};
use crate::{CodegenError, jit, scalar};

/// The portable code of a program's phases for a target triple, which Cranelift must have been
/// built with. It is not linked, so it cannot be run.
pub fn portable_code(program: &LoopProgram, triple: &str) -> Result<Vec<u8>, CodegenError> {
    let builder = isa::lookup_by_name(triple).map_err(CodegenError::backend)?;
    let isa = builder.finish(jit::flags()).map_err(CodegenError::backend)?;
    let context = scalar::Context {
        target: &Target::new(Isa::Portable),
        layout: &Layout::new(program),
        config: isa.frontend_config(),
        has_fma: isa.has_native_fma(),
    };
    let mut code = Vec::new();
    for body in program.phases() {
        let mut unit = Context::new();
        unit.func.signature = scalar::signature(isa.default_call_conv());
        scalar::translate(&mut unit.func, &Phase::new(body), &context, &mut |_, _| {
            unreachable!("portable code has no wide blocks")
        })?;
        let compiled = unit
            .compile(&*isa, &mut ControlPlane::default())
            .map_err(|error| CodegenError::backend(error.inner))?;
        code.extend(compiled.code_buffer());
    }
    Ok(code)
}
