//! The parts of addresses that stay the same throughout an innermost loop.
//!
//! Cranelift computes again, in every pass, whatever has a constant for an operand. So these are
//! computed before the loop, and reach its body as values that it seems to carry.

use cranelift_codegen::ir::{InstBuilder, Value};
use tenon_te::{Index, LoopKind, Stmt, Tensor, Term, Var};

use super::Translator;

/// More would not stay in registers.
const MOST_BASES: usize = 12;

/// The address of a buffer plus some bytes.
#[derive(Clone)]
pub(super) struct Base {
    buffer: Tensor,
    bytes: Index,
    pub address: Value,
}

/// The terms of an offset that neither `moving` axes nor data change.
fn fixed_part(bytes: &Index, moving: &[Var]) -> Index {
    let product = |term: &Term| {
        term.factors.iter().cloned().map(Index::from).product::<Index>() * term.coefficient
    };
    let terms = bytes.terms().iter().map(product);
    terms.filter(|term| !term.reads_data() && !moving.iter().any(|var| term.mentions(var))).sum()
}

impl Translator<'_, '_> {
    /// Computes the bases of a loop that has only unrolled ones inside.
    pub(super) fn bases_of(&mut self, stmt: &Stmt) -> Vec<Base> {
        let (mut moving, mut accesses, mut is_innermost) = (Vec::new(), Vec::new(), true);
        let mut own = Vec::new();
        stmt.visit(&mut |inner| match inner {
            Stmt::For { var, kind, .. } => {
                is_innermost &= moving.is_empty() || *kind == LoopKind::Unrolled;
                moving.push(var.clone());
            }
            Stmt::Allocate { buffer, .. } => own.push(buffer),
            Stmt::While { .. } => is_innermost = false,
            _ => accesses.extend(inner.stores().iter().map(|own| (own.0.clone(), own.1.to_vec()))),
        });
        let mut bases: Vec<Base> = Vec::new();
        if !is_innermost {
            return bases;
        }
        accesses.extend(Stmt::reads(std::slice::from_ref(stmt)));
        for (buffer, at) in accesses {
            let bytes = fixed_part(&(buffer.offset(&at) * buffer.dtype().size()), &moving);
            let is_new = !bases.iter().any(|base| base.buffer == buffer && base.bytes == bytes);
            if is_new && bytes != Index::ZERO && !own.contains(&&buffer) && bases.len() < MOST_BASES
            {
                let (start, offset) = (self.addresses[&buffer], self.index(&bytes));
                bases.push(Base { buffer, bytes, address: self.b.ins().iadd(start, offset) });
            }
        }
        bases
    }

    /// The address from which the least is left to add to reach these bytes of a buffer, and that rest.
    pub(super) fn nearest_base(&self, buffer: &Tensor, bytes: Index) -> (Value, Index) {
        let is_part = |base: &&Base| {
            base.buffer == *buffer
                && base.bytes.terms().iter().all(|own| bytes.terms().contains(own))
        };
        match self.bases.iter().filter(is_part).max_by_key(|base| base.bytes.terms().len()) {
            Some(base) => (base.address, bytes - &base.bytes),
            None => (self.addresses[buffer], bytes),
        }
    }
}
