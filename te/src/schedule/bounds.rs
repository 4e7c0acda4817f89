//! Makes every access of a stage safe, before any step is applied.
//!
//! Steps only regroup the points of a stage's domain, so what holds here holds for the lowered nest.
//! A coordinate is proved in range; or, failing that, becomes a [`Requirement`] on the symbols when
//! its extremes are certainly reached; or else is checked each time, as a lookup.

use rustc_hash::FxHashMap;

use crate::{Atom, Expr, ExprKind, Index, Requirement, Stmt, Tensor, Var};

pub(super) struct BoundsChecker<'a> {
    stage: String,
    requirements: &'a mut Vec<Requirement>,
    /// The extents of the axes, while every point of them is certain to be evaluated.
    domain: Option<Vec<Index>>,
    /// Indices that the enclosing guards show to be at least 0.
    facts: Vec<Index>,
    /// What is done under the present facts.
    exprs: FxHashMap<usize, Expr>,
    lookups: FxHashMap<Atom, Index>,
}

impl<'a> BoundsChecker<'a> {
    pub fn new(stage: &str, requirements: &'a mut Vec<Requirement>) -> BoundsChecker<'a> {
        let (exprs, lookups) = Default::default();
        BoundsChecker {
            stage: stage.to_owned(),
            requirements,
            domain: None,
            facts: Vec::new(),
            exprs,
            lookups,
        }
    }

    pub fn compute<'v>(mut self, axes: impl Iterator<Item = &'v Var>, body: &Expr) -> Expr {
        self.domain = Some(axes.filter_map(Var::extent).cloned().collect());
        self.expr(body)
    }

    pub fn stmts(&mut self, body: &[Stmt]) -> Vec<Stmt> {
        let mut checked = body.to_vec();
        for (stmt, original) in checked.iter_mut().zip(body) {
            match (stmt, original) {
                (Stmt::For { extent, body, .. }, Stmt::For { body: inner, .. }) => {
                    (*extent, *body) = (self.index(extent), self.stmts(inner));
                }
                (Stmt::While { condition, body }, Stmt::While { body: inner, .. }) => {
                    (*condition, *body) = (self.expr(condition), self.stmts(inner));
                }
                (
                    Stmt::If { condition, then, otherwise },
                    Stmt::If { then: a, otherwise: b, .. },
                ) => {
                    (*condition, *then, *otherwise) =
                        (self.expr(condition), self.stmts(a), self.stmts(b));
                }
                (Stmt::Allocate { body, .. }, Stmt::Allocate { body: inner, .. }) => {
                    *body = self.stmts(inner)
                }
                (Stmt::Store { buffer, at, value, .. }, _) => {
                    (*at, *value) = (self.coordinates(buffer, at), self.expr(value));
                }
                _ => {}
            }
        }
        checked
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some(done) = self.exprs.get(&expr.identity()) {
            return done.clone();
        }
        let checked = match expr.kind() {
            ExprKind::Read(buffer, at) => buffer.at(&self.coordinates(buffer, at)),
            ExprKind::Guard(conditions, inside, outside) => {
                let conditions: Vec<_> =
                    conditions.iter().map(|condition| self.index(condition)).collect();
                let opposite =
                    if let [only] = &conditions[..] { vec![-only - 1] } else { Vec::new() };
                Expr::guard(
                    &conditions,
                    self.given(&conditions, inside),
                    self.given(&opposite, outside),
                )
            }
            _ => {
                let indices: Vec<_> =
                    expr.indices().iter().map(|index| self.index(index)).collect();
                let operands: Vec<_> =
                    expr.operands().iter().map(|operand| self.expr(operand)).collect();
                expr.with_parts(&indices, &operands)
            }
        };
        self.exprs.insert(expr.identity(), checked.clone());
        checked
    }

    fn given(&mut self, facts: &[Index], expr: &Expr) -> Expr {
        let mut inner = BoundsChecker::new(&self.stage, self.requirements);
        inner.facts = [&self.facts, facts].concat();
        // The facts may mention these lookups, which were evaluated outside the guard.
        inner.lookups.clone_from(&self.lookups);
        inner.expr(expr)
    }

    /// Checks the reads inside lookups.
    fn index(&mut self, index: &Index) -> Index {
        let checked = index.map_leaves(&mut |atom| {
            let Atom::Lookup(lookup) = atom else { return None };
            if !self.lookups.contains_key(atom) {
                let checked = Index::lookup(self.expr(lookup.value()), self.index(lookup.extent()));
                self.lookups.insert(atom.clone(), checked);
            }
            self.lookups.get(atom).cloned()
        });
        checked.unwrap_or_else(|| index.clone())
    }

    fn coordinates(&mut self, buffer: &Tensor, at: &[Index]) -> Vec<Index> {
        let check = |(at, extent): (&Index, &Index)| {
            let at = self.index(at);
            let margins = [at.clone(), extent - 1 - &at];
            if margins.iter().all(|margin| self.ensure(margin, buffer)) {
                at
            } else {
                Index::lookup(Expr::index(at), extent)
            }
        };
        at.iter().zip(buffer.shape()).map(check).collect()
    }

    /// Whether `margin` is at least 0 whenever the kernel is allowed to run.
    fn ensure(&mut self, margin: &Index, buffer: &Tensor) -> bool {
        if margin.is_nonnegative_given(&self.facts) {
            return true;
        }
        let least =
            margin.bounds(&|var| var.extent().is_some()).filter(|_| margin.bounds_are_tight());
        let (Some(domain), Some((least, _))) = (&self.domain, least) else { return false };
        if least.is_nonnegative() {
            return true;
        }
        self.requirements.push(Requirement {
            stage: self.stage.clone(),
            buffer: buffer.name().to_owned(),
            domain: domain.clone(),
            margin: least,
        });
        true
    }
}
