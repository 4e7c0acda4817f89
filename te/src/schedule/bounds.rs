//! Makes every access of a stage safe, before any step is applied.
//!
//! Steps only regroup the points of a stage's domain, so what holds here holds for the lowered nest.
//! A coordinate is proved in range, and a divisor positive; or, failing that, it becomes a
//! [`Requirement`] on the symbols when its extremes are certainly reached; or else it is checked each
//! time, as a lookup.

use rustc_hash::FxHashMap;

use crate::{Atom, Compute, Expr, ExprKind, Form, Index, IndexOp, Stmt, Tensor, Var};

/// A condition on the symbols, without which a stage would leave a buffer or divide by 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// What would happen otherwise.
    pub fault: String,
    /// Nothing is evaluated, and so nothing is required, if one of these extents is 0.
    pub domain: Vec<Index>,
    /// Must be at least 0.
    pub margin: Index,
}

/// What could not be proved.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unproved {
    pub requirements: Vec<Requirement>,
    /// Whether a compute has to check an index that does not come from data, element by element.
    pub is_checked_in_loops: bool,
}

pub(super) fn check_compute(compute: &mut Compute, unproved: &mut Unproved) {
    let Compute { results, axes, reduce_axes, values, form } = compute;
    BoundsChecker::new(results[0].name(), unproved).over(axes, reduce_axes, values);
    if let Form::Scan(scan) = form {
        // A scan starts even where it has no steps.
        let others = [&axes[..scan.axis], &axes[scan.axis + 1..]].concat();
        BoundsChecker::new(results[0].name(), unproved).over(&others, &[], &mut scan.initial);
    }
}

pub(super) struct BoundsChecker<'a> {
    stage: &'a str,
    unproved: &'a mut Unproved,
    /// The extents of a compute's axes. A procedure has none.
    domain: Option<Vec<Index>>,
    /// Whether every point of the domain is evaluated.
    is_certain: bool,
    /// Indices that the enclosing guards show to be at least 0.
    facts: Vec<Index>,
    /// What is done under the present facts.
    exprs: FxHashMap<usize, Expr>,
    /// Nothing for an atom that needs no change.
    atoms: FxHashMap<Atom, Option<Index>>,
}

impl<'a> BoundsChecker<'a> {
    pub fn new(stage: &'a str, unproved: &'a mut Unproved) -> BoundsChecker<'a> {
        let (facts, exprs, atoms) = Default::default();
        BoundsChecker { stage, unproved, domain: None, is_certain: false, facts, exprs, atoms }
    }

    /// Replaces `exprs` by their checked forms. They are evaluated at every point of `axes`, and of
    /// the `terms` of a reduction.
    fn over(mut self, axes: &[Var], terms: &[Var], exprs: &mut [Expr]) {
        let extents = |axes: &[Var]| axes.iter().filter_map(Var::extent).cloned().collect();
        let (elements, terms): (Vec<_>, Vec<_>) = (extents(axes), extents(terms));
        (self.domain, self.is_certain) = (Some(elements.clone()), true);
        // These are over symbols alone, so their divisors can only become requirements.
        terms.iter().for_each(|extent| drop(self.index(extent)));
        self.domain = Some([elements, terms].concat());
        // The originals are kept so that their identities cannot be reused.
        let checked: Vec<Expr> = exprs.iter().map(|expr| self.expr(expr)).collect();
        exprs.clone_from_slice(&checked);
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
        let mut inner = BoundsChecker::new(self.stage, self.unproved);
        inner.domain.clone_from(&self.domain);
        inner.facts = [&self.facts, facts].concat();
        // The facts may mention these lookups, which were evaluated outside the guard.
        inner.atoms.clone_from(&self.atoms);
        inner.expr(expr)
    }

    /// Checks the reads inside lookups, and the divisors.
    fn index(&mut self, index: &Index) -> Index {
        self.changed_index(index).unwrap_or_else(|| index.clone())
    }

    fn changed_index(&mut self, index: &Index) -> Option<Index> {
        index.map_atoms(&mut |atom| {
            if matches!(atom, Atom::Var(_) | Atom::Overflow) {
                return None;
            }
            if !self.atoms.contains_key(atom) {
                let checked = self.changed_atom(atom);
                self.atoms.insert(atom.clone(), checked);
            }
            self.atoms[atom].clone()
        })
    }

    fn changed_atom(&mut self, atom: &Atom) -> Option<Index> {
        match atom {
            Atom::Lookup(lookup) => {
                Some(Index::lookup(self.expr(lookup.value()), self.index(lookup.extent())))
            }
            Atom::Apply(op, args) => {
                let (a, mut b) = (self.index(&args.0), self.index(&args.1));
                if matches!(op, IndexOp::FloorDiv | IndexOp::Mod) && !self.is_positive(&b) {
                    // `b - 1` lies in `0..b` just when `b` is positive.
                    b = self.checked_each_time(&b - 1, &b) + 1;
                }
                (a != args.0 || b != args.1).then(|| op.apply(&a, &b))
            }
            Atom::Var(_) | Atom::Overflow => None,
        }
    }

    fn is_positive(&mut self, divisor: &Index) -> bool {
        let divides_domain = |domain: &Vec<Index>| {
            let size: Index = domain.iter().product();
            divisor.is_nonnegative() && size.exact_div(divisor).is_some()
        };
        divisor.as_const().is_some_and(|divisor| divisor > 0)
            || self.domain.as_ref().is_some_and(divides_domain)
            || self.ensure(&(divisor - 1), &|| {
                format!("divide an index by {divisor}, which is not positive")
            })
    }

    fn coordinates(&mut self, buffer: &Tensor, at: &[Index]) -> Vec<Index> {
        let check = |(at, extent): (&Index, &Index)| {
            let at = self.index(at);
            let margins = [at.clone(), extent - 1 - &at];
            let fault = || format!("read outside `{}`", buffer.name());
            if margins.iter().all(|margin| self.ensure(margin, &fault)) {
                at
            } else {
                self.checked_each_time(at, extent)
            }
        };
        at.iter().zip(buffer.shape()).map(check).collect()
    }

    fn checked_each_time(&mut self, index: Index, extent: &Index) -> Index {
        self.unproved.is_checked_in_loops |= self.domain.is_some() && !index.reads_data();
        Index::lookup(Expr::index(index), extent)
    }

    /// Whether `margin` is at least 0 whenever the kernel is allowed to run. `fault` says what the
    /// stage would do if it were not.
    fn ensure(&mut self, margin: &Index, fault: &dyn Fn() -> String) -> bool {
        if margin.is_nonnegative_given(&self.facts)
            || self.domain.as_ref().is_some_and(|domain| margin.is_nonnegative_within(domain))
        {
            return true;
        }
        let Some(domain) = self.domain.as_ref().filter(|_| self.is_certain) else {
            // A guard's two sides of an axis show that it is not empty, which a clamp to it needs.
            let widths = self.facts.windows(2).map(|sides| &sides[0] + &sides[1]);
            let widths: Vec<_> = widths.filter(|width| !width.varies()).collect();
            return !widths.is_empty() && margin.is_nonnegative_by_cases(&widths);
        };
        if let Some(Atom::Apply(IndexOp::Min, sides)) = margin.as_atom()
            && !margin.bounds_are_tight()
        {
            // One side may be proved, and the other required.
            return self.ensure(&sides.0, fault) && self.ensure(&sides.1, fault);
        }
        let least =
            margin.bounds(&|var| var.extent().is_some()).filter(|_| margin.bounds_are_tight());
        let Some((margin, _)) = least else { return false };
        let fault = format!("`{}` would {}", self.stage, fault());
        let requirement = Requirement { fault, domain: domain.clone(), margin };
        if !requirement.margin.is_nonnegative()
            && !self.unproved.requirements.contains(&requirement)
        {
            self.unproved.requirements.push(requirement);
        }
        true
    }
}
