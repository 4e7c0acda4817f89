//! Extents and offsets that are worked out when a model runs.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A dimension whose value is known only when the model runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    /// What tells it from the plan's other symbols.
    pub number: u32,
    /// What the program calls it, if anything.
    pub name: Option<Arc<str>>,
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.name.as_deref().unwrap_or("?").escape_debug())
    }
}

/// The values of some symbols.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bindings(SmallVec<[(u32, i64); 4]>);

impl Bindings {
    fn search(&self, number: u32) -> Result<usize, usize> {
        self.0.binary_search_by_key(&number, |&(number, _)| number)
    }

    /// The value of `symbol`.
    pub fn get(&self, symbol: &Symbol) -> Option<i64> {
        Some(self.0[self.search(symbol.number).ok()?].1)
    }

    /// Gives `symbol` a value, in place of any that it had.
    pub fn bind(&mut self, symbol: &Symbol, value: i64) {
        match self.search(symbol.number) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.0.insert(at, (symbol.number, value)),
        }
    }

    /// Each symbol's number with its value.
    pub fn iter(&self) -> impl Iterator<Item = (u32, i64)> {
        self.0.iter().copied()
    }

    /// Takes from `other` the values that this lacks.
    pub(crate) fn complete_from(&mut self, other: &Bindings) {
        for (number, value) in other.iter() {
            if let Err(at) = self.search(number) {
                self.0.insert(at, (number, value));
            }
        }
    }
}

/// An integer in terms of symbols. The compiler has simplified it, so it is only ever evaluated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Formula {
    /// This number.
    Number(i64),
    /// The value of this symbol.
    Symbol(Symbol),
    /// The sum of these, from left to right.
    Sum(Box<[Formula]>),
    /// The product of these, from left to right.
    Product(Box<[Formula]>),
    /// An operation on two values.
    Apply(Operation, Box<[Formula; 2]>),
    /// Any number from 0 up to this extent, as a loop's counter is. It has bounds and no value.
    Below(Box<Formula>),
    /// A number that does not fit 64 bits.
    Overflow,
}

/// The operations of [`Formula::Apply`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Division by a positive number, rounding down.
    Quotient,
    /// What that division leaves, which is never negative.
    Remainder,
    /// The lesser operand.
    Min,
    /// The greater operand.
    Max,
}

/// The least and the greatest value.
type Bounds = (i64, i64);

fn below((_, most): Bounds) -> Bounds {
    (0, most.max(1) - 1)
}

fn spanning(corners: [i64; 4]) -> Bounds {
    corners.iter().fold((i64::MAX, i64::MIN), |(low, high), &x| (low.min(x), high.max(x)))
}

impl Formula {
    /// Its value, unless a symbol has none, a divisor is not positive or a step overflows.
    pub fn eval(&self, bindings: &Bindings) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Symbol(symbol) => bindings.get(symbol),
            Self::Sum(terms) => {
                terms.iter().try_fold(0i64, |sum, term| sum.checked_add(term.eval(bindings)?))
            }
            Self::Product(factors) => {
                factors.iter().try_fold(1i64, |all, factor| all.checked_mul(factor.eval(bindings)?))
            }
            Self::Apply(operation, operands) => {
                let (a, b) = (operands[0].eval(bindings)?, operands[1].eval(bindings)?);
                match operation {
                    Operation::Quotient => (b > 0).then(|| a.div_euclid(b)),
                    Operation::Remainder => (b > 0).then(|| a.rem_euclid(b)),
                    Operation::Min => Some(a.min(b)),
                    Operation::Max => Some(a.max(b)),
                }
            }
            Self::Below(_) | Self::Overflow => None,
        }
    }

    /// Its bounds, unless some step can leave 64 bits. A divisor is taken to be at least 1.
    pub(crate) fn bounds(&self, bindings: &Bindings) -> Option<Bounds> {
        match self {
            Self::Sum(terms) => terms.iter().try_fold((0i64, 0i64), |(low, high), term| {
                let (least, most) = term.bounds(bindings)?;
                Some((low.checked_add(least)?, high.checked_add(most)?))
            }),
            Self::Product(factors) => factors.iter().try_fold((1i64, 1i64), |(a, b), factor| {
                let (c, d) = factor.bounds(bindings)?;
                let [ac, ad, bc, bd] =
                    [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| x.checked_mul(y));
                Some(spanning([ac?, ad?, bc?, bd?]))
            }),
            Self::Apply(operation, operands) => {
                let ((a, b), (c, d)) =
                    (operands[0].bounds(bindings)?, operands[1].bounds(bindings)?);
                Some(match operation {
                    Operation::Quotient => spanning(
                        [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| x.div_euclid(y.max(1))),
                    ),
                    Operation::Remainder => below((c, d)),
                    Operation::Min => (a.min(c), b.min(d)),
                    Operation::Max => (a.max(c), b.max(d)),
                })
            }
            Self::Below(extent) => extent.bounds(bindings).map(below),
            Self::Number(_) | Self::Symbol(_) | Self::Overflow => {
                self.eval(bindings).map(|value| (value, value))
            }
        }
    }

    fn parts(&self) -> &[Formula] {
        match self {
            Self::Sum(parts) | Self::Product(parts) => parts,
            Self::Apply(_, operands) => &operands[..],
            Self::Below(extent) => std::slice::from_ref(extent),
            Self::Number(_) | Self::Symbol(_) | Self::Overflow => &[],
        }
    }

    /// The symbols that it mentions, perhaps more than once.
    pub fn symbols(&self) -> Vec<&Symbol> {
        match self {
            Self::Symbol(symbol) => vec![symbol],
            _ => self.parts().iter().flat_map(Self::symbols).collect(),
        }
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (start, between) = match self {
            Self::Number(number) => return number.fmt(f),
            Self::Symbol(symbol) => return symbol.fmt(f),
            Self::Overflow => return f.write_str("overflow"),
            Self::Sum(_) => ("(", " + "),
            Self::Product(_) => ("(", " * "),
            Self::Apply(Operation::Quotient, _) => ("(", " / "),
            Self::Apply(Operation::Remainder, _) => ("(", " % "),
            Self::Apply(Operation::Min, _) => ("min(", ", "),
            Self::Apply(Operation::Max, _) => ("max(", ", "),
            Self::Below(_) => ("(0..", ""),
        };
        let parts: Vec<_> = self.parts().iter().map(Self::to_string).collect();
        write!(f, "{start}{})", parts.join(between))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const N: Symbol = Symbol { number: 7, name: None };

    fn with_n(value: i64) -> Bindings {
        let mut bindings = Bindings::default();
        bindings.bind(&N, value);
        bindings
    }

    #[test]
    fn division_rounds_down_and_needs_a_positive_divisor() {
        let divided =
            |operation| Formula::Apply(operation, [Formula::Number(-7), Formula::Symbol(N)].into());
        assert_eq!(divided(Operation::Quotient).eval(&with_n(2)), Some(-4));
        assert_eq!(divided(Operation::Remainder).eval(&with_n(2)), Some(1));
        assert_eq!(divided(Operation::Quotient).eval(&with_n(0)), None);
        assert_eq!(divided(Operation::Quotient).eval(&Bindings::default()), None);
    }

    #[test]
    fn bounds_end_where_a_step_overflows() {
        let counter = Formula::Below(Formula::Symbol(N).into());
        let index = Formula::Product([Formula::Number(-2), counter.clone(), counter].into());
        assert_eq!(index.bounds(&with_n(4)), Some((-18, 0)));
        assert_eq!(index.bounds(&with_n((1 << 31) + 1)), Some((i64::MIN, 0)));
        assert_eq!(index.bounds(&with_n((1 << 31) + 2)), None);
    }
}
