//! A typical value for an extent that is known only at run time.

use super::{Atom, Index, IndexOp};

/// What a dimension that is known only at run time is taken to be.
const TYPICAL_SYMBOL: i64 = 64;
/// Strides and windows can shrink a dimension any number of times, but not usually below this.
const TYPICAL_QUOTIENT: i64 = 8;

/// The value that schedules and cost models assume for an extent. It is 0 only for the number 0.
pub fn estimate(extent: &Index) -> i64 {
    let value = |index: &Index| index.eval_with(&|_| Some(TYPICAL_SYMBOL));
    let at_least_typical = |index: &Index, value: i64| {
        value.max(index.upper_bound().map_or(TYPICAL_QUOTIENT, |most| most.min(TYPICAL_QUOTIENT)))
    };
    let raised = extent.map_leaves(&mut |atom| {
        let Atom::Apply(IndexOp::FloorDiv, _) = atom else { return None };
        let quotient = Index::from(atom.clone());
        Some(at_least_typical(&quotient, value(&quotient)?).into())
    });
    match value(raised.as_ref().unwrap_or(extent)).unwrap_or(i64::MAX) {
        value @ ..=0 => at_least_typical(extent, value).max(0),
        value => value.min(1 << 48),
    }
}
