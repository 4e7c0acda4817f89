//! Rust's operators and conversions, for indices.

use std::ops::{Add, Mul, Neg, Sub};

use smallvec::smallvec;

use super::{Atom, Index, Term, Var, or_overflow};

impl From<i64> for Index {
    fn from(constant: i64) -> Index {
        Index { terms: None, constant }
    }
}

impl From<i32> for Index {
    fn from(constant: i32) -> Index {
        i64::from(constant).into()
    }
}

impl From<usize> for Index {
    fn from(constant: usize) -> Index {
        or_overflow(i64::try_from(constant).ok().map(Index::from))
    }
}

impl From<Term> for Index {
    fn from(term: Term) -> Index {
        Index::from_terms(smallvec![term], 0)
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Index {
        Index {
            terms: Some([Term { factors: smallvec![atom], coefficient: 1 }].into()),
            constant: 0,
        }
    }
}

impl From<Var> for Index {
    fn from(var: Var) -> Index {
        Atom::Var(var).into()
    }
}

impl From<&Var> for Index {
    fn from(var: &Var) -> Index {
        var.clone().into()
    }
}

impl From<&Index> for Index {
    fn from(index: &Index) -> Index {
        index.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $body:ident),*) => {$(
        impl<T: Into<Index>> $trait<T> for Index {
            type Output = Index;
            fn $method(self, other: T) -> Index {
                or_overflow(self.$body(&other.into()))
            }
        }
        impl<T: Into<Index>> $trait<T> for &Index {
            type Output = Index;
            fn $method(self, other: T) -> Index {
                or_overflow(self.$body(&other.into()))
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Index {
    type Output = Index;
    fn neg(self) -> Index {
        self * -1
    }
}

impl Neg for Index {
    type Output = Index;
    fn neg(self) -> Index {
        -&self
    }
}

impl<T: Into<Index>> std::iter::Sum<T> for Index {
    fn sum<I: Iterator<Item = T>>(indices: I) -> Index {
        indices.fold(Index::ZERO, |sum, index| sum + index)
    }
}

impl<T: Into<Index>> std::iter::Product<T> for Index {
    fn product<I: Iterator<Item = T>>(indices: I) -> Index {
        indices.fold(Index::ONE, |product, index| product * index)
    }
}
