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
use tenon_runtime::processor::Level;
use tenon_te::{Index, Isa, Target};

use crate::backend::Backend;
use crate::layout::{Layout, Phase};
use crate::{CodegenError, scalar, vector, x86};

/// A kernel's code as text.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Cranelift's IR, as it is given to Cranelift.
    pub clif: String,
    /// The machine code of every function and block.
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
    pub backend: Backend,
    pub level: Level,
    pub layout: &'a Layout,
    pub target: &'a Target,
    pub listing: Option<&'a mut Listing>,
    pub code: Linked,
}

/// A block is named in this namespace by where it starts.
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
        let (isa, mut unit) = (self.backend.optimizing.clone(), Context::new());
        unit.func.signature = scalar::signature(isa.default_call_conv());
        let context = scalar::Context {
            target: self.target,
            layout: self.layout,
            config: isa.frontend_config(),
            has_fma: isa.has_native_fma(),
            level: self.level,
        };
        let exact = scalar::translate(&mut unit.func, phase, &context, &mut |block, caller| {
            self.block(block, &context, caller)
        })?;
        self.code.exact.extend(exact);
        let (entry, text) = self.function(unit, &*isa)?;
        if let Some(listing) = &mut self.listing {
            listing.asm += &format!("function {} (Cranelift):\n{text}", self.code.entries.len());
        }
        self.code.entries.push(entry);
        Ok(())
    }

    /// Compiles and adds a function. It tells where that starts and, for a listing, its instructions.
    fn function(
        &mut self,
        mut unit: Context,
        isa: &dyn TargetIsa,
    ) -> Result<(usize, String), CodegenError> {
        if let Some(listing) = &mut self.listing {
            listing.clif += &unit.func.display().to_string();
            unit.set_disasm(isa.name() != "x64");
        }
        unit.compile(isa, &mut ControlPlane::default())
            .map_err(|error| CodegenError::Backend(format!("{:?}", error.inner)))?;
        let compiled = unit.compiled_code().expect("it has just been compiled");
        let entry = self.append(compiled.code_buffer());
        for relocation in compiled.buffer.relocs() {
            self.relocate(entry, relocation, &unit.func).ok_or_else(|| {
                CodegenError::Backend(format!("the loader cannot resolve {relocation:?}"))
            })?;
        }
        let text = self.listing.as_ref().map(|_| {
            compiled.vcode.clone().unwrap_or_else(|| x86::disassemble(compiled.code_buffer(), 0))
        });
        Ok((entry, text.unwrap_or_default()))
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
                UserExternalName { namespace: BLOCKS, index } => {
                    let distance = i64::from(index) + relocation.addend - at as i64;
                    let word = self.code.bytes[at..].first_chunk_mut()?;
                    *word =
                        aimed(relocation.kind, u32::from_le_bytes(*word), distance)?.to_le_bytes();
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

    fn block(
        &mut self,
        block: vector::ir::Block,
        context: &scalar::Context,
        caller: &mut Function,
    ) -> Result<FuncRef, CodegenError> {
        // Cranelift's code adapts to the callee's convention, so blocks have one on every system.
        let mut signature = Signature::new(CallConv::SystemV);
        signature.params.push(AbiParam::new(types::I64));
        let isa = block.isa;
        let (start, text) = if isa == Isa::Portable {
            let mut unit = Context::new();
            unit.func.signature = signature.clone();
            scalar::translate_block(&mut unit.func, &block, context);
            self.function(unit, &*self.backend.verbatim.clone())?
        } else {
            let code = x86::emit(block)?;
            let text = self
                .listing
                .as_ref()
                .map(|_| x86::disassemble(&code.bytes, code.first_instruction));
            (self.append(&code.bytes), text.unwrap_or_default())
        };
        let start = u32::try_from(start).map_err(CodegenError::backend)?;
        if let Some(listing) = &mut self.listing {
            listing.asm += &format!("block u{BLOCKS}:{start} ({isa}):\n{text}");
        }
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

/// The four bytes at a call's relocation, once they reach `distance` bytes.
fn aimed(kind: Reloc, word: u32, distance: i64) -> Option<u32> {
    /// The bits in which `bl` has its distance, as a signed count of instructions.
    const FIELD: u32 = (1 << 26) - 1;
    match kind {
        Reloc::X86CallPCRel4 => Some(i32::try_from(distance).ok()? as u32),
        Reloc::Arm64Call if distance.abs() < 1 << 27 => {
            Some(word & !FIELD | (distance / 4) as u32 & FIELD)
        }
        _ => None,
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
