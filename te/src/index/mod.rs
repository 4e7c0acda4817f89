//! The integer algebra of dimensions and indices.
//!
//! An [`Index`] is a polynomial in canonical form, so `(n + 1) * 2` and `2 + n + n` are the same
//! value. What is not polynomial (division, minimum, an index read from data) is an [`Atom`].

mod atom;
mod bound;
mod divide;
mod estimate;
mod layout;
mod operators;
mod print;
mod prove;
mod range;
mod samples;
#[cfg(test)]
mod tests;
mod var;

use std::sync::Arc;

use smallvec::SmallVec;

use crate::Expr;
pub use atom::{Atom, IndexOp, Lookup, Operands};
pub(crate) use divide::gcd;
pub use estimate::estimate;
pub(crate) use var::unique_id;
pub use var::{Bindings, Var};

/// An integer expression over numbers and variables. Arithmetic is exact: once a number in it does
/// not fit 64 bits, it has no value, and whatever uses it is refused.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Index {
    /// Sorted by their factors, which differ. A number has `None`, and never an empty list.
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

/// Terms that are being gathered. Most indices are short, and compiling makes millions of them.
type Terms = SmallVec<[Term; 8]>;

/// A product of sums has exponentially many terms. With more than this it counts as an overflow.
const MAX_TERMS: usize = 1 << 12;

/// A multiple of a product of atoms.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    /// Sorted, and at least one.
    pub factors: SmallVec<[Atom; 2]>,
    /// Never 0.
    pub coefficient: i64,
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

    fn from_terms(mut terms: Terms, constant: i64) -> Index {
        let mut fits = true;
        // Usually these are two sorted runs, which a stable sort only has to merge.
        terms.sort_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                let (sum, wrapped) = kept.coefficient.overflowing_add(next.coefficient);
                (kept.coefficient, fits) = (sum, fits && !wrapped);
            }
            alike
        });
        if !fits || terms.iter().any(|term| matches!(term.factors[..], [.., Atom::Overflow])) {
            return Atom::Overflow.into();
        }
        terms.retain(|term| term.coefficient != 0);
        // A range has a length that can be trusted, so this allocates once.
        let (count, mut terms) = (terms.len(), terms.drain(..));
        let shared = || (0..count).map(|_| terms.next().expect("they were counted")).collect();
        Index { terms: (count > 0).then(shared), constant }
    }

    /// Adds `factor` times this to `terms` and `constant`, unless a number overflows.
    fn add_multiple(&self, factor: i64, terms: &mut Terms, constant: &mut i64) -> Option<()> {
        *constant = constant.checked_add(self.constant.checked_mul(factor)?)?;
        for term in self.terms() {
            let coefficient = term.coefficient.checked_mul(factor)?;
            terms.push(Term { factors: term.factors.clone(), coefficient });
        }
        Some(())
    }

    /// Whether a number in it did not fit 64 bits. All that is computed from it has overflowed too.
    #[doc(hidden)]
    pub fn has_overflowed(&self) -> bool {
        matches!(self.terms(), [only] if matches!(only.factors[0], Atom::Overflow))
    }

    /// Whether it depends on an axis or on data.
    #[doc(hidden)]
    pub fn varies(&self) -> bool {
        self.terms().iter().flat_map(|term| &term.factors).any(Atom::varies)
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
        let is_at_most = |low: &Index, high: &Index| match high - low {
            // Exporters write "to the end" as the largest integer.
            gap if gap.has_overflowed() => high.is_nonnegative() && (-low).is_nonnegative(),
            gap => gap.is_nonnegative(),
        };
        let (least, greatest) = if is_at_most(&a, &b) {
            (a, b)
        } else if is_at_most(&b, &a) {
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
                    Atom::Lookup(_) | Atom::Overflow => return None,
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
        self.map_atoms(&mut |atom| atom.map_leaves(replace))
    }

    /// As [`map_leaves`](Self::map_leaves), for the factors of its terms alone.
    pub(crate) fn map_atoms(
        &self,
        replace: &mut dyn FnMut(&Atom) -> Option<Index>,
    ) -> Option<Index> {
        let (mut terms, mut constant) = (Terms::new(), self.constant);
        let (mut has_changed, mut fits) = (false, true);
        for (position, term) in self.terms().iter().enumerate() {
            let product = match &term.factors[..] {
                [only] => replace(only),
                factors => {
                    let new: SmallVec<[_; 2]> = factors.iter().map(&mut *replace).collect();
                    let factor = |(new, old): (&Option<Index>, &Atom)| {
                        new.clone().unwrap_or_else(|| old.clone().into())
                    };
                    let product = || new.iter().zip(factors).map(factor).product();
                    new.iter().any(Option::is_some).then(product)
                }
            };
            match product {
                None if has_changed => terms.push(term.clone()),
                None => {}
                Some(product) => {
                    if !std::mem::replace(&mut has_changed, true) {
                        terms.extend(self.terms()[..position].iter().cloned());
                    }
                    fits &=
                        product.add_multiple(term.coefficient, &mut terms, &mut constant).is_some();
                }
            }
        }
        has_changed.then(|| or_overflow(fits.then(|| Index::from_terms(terms, constant))))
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
            Atom::Apply(..) | Atom::Overflow => {}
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

    /// Whether it has a value even where nothing is read at it, so that a loop's bounds can be made of it.
    /// A divisor is known to be positive only where it is used, or where it is a factor of a loop's extent.
    pub(crate) fn is_always_defined(&self) -> bool {
        let mut is_defined = true;
        self.visit_atoms(&mut |atom| {
            let Atom::Apply(IndexOp::FloorDiv | IndexOp::Mod, args) = atom else { return };
            let ends_a_loop = |factor: &Atom| {
                let zero = &mut |atom: &Atom| (atom == factor).then_some(Index::ZERO);
                let mut is_empty = |var: Var| {
                    let without = var.extent().and_then(|extent| extent.map_leaves(zero));
                    without.is_some_and(|extent| (-extent).is_nonnegative())
                };
                args.0.vars().into_iter().any(&mut is_empty)
            };
            is_defined &= (&args.1 - 1).is_nonnegative()
                || args.1.is_nonnegative()
                    && matches!(args.1.terms(), [only] if only.factors.iter().all(ends_a_loop));
        });
        is_defined
    }

    /// This with `value` in place of `var`.
    #[doc(hidden)]
    pub fn with(&self, var: &Var, value: &Index) -> Index {
        self.substitute(&|own| (own == var).then(|| value.clone()))
    }

    /// Writes this as `stride * var + rest`, where neither part mentions `var`.
    #[doc(hidden)]
    pub fn linear_in(&self, var: &Var) -> Option<(Index, Index)> {
        if !self.mentions(var) {
            return Some((Index::ZERO, self.clone()));
        }
        let (stride, rest) = self.split_on(&Atom::Var(var.clone()));
        (!stride.mentions(var) && !rest.mentions(var)).then_some((stride, rest))
    }

    /// Writes this as `multiplier * atom + rest`, where `rest` has no such factor.
    fn split_on(&self, atom: &Atom) -> (Index, Index) {
        let (mut with, mut without, mut alone) = (Terms::new(), Terms::new(), 0);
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

    fn plus(&self, other: &Index) -> Option<Index> {
        let constant = self.constant.checked_add(other.constant)?;
        Some(match (&self.terms, &other.terms) {
            _ if self.has_overflowed() || other.has_overflowed() => return None,
            (None, terms) | (terms, None) => Index { terms: terms.clone(), constant },
            (Some(a), Some(b)) => {
                Index::from_terms(a.iter().chain(&b[..]).cloned().collect(), constant)
            }
        })
    }

    fn minus(&self, other: &Index) -> Option<Index> {
        let constant = self.constant.checked_sub(other.constant)?;
        Some(match (&self.terms, &other.terms) {
            _ if self.has_overflowed() || other.has_overflowed() => return None,
            (terms, None) => Index { terms: terms.clone(), constant },
            (a, b) if a == b => constant.into(),
            _ => {
                let mut terms: Terms = self.terms().iter().cloned().collect();
                Index { constant: 0, ..other.clone() }.add_multiple(-1, &mut terms, &mut 0)?;
                Index::from_terms(terms, constant)
            }
        })
    }

    fn times(&self, other: &Index) -> Option<Index> {
        match (self.as_const(), other.as_const()) {
            (Some(a), Some(b)) => return a.checked_mul(b).map(Index::from),
            (Some(1), _) => return Some(other.clone()),
            (_, Some(1)) => return Some(self.clone()),
            _ if self.has_overflowed() || other.has_overflowed() => return None,
            _ if self.terms().len() * other.terms().len() > MAX_TERMS => return None,
            _ => {}
        }
        let mut terms = Terms::new();
        for (index, by) in [(other, self.constant), (self, other.constant)] {
            for term in index.terms().iter().filter(|_| by != 0) {
                let coefficient = term.coefficient.checked_mul(by)?;
                terms.push(Term { factors: term.factors.clone(), coefficient });
            }
        }
        for a in self.terms() {
            for b in other.terms() {
                let mut factors: SmallVec<_> =
                    a.factors.iter().chain(&b.factors).cloned().collect();
                factors.sort_unstable();
                terms
                    .push(Term { factors, coefficient: a.coefficient.checked_mul(b.coefficient)? });
            }
        }
        Some(Index::from_terms(terms, self.constant.checked_mul(other.constant)?))
    }
}

fn or_overflow(result: Option<Index>) -> Index {
    result.unwrap_or_else(|| Atom::Overflow.into())
}
