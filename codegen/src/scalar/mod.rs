//! Loop nests to Cranelift's IR: loops, addresses and scalars, and the calls of vector blocks.

mod arithmetic;
mod bases;
mod expr;
mod portable;

use arithmetic::machine_type;
pub use arithmetic::{HELPER_NAMESPACE, HELPERS};
use bases::Base;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, FuncRef, Function, InstBuilder, MemFlagsData, Signature,
};
use cranelift_codegen::ir::{StackSlotData, StackSlotKind, Value};
use cranelift_codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
pub use portable::translate_block;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_runtime::kernel::status;
use tenon_runtime::processor::Level;
use tenon_te::{Architecture, Atom, Expr, Index, Isa, LoopKind, Stmt, Target, Tensor, Var};

use crate::CodegenError;
use crate::layout::{Layout, Phase};
use crate::vector::{self, ir};

/// Inputs may be unaligned, so no access promises alignment.
const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

/// A loop looks for a cancellation only if it can make more passes than this, with those inside it.
const BRIEF_PASSES: i64 = 1 << 22;

/// The most passes of any statement in `stmt`, if that is known.
fn most_passes(stmt: &Stmt) -> Option<i64> {
    let inner =
        stmt.children().try_fold(1, |most: i64, child| Some(most.max(most_passes(child)?)))?;
    match stmt {
        Stmt::For { extent, .. } => inner.checked_mul(extent.upper_bound()?),
        Stmt::While { .. } => None,
        _ => Some(inner),
    }
}

/// That of a [phase's function](tenon_runtime::kernel::Phase).
pub fn signature(convention: CallConv) -> Signature {
    let mut signature = Signature::new(convention);
    signature.params = vec![AbiParam::new(I64); 6];
    signature.returns.push(AbiParam::new(I32));
    signature
}

/// Installs a block, and makes it callable from a function.
pub type Install<'a> = &'a mut dyn FnMut(ir::Block, &mut Function) -> Result<FuncRef, CodegenError>;

pub struct Context<'a> {
    pub target: &'a Target,
    pub layout: &'a Layout,
    pub config: TargetFrontendConfig,
    /// Whether the processor multiplies and adds in one instruction.
    pub has_fma: bool,
    pub level: Level,
}

/// Fills `function`, which has the kernel [`signature`], with one phase.
///
/// Index arithmetic wraps. That does no harm to a sum or a product whose true value is in range, such
/// as an address. The indices that are compared or divided are returned, and must fit 64 bits.
pub fn translate(
    function: &mut Function,
    phase: &Phase,
    context: &Context,
    install: Install,
) -> Result<FxHashSet<Index>, CodegenError> {
    let mut frontend = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(function, &mut frontend);
    let [entry, failure, abandoned] = [(); 3].map(|()| b.create_block());
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let [buffers, symbols, scratch, first, end, cancelled] =
        b.block_params(entry).try_into().expect("it has the signature");
    let mut word =
        |table: Value, position: usize| b.ins().load(I64, ACCESS, table, 8 * position as i32);
    let layout = context.layout;
    let addresses = layout
        .buffers
        .iter()
        .enumerate()
        .map(|(n, buffer)| (buffer.clone(), word(buffers, n)))
        .collect();
    let vars = layout
        .symbols
        .iter()
        .enumerate()
        .map(|(n, symbol)| (symbol.clone(), word(symbols, n)))
        .collect();
    let (variables, bases, exprs, atoms, exact) = Default::default();
    let mut this = Translator {
        b,
        context,
        install,
        scratch,
        failure,
        cancelled,
        abandoned,
        addresses,
        vars,
        variables,
        bases,
        exprs,
        atoms,
        exact,
    };
    this.counted_loop(first, end, Vec::new(), &mut |this, task| {
        this.task(task, &phase.tasks, &phase.body)
    })?;

    let mut b = this.b;
    let success = b.ins().iconst(I32, i64::from(status::DONE));
    b.ins().return_(&[success]);
    b.set_cold_block(abandoned);
    b.switch_to_block(abandoned);
    let stopped = b.ins().iconst(I32, i64::from(status::CANCELLED));
    b.ins().return_(&[stopped]);
    b.set_cold_block(failure);
    b.switch_to_block(failure);
    let details = [(); 2].map(|()| b.append_block_param(failure, I64));
    b.ins().store(ACCESS, details[0], scratch, 0);
    b.ins().store(ACCESS, details[1], scratch, 8);
    let failed = b.ins().iconst(I32, i64::from(status::OUT_OF_RANGE));
    b.ins().return_(&[failed]);
    b.seal_all_blocks();
    b.finalize(context.config);
    Ok(this.exact)
}

struct Translator<'a, 'i> {
    b: FunctionBuilder<'a>,
    context: &'a Context<'a>,
    install: Install<'i>,
    scratch: Value,
    /// Takes an index and the extent that it is not below.
    failure: Block,
    /// The address of the byte that is set to cancel the run, and where to go then.
    cancelled: Value,
    abandoned: Block,
    addresses: FxHashMap<Tensor, Value>,
    vars: FxHashMap<Var, Value>,
    /// The local buffers of one element, which are in memory only while a vector block runs.
    variables: FxHashMap<Tensor, Variable>,
    bases: Vec<Base>,
    /// What the present statement has evaluated. The expression is kept to keep its identity.
    exprs: FxHashMap<usize, (Expr, Value)>,
    atoms: FxHashMap<Atom, Value>,
    exact: FxHashSet<Index>,
}

type Translated = Result<(), CodegenError>;

impl Translator<'_, '_> {
    /// The parallel loops are numbered in row-major order over their axes' own extents.
    fn task(&mut self, mut number: Value, loops: &[(Var, Index)], body: &[Stmt]) -> Translated {
        for (level, (var, _)) in loops.iter().enumerate().rev() {
            let extent = self.index(var.extent().unwrap_or(&Index::ONE));
            let value = if level == 0 { number } else { self.b.ins().urem(number, extent) };
            self.vars.insert(var.clone(), value);
            if level > 0 {
                number = self.b.ins().udiv(number, extent);
            }
        }
        let shortened = loops.iter().filter(|(var, extent)| var.extent() != Some(extent));
        let conditions: Vec<Index> = shortened.map(|(var, extent)| extent - 1 - var).collect();
        self.guarded(&conditions, body)
    }

    /// The load is atomic so that it is not moved out of its loop.
    fn stop_if_cancelled(&mut self) {
        let (is_set, next) =
            (self.b.ins().atomic_load(I8, ACCESS, self.cancelled), self.b.create_block());
        self.b.ins().brif(is_set, self.abandoned, &[], next, &[]);
        self.b.switch_to_block(next);
    }

    fn guarded(&mut self, conditions: &[Index], body: &[Stmt]) -> Translated {
        if conditions.is_empty() {
            return self.stmts(body);
        }
        let holds = self.all_hold(conditions);
        self.branch(holds, body, &[])
    }

    fn branch(&mut self, condition: Value, then: &[Stmt], otherwise: &[Stmt]) -> Translated {
        let [if_true, if_false, after] = [(); 3].map(|()| self.b.create_block());
        self.b.ins().brif(condition, if_true, &[], if_false, &[]);
        for (block, body) in [(if_true, then), (if_false, otherwise)] {
            self.b.switch_to_block(block);
            self.stmts(body)?;
            self.jump(after, &[]);
        }
        self.b.switch_to_block(after);
        Ok(())
    }

    fn jump(&mut self, to: Block, arguments: &[Value]) {
        self.b.ins().jump(to, &block_arguments(arguments));
    }

    fn counted_loop(
        &mut self,
        first: Value,
        end: Value,
        mut bases: Vec<Base>,
        body: &mut dyn FnMut(&mut Self, Value) -> Translated,
    ) -> Translated {
        let [head, after] = [(); 2].map(|()| self.b.create_block());
        let counter = self.b.append_block_param(head, I64);
        let continue_from = |this: &mut Self, next: Value, bases: &[Base]| {
            // Adding 0 hides, until it is too late to matter, that a base does not change.
            let mut carried = vec![next];
            carried.extend(bases.iter().map(|base| this.b.ins().iadd_imm_s(base.address, 0)));
            let more = this.b.ins().icmp(IntCC::SignedLessThan, next, end);
            this.b.ins().brif(more, head, &block_arguments(&carried), after, &[]);
        };
        continue_from(self, first, &bases);
        self.b.switch_to_block(head);
        bases.iter_mut().for_each(|base| base.address = self.b.append_block_param(head, I64));
        let outer = std::mem::replace(&mut self.bases, bases);
        body(self, counter)?;
        let (next, bases) =
            (self.b.ins().iadd_imm_s(counter, 1), std::mem::replace(&mut self.bases, outer));
        continue_from(self, next, &bases);
        self.b.switch_to_block(after);
        Ok(())
    }

    fn stmts(&mut self, body: &[Stmt]) -> Translated {
        body.iter().try_for_each(|stmt| self.stmt(stmt))
    }

    /// The copies of an unrolled body. Stores share their indices, if none can change what those read.
    fn copies(&mut self, body: &[Stmt]) -> Translated {
        let reads = Stmt::reads(body);
        let is_plain = |stmt: &Stmt| matches!(stmt, Stmt::Store { buffer, .. } if reads.iter().all(|(own, _)| own != buffer));
        if !body.iter().all(is_plain) {
            return self.stmts(body);
        }
        for stmt in body {
            if let Stmt::Store { buffer, at, value, combine } = stmt {
                self.store(buffer, at, value, *combine);
            }
        }
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Translated {
        self.exprs.clear();
        self.atoms.clear();
        if let Some(block) = vector::vectorize(stmt, self.context.target) {
            stmt.visit(&mut |inner| self.locate(inner));
            return self.with_variables_in_memory(stmt, |this| this.vector_block(block));
        }
        match stmt {
            Stmt::For { var, extent, kind, body } => {
                let mut has_loops = false;
                Stmt::visit_all(body, &mut |inner| {
                    has_loops |= matches!(inner, Stmt::For { kind: LoopKind::Vectorized, .. })
                });
                // Copies of a body that has no vector form would only cost time to compile.
                if let (LoopKind::Unrolled, Some(extent), false) =
                    (kind, extent.as_const(), has_loops)
                {
                    return self.copies(&tenon_te::unroll(var, extent, body));
                }
                let is_long = most_passes(stmt).is_none_or(|most| most > BRIEF_PASSES);
                let (zero, end) = (self.index(&Index::ZERO), self.exact_index(extent));
                let bases = self.bases_of(stmt);
                self.counted_loop(zero, end, bases, &mut |this, counter| {
                    if is_long {
                        this.stop_if_cancelled();
                    }
                    this.vars.insert(var.clone(), counter);
                    this.stmts(body)
                })?;
            }
            Stmt::While { condition, body } => {
                let [head, inside, after] = [(); 3].map(|()| self.b.create_block());
                self.jump(head, &[]);
                self.b.switch_to_block(head);
                self.stop_if_cancelled();
                let holds = self.expr(condition);
                self.b.ins().brif(holds, inside, &[], after, &[]);
                self.b.switch_to_block(inside);
                self.stmts(body)?;
                self.jump(head, &[]);
                self.b.switch_to_block(after);
            }
            Stmt::If { condition, then, otherwise } => {
                let holds = self.expr(condition);
                self.branch(holds, then, otherwise)?;
            }
            Stmt::Guard { conditions, body } => self.guarded(conditions, body)?,
            Stmt::Store { buffer, at, value, combine } => self.store(buffer, at, value, *combine),
            Stmt::StoreAll { assignments, combiner } => {
                self.store_all(assignments, combiner.as_deref())
            }
            Stmt::Allocate { buffer, body } => {
                self.locate(stmt);
                if buffer.size() == Index::ONE {
                    let variable = self.b.declare_var(machine_type(buffer.dtype()));
                    self.variables.insert(buffer.clone(), variable);
                }
                self.stmts(body)?;
                self.variables.remove(buffer);
            }
            Stmt::Prefetch { .. } => {}
            Stmt::Barrier | Stmt::Collective { .. } => unreachable!("a GPU's program is refused"),
        }
        Ok(())
    }

    /// Notes the address of the buffer that a statement allocates.
    fn locate(&mut self, stmt: &Stmt) {
        if let Stmt::Allocate { buffer, .. } = stmt {
            let offset = self.index(&self.context.layout.locals[buffer]);
            let address = self.b.ins().iadd(self.scratch, offset);
            self.addresses.insert(buffer.clone(), address);
        }
    }

    fn with_variables_in_memory(
        &mut self,
        stmt: &Stmt,
        translate: impl FnOnce(&mut Self) -> Translated,
    ) -> Translated {
        if self.variables.is_empty() {
            return translate(self);
        }
        let (mut written, mut used) = (Vec::new(), Vec::new());
        stmt.visit(&mut |inner| written.extend(inner.stores().into_iter().map(|(own, ..)| own)));
        let reads = Stmt::reads(std::slice::from_ref(stmt));
        for buffer in reads.iter().map(|(own, _)| own).chain(written.iter().copied()) {
            if self.variables.contains_key(buffer) && !used.contains(&buffer) {
                let value = self.b.use_var(self.variables[buffer]);
                self.b.ins().store(ACCESS, value, self.addresses[buffer], 0);
                used.push(buffer);
            }
        }
        translate(self)?;
        for buffer in used.into_iter().filter(|buffer| written.contains(buffer)) {
            let ty = machine_type(buffer.dtype());
            let value = self.b.ins().load(ty, ACCESS, self.addresses[buffer], 0);
            self.b.def_var(self.variables[buffer], value);
        }
        Ok(())
    }

    fn vector_block(&mut self, block: ir::Block) -> Translated {
        block.exact.iter().for_each(|index| self.require_exact(index));
        let mut arguments = Vec::new();
        for ir::Argument { base, value } in &block.arguments {
            let scalar = self.expr(value);
            let bits = self.widened_bits(scalar, value.dtype());
            arguments.push(
                base.as_ref()
                    .map_or(bits, |buffer| self.b.ins().iadd(self.addresses[buffer], bits)),
            );
        }
        let target = self.context.target;
        if target.isa == Isa::Portable && target.architecture != Architecture::Aarch64 {
            portable::inline(&mut self.b, &block, &arguments, self.context);
            return Ok(());
        }
        let slot = self.b.create_sized_stack_slot(StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            8 * arguments.len() as u32,
            3,
        ));
        let table = self.b.ins().stack_addr(I64, slot, 0);
        for (position, &argument) in arguments.iter().enumerate() {
            self.b.ins().store(ACCESS, argument, table, 8 * position as i32);
        }
        let callee = (self.install)(block, self.b.func)?;
        self.b.ins().call(callee, &[table]);
        Ok(())
    }
}

fn block_arguments(values: &[Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}
