//! Proofs that an index is not negative.
//!
//! The atoms are eliminated one at a time, each replaced by the bound that makes the whole
//! smallest. Axes are taken to be in their range, and divisors to be positive.

use super::{Atom, Index, IndexOp};

/// Extremes fork the search, so it is cut off after this many steps.
const FUEL: u32 = 200;

impl Index {
    /// Whether this is provably at least 0. `false` means "not known".
    #[doc(hidden)]
    pub fn is_nonnegative(&self) -> bool {
        prove(self, &mut { FUEL })
    }

    /// As [`is_nonnegative`](Self::is_nonnegative), given that each of `facts` is at least 0.
    #[doc(hidden)]
    pub fn is_nonnegative_given(&self, facts: &[Index]) -> bool {
        let vars = self.vars();
        self.is_nonnegative()
            || (facts.iter())
                .filter(|fact| vars.iter().any(|var| fact.mentions(var)))
                .any(|fact| self.follows_from(fact))
    }

    fn follows_from(&self, fact: &Index) -> bool {
        // The multiple of the fact that cancels a term that both have.
        let multiples = fact.terms().iter().filter_map(|given| {
            let own = self.terms().iter().find(|own| own.factors == given.factors)?;
            own.coefficient.checked_div(given.coefficient).filter(|&multiple| multiple > 1)
        });
        std::iter::once(1)
            .chain(multiples)
            .any(|multiple| (self - fact * multiple).is_nonnegative())
    }

    /// A number that this provably never exceeds.
    #[doc(hidden)]
    pub fn upper_bound(&self) -> Option<i64> {
        self.range().1
    }

    /// Numeric bounds by interval arithmetic.
    fn range(&self) -> (Option<i64>, Option<i64>) {
        let add = |a: Option<i64>, b: Option<i64>| a?.checked_add(b?);
        let (mut low, mut high) = (Some(self.constant), Some(self.constant));
        for term in self.terms() {
            let (mut least, mut most) = term.factors[0].range();
            for (other_least, other_most) in term.factors[1..].iter().map(Atom::range) {
                (least, most) = match (least, other_least) {
                    (Some(a @ 0..), Some(b @ 0..)) => {
                        (a.checked_mul(b), most.zip(other_most).and_then(|(a, b)| a.checked_mul(b)))
                    }
                    _ => (None, None),
                };
            }
            if term.coefficient < 0 {
                (least, most) = (most, least);
            }
            low = add(low, least.and_then(|least| least.checked_mul(term.coefficient)));
            high = add(high, most.and_then(|most| most.checked_mul(term.coefficient)));
        }
        (low, high)
    }
}

impl Atom {
    /// Whether it depends on more than symbols.
    fn varies(&self) -> bool {
        match self {
            Atom::Var(var) => var.extent().is_some(),
            Atom::Lookup(_) => true,
            Atom::Apply(_, args) => (args.0.terms().iter().chain(args.1.terms()))
                .any(|term| term.factors.iter().any(Atom::varies)),
        }
    }

    fn range(&self) -> (Option<i64>, Option<i64>) {
        let below = |extent: &Index| extent.upper_bound().map(|extent| extent.max(1) - 1);
        match self {
            Atom::Var(var) => (Some(0), var.extent().and_then(below)),
            Atom::Lookup(lookup) => (Some(0), below(lookup.extent())),
            Atom::Apply(op, args) => {
                let ((a_low, a_high), (b_low, b_high)) = (args.0.range(), args.1.range());
                let both = |a: Option<i64>, b: Option<i64>| op.eval(a?, b?);
                match op {
                    IndexOp::Mod => (Some(0), below(&args.1)),
                    IndexOp::Min => {
                        (both(a_low, b_low), both(a_high, b_high).or(a_high).or(b_high))
                    }
                    IndexOp::Max => (both(a_low, b_low).or(a_low).or(b_low), both(a_high, b_high)),
                    IndexOp::FloorDiv => match args.1.as_const() {
                        Some(_) => (both(a_low, b_low), both(a_high, b_low)),
                        None => (a_low.map(|low| low.min(0)), a_high.map(|high| high.max(0))),
                    },
                }
            }
        }
    }
}

fn prove(goal: &Index, fuel: &mut u32) -> bool {
    match goal.range() {
        (Some(0..), _) => return true,
        (_, Some(..0)) => return false,
        _ if *fuel == 0 => return false,
        _ => *fuel -= 1,
    }
    // Compound atoms sort last, then the axes, each after those that its extent mentions. What is
    // made of symbols alone waits for the axes, whose extents it may cancel.
    let atoms = goal.terms().iter().flat_map(|term| &term.factors);
    let Some(atom) = atoms.max_by_key(|&atom| (atom.varies(), atom)) else { return false };
    let (multiplier, rest) = goal.split_on(atom);
    let rising = if prove(&multiplier, fuel) {
        true
    } else if prove(&-&multiplier, fuel) {
        false
    } else {
        return false;
    };
    let holds_at = |bound: &Index, fuel: &mut u32| prove(&(&multiplier * bound + &rest), fuel);
    let holds_below = |extent: &Index, fuel: &mut u32| holds_at(&(when_positive(extent) - 1), fuel);
    match atom {
        Atom::Var(_) | Atom::Lookup(_) | Atom::Apply(IndexOp::Mod, _) if rising => {
            holds_at(&Index::ZERO, fuel)
        }
        Atom::Var(var) => var.extent().is_some_and(|extent| holds_below(extent, fuel)),
        Atom::Lookup(lookup) => holds_below(lookup.extent(), fuel),
        Atom::Apply(op, args) => {
            let (a, b) = &**args;
            match (op, rising) {
                (IndexOp::Mod, _) => holds_below(b, fuel) || (prove(a, fuel) && holds_at(a, fuel)),
                (IndexOp::Min, true) | (IndexOp::Max, false) => {
                    holds_at(a, fuel) && holds_at(b, fuel)
                }
                (IndexOp::Min | IndexOp::Max, _) => holds_at(a, fuel) || holds_at(b, fuel),
                (IndexOp::FloorDiv, _) => {
                    // b * (a / b) lies in a - b + 1 ..= a, and an integer above -1 is at least 0.
                    let scaled = if rising { a - b + 1 } else { a.clone() };
                    prove(&(&multiplier * scaled + b * (&rest + 1) - 1), fuel)
                        || (rising && prove(a, fuel) && holds_at(&Index::ZERO, fuel))
                }
            }
        }
    }
}

/// An extent, given that something lies below it.
fn when_positive(extent: &Index) -> &Index {
    match extent.as_atom() {
        Some(Atom::Apply(IndexOp::Max, args)) if args.0 == Index::ZERO => &args.1,
        _ => extent,
    }
}
