//! The integer algebra of dimensions and indices.
//!
//! An [`Index`] is a polynomial in canonical form, so `(n + 1) * 2` and `2 + n + n` are the same
//! value. What is not polynomial (division, minimum, an index read from data) is an [`Atom`].

mod bound;
mod divide;
mod layout;
mod operators;
mod print;
mod prove;
#[cfg(test)]
mod tests;
mod var;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::Expr;
pub(crate) use divide::gcd;
pub(crate) use var::unique_id;
pub use var::{Bindings, Var};

/// An integer expression over numbers and variables. Arithmetic saturates, so an absurd size stays
/// absurd until a limit refuses it.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Index {
    /// Sorted by their factors, which differ. Never empty.
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

/// A multiple of a product of atoms.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    /// Sorted, and at least one.
    pub factors: SmallVec<[Atom; 2]>,
    /// Never 0.
    pub coefficient: i64,
}

/// What a polynomial is made of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A symbol or an axis.
    Var(Var),
    /// An index read from data.
    Lookup(Lookup),
    /// An operation that is not polynomial, on two operands.
    Apply(IndexOp, Arc<(Index, Index)>),
}

/// The operations of [`Atom::Apply`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum IndexOp {
    /// Division by a positive number, rounding down.
    FloorDiv,
    /// The remainder of that division, which is never negative.
    Mod,
    /// The lesser operand.
    Min,
    /// The greater operand.
    Max,
}

/// An index read from data, and the extent that it is checked against at run time.
#[derive(Clone, Debug)]
pub struct Lookup(Arc<(u64, Expr, Index)>);

impl Lookup {
    /// The `int64` expression that gives the index.
    pub fn value(&self) -> &Expr {
        &self.0.1
    }

    /// A value outside `0..extent` stops the kernel with an error.
    pub fn extent(&self) -> &Index {
        &self.0.2
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Lookup) -> bool {
        self.0.0 == other.0.0
    }
}

impl Eq for Lookup {}

impl PartialOrd for Lookup {
    fn partial_cmp(&self, other: &Lookup) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Lookup {
    fn cmp(&self, other: &Lookup) -> Ordering {
        self.0.0.cmp(&other.0.0)
    }
}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.hash(state);
    }
}

impl IndexOp {
    /// The operation on numbers. Division by a number that is not positive has no value.
    pub fn eval(self, a: i64, b: i64) -> Option<i64> {
        match self {
            IndexOp::FloorDiv => (b > 0).then(|| a.div_euclid(b)),
            IndexOp::Mod => (b > 0).then(|| a.rem_euclid(b)),
            IndexOp::Min => Some(a.min(b)),
            IndexOp::Max => Some(a.max(b)),
        }
    }

    /// The operation on expressions, simplified.
    pub fn apply(self, a: &Index, b: &Index) -> Index {
        match self {
            IndexOp::FloorDiv => a.floor_div(b),
            IndexOp::Mod => a.modulo(b),
            IndexOp::Min => a.minimum(b),
            IndexOp::Max => a.maximum(b),
        }
    }

    fn atom(self, a: Index, b: Index) -> Index {
        Atom::Apply(self, Arc::new((a, b))).into()
    }
}

impl Index {
    /// The number 0.
    pub const ZERO: Index = Index { terms: None, constant: 0 };
    /// The number 1.
    pub const ONE: Index = Index { terms: None, constant: 1 };

    /// An index read from data: an integer `value` that must lie in `0..extent`.
    pub fn lookup(value: Expr, extent: impl Into<Index>) -> Index {
        let value = value.cast(crate::DType::I64);
        Atom::Lookup(Lookup(Arc::new((unique_id(), value, extent.into())))).into()
    }

    pub(crate) fn from_terms(mut terms: Vec<Term>, constant: i64) -> Index {
        terms.sort_unstable_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        Index { terms: (!terms.is_empty()).then(|| terms.into()), constant }
    }

    /// The terms beside the constant one.
    #[doc(hidden)]
    pub fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    /// The constant term.
    #[doc(hidden)]
    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    /// The value, if this is a number.
    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// The atom, if this is nothing else.
    #[doc(hidden)]
    pub fn as_atom(&self) -> Option<&Atom> {
        match (self.terms(), self.constant) {
            ([Term { factors, coefficient: 1 }], 0) if factors.len() == 1 => Some(&factors[0]),
            _ => None,
        }
    }

    /// The variable, if this is nothing else.
    #[doc(hidden)]
    pub fn as_var(&self) -> Option<&Var> {
        match self.as_atom()? {
            Atom::Var(var) => Some(var),
            _ => None,
        }
    }

    /// The lesser of the two.
    pub fn minimum(&self, other: impl Into<Index>) -> Index {
        self.extreme(IndexOp::Min, other.into())
    }

    /// The greater of the two.
    pub fn maximum(&self, other: impl Into<Index>) -> Index {
        self.extreme(IndexOp::Max, other.into())
    }

    fn extreme(&self, op: IndexOp, other: Index) -> Index {
        let (a, b) = if *self <= other { (self.clone(), other) } else { (other, self.clone()) };
        let (least, greatest) = if (&b - &a).is_nonnegative() {
            (a, b)
        } else if (&a - &b).is_nonnegative() {
            (b, a)
        } else {
            return op.atom(a, b);
        };
        if op == IndexOp::Min { least } else { greatest }
    }

    /// The value under `bindings`. There is none if a variable is unbound, a divisor is not
    /// positive, the arithmetic overflows, or data would have to be read.
    #[doc(hidden)]
    pub fn eval(&self, bindings: &Bindings) -> Option<i64> {
        self.eval_with(&|var| bindings.get(var))
    }

    /// As [`eval`](Self::eval), with the values from a function.
    #[doc(hidden)]
    pub fn eval_with(&self, value_of: &dyn Fn(&Var) -> Option<i64>) -> Option<i64> {
        self.terms().iter().try_fold(self.constant, |sum, term| {
            let product = term.factors.iter().try_fold(term.coefficient, |product, atom| {
                product.checked_mul(match atom {
                    Atom::Var(var) => value_of(var)?,
                    Atom::Lookup(_) => return None,
                    Atom::Apply(op, args) => {
                        op.eval(args.0.eval_with(value_of)?, args.1.eval_with(value_of)?)?
                    }
                })
            });
            sum.checked_add(product?)
        })
    }

    /// Replaces the variables for which `replacement` has a value, and simplifies. Lookups are left
    /// alone; a [`Rewriter`](crate::Rewriter) enters them too.
    #[doc(hidden)]
    pub fn substitute(&self, replacement: &dyn Fn(&Var) -> Option<Index>) -> Index {
        let changed = self.map_leaves(&mut |atom| match atom {
            Atom::Var(var) => replacement(var),
            _ => None,
        });
        changed.unwrap_or_else(|| self.clone())
    }

    /// Replaces atoms, outermost first. Returns nothing if `replace` never did.
    pub(crate) fn map_leaves(
        &self,
        replace: &mut dyn FnMut(&Atom) -> Option<Index>,
    ) -> Option<Index> {
        let mut changed = false;
        let mut terms = Vec::new();
        let mut constant = self.constant;
        for term in self.terms() {
            let replaced: SmallVec<[Option<Index>; 2]> =
                term.factors.iter().map(|atom| atom.map_leaves(replace)).collect();
            if replaced.iter().all(Option::is_none) {
                terms.push(term.clone());
                continue;
            }
            changed = true;
            let mut product = Index::from(term.coefficient);
            for (new, old) in replaced.into_iter().zip(&term.factors) {
                product = product * new.unwrap_or_else(|| old.clone().into());
            }
            terms.extend_from_slice(product.terms());
            constant = constant.saturating_add(product.constant);
        }
        changed.then(|| Index::from_terms(terms, constant))
    }

    /// Calls `visit` on every atom, those inside divisions and extremes included. It does not enter
    /// lookups.
    #[doc(hidden)]
    pub fn visit_atoms(&self, visit: &mut dyn FnMut(&Atom)) {
        for atom in self.terms().iter().flat_map(|term| &term.factors) {
            visit(atom);
            if let Atom::Apply(_, args) = atom {
                args.0.visit_atoms(visit);
                args.1.visit_atoms(visit);
            }
        }
    }

    /// The variables that it mentions, inside lookups too, sorted.
    #[doc(hidden)]
    pub fn vars(&self) -> Vec<Var> {
        let mut vars = Vec::new();
        self.visit_atoms(&mut |atom| match atom {
            Atom::Var(var) => vars.push(var.clone()),
            Atom::Lookup(lookup) => {
                vars.extend(lookup.value().vars().into_iter().chain(lookup.extent().vars()));
            }
            Atom::Apply(..) => {}
        });
        vars.sort();
        vars.dedup();
        vars
    }

    /// Whether `var` is among its [`vars`](Self::vars).
    #[doc(hidden)]
    pub fn mentions(&self, var: &Var) -> bool {
        self.terms().iter().flat_map(|term| &term.factors).any(|atom| atom.mentions(var))
    }

    /// Whether it holds a [lookup](Self::lookup).
    #[doc(hidden)]
    pub fn reads_data(&self) -> bool {
        let mut reads = false;
        self.visit_atoms(&mut |atom| reads |= matches!(atom, Atom::Lookup(_)));
        reads
    }

    /// This with `value` in place of `var`.
    #[doc(hidden)]
    pub fn with(&self, var: &Var, value: &Index) -> Index {
        self.substitute(&|own| (own == var).then(|| value.clone()))
    }

    /// Writes this as `stride * var + rest`, where neither part mentions `var`.
    #[doc(hidden)]
    pub fn linear_in(&self, var: &Var) -> Option<(Index, Index)> {
        let (stride, rest) = self.split_on(&Atom::Var(var.clone()));
        (!stride.mentions(var) && !rest.mentions(var)).then_some((stride, rest))
    }

    /// Writes this as `multiplier * atom + rest`, where `rest` has no such factor.
    fn split_on(&self, atom: &Atom) -> (Index, Index) {
        let (mut with, mut without, mut alone) = (Vec::new(), Vec::new(), 0);
        for term in self.terms() {
            match term.factors.iter().position(|factor| factor == atom) {
                None => without.push(term.clone()),
                Some(_) if term.factors.len() == 1 => alone = term.coefficient,
                Some(position) => {
                    let mut reduced = term.clone();
                    reduced.factors.remove(position);
                    with.push(reduced);
                }
            }
        }
        (Index::from_terms(with, alone), Index::from_terms(without, self.constant))
    }

    fn plus(&self, other: &Index) -> Index {
        let constant = self.constant.saturating_add(other.constant);
        match (&self.terms, &other.terms) {
            (None, terms) | (terms, None) => Index { terms: terms.clone(), constant },
            (Some(a), Some(b)) => Index::from_terms([&a[..], &b[..]].concat(), constant),
        }
    }

    fn minus(&self, other: &Index) -> Index {
        let mut negated = other.times(&Index::from(-1));
        negated.constant = 0;
        Index { constant: self.constant.saturating_sub(other.constant), ..self.plus(&negated) }
    }

    fn times(&self, other: &Index) -> Index {
        match (self.as_const(), other.as_const()) {
            (Some(1), _) => return other.clone(),
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        let scaled = |term: &Term, by: i64| Term {
            factors: term.factors.clone(),
            coefficient: term.coefficient.saturating_mul(by),
        };
        let mut terms = Vec::new();
        terms.extend(other.terms().iter().map(|b| scaled(b, self.constant)));
        for a in self.terms() {
            terms.push(scaled(a, other.constant));
            for b in other.terms() {
                let mut product = scaled(a, b.coefficient);
                product.factors.extend(b.factors.iter().cloned());
                product.factors.sort_unstable();
                terms.push(product);
            }
        }
        Index::from_terms(terms, self.constant.saturating_mul(other.constant))
    }
}

impl Atom {
    fn map_leaves(&self, replace: &mut dyn FnMut(&Atom) -> Option<Index>) -> Option<Index> {
        if let Some(replaced) = replace(self) {
            return Some(replaced);
        }
        let Atom::Apply(op, args) = self else { return None };
        match (args.0.map_leaves(replace), args.1.map_leaves(replace)) {
            (None, None) => None,
            (a, b) => Some(op.apply(a.as_ref().unwrap_or(&args.0), b.as_ref().unwrap_or(&args.1))),
        }
    }

    /// Whether its value may depend on `var`.
    pub fn mentions(&self, var: &Var) -> bool {
        match self {
            Atom::Var(own) => own == var,
            Atom::Lookup(lookup) => lookup.value().mentions(var) || lookup.extent().mentions(var),
            Atom::Apply(_, args) => args.0.mentions(var) || args.1.mentions(var),
        }
    }
}
