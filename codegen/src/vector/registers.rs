//! Instructions on vectors, which take two registers where their elements have 64 bits.

use tenon_te::{DType, Isa};

use super::builder::Builder;
use super::ir::Width::{self, W32, W64};
use super::ir::{Binary, Compare, Op, Unary, Value};

impl Builder<'_> {
    /// What an element takes in a register.
    pub fn width(&self, dtype: DType) -> Width {
        Width::of(dtype).max(self.block.lane)
    }

    /// The same, if this block can work on such elements.
    pub fn width_if_held(&self, dtype: DType) -> Option<Width> {
        let width = self.width(dtype);
        (width == self.block.lane || self.block.lane == W32).then_some(width)
    }

    pub fn halves(&self, value: Value) -> [Value; 2] {
        match *self.block.op(value) {
            Op::Pair(lower, upper) => [lower, upper],
            _ => [value; 2],
        }
    }

    pub fn pair(&mut self, [lower, upper]: [Value; 2]) -> Value {
        if lower == upper { lower } else { self.pure(Op::Pair(lower, upper)) }
    }

    /// An operation on each register of its operands.
    pub fn on_halves<const N: usize>(
        &mut self,
        operands: [Value; N],
        op: impl Fn([Value; N]) -> Op,
    ) -> Value {
        let halves = operands.map(|operand| self.halves(operand));
        let results = [0, 1].map(|half| self.pure(op(halves.map(|own| own[half]))));
        self.pair(results)
    }

    /// The vector that has these bits in each lane.
    pub fn constant(&mut self, width: Width, bits: impl Fn(i64) -> u64) -> Value {
        let count = super::lanes_of(self.target, width);
        let upper = if width == W64 { count } else { 0 };
        let registers = [0, upper].map(|first| {
            let bytes = (first..first + count)
                .flat_map(|lane| bits(lane).to_le_bytes().into_iter().take(width.bytes()));
            self.pure(Op::Constant(bytemuck::pod_collect_to_vec(&bytes.collect::<Vec<u8>>())))
        });
        self.pair(registers)
    }

    pub fn splat(&mut self, width: Width, bits: u64) -> Value {
        let bits = (bits & width.all_ones()) * (u64::MAX / width.all_ones());
        let words = [bits as u32, (bits >> 32) as u32].repeat(self.target.lanes() as usize / 2);
        self.pure(Op::Constant(words))
    }

    /// The bits of a constant that has the same in every lane.
    pub fn splat_bits(&self, width: Width, value: Value) -> Option<u64> {
        let bytes: &[u8] = bytemuck::cast_slice(self.block.constant(value)?);
        let first = &bytes[..width.bytes()];
        let bits = first.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        bytes.chunks(width.bytes()).all(|lane| lane == first).then_some(bits)
    }

    pub fn unary(&mut self, op: Unary, width: Width, a: Value) -> Value {
        if let Unary::ShiftLeft(0) | Unary::ShiftRight(0) | Unary::ShiftRightSigned(0) = op {
            return a;
        }
        self.on_halves([a], |[a]| Op::Unary(op, width, a))
    }

    pub fn binary(&mut self, op: Binary, width: Width, a: Value, b: Value) -> Value {
        if let Some((order, [a, b])) =
            self.before_permutation([a, b]).filter(|_| op.is_by_lanes() && width <= W32)
        {
            let result = self.binary(op, width, a, b);
            return self.pure(Op::Binary(Binary::Permute, W32, order, result));
        }
        // Instructions take a constant from memory as their last operand.
        let swap = op.commutes() && self.block.constant(a).is_some();
        let width = if matches!(op, Binary::And | Binary::Or | Binary::Xor) { W32 } else { width };
        self.on_halves(if swap { [b, a] } else { [a, b] }, |[a, b]| Op::Binary(op, width, a, b))
    }

    /// The order in which all operands have been permuted, unless they are alike in every lane, and what
    /// they were before. One permutation of a result then does for several.
    fn before_permutation(&self, operands: [Value; 2]) -> Option<(Value, [Value; 2])> {
        let parts = operands.map(|own| match *self.block.op(own) {
            Op::Binary(Binary::Permute, _, order, source) => Some((order, source)),
            _ => None,
        });
        let (order, _) = parts[0].or(parts[1])?;
        let source = |side: usize| match parts[side] {
            Some((own, source)) => (own == order).then_some(source),
            None => self.splat_bits(W32, operands[side]).map(|_| operands[side]),
        };
        Some((order, [source(0)?, source(1)?]))
    }

    pub fn with_bits(&mut self, op: Binary, width: Width, a: Value, bits: u64) -> Value {
        let b = self.splat(width, bits);
        self.binary(op, width, a, b)
    }

    pub fn mul_add(&mut self, width: Width, a: Value, b: Value, c: Value) -> Value {
        self.on_halves([a, b, c], |[a, b, c]| Op::MulAdd(width, a, b, c))
    }

    /// The 32-bit lanes of `b` whose bits are set in `taken`, and otherwise those of `a`.
    pub fn blend(&mut self, a: Value, b: Value, taken: u32) -> Value {
        if self.target.isa != Isa::Avx512 {
            return self.binary(Binary::Blend(taken as u8), W32, a, b);
        }
        let flags = self.constant(W32, |lane| u64::from(taken >> lane & 1));
        let zero = self.splat(W32, 0);
        let mask = self.compare(Compare::Greater, W32, flags, zero);
        self.select(W32, mask, b, a)
    }

    /// Exchanges each lane with the one whose number differs by this power of two.
    pub fn swap_lanes(&mut self, dtype: DType, value: Value, distance: i64) -> Value {
        let (width, [lower, upper]) = (self.width(dtype), self.halves(value));
        if width == W64 && distance == self.lanes / 2 {
            return self.pair([upper, lower]);
        }
        self.unary(Unary::Swap(distance as u8 * width.bytes() as u8), W32, value)
    }

    /// Makes 64-bit lanes of 32-bit ones.
    pub fn widen(&mut self, conversion: Unary, x: Value) -> Value {
        let is_uniform = matches!(self.block.op(x), Op::Broadcast(..))
            || matches!(self.block.op(x), Op::Load(access) if access.is_uniform());
        let upper = if is_uniform { x } else { self.unary(Unary::UpperHalf, W32, x) };
        let halves = [x, upper].map(|half| self.unary(conversion, W64, half));
        self.pair(halves)
    }

    /// The low 32 bits of 64-bit lanes.
    pub fn low_words(&mut self, x: Value) -> Value {
        let [lower, upper] = self.halves(x);
        self.binary(Binary::LowWords, W32, lower, upper)
    }
}
