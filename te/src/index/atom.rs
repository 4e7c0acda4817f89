//! The parts of an index that are not polynomial.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::range::Range;
use super::samples::{self, Samples};
use super::{Index, Var};
use crate::Expr;

/// What a polynomial is made of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A symbol or an axis.
    Var(Var),
    /// An index read from data.
    Lookup(Lookup),
    /// An operation that is not polynomial.
    Apply(IndexOp, Arc<Operands>),
    /// The whole of an index that [has overflowed](Index::has_overflowed).
    Overflow,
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

/// The two operands of [`Atom::Apply`].
#[derive(Debug)]
pub struct Operands(pub Index, pub Index, Summary);

/// What proofs ask of an operation's result again and again, worked out once.
#[derive(Debug)]
struct Summary {
    range: Range,
    samples: Samples,
    varies: bool,
}

impl Operands {
    pub(super) fn range(&self) -> Range {
        self.2.range
    }

    pub(super) fn samples(&self) -> Samples {
        self.2.samples
    }
}

/// An index read from data, and the extent that it is checked against at run time.
#[derive(Clone, Debug)]
pub struct Lookup(pub(super) Arc<(u64, Expr, Index)>);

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

/// Compares and hashes a type by a key. A value equals itself without a look at that.
macro_rules! identified_by {
    ($type:ty, |$this:ident| $key:expr) => {
        impl Ord for $type {
            fn cmp(&self, other: &Self) -> Ordering {
                let [a, b] = [self, other].map(|$this| $key);
                if std::ptr::eq(self, other) { Ordering::Equal } else { a.cmp(&b) }
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                let $this = self;
                $key.hash(state);
            }
        }
    };
}

identified_by!(Lookup, |lookup| lookup.0.0);
identified_by!(Operands, |operands| (&operands.0, &operands.1));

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

    /// The operation on expressions, as it stands.
    pub(crate) fn atom(self, a: Index, b: Index) -> Index {
        if a.has_overflowed() || b.has_overflowed() {
            return Atom::Overflow.into();
        }
        let summary = Summary {
            range: self.range(a.range(), b.range()),
            samples: samples::applied(self, &a, &b),
            varies: a.varies() || b.varies(),
        };
        Atom::Apply(self, Arc::new(Operands(a, b, summary))).into()
    }
}

impl Atom {
    pub(super) fn map_leaves(
        &self,
        replace: &mut dyn FnMut(&Atom) -> Option<Index>,
    ) -> Option<Index> {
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
            Atom::Apply(_, args) => {
                (args.2.varies || var.extent().is_none())
                    && (args.0.mentions(var) || args.1.mentions(var))
            }
            Atom::Overflow => false,
        }
    }

    /// Whether it depends on more than symbols.
    pub(super) fn varies(&self) -> bool {
        match self {
            Atom::Var(var) => var.extent().is_some(),
            Atom::Lookup(_) => true,
            Atom::Apply(_, args) => args.2.varies,
            Atom::Overflow => false,
        }
    }
}
