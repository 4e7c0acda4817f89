//! A stable sort inside a loop nest, of integer keys that each carry a position.

use tenon_te::{self as te, BinaryOp, CompareOp, DType, Expr, Index, Nest, Scalar};

use super::Counter;
use crate::Dim;

/// Up to this many entries are ranked by counting. More are sorted by the digits of their keys.
const FEW: i64 = 64;
/// Entries are ranked in groups of this many, whole vectors that may reach past the last.
const GROUP: i64 = 16;
const DIGIT_BITS: i64 = 8;
const DIGITS: i64 = 1 << DIGIT_BITS;

/// Variables that hold the least and the greatest of `count` keys.
pub fn extremes(
    nest: &mut Nest,
    count: &Index,
    dtype: DType,
    key: impl Fn(Index) -> Expr,
) -> [te::Tensor; 2] {
    [(BinaryOp::Min, Scalar::highest(dtype)), (BinaryOp::Max, Scalar::lowest(dtype))].map(
        |(op, start)| {
            let bound = nest.variable("bound", Expr::constant(start));
            nest.for_each(count, |nest, entry| {
                nest.store(&bound, &[], bound.at(&[]).binary(op, key(entry)))
            });
            bound
        },
    )
}

/// A list of entries, with a second one that they are moved to and back.
pub struct Sorter {
    capacity: Dim,
    keys: te::Tensor,
    positions: te::Tensor,
}

impl Sorter {
    /// Declares a list with room for `capacity` entries, whose keys have a signed type.
    pub fn new(nest: &mut Nest, capacity: &Dim, dtype: DType) -> Self {
        let shape = [2.into(), capacity + GROUP];
        Self {
            capacity: capacity.clone(),
            keys: nest.scratch("keys", &shape, dtype),
            positions: nest.scratch("positions", &shape, DType::I64),
        }
    }

    /// The key of an entry.
    pub fn key(&self, entry: &Index) -> Expr {
        self.keys.read([&Index::ZERO, entry])
    }

    /// The position that an entry carries.
    pub fn position(&self, entry: &Index) -> Expr {
        self.positions.read([&Index::ZERO, entry])
    }

    /// Writes one entry.
    pub fn put(&self, nest: &mut Nest, entry: &Index, key: Expr, position: Expr) {
        let at = [Index::ZERO, entry.clone()];
        nest.store(&self.keys, &at, key);
        nest.store(&self.positions, &at, position);
    }

    /// Writes the first `count` entries, each with its own number for a position.
    pub fn fill(&self, nest: &mut Nest, count: &Index, key: impl Fn(&Index) -> Expr) {
        nest.for_each(count, |nest, entry| {
            nest.store(&self.keys, &[Index::ZERO, entry.clone()], key(&entry))
        });
        nest.for_each(count, |nest, entry| {
            nest.store(&self.positions, &[Index::ZERO, entry.clone()], Expr::index(entry))
        });
    }

    /// Puts the first `count` entries in the rising order of their keys.
    pub fn sort(&self, nest: &mut Nest, count: &Index) {
        if count.upper_bound().is_some_and(|most| most <= FEW) {
            self.by_counting(nest, count);
        } else if (count - FEW).is_nonnegative() {
            self.by_digits(nest, count);
        } else {
            nest.if_else(
                Expr::index(count).compare(CompareOp::Le, FEW),
                |nest| self.by_counting(nest, count),
                |nest| self.by_digits(nest, count),
            );
        }
    }

    /// An entry's rank is the number of those that come before it. That takes no branch on a key.
    fn by_counting(&self, nest: &mut Nest, count: &Index) {
        let ranks = nest.scratch("ranks", &self.keys.shape()[1..], DType::I32);
        let done = Counter::new(nest, "done", Expr::index(0));
        nest.repeat_while(done.value().compare(CompareOp::Lt, Expr::index(count)), |nest| {
            let first = done.position(&self.capacity);
            nest.for_each(GROUP, |nest, own| nest.store(&ranks, &[&first + own], Expr::index(0)));
            nest.for_each(count, |nest, other| {
                nest.for_each(GROUP, |nest, own| {
                    let lead = (Expr::index(&own - &other).cast(DType::I32)
                        + done.value().cast(DType::I32))
                    .compare(CompareOp::Gt, 0);
                    let own = [&first + own];
                    let (key, rival) = (self.key(&own[0]), self.key(&other));
                    let precedes = rival.compare(CompareOp::Lt, &key)
                        | (rival.compare(CompareOp::Eq, &key) & lead);
                    nest.store(&ranks, &own, ranks.at(&own) + precedes.cast(DType::I32));
                });
            });
            done.set(nest, done.value() + GROUP);
        });
        nest.for_each(count, |nest, entry| {
            let at = [Index::ONE, Index::lookup(ranks.read([&entry]), &self.capacity)];
            nest.store(&self.keys, &at, self.key(&entry));
            nest.store(&self.positions, &at, self.position(&entry));
        });
        self.move_back(nest, count);
    }

    /// A radix sort from the lowest digit up, of the keys less the least, so that a narrow range takes
    /// few passes.
    fn by_digits(&self, nest: &mut Nest, count: &Index) {
        let unsigned = if self.keys.dtype() == DType::I64 { DType::U64 } else { DType::U32 };
        let bounds = extremes(nest, count, self.keys.dtype(), |entry| self.key(&entry));
        let [least, most] = bounds.map(|bound| bound.at(&[]));
        let shift = Counter::new(nest, "shift", Expr::index(0));
        let side = Counter::new(nest, "side", Expr::index(0));
        let digits = |key: Expr| {
            (key - &least).cast(unsigned).cast(DType::U64) >> shift.value().cast(DType::U64)
        };
        let starts = nest.scratch("starts", &[DIGITS.into()], DType::I64);
        let (from, to) = (side.position(&2.into()), Index::lookup(side.value() ^ 1, 2));
        nest.repeat_while(digits(most).compare(CompareOp::Ne, 0), |nest| {
            let digit = |key: Expr| [Index::lookup(digits(key) & (DIGITS - 1), DIGITS)];
            nest.for_all(starts.shape(), |nest, at| nest.store(&starts, at, Expr::index(0)));
            nest.for_each(count, |nest, entry| {
                let digit = digit(self.keys.read([&from, &entry]));
                nest.store(&starts, &digit, starts.at(&digit) + 1);
            });
            let total = Counter::new(nest, "total", Expr::index(0));
            nest.for_all(starts.shape(), |nest, at| {
                let start = nest.variable("start", total.value()).at(&[]);
                total.set(nest, total.value() + starts.at(at));
                nest.store(&starts, at, start);
            });
            nest.for_each(count, |nest, entry| {
                let key = nest.variable("key", self.keys.read([&from, &entry])).at(&[]);
                let digit = digit(key.clone());
                let next = Counter::new(nest, "next", starts.at(&digit));
                let at = [to.clone(), next.position(&self.capacity)];
                nest.store(&starts, &digit, next.value() + 1);
                nest.store(&self.keys, &at, key);
                nest.store(&self.positions, &at, self.positions.read([&from, &entry]));
            });
            shift.set(nest, shift.value() + DIGIT_BITS);
            side.set(nest, side.value() ^ 1);
        });
        nest.when(side.value().compare(CompareOp::Eq, 1), |nest| self.move_back(nest, count));
    }

    fn move_back(&self, nest: &mut Nest, count: &Index) {
        nest.for_each(count, |nest, entry| {
            let [key, position] =
                [&self.keys, &self.positions].map(|list| list.read([&Index::ONE, &entry]));
            self.put(nest, &entry, key, position)
        });
    }
}
