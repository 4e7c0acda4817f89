//! Finds the clamps in indices, such as `min(x + 1, n - 1)`, and what they are away from the edge.

use rustc_hash::FxHashMap;

use crate::{Atom, Expr, Index, IndexOp, Rewriter, Stmt, Var};

/// Minima and maxima that are taken to have no effect.
#[derive(Default)]
pub(super) struct Clamps {
    /// What each is then.
    values: FxHashMap<Atom, Index>,
}

/// Decides which clamps are dropped.
pub(super) struct Choice<'a> {
    /// Whether an operand is the one that is clamped. That must hold of just one of the two.
    pub moves: &'a dyn Fn(&Index) -> bool,
    /// Whether to drop a clamp, given an index that is at least 0 where it has no effect.
    pub accepts: &'a mut dyn FnMut(&Index) -> bool,
}

/// `index` far from every edge.
pub(super) fn unclamped(index: &Index) -> Index {
    Clamps::default()
        .unclamped(index, &mut Choice { moves: &Index::varies, accepts: &mut |_| true })
}

/// `index` as vectors along `axis` see it, once the edges have been cut off their loop.
pub(crate) fn unclamped_along(index: &Index, axis: &Var) -> Index {
    let accepts = &mut |margin: &Index| {
        margin.linear_in(axis).is_some_and(|(step, _)| step.as_const().is_some())
    };
    Clamps::default().unclamped(index, &mut Choice { moves: &|side| side.mentions(axis), accepts })
}

impl Clamps {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Adds the clamps in the values that `body` stores.
    pub fn find(&mut self, body: &[Stmt], choice: &mut Choice) {
        Stmt::visit_all(body, &mut |stmt| {
            Expr::visit_all(stmt.stores().into_iter().map(|(.., value)| value), &mut |part| {
                part.indices().iter().for_each(|index| drop(self.unclamped(index, choice)));
            });
        });
    }

    /// `index` without its clamps, which are added to these.
    fn unclamped(&mut self, index: &Index, choice: &mut Choice) -> Index {
        let changed = index.map_leaves(&mut |atom| {
            let Atom::Apply(op @ (IndexOp::Min | IndexOp::Max), args) = atom else { return None };
            if let Some(value) = self.values.get(atom) {
                return Some(value.clone());
            }
            let (free, limit) = match [&args.0, &args.1].map(choice.moves) {
                [true, false] => (&args.0, &args.1),
                [false, true] => (&args.1, &args.0),
                _ => return None,
            };
            let free = self.unclamped(free, choice);
            let margin = if *op == IndexOp::Min { limit - &free } else { &free - limit };
            let is_sound =
                !margin.has_overflowed() && !margin.reads_data() && margin.is_always_defined();
            (is_sound && (choice.accepts)(&margin)).then(|| {
                self.values.insert(atom.clone(), free.clone());
                free
            })
        });
        changed.unwrap_or_else(|| index.clone())
    }

    /// Takes `extreme` to be `value` too.
    pub fn assume(&mut self, extreme: &Atom, value: Index) {
        self.values.insert(extreme.clone(), value);
    }

    /// Drops these clamps.
    pub fn rewriter<'a>(self) -> Rewriter<'a> {
        Rewriter::default().and_atoms(self.values)
    }
}
