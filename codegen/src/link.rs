//! Compiles a kernel's functions, and joins them into bytes that run at any address.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, FuncRef, Function, LibCall, Signature, UserExternalName,
    types,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_codegen::{Context, FinalizedMachReloc, FinalizedRelocTarget};
use tenon_runtime::kernel::Helper;
use tenon_te::{Index, Target};

use crate::layout::{Layout, Phase};
use crate::{CodegenError, scalar, vector, x86};

/// A kernel's code as text.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Cranelift's IR, as it is given to Cranelift.
    pub clif: String,
    /// The machine code of every function and wide block.
    pub asm: String,
}

/// The machine code of a kernel's phases.
#[derive(Default)]
pub struct Linked {
    pub bytes: Vec<u8>,
    /// Where each phase's function starts.
    pub entries: Vec<usize>,
    /// Where the loader puts the addresses of helpers.
    pub helpers: Vec<(usize, Helper)>,
    /// The indices that must fit 64 bits for the code to be right.
    pub exact: Vec<Index>,
}

pub struct Linker<'a> {
    pub isa: &'a dyn TargetIsa,
    pub layout: &'a Layout,
    pub target: &'a Target,
    pub listing: Option<&'a mut Listing>,
    pub code: Linked,
}

/// A wide block is named in this namespace by where it starts.
const BLOCKS: u32 = 0;

impl Linker<'_> {
    pub fn link(mut self, phases: &[Phase]) -> Result<Linked, CodegenError> {
        phases.iter().try_for_each(|phase| self.phase(phase))?;
        Ok(self.code)
    }

    /// Adds a function or a block, and tells where it starts.
    fn append(&mut self, bytes: &[u8]) -> usize {
        let start = self.code.bytes.len().next_multiple_of(x86::VECTOR_BYTES);
        self.code.bytes.resize(start, 0);
        self.code.bytes.extend_from_slice(bytes);
        start
    }

    fn phase(&mut self, phase: &Phase) -> Result<(), CodegenError> {
        let mut unit = Context::new();
        unit.func.signature = scalar::signature(self.isa.default_call_conv());
        let context = scalar::Context {
            target: self.target,
            layout: self.layout,
            config: self.isa.frontend_config(),
            has_fma: self.isa.has_native_fma(),
        };
        let exact = scalar::translate(&mut unit.func, phase, &context, &mut |block, caller| {
            self.wide_block(block, caller)
        })?;
        self.code.exact.extend(exact);
        if let Some(listing) = &mut self.listing {
            listing.clif += &unit.func.display().to_string();
            unit.set_disasm(self.isa.name() != "x64");
        }
        unit.compile(self.isa, &mut ControlPlane::default())
            .map_err(|error| CodegenError::Backend(format!("{:?}", error.inner)))?;
        let compiled = unit.compiled_code().expect("it has just been compiled");
        let entry = self.append(compiled.code_buffer());
        self.code.entries.push(entry);
        for relocation in compiled.buffer.relocs() {
            self.relocate(entry, relocation, &unit.func).ok_or_else(|| {
                CodegenError::Backend(format!("the loader cannot resolve {relocation:?}"))
            })?;
        }
        if let Some(listing) = &mut self.listing {
            let text = compiled
                .vcode
                .clone()
                .unwrap_or_else(|| x86::disassemble(compiled.code_buffer(), 0));
            listing.asm +=
                &format!("function {} (Cranelift):\n{text}", self.code.entries.len() - 1);
        }
        Ok(())
    }

    fn relocate(
        &mut self,
        entry: usize,
        relocation: &FinalizedMachReloc,
        caller: &Function,
    ) -> Option<()> {
        let FinalizedRelocTarget::ExternalName(name) = &relocation.target else { return None };
        let at = entry + relocation.offset as usize;
        let helper = match name {
            ExternalName::User(name) => match caller.params.user_named_funcs()[*name] {
                UserExternalName { namespace: BLOCKS, index }
                    if relocation.kind == Reloc::X86CallPCRel4 =>
                {
                    let distance =
                        i32::try_from(i64::from(index) + relocation.addend - at as i64).ok()?;
                    self.code.bytes[at..][..4].copy_from_slice(&distance.to_le_bytes());
                    return Some(());
                }
                UserExternalName { namespace: scalar::HELPER_NAMESPACE, index } => {
                    scalar::HELPERS[index as usize]
                }
                _ => return None,
            },
            ExternalName::LibCall(call) => library_helper(*call)?,
            _ => return None,
        };
        (relocation.kind == Reloc::Abs8 && relocation.addend == 0)
            .then(|| self.code.helpers.push((at, helper)))
    }

    fn wide_block(
        &mut self,
        block: vector::ir::Block,
        caller: &mut Function,
    ) -> Result<FuncRef, CodegenError> {
        let (isa, code) = (block.isa, x86::emit(block)?);
        let start = u32::try_from(self.append(&code.bytes)).map_err(CodegenError::backend)?;
        if let Some(listing) = &mut self.listing {
            let text = x86::disassemble(&code.bytes, code.first_instruction);
            listing.asm += &format!("block u{BLOCKS}:{start} ({isa}):\n{text}");
        }
        // Cranelift's code adapts to the callee's convention, so blocks have one on every system.
        let mut signature = Signature::new(CallConv::SystemV);
        signature.params.push(AbiParam::new(types::I64));
        let name = caller.declare_imported_user_function(UserExternalName::new(BLOCKS, start));
        let (name, signature) = (ExternalName::User(name), caller.import_signature(signature));
        Ok(caller.import_function(ExtFuncData {
            name,
            signature,
            colocated: true,
            patchable: false,
        }))
    }
}

fn library_helper(call: LibCall) -> Option<Helper> {
    Some(match call {
        LibCall::CeilF32 => Helper::CeilF32,
        LibCall::CeilF64 => Helper::CeilF64,
        LibCall::FloorF32 => Helper::FloorF32,
        LibCall::FloorF64 => Helper::FloorF64,
        LibCall::TruncF32 => Helper::TruncF32,
        LibCall::TruncF64 => Helper::TruncF64,
        LibCall::NearestF32 => Helper::NearestF32,
        LibCall::NearestF64 => Helper::NearestF64,
        LibCall::FmaF32 => Helper::FmaF32,
        LibCall::FmaF64 => Helper::FmaF64,
        _ => return None,
    })
}
