//! Proofs that an index is not negative.
//!
//! The atoms are eliminated one at a time, each replaced by the bound that makes the whole
//! smallest. A proof is about whole numbers of any size, with axes in their range and positive
//! divisors. What makes code meet that is in `schedule/bounds.rs` and, for the size, in the launch.

use super::{Atom, Index, IndexOp};

/// Extremes fork the search and quotients multiply its goals out, so it is cut off once it has made
/// this many terms, and some more for each that it began with.
const BUDGET: usize = 2000;
const BUDGET_PER_TERM: usize = 16;
const MOST_CASES: usize = 64;

impl Index {
    /// Whether this is provably at least 0. `false` means "not known".
    #[doc(hidden)]
    pub fn is_nonnegative(&self) -> bool {
        match self.as_const() {
            Some(value) => value >= 0,
            None if self.range().0 >= Some(0) => true,
            None => !self.has_negative_sample() && Search::for_goal(self, &[]).proves(self),
        }
    }

    /// As [`is_nonnegative`](Self::is_nonnegative), given that each of `facts` is at least 0.
    #[doc(hidden)]
    pub fn is_nonnegative_given(&self, facts: &[Index]) -> bool {
        // The innermost guard is the likeliest to matter.
        self.is_nonnegative() || facts.iter().rev().any(|fact| self.follows_from(fact))
    }

    /// As [`is_nonnegative`](Self::is_nonnegative), given that each of `extents` is positive.
    pub(crate) fn is_nonnegative_within(&self, extents: &[Index]) -> bool {
        Search::for_goal(self, extents).proves(self)
    }

    /// As [`is_nonnegative_given`](Self::is_nonnegative_given), but taking the operands of its
    /// extremes one by one, so that what two of them share cancels: `min(i, n) + 2 - min(i + 2, n)`.
    pub(crate) fn is_nonnegative_by_cases(&self, facts: &[Index]) -> bool {
        self.holds_by_cases(facts, &mut { MOST_CASES })
    }

    fn holds_by_cases(&self, facts: &[Index], budget: &mut usize) -> bool {
        *budget = budget.saturating_sub(1);
        let mut any_of = Vec::new();
        for term in if *budget > 0 { self.terms() } else { &[] } {
            let [Atom::Apply(op @ (IndexOp::Min | IndexOp::Max), args)] = &term.factors[..] else {
                continue;
            };
            let rest = self - Index::from(term.clone());
            let cases = [&args.0, &args.1].map(|side| &rest + side * term.coefficient);
            // Where both must hold, that comes first: each may then take another way through the rest.
            if (*op == IndexOp::Min) == (term.coefficient > 0) {
                return cases.iter().all(|case| case.holds_by_cases(facts, budget));
            }
            any_of.extend(cases);
        }
        match any_of.is_empty() {
            true => self.is_nonnegative_given(facts),
            false => any_of.iter().any(|case| case.holds_by_cases(facts, budget)),
        }
    }

    fn follows_from(&self, fact: &Index) -> bool {
        // The multiple of the fact that cancels a term that both have.
        let multiples = fact.terms().iter().filter_map(|given| {
            let own = self.terms().binary_search_by(|own| own.factors.cmp(&given.factors)).ok()?;
            let multiple = self.terms()[own].coefficient.checked_div(given.coefficient);
            multiple.filter(|&multiple| multiple > 1)
        });
        std::iter::once(1)
            .chain(multiples)
            .any(|multiple| (self - fact * multiple).is_nonnegative())
    }
}

struct Search<'a> {
    budget: usize,
    first_goal: &'a Index,
    /// Known to be positive, as are the extents of the first goal's axes, and its divisors.
    extents: &'a [Index],
}

impl<'a> Search<'a> {
    fn for_goal(first_goal: &'a Index, extents: &'a [Index]) -> Self {
        Search { budget: BUDGET + BUDGET_PER_TERM * first_goal.terms().len(), first_goal, extents }
    }

    /// Whether a stride is at least 0. Its factors may be extents, such as `n - m`, that are positive
    /// only because something lies below them.
    fn proves_stride(&mut self, stride: &Index) -> bool {
        if self.proves(stride) {
            return true;
        }
        if stride.as_const().is_some() || !self.spend(stride.terms().len()) {
            return false;
        }
        let mut positive = self.extents.to_vec();
        self.first_goal.visit_atoms(&mut |atom| match atom {
            Atom::Var(var) => positive.extend(var.extent().cloned()),
            Atom::Apply(IndexOp::FloorDiv | IndexOp::Mod, args) => positive.push(args.1.clone()),
            _ => {}
        });
        positive.retain(|factor| factor.as_const().is_none() && factor.range().0 < Some(0));
        let rest = positive.iter().fold(None, |rest: Option<Index>, factor| {
            rest.as_ref().unwrap_or(stride).exact_div(factor).or(rest)
        });
        rest.is_some_and(|rest| self.proves_stride(&rest))
    }

    fn proves(&mut self, goal: &Index) -> bool {
        match goal.range() {
            (Some(0..), _) => return true,
            (_, Some(..0)) => return false,
            _ => {}
        }
        // Compound atoms sort last, then the axes, each after those that its extent mentions. What is
        // made of symbols alone waits for the axes, whose extents it may cancel.
        let atoms = goal.terms().iter().flat_map(|term| &term.factors);
        let Some(atom) = atoms.max_by_key(|&atom| (atom.varies(), atom)) else { return false };
        // Of a polynomial in symbols, its range has said all that a search could.
        let is_plain = matches!(atom, Atom::Var(var) if var.extent().is_none());
        if is_plain || !self.spend(goal.terms().len()) {
            return false;
        }
        let nested = if atom.varies() { None } else { nested_quotient(goal) };
        let atom = nested.as_ref().map_or(atom, |(outer, _)| outer);
        let (multiplier, rest) = goal.split_on(atom);
        let rising = if self.proves_stride(&multiplier) {
            true
        } else if self.proves_stride(&-&multiplier) {
            false
        } else {
            return false;
        };
        let holds_at = |this: &mut Search, bound: &Index| {
            this.product(&multiplier, bound).is_some_and(|part| this.proves(&(part + &rest)))
        };
        let holds_below = |this: &mut Search, extent: &Index| {
            // Where the goal has the extent as it is written, that cancels with no search.
            let cancels = || (&multiplier * (extent - 1) + &rest).range().0 >= Some(0);
            let positive = when_positive(extent);
            (positive != extent && cancels()) || holds_at(this, &(positive - 1))
        };
        match atom {
            Atom::Overflow => false,
            Atom::Var(_) | Atom::Lookup(_) | Atom::Apply(IndexOp::Mod, _) if rising => {
                self.proves(&rest)
            }
            Atom::Var(var) => var.extent().is_some_and(|extent| holds_below(self, extent)),
            Atom::Lookup(lookup) => holds_below(self, lookup.extent()),
            Atom::Apply(op, args) => {
                let (a, b) = nested.as_ref().map_or((&args.0, &args.1), |(_, [a, b])| (a, b));
                match (op, rising) {
                    (IndexOp::Mod, _) => {
                        holds_below(self, b) || (self.proves(a) && holds_at(self, a))
                    }
                    (IndexOp::Min, true) | (IndexOp::Max, false) => {
                        holds_at(self, a) && holds_at(self, b)
                    }
                    (IndexOp::Min | IndexOp::Max, _) => holds_at(self, a) || holds_at(self, b),
                    (IndexOp::FloorDiv, _) => {
                        // b * (a / b) lies in a - b + 1 ..= a, and an integer above -1 is at least 0.
                        let scaled = if rising { a - b + 1 } else { a.clone() };
                        let parts =
                            self.product(&multiplier, &scaled).zip(self.product(b, &(&rest + 1)));
                        parts.is_some_and(|(own, others)| self.proves(&(own + others - 1)))
                            || (rising && self.proves(a) && self.proves(&rest))
                    }
                }
            }
        }
    }

    fn product(&mut self, a: &Index, b: &Index) -> Option<Index> {
        self.spend((a.terms().len() + 1) * (b.terms().len() + 1)).then(|| a * b)
    }

    fn spend(&mut self, terms: usize) -> bool {
        self.budget = self.budget.saturating_sub(terms);
        self.budget > 0
    }
}

/// One of a goal's quotients, with its operands as a quotient of another: `(n + 4) / 8` is `(n / 4 + 1) / 2`.
/// The two are not independent, which bounding each by `n` would forget.
fn nested_quotient(goal: &Index) -> Option<(Atom, [Index; 2])> {
    let quotients = || {
        goal.terms().iter().flat_map(|term| &term.factors).filter_map(|atom| match atom {
            Atom::Apply(IndexOp::FloorDiv, args) => {
                Some((atom, &args.0, args.1.as_const().filter(|&divisor| divisor > 0)?))
            }
            _ => None,
        })
    };
    quotients().find_map(|(outer, dividend, divisor)| {
        let nests = |&(_, own, by): &(&Atom, &Index, i64)| {
            by < divisor
                && divisor % by == 0
                && own.terms() == dividend.terms()
                && dividend.constant.rem_euclid(by) == own.constant.rem_euclid(by)
        };
        let (inner, own, by) = quotients().filter(nests).max_by_key(|&(_, _, by)| by)?;
        let shift = dividend.constant.checked_sub(own.constant)? / by;
        Some((outer.clone(), [Index::from(inner.clone()) + shift, (divisor / by).into()]))
    })
}

/// An extent, given that something lies below it.
fn when_positive(extent: &Index) -> &Index {
    match extent.as_atom() {
        Some(Atom::Apply(IndexOp::Max, args)) if args.0 == Index::ZERO => &args.1,
        _ => extent,
    }
}
