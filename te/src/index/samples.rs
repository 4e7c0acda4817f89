//! The values of an index at a few points.
//!
//! Most of what the prover is asked is false, and a search takes longest to fail. One negative
//! value settles it at once. The choice of points changes the time of a proof, never its outcome.

use super::{Atom, Index, IndexOp};

/// The value at each point. There is none where an axis is empty or a divisor is not positive.
pub(super) type Samples = [Option<i64>; 6];

/// Small values, large ones, and twice a mixture. `seed` sets symbols apart.
pub(super) fn of_symbol(seed: u64) -> Samples {
    let drawn = |point: u32| (seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (56 - 8 * point)) as u8;
    let [small, large] = [1 + i64::from(drawn(0) % 4), 1024 + i64::from(drawn(1))];
    let mixed = |point: u32| [0, small, large, large][usize::from(drawn(point) % 4)];
    [small, small, large, large, mixed(2), mixed(3)].map(Some)
}

/// The first position, the last, and at the last two points either.
pub(super) fn below(extent: &Index, seed: u64) -> Samples {
    let (extents, is_odd) = (extent.samples(), seed % 2 == 1);
    let is_last = [false, true, false, true, is_odd, !is_odd];
    std::array::from_fn(|point| {
        extents[point].filter(|&n| n > 0).map(|n| if is_last[point] { n - 1 } else { 0 })
    })
}

pub(super) fn applied(op: IndexOp, a: &Index, b: &Index) -> Samples {
    combined(a.samples(), b.samples(), |a, b| op.eval(a, b))
}

fn combined(a: Samples, b: Samples, op: impl Fn(i64, i64) -> Option<i64>) -> Samples {
    std::array::from_fn(|point| op(a[point]?, b[point]?))
}

impl Index {
    /// Whether it is negative at one of the points.
    pub(super) fn has_negative_sample(&self) -> bool {
        self.samples().into_iter().flatten().any(|value| value < 0)
    }

    fn samples(&self) -> Samples {
        self.terms().iter().fold([Some(self.constant); _], |sum, term| {
            let factors = term.factors.iter().map(|atom| match atom {
                Atom::Var(var) => var.samples(),
                Atom::Lookup(lookup) => below(lookup.extent(), lookup.0.0),
                Atom::Apply(_, operands) => operands.samples(),
                Atom::Overflow => [None; _],
            });
            let product =
                factors.fold([Some(term.coefficient); _], |a, b| combined(a, b, i64::checked_mul));
            combined(sum, product, i64::checked_add)
        })
    }
}
