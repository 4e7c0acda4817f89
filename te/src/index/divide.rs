//! Division and remainder, simplified with the ranges of the axes.

use super::{Atom, Index, IndexOp, Term, Terms};

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

impl Term {
    /// `self / divisor`, if every factor of the divisor and its coefficient go into this.
    fn divided_by(&self, divisor: &Term) -> Option<Index> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        let coefficient = self.coefficient / divisor.coefficient;
        Some(if factors.is_empty() {
            coefficient.into()
        } else {
            Term { factors, coefficient }.into()
        })
    }
}

impl Index {
    /// The quotient, rounded down. The divisor must be positive.
    pub fn floor_div(&self, divisor: impl Into<Index>) -> Index {
        let divisor = divisor.into();
        if !self.can_divide_by(&divisor) {
            return IndexOp::FloorDiv.atom(self.clone(), divisor);
        }
        if let Some((a, b)) = self.as_const().zip(divisor.as_const()) {
            return a.div_euclid(b).into();
        }
        let (quotient, rest) = self.long_division(&divisor);
        if rest.lies_below(&divisor) {
            return quotient;
        }
        if let Some(split) = rest.without_fine_part(&divisor) {
            return quotient + split.coarse.floor_div(split.divisor);
        }
        // (a / b + c) / d is (a + b * c) / (b * d).
        if let Some(Atom::Apply(IndexOp::FloorDiv, args)) = (&rest - rest.constant).as_atom() {
            let merged = (&args.0 + &args.1 * rest.constant).floor_div(&args.1 * &divisor);
            if !merged.has_overflowed() {
                return quotient + merged;
            }
        }
        quotient + IndexOp::FloorDiv.atom(rest, divisor)
    }

    /// The quotient, rounded up. The divisor must be positive.
    pub fn ceil_div(&self, divisor: impl Into<Index>) -> Index {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The remainder of [`floor_div`](Self::floor_div), in `0..divisor`.
    pub fn modulo(&self, divisor: impl Into<Index>) -> Index {
        let divisor = divisor.into();
        if !self.can_divide_by(&divisor) {
            return IndexOp::Mod.atom(self.clone(), divisor);
        }
        let (_, rest) = self.long_division(&divisor);
        if rest.lies_below(&divisor) {
            return rest;
        }
        if let Some(split) = rest.without_fine_part(&divisor) {
            return split.coarse.modulo(split.divisor) * split.unit + split.fine;
        }
        if let Some(Atom::Apply(IndexOp::Mod, args)) = rest.as_atom()
            && args.1.exact_div(&divisor).is_some()
        {
            return args.0.modulo(divisor);
        }
        IndexOp::Mod.atom(rest, divisor)
    }

    /// The quotient, if the division leaves nothing whatever the variables are.
    pub fn exact_div(&self, divisor: impl Into<Index>) -> Option<Index> {
        let divisor = divisor.into();
        if divisor == Index::ZERO || self.has_overflowed() || divisor.has_overflowed() {
            return None;
        }
        let (quotient, rest) = self.long_division(&divisor);
        (rest == Index::ZERO).then_some(quotient)
    }

    fn can_divide_by(&self, divisor: &Index) -> bool {
        divisor.as_const().is_none_or(|divisor| divisor > 0)
            && !self.has_overflowed()
            && !divisor.has_overflowed()
    }

    /// Writes this as `quotient * divisor + rest`, taking every term that divides evenly.
    fn long_division(&self, divisor: &Index) -> (Index, Index) {
        if let Some(divisor) = divisor.as_const() {
            // The one division of numbers that can overflow.
            if divisor == -1 {
                return (-self, Index::ZERO);
            }
            let (even, rest): (Terms, Terms) =
                (self.terms().iter().cloned()).partition(|term| term.coefficient % divisor == 0);
            let scaled = |term: Term| Term { coefficient: term.coefficient / divisor, ..term };
            let quotient = even.into_iter().map(scaled).collect();
            return (
                Index::from_terms(quotient, self.constant.div_euclid(divisor)),
                Index::from_terms(rest, self.constant.rem_euclid(divisor)),
            );
        }
        // Each step removes a term and adds only lower ones in this order, so the division ends.
        let leading =
            divisor.terms().iter().max_by_key(|&term| (term.factors.len(), &term.factors));
        let leading = leading.expect("it is no constant");
        let (mut quotient, mut rest) = (Index::ZERO, self.clone());
        for _ in 0..MAX_DIVISION_STEPS {
            let Some(step) = rest.terms().iter().find_map(|term| term.divided_by(leading)) else {
                break;
            };
            (rest, quotient) = (rest - &step * divisor, quotient + step);
            if rest.has_overflowed() || quotient.has_overflowed() {
                return (Index::ZERO, self.clone());
            }
        }
        (quotient, rest)
    }

    fn lies_below(&self, bound: &Index) -> bool {
        self.is_nonnegative() && (bound - 1 - self).is_nonnegative()
    }

    /// Finds a `unit` that divides the divisor, such that the terms which it does not divide stay
    /// below it and cannot affect the quotient: `(16 * a + b) / 64` is `a / 4` when `b < 16`.
    fn without_fine_part(&self, divisor: &Index) -> Option<FineSplit> {
        let content =
            divisor.terms().iter().fold(divisor.constant, |all, term| gcd(all, term.coefficient));
        let mut units: Vec<Index> = Vec::new();
        for term in self.terms() {
            let common = Index::from(gcd(content, term.coefficient));
            let shared = term.factors.iter().map(|factor| Index::from(factor.clone()));
            units.extend(shared.filter(|factor| divisor.exact_div(factor).is_some()));
            units.push(common);
        }
        units.sort();
        units.dedup();
        units.into_iter().rev().filter(|unit| *unit != Index::ONE).find_map(|unit| {
            let (coarse, fine) = self.long_division(&unit);
            let divisor = divisor.exact_div(&unit)?;
            fine.lies_below(&unit).then_some(FineSplit { coarse, fine, unit, divisor })
        })
    }
}

/// A long divisor adds terms at each step. The division is right wherever it stops.
const MAX_DIVISION_STEPS: usize = 256;

/// A dividend as `coarse * unit + fine`, and its divisor in that unit.
struct FineSplit {
    coarse: Index,
    fine: Index,
    unit: Index,
    divisor: Index,
}
