//! Substitution in expressions and statements.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::expr::undecided;
use crate::{Assignment, Atom, Expr, ExprKind, Index, Lookup, Stmt, Tensor, Var};

type Replace<'a> = &'a dyn Fn(&Expr) -> Option<Expr>;

/// Rebuilds expressions with variables replaced, simplifying them and keeping what they share.
#[derive(Default)]
pub struct Rewriter<'a> {
    atoms: FxHashMap<Atom, Index>,
    replace: Option<Replace<'a>>,
    /// The original is kept so that its identity cannot be reused.
    done: FxHashMap<usize, (Expr, Expr)>,
}

impl<'a> Rewriter<'a> {
    /// Replaces each variable by its index.
    pub fn substituting(values: impl IntoIterator<Item = (Var, Index)>) -> Rewriter<'a> {
        Rewriter::default()
            .and_atoms(values.into_iter().map(|(var, value)| (Atom::Var(var), value)))
    }

    /// Also replaces each atom by its index.
    pub fn and_atoms(mut self, values: impl IntoIterator<Item = (Atom, Index)>) -> Rewriter<'a> {
        self.atoms.extend(values);
        self
    }

    /// Also offers `replace` each expression, once its parts are rebuilt.
    pub fn and_replacing(self, replace: Replace<'a>) -> Rewriter<'a> {
        Rewriter { replace: Some(replace), ..self }
    }

    /// Rewrites an index.
    pub fn index(&mut self, index: &Index) -> Index {
        self.changed_index(index).map_or_else(|| index.clone(), Index::recombined)
    }

    /// Rewrites each index.
    pub fn indices(&mut self, indices: &[Index]) -> Vec<Index> {
        indices.iter().map(|index| self.index(index)).collect()
    }

    /// A coordinate may be in range only because a lookup in it is. If that is simplified away, as in
    /// `0 % lookup`, the coordinate is checked itself.
    fn coordinates(&mut self, buffer: &Tensor, at: &[Index]) -> Vec<Index> {
        let lookups = |index: &Index| {
            let mut count = 0;
            index.visit_atoms(&mut |atom| count += usize::from(matches!(atom, Atom::Lookup(_))));
            count
        };
        let coordinate = |(axis, old): (usize, &Index)| {
            let new = self.index(old);
            let is_inside =
                |extent: &Index| new.is_nonnegative() && (extent - 1 - &new).is_nonnegative();
            match buffer.shape().get(axis).filter(|_| new != *old && lookups(&new) < lookups(old)) {
                Some(extent) if !is_inside(extent) => Index::lookup(Expr::index(new), extent),
                _ => new,
            }
        };
        at.iter().enumerate().map(coordinate).collect()
    }

    fn changed_index(&mut self, index: &Index) -> Option<Index> {
        index.map_leaves(&mut |atom| match (self.atoms.get(atom), atom) {
            (Some(value), _) => Some(value.clone()),
            (None, Atom::Lookup(lookup)) => self.lookup(lookup),
            _ => None,
        })
    }

    fn lookup(&mut self, lookup: &Lookup) -> Option<Index> {
        let (value, extent) = (self.expr(lookup.value()), self.index(lookup.extent()));
        if value.identity() == lookup.value().identity() && extent == *lookup.extent() {
            return None;
        }
        let rebuilt = Index::lookup(value, extent);
        self.atoms.insert(Atom::Lookup(lookup.clone()), rebuilt.clone());
        Some(rebuilt)
    }

    /// Rewrites an expression.
    pub fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some((_, done)) = self.done.get(&expr.identity()) {
            return done.clone();
        }
        let result = self.afresh(expr);
        self.done.insert(expr.identity(), (expr.clone(), result.clone()));
        result
    }

    fn afresh(&mut self, expr: &Expr) -> Expr {
        let rebuilt = self.rebuild(expr);
        self.replace.and_then(|replace| replace(&rebuilt)).unwrap_or(rebuilt)
    }

    /// Rewrites each expression.
    pub fn exprs(&mut self, exprs: &[Expr]) -> Vec<Expr> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn rebuild(&mut self, expr: &Expr) -> Expr {
        let indices = match expr.kind() {
            ExprKind::Read(buffer, at) => self.coordinates(buffer, at),
            _ => self.indices(expr.indices()),
        };
        // The side of a guard that is never taken may not even make sense.
        if let ExprKind::Guard(conditions, inside, outside) = expr.kind()
            && indices != *conditions
        {
            match undecided(&indices) {
                None => return self.expr(outside),
                Some(open) if open.is_empty() => return self.expr(inside),
                Some(_) => {}
            }
        }
        if let ExprKind::Select(condition, if_true, if_false) = expr.kind()
            && let Some(known) = self.expr(condition).as_constant()
        {
            return self.expr(if known.get() { if_true } else { if_false });
        }
        let old = expr.operands();
        let rewritten =
            |own: &&Expr| if own.is_shared() { self.expr(own) } else { self.afresh(own) };
        let new: SmallVec<[Expr; 3]> = old.iter().map(rewritten).collect();
        if indices == expr.indices()
            && old.iter().zip(&new).all(|(a, b)| a.identity() == b.identity())
        {
            return expr.clone();
        }
        expr.with_parts(&indices, &new)
    }

    /// Rewrites statements. Guards that become decided are dropped, or their bodies are.
    pub fn stmts(&mut self, body: &[Stmt]) -> Vec<Stmt> {
        let mut result = Vec::with_capacity(body.len());
        for stmt in body {
            let rewritten = match stmt {
                Stmt::For { var, extent, kind, body } => {
                    let (extent, body) = (self.index(extent), self.stmts(body));
                    Stmt::For { var: var.clone(), extent, kind: *kind, body }
                }
                Stmt::While { condition, body } => {
                    Stmt::While { condition: self.expr(condition), body: self.stmts(body) }
                }
                Stmt::If { condition, then, otherwise } => Stmt::If {
                    condition: self.expr(condition),
                    then: self.stmts(then),
                    otherwise: self.stmts(otherwise),
                },
                Stmt::Guard { conditions, body } => {
                    match undecided(&self.indices(conditions)) {
                        Some(open) if open.is_empty() => result.extend(self.stmts(body)),
                        Some(conditions) => {
                            result.push(Stmt::Guard { conditions, body: self.stmts(body) })
                        }
                        None => {}
                    }
                    continue;
                }
                Stmt::Store { buffer, at, value, combine } => {
                    let (buffer, at) = self.place(buffer, at);
                    Stmt::Store { buffer, at, value: self.expr(value), combine: *combine }
                }
                Stmt::StoreAll { assignments, combiner } => {
                    let rewritten = |Assignment { buffer, at, value }: &Assignment| {
                        let (buffer, at) = self.place(buffer, at);
                        Assignment { buffer, at, value: self.expr(value) }
                    };
                    let assignments = assignments.iter().map(rewritten).collect();
                    Stmt::StoreAll { assignments, combiner: combiner.clone() }
                }
                Stmt::Allocate { buffer, body } => {
                    Stmt::Allocate { buffer: buffer.clone(), body: self.stmts(body) }
                }
                Stmt::Prefetch { buffer, at } => {
                    let (buffer, at) = self.place(buffer, at);
                    Stmt::Prefetch { buffer, at }
                }
                Stmt::Barrier => Stmt::Barrier,
                Stmt::Collective { body } => Stmt::Collective { body: self.stmts(body) },
            };
            result.push(rewritten);
        }
        result
    }

    /// An element that is written is rewritten as a read of it would be.
    fn place(&mut self, buffer: &Tensor, at: &[Index]) -> (Tensor, Vec<Index>) {
        let at = self.coordinates(buffer, at);
        match self.replace.and_then(|replace| replace(&buffer.at(&at))).as_ref().map(Expr::kind) {
            Some(ExprKind::Read(buffer, at)) => (buffer.clone(), at.clone()),
            _ => (buffer.clone(), at),
        }
    }
}

impl Expr {
    /// The same operation on other [`indices`](Self::indices) and [`operands`](Self::operands).
    pub(crate) fn with_parts(&self, indices: &[Index], operands: &[Expr]) -> Expr {
        let operand = |position: usize| operands[position].clone();
        match self.kind() {
            ExprKind::Constant(_) => self.clone(),
            ExprKind::Index(_) => Expr::index(&indices[0]),
            ExprKind::Read(tensor, _) => tensor.at(indices),
            ExprKind::Unary(op, _) => operands[0].unary(*op),
            ExprKind::Binary(op, ..) => operands[0].binary(*op, operand(1)),
            ExprKind::Compare(op, ..) => operands[0].compare(*op, operand(1)),
            ExprKind::MulAdd(..) => operands[0].mul_add(operand(1), operand(2)),
            ExprKind::Cast(_) => operands[0].cast(self.dtype()),
            ExprKind::Reinterpret(_) => operands[0].reinterpret(self.dtype()),
            ExprKind::Decode(format, _) => operands[0].reinterpret(*format),
            ExprKind::Encode(format, _) => operands[0].encoded(*format),
            ExprKind::Select(..) => Expr::select(operand(0), operand(1), operand(2)),
            ExprKind::Guard(..) => Expr::guard(indices, operand(0), operand(1)),
        }
    }
}
