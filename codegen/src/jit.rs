//! Executable memory: one Cranelift module for each kernel.

use std::mem::ManuallyDrop;
use std::sync::{Mutex, OnceLock};

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{AbiParam, Function, Signature, types};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use tenon_te::{Index, Target};

use crate::layout::{Layout, Phase};
use crate::{CodegenError, host, scalar, vector, x86};

/// A phase's function. [`scalar::signature`] describes it.
pub type Entry = unsafe extern "C" fn(*const *mut u8, *const i64, *mut u8, usize, usize) -> i32;

/// A kernel's code as text.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Cranelift's IR, as it is given to Cranelift.
    pub clif: String,
    /// The machine code of every function and wide block.
    pub asm: String,
}

/// Machine code, which is freed when this is dropped.
pub struct Code {
    /// Never locked: the mutex only lets a module that is not `Sync` be shared.
    module: ManuallyDrop<Mutex<JITModule>>,
    entries: Vec<Entry>,
    /// The indices that must fit 64 bits for the code to be right.
    pub exact: Vec<Index>,
}

pub(crate) fn flags() -> settings::Flags {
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

fn native() -> Result<OwnedTargetIsa, CodegenError> {
    static NATIVE: OnceLock<Result<OwnedTargetIsa, CodegenError>> = OnceLock::new();
    let detect = || {
        cranelift_native::builder()
            .map_err(CodegenError::backend)?
            .finish(flags())
            .map_err(CodegenError::backend)
    };
    NATIVE.get_or_init(detect).clone()
}

impl Code {
    pub fn compile(
        phases: &[Phase],
        layout: &Layout,
        target: &Target,
        listing: Option<&mut Listing>,
    ) -> Result<Code, CodegenError> {
        if !host::supports(target.isa) || (target.byte_dot && !host::target(target.isa).byte_dot) {
            return Err(CodegenError::Unsupported(target.isa));
        }
        let module = JITModule::new(JITBuilder::with_isa(native()?, default_libcall_names()));
        let mut code = Code {
            module: ManuallyDrop::new(Mutex::new(module)),
            entries: Vec::new(),
            exact: Vec::new(),
        };
        let module = code.module.get_mut().expect("it is never locked");
        let mut compiler = Compiler { module, layout, target, listing, exact: &mut code.exact };
        let ids =
            phases.iter().map(|phase| compiler.phase(phase)).collect::<Result<Vec<_>, _>>()?;
        module.finalize_definitions().map_err(CodegenError::backend)?;
        for id in ids {
            // SAFETY: the function was compiled with `scalar::signature` in the host's C convention,
            // which is what `Entry` spells out, and is now executable.
            code.entries.push(unsafe {
                std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id))
            });
        }
        Ok(code)
    }

    /// The function of each phase, valid while `self` lives.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: this is the last use of the field.
        let module = unsafe { ManuallyDrop::take(&mut self.module) };
        if let Ok(module) = module.into_inner() {
            // SAFETY: the entries are called only through a borrow of `self`, and none is left.
            unsafe { module.free_memory() };
        }
    }
}

struct Compiler<'a> {
    module: &'a mut JITModule,
    layout: &'a Layout,
    target: &'a Target,
    listing: Option<&'a mut Listing>,
    exact: &'a mut Vec<Index>,
}

impl Compiler<'_> {
    fn phase(&mut self, phase: &Phase) -> Result<cranelift_module::FuncId, CodegenError> {
        let config = self.module.target_config();
        let mut unit = self.module.make_context();
        unit.func.signature = scalar::signature(config.default_call_conv);
        let id = self
            .module
            .declare_anonymous_function(&unit.func.signature)
            .map_err(CodegenError::backend)?;
        let context = scalar::Context {
            target: self.target,
            layout: self.layout,
            config,
            has_fma: host::has_fma(),
        };
        let exact = scalar::translate(&mut unit.func, phase, &context, &mut |block, caller| {
            self.wide_block(block, caller)
        })?;
        self.exact.extend(exact);
        if let Some(listing) = &mut self.listing {
            listing.clif += &unit.func.display().to_string();
            unit.set_disasm(!cfg!(target_arch = "x86_64"));
        }
        self.module
            .define_function(id, &mut unit)
            .map_err(|error| CodegenError::Backend(format!("{error:?}")))?;
        let mut relocations =
            unit.compiled_code().into_iter().flat_map(|code| code.buffer.relocs());
        debug_assert!(relocations.all(|relocation| relocation.kind == Reloc::Abs8));
        if let (Some(listing), Some(compiled)) = (&mut self.listing, unit.compiled_code()) {
            let text = compiled
                .vcode
                .clone()
                .unwrap_or_else(|| x86::disassemble(compiled.code_buffer(), 0));
            listing.asm += &format!("function u0:{} (Cranelift):\n{text}", id.as_u32());
        }
        Ok(id)
    }

    fn wide_block(
        &mut self,
        block: vector::ir::Block,
        caller: &mut Function,
    ) -> Result<cranelift_codegen::ir::FuncRef, CodegenError> {
        // Cranelift's code adapts to the callee's convention, so blocks have one on every system.
        let mut signature = Signature::new(CallConv::SystemV);
        signature.params.push(AbiParam::new(types::I64));
        let code = x86::emit(block, self.target.isa)?;
        let id =
            self.module.declare_anonymous_function(&signature).map_err(CodegenError::backend)?;
        self.module
            .define_function_bytes(id, x86::VECTOR_BYTES as u64, &code.bytes, &[])
            .map_err(CodegenError::backend)?;
        if let Some(listing) = &mut self.listing {
            let text = x86::disassemble(&code.bytes, code.first_instruction);
            listing.asm += &format!("block u0:{} ({}):\n{text}", id.as_u32(), self.target.isa);
        }
        let callee = self.module.declare_func_in_func(id, caller);
        // The module gets its pages piecemeal, so they may be further apart than a relative call reaches.
        caller.dfg.ext_funcs[callee].colocated = false;
        Ok(callee)
    }
}
