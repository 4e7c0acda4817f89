//! Indices, expressions and memory accesses, one element at a time.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use tenon_te::{
    Assignment, Atom, BinaryOp, Combiner, CompareOp, Expr, ExprKind, Index, IndexOp, Operands,
    Reducer, Tensor, approx,
};

use super::arithmetic::machine_type;
use super::{ACCESS, Translator, block_arguments};
use crate::codes;

impl Translator<'_, '_> {
    pub(super) fn index(&mut self, index: &Index) -> Value {
        // Inner axes sort last, so the partial sums before them can leave their loops.
        let mut terms: Vec<_> = index.terms().iter().collect();
        terms.sort_by_key(|term| term.factors.last());
        // Leaving out what adds 0 or multiplies by 1 takes less time than having it simplified.
        let constant = index.constant_term();
        let mut sum =
            (constant != 0 || terms.is_empty()).then(|| self.b.ins().iconst(I64, constant));
        for term in terms {
            let mut product =
                (term.coefficient != 1).then(|| self.b.ins().iconst(I64, term.coefficient));
            for atom in &term.factors {
                let factor = self.atom(atom);
                product = Some(product.map_or(factor, |others| self.b.ins().imul(factor, others)));
            }
            let product = product.expect("a term has a factor");
            sum = Some(sum.map_or(product, |others| self.b.ins().iadd(product, others)));
        }
        sum.expect("there is a number or a term")
    }

    /// An index whose value must not have wrapped.
    pub(super) fn exact_index(&mut self, index: &Index) -> Value {
        self.require_exact(index);
        self.index(index)
    }

    pub(super) fn require_exact(&mut self, index: &Index) {
        if !index.fits_64_bits(&|_| None) {
            self.exact.insert(index.clone());
        }
    }

    fn atom(&mut self, atom: &Atom) -> Value {
        if let Some(&done) = self.atoms.get(atom) {
            return done;
        }
        let value = match atom {
            Atom::Var(var) => return self.vars[var],
            // It never fits, so this code never runs.
            Atom::Overflow => {
                self.require_exact(&atom.clone().into());
                self.index(&Index::ZERO)
            }
            Atom::Lookup(lookup) => {
                if let ExprKind::Index(index) = lookup.value().kind() {
                    self.require_exact(index);
                }
                let (value, extent) =
                    (self.expr(lookup.value()), self.exact_index(lookup.extent()));
                let zero = self.b.ins().iconst(I64, 0);
                let limit = self.b.ins().smax(extent, zero);
                let (inside, next) = (
                    self.b.ins().icmp(IntCC::UnsignedLessThan, value, limit),
                    self.b.create_block(),
                );
                self.b.ins().brif(
                    inside,
                    next,
                    &[],
                    self.failure,
                    &block_arguments(&[value, extent]),
                );
                self.b.switch_to_block(next);
                value
            }
            Atom::Apply(op, args) => {
                let (a, b) = (self.exact_index(&args.0), self.exact_index(&args.1));
                match op {
                    IndexOp::Min => self.b.ins().smin(a, b),
                    IndexOp::Max => self.b.ins().smax(a, b),
                    IndexOp::FloorDiv => self.divide(a, b, args),
                    IndexOp::Mod => {
                        let quotient = self.divide(a, b, args);
                        let whole = self.b.ins().imul(quotient, b);
                        self.b.ins().isub(a, whole)
                    }
                }
            }
        };
        self.atoms.insert(atom.clone(), value);
        value
    }

    /// The quotient of these `indices`, rounded down. A divisor of 0 belongs to a loop that does not
    /// run, and must only not trap.
    fn divide(&mut self, a: Value, mut b: Value, indices: &Operands) -> Value {
        match indices.1.as_const() {
            Some(power @ 1..) if power.count_ones() == 1 => {
                return self.b.ins().sshr_imm_s(a, i64::from(power.ilog2()));
            }
            Some(1..) => {}
            _ => {
                let one = self.b.ins().iconst(I64, 1);
                b = self.b.ins().smax(b, one);
            }
        }
        // For a negative a, the quotient is !(!a / b).
        let sign = self.b.ins().sshr_imm_s(a, 63);
        let magnitude = self.b.ins().bxor(a, sign);
        let quotient = self.b.ins().udiv(magnitude, b);
        self.b.ins().bxor(quotient, sign)
    }

    /// Whether every index is at least 0.
    pub(super) fn all_hold(&mut self, conditions: &[Index]) -> Value {
        let values: Vec<Value> = conditions.iter().map(|own| self.exact_index(own)).collect();
        let signs = values.into_iter().reduce(|a, b| self.b.ins().bor(a, b));
        let signs = signs.unwrap_or_else(|| self.b.ins().iconst(I64, 0));
        self.b.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, signs, 0)
    }

    fn address(&mut self, buffer: &Tensor, at: &[Index]) -> Value {
        let (base, rest) = self.nearest_base(buffer, buffer.offset(at) * buffer.dtype().size());
        let offset = self.index(&rest);
        self.b.ins().iadd(base, offset)
    }

    pub(super) fn store(
        &mut self,
        buffer: &Tensor,
        at: &[Index],
        term: &Expr,
        combine: Option<Reducer>,
    ) {
        let value = match (combine.map(Reducer::operation), buffer.at(at)) {
            (None, _) => term.clone(),
            (Some(Some(op)), total) => total.binary(op, term),
            (Some(None), total) => {
                Expr::select(term.compare(CompareOp::Gt, &total), term.clone(), total)
            }
        };
        let value = self.stored(value, buffer);
        self.write(buffer, at, value);
    }

    fn write(&mut self, buffer: &Tensor, at: &[Index], value: Value) {
        // The coordinates of a variable are evaluated too, since they may fail.
        let address = self.address(buffer, at);
        match self.variables.get(buffer) {
            Some(&variable) => self.b.def_var(variable, value),
            None => _ = self.b.ins().store(ACCESS, value, address, 0),
        }
    }

    pub(super) fn store_all(&mut self, assignments: &[Assignment], combiner: Option<&Combiner>) {
        let results = Assignment::results(assignments, combiner).into_iter().zip(assignments);
        let values: Vec<Value> =
            results.map(|(value, own)| self.stored(value, &own.buffer)).collect();
        for (value, own) in values.into_iter().zip(assignments) {
            self.write(&own.buffer, &own.at, value);
        }
    }

    /// A value as `buffer` holds it.
    fn stored(&mut self, value: Expr, buffer: &Tensor) -> Value {
        match (buffer.dtype(), value.kind()) {
            (dtype, _) if !dtype.is_coded() => self.expr(&value),
            (dtype, ExprKind::Read(source, at)) if source.dtype() == dtype => self.read(source, at),
            (dtype, _) => self.expr(&value.encoded(dtype)),
        }
    }

    /// An element as `buffer` holds it.
    fn read(&mut self, buffer: &Tensor, at: &[Index]) -> Value {
        let address = self.address(buffer, at);
        match self.variables.get(buffer) {
            Some(&variable) => self.b.use_var(variable),
            None => self.b.ins().load(machine_type(buffer.dtype()), ACCESS, address, 0),
        }
    }

    pub(super) fn expr(&mut self, expr: &Expr) -> Value {
        if let Some(&(_, done)) = self.exprs.get(&expr.identity()) {
            return done;
        }
        let value = match (expr.kind(), expansion(expr)) {
            (_, Some(expansion)) => self.expr(&expansion),
            (ExprKind::Index(index), _) => self.index(index),
            (ExprKind::Guard(conditions, inside, outside), _) => {
                self.guard(conditions, inside, outside)
            }
            (ExprKind::Read(buffer, at), _) => match (self.read(buffer, at), buffer.dtype()) {
                (code, dtype) if dtype.is_coded() => self.converted(codes::decoding(dtype), code),
                (stored, _) => stored,
            },
            _ => {
                let operands: Vec<Value> =
                    expr.operands().into_iter().map(|operand| self.expr(operand)).collect();
                self.operation(expr, &operands)
            }
        };
        self.exprs.insert(expr.identity(), (expr.clone(), value));
        value
    }

    fn guard(&mut self, conditions: &[Index], inside: &Expr, outside: &Expr) -> Value {
        let holds = self.all_hold(conditions);
        let [if_true, if_false, after] = [(); 3].map(|()| self.b.create_block());
        let result = self.b.append_block_param(after, machine_type(inside.dtype()));
        self.b.ins().brif(holds, if_true, &[], if_false, &[]);
        for (block, choice) in [(if_true, inside), (if_false, outside)] {
            // What one side evaluates is not there for the other, or afterwards.
            let evaluated = (self.exprs.clone(), self.atoms.clone());
            self.b.switch_to_block(block);
            let value = self.expr(choice);
            self.jump(after, &[value]);
            (self.exprs, self.atoms) = evaluated;
        }
        self.b.switch_to_block(after);
        result
    }
}

/// The same approximations as vector code uses, so that both give the same bits.
fn expansion(expr: &Expr) -> Option<Expr> {
    match expr.kind() {
        ExprKind::Binary(BinaryOp::Scale, x, exponent) => Some(approx::scale(x, exponent)),
        _ => approx::approximate(expr),
    }
}
