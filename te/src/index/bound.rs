//! Symbolic bounds over some of the axes.

use super::{Atom, Index, IndexOp, Var};

/// The least and the greatest value.
pub(crate) type Interval = (Index, Index);

impl Index {
    /// Bounds, in terms of the other variables, as the axes that are `varying` run through their
    /// extents. They are attained if [`bounds_are_tight`](Self::bounds_are_tight).
    pub(crate) fn bounds(&self, varying: &dyn Fn(&Var) -> bool) -> Option<Interval> {
        let (mut low, mut high) = (Index::from(self.constant), Index::from(self.constant));
        for term in self.terms() {
            let (mut least, mut most) = term.factors[0].bounds(varying)?;
            for factor in &term.factors[1..] {
                let (other_least, other_most) = factor.bounds(varying)?;
                let fixed = least == most && other_least == other_most;
                if !(fixed || least.is_nonnegative() && other_least.is_nonnegative()) {
                    return None;
                }
                (least, most) = (least * other_least, most * other_most);
            }
            if term.coefficient < 0 {
                (least, most) = (most, least);
            }
            (low, high) = (low + least * term.coefficient, high + most * term.coefficient);
        }
        (!low.has_overflowed() && !high.has_overflowed()).then_some((low, high))
    }

    /// Whether it provably never falls as `var` rises, even through numbers outside its range.
    pub(crate) fn never_falls_with(&self, var: &Var) -> bool {
        self.terms().iter().all(|term| {
            let (moving, fixed): (Vec<_>, Vec<_>) =
                term.factors.iter().partition(|atom| atom.mentions(var));
            let rises = match moving[..] {
                [] => return true,
                [Atom::Var(_)] => true,
                [Atom::Apply(IndexOp::Min | IndexOp::Max, args)] => {
                    args.0.never_falls_with(var) && args.1.never_falls_with(var)
                }
                [Atom::Apply(IndexOp::FloorDiv, args)] => {
                    args.0.never_falls_with(var) && !args.1.mentions(var)
                }
                _ => false,
            };
            let is_nonnegative = |atom: &Atom| Index::from(atom.clone()).is_nonnegative();
            rises && term.coefficient > 0 && fixed.into_iter().all(is_nonnegative)
        })
    }

    /// Whether it rises or falls with each axis, all of which are independent.
    pub(crate) fn bounds_are_tight(&self) -> bool {
        let mut axes = Vec::new();
        let mut tight = true;
        self.visit_atoms(&mut |atom| match atom {
            Atom::Var(var) if var.extent().is_some() => {
                tight &= !axes.contains(var);
                axes.push(var.clone());
            }
            Atom::Lookup(_) | Atom::Apply(IndexOp::Mod, _) => tight &= !atom.varies(),
            _ => {}
        });
        tight
    }
}

impl Atom {
    fn bounds(&self, varying: &dyn Fn(&Var) -> bool) -> Option<Interval> {
        let itself = Index::from(self.clone());
        match self {
            // A lookup is never taken as fixed: moving it would move its check.
            Atom::Lookup(lookup) => Some((Index::ZERO, lookup.extent().bounds(varying)?.1 - 1)),
            Atom::Var(var) if varying(var) => {
                Some((Index::ZERO, var.extent()?.bounds(varying)?.1 - 1))
            }
            Atom::Overflow => None,
            Atom::Apply(..) if !self.varies() => Some((itself.clone(), itself)),
            Atom::Var(_) => Some((itself.clone(), itself)),
            Atom::Apply(op, args) => {
                let (a, b) = (args.0.bounds(varying)?, args.1.bounds(varying)?);
                match op {
                    _ if a.0 == a.1 && b.0 == b.1 => {
                        let fixed = op.apply(&a.0, &b.0);
                        Some((fixed.clone(), fixed))
                    }
                    IndexOp::Mod => Some((Index::ZERO, b.1 - 1)),
                    IndexOp::FloorDiv if b.0 != b.1 => None,
                    _ => Some((op.apply(&a.0, &b.0), op.apply(&a.1, &b.1))),
                }
            }
        }
    }
}
