//! Numeric bounds, by interval arithmetic.

use super::{Atom, Index, IndexOp, Var};

/// The least and the greatest value, where each is known and fits 64 bits.
pub(super) type Range = (Option<i64>, Option<i64>);

impl Index {
    /// A number that this provably never exceeds.
    #[doc(hidden)]
    pub fn upper_bound(&self) -> Option<i64> {
        self.range().1
    }

    /// Whether this and the operands inside it fit 64 bits wherever its axes and lookups are in
    /// range, so that wrapping arithmetic gives its true value.
    #[doc(hidden)]
    pub fn fits_64_bits(&self, value_of: &dyn Fn(&Var) -> Option<i64>) -> bool {
        matches!(
            self.range_given(&|symbol| (value_of(symbol), value_of(symbol))),
            (Some(_), Some(_))
        )
    }

    /// Whether it [fits](Self::fits_64_bits) whenever no symbol is above `most`.
    #[doc(hidden)]
    pub fn fits_64_bits_up_to(&self, most: i64) -> bool {
        matches!(self.range_given(&|_| (Some(0), Some(most))), (Some(_), Some(_)))
    }

    /// Whatever the symbols are.
    pub(super) fn range(&self) -> Range {
        self.range_from(&|atom| match atom {
            Atom::Var(var) => var.extent().map_or((Some(0), None), |extent| below(extent.range())),
            Atom::Lookup(lookup) => below(lookup.extent().range()),
            Atom::Apply(_, operands) => operands.range(),
            Atom::Overflow => (None, None),
        })
    }

    fn range_given(&self, of_symbol: &dyn Fn(&Var) -> Range) -> Range {
        self.range_from(&|atom| match atom {
            Atom::Var(var) => match var.extent() {
                Some(extent) => below(extent.range_given(of_symbol)),
                None => of_symbol(var),
            },
            Atom::Lookup(lookup) => below(lookup.extent().range_given(of_symbol)),
            Atom::Apply(op, operands) => {
                match (operands.0.range_given(of_symbol), operands.1.range_given(of_symbol)) {
                    (a @ (Some(_), Some(_)), b @ (Some(_), Some(_))) => op.range(a, b),
                    _ => (None, None),
                }
            }
            Atom::Overflow => (None, None),
        })
    }

    fn range_from(&self, of_atom: &dyn Fn(&Atom) -> Range) -> Range {
        let add = |a: Option<i64>, b: Option<i64>| a?.checked_add(b?);
        let (mut low, mut high) = (Some(self.constant), Some(self.constant));
        for term in self.terms() {
            let factors = term.factors.iter().map(of_atom);
            let (mut least, mut most) = factors.reduce(product).unwrap_or_default();
            if term.coefficient < 0 {
                (least, most) = (most, least);
            }
            low = add(low, times(least, Some(term.coefficient)));
            high = add(high, times(most, Some(term.coefficient)));
        }
        (low, high)
    }
}

fn times(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    a?.checked_mul(b?)
}

fn product(a: Range, b: Range) -> Range {
    if a.0 >= Some(0) && b.0 >= Some(0) {
        return (times(a.0, b.0), times(a.1, b.1));
    }
    match [times(a.0, b.0), times(a.0, b.1), times(a.1, b.0), times(a.1, b.1)] {
        corners if corners.contains(&None) => (None, None),
        corners => (corners.into_iter().flatten().min(), corners.into_iter().flatten().max()),
    }
}

/// The range of what lies below an extent.
fn below((_, most): Range) -> Range {
    (Some(0), most.map(|most| most.max(1) - 1))
}

impl IndexOp {
    /// A divisor is taken to be at least 1.
    pub(super) fn range(self, (a_low, a_high): Range, (b_low, b_high): Range) -> Range {
        let both = |a: Option<i64>, b: Option<i64>| self.eval(a?, b?);
        match self {
            IndexOp::Mod => below((b_low, b_high)),
            IndexOp::Min => (both(a_low, b_low), both(a_high, b_high).or(a_high).or(b_high)),
            IndexOp::Max => (both(a_low, b_low).or(a_low).or(b_low), both(a_high, b_high)),
            IndexOp::FloorDiv => {
                let by_least = |a: i64| a.div_euclid(b_low.unwrap_or(1).max(1));
                let by_most = |a: i64| a.div_euclid(b_high.unwrap_or(i64::MAX).max(1));
                (
                    a_low.map(|a| if a < 0 { by_least(a) } else { by_most(a) }),
                    a_high.map(|a| if a < 0 { by_most(a) } else { by_least(a) }),
                )
            }
        }
    }
}
