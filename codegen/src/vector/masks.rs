//! A truth value for each lane. A mask has the block's own lanes, and is widened for 64-bit elements.

use tenon_te::{CompareOp, Index, Isa};

use super::builder::Builder;
use super::ir::Width::{self, W32, W64};
use super::ir::{Binary, Compare, Logic, Op, Unary, Value};

impl Builder<'_> {
    pub fn compare(&mut self, op: Compare, width: Width, a: Value, b: Value) -> Value {
        let mask = self.on_halves([a, b], |[a, b]| Op::Compare(op, width, a, b));
        if width == W64 { self.narrow_mask(self.halves(mask)) } else { mask }
    }

    /// The mask that these two are in 64-bit lanes.
    fn narrow_mask(&mut self, [lower, upper]: [Value; 2]) -> Value {
        match self.target.isa {
            Isa::Avx512 => self.pure(Op::JoinMasks(lower, upper)),
            _ => self.binary(Binary::LowWords, W32, lower, upper),
        }
    }

    /// A mask as it applies to lanes of this width.
    pub fn mask_for(&mut self, width: Width, mask: Value) -> Value {
        match self.wide_source(mask) {
            _ if width != W64 => mask,
            Some(halves) => self.pair(halves),
            None if self.target.isa == Isa::Avx512 => {
                let upper = self.pure(Op::UpperMask(mask));
                self.pair([mask, upper])
            }
            None => self.widen(Unary::SignExtend, mask),
        }
    }

    /// The registers of a mask in 64-bit lanes, if they are at hand.
    fn wide_source(&self, mask: Value) -> Option<[Value; 2]> {
        match *self.block.op(mask) {
            Op::Binary(Binary::LowWords, _, lower, upper) | Op::JoinMasks(lower, upper) => {
                Some([lower, upper])
            }
            _ => self.is_constant_mask(mask).then_some([mask; 2]),
        }
    }

    fn is_constant_mask(&self, mask: Value) -> bool {
        matches!(*self.block.op(mask), Op::Compare(Compare::Equal | Compare::Greater, _, a, b) if a == b)
    }

    pub fn select(&mut self, width: Width, mask: Value, if_set: Value, if_clear: Value) -> Value {
        if let Op::Compare(Compare::Float(order), own, a, b) = *self.block.op(mask)
            && (own, a, b) == (width, if_set, if_clear)
            && matches!(order, CompareOp::Lt | CompareOp::Gt)
        {
            let op =
                if order == CompareOp::Lt { Binary::FloatLesser } else { Binary::FloatGreater };
            return self.binary(op, width, a, b);
        }
        let mask = self.mask_for(width, mask);
        if self.target.isa != Isa::Avx512 && self.splat_bits(width, if_clear) == Some(0) {
            return self.binary(Binary::And, width, mask, if_set);
        }
        self.on_halves([mask, if_set, if_clear], |[mask, a, b]| Op::Select(width, mask, a, b))
    }

    pub fn constant_mask(&mut self, set: bool) -> Value {
        let zero = self.splat(W32, 0);
        self.compare(if set { Compare::Equal } else { Compare::Greater }, W32, zero, zero)
    }

    pub fn logic(&mut self, op: Logic, a: Value, b: Value) -> Value {
        match (self.wide_source(a), self.wide_source(b)) {
            (Some(wide_a), Some(wide_b)) if wide_a[0] != a || wide_b[0] != b => {
                let wide = [0, 1].map(|half| self.pure(Op::Logic(op, wide_a[half], wide_b[half])));
                self.narrow_mask(wide)
            }
            _ => self.pure(Op::Logic(op, a, b)),
        }
    }

    pub fn not(&mut self, mask: Value) -> Value {
        let all = self.constant_mask(true);
        self.logic(Logic::Xor, mask, all)
    }

    /// The lanes in both masks, where an absent mask stands for all lanes.
    pub fn both(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        match (a, b) {
            (Some(a), Some(b)) => Some(self.logic(Logic::And, a, b)),
            _ => a.or(b),
        }
    }

    /// The lanes in which `first + lane * step` is at least 0.
    pub fn lane_mask(&mut self, first: &Index, step: i64, extents: &[Index]) -> Option<Value> {
        let width = self.block.lane;
        let limit = (width.sign_bit() / 2) as i64;
        if step.saturating_abs().saturating_mul(self.lanes) >= limit {
            return None;
        }
        let first = match first.as_const() {
            Some(first) => self.splat(width, first.clamp(-limit, limit) as u64),
            None => {
                let first = self.exact_scalar(first, extents)?;
                let first = self.pure(Op::Saturate(first, limit as i32));
                self.pure(Op::Broadcast(width, first))
            }
        };
        let limits = self.constant(width, |lane| (-lane * step - 1) as u64);
        Some(self.compare(Compare::Greater, width, first, limits))
    }

    /// The 32-bit lanes for which a mask is set in both of their `neighbours`. It must be the
    /// intersection of some [`lane_mask`](Self::lane_mask)s and their opposites.
    pub fn mask_between(
        &mut self,
        mask: Value,
        neighbours: &dyn Fn(i64) -> [usize; 2],
    ) -> Option<Value> {
        let (inner, is_opposite) = match *self.block.op(mask) {
            Op::Logic(Logic::And, a, b) => {
                let (a, b) = (self.mask_between(a, neighbours)?, self.mask_between(b, neighbours)?);
                return Some(self.logic(Logic::And, a, b));
            }
            Op::Logic(Logic::Xor, inner, all) if self.is_constant_mask(all) => (inner, true),
            _ => (mask, false),
        };
        let Op::Compare(Compare::Greater, W32, first, limits) = *self.block.op(inner) else {
            return None;
        };
        let limits = self.block.constant(limits)?.to_vec();
        let limits = self.constant(W32, |lane| {
            let [a, b] = neighbours(lane).map(|own| limits[own] as i32);
            (if is_opposite { a.min(b) } else { a.max(b) }) as u64
        });
        let between = self.compare(Compare::Greater, W32, first, limits);
        Some(if is_opposite { self.not(between) } else { between })
    }
}
