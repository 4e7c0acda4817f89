//! The kinds of product that have fast instructions. Narrow integers are multiplied several at a
//! time, out of 32-bit words.

use te::{BinaryOp, Isa, Target};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{BinaryKind, Pad};

use crate::selection::Selection;

keywords! {
    /// What the elements of a product's operands hold.
    pub enum Terms {
        /// One `float32`.
        Floats = "floats",
        /// One `float64`.
        Doubles = "doubles",
        /// Two `int16`.
        Pairs = "pairs",
        /// Four bytes, unsigned on the left and signed on the right.
        Bytes = "bytes",
        /// The same, where those on the right are at most 64 in size, as in a model whose range is reduced.
        SmallBytes = "small_bytes",
        /// Two `int16` on the left. On the right four unsigned bytes, which become two such pairs in registers.
        Quads = "quads",
    }
}

impl Terms {
    /// The terms for operands and a result of these types, if there are any.
    pub fn of(operands: [DType; 2], result: DType, target: &Target) -> Option<Terms> {
        let all = |allowed: &[DType]| operands.iter().all(|dtype| allowed.contains(dtype));
        match result {
            DType::F32 | DType::F16 | DType::BF16
                if all(&[DType::F32, DType::F16, DType::BF16]) =>
            {
                Some(Terms::Floats)
            }
            DType::F64 if all(&[DType::F64]) => Some(Terms::Doubles),
            DType::I32 if all(&[DType::U8, DType::I8]) && target.byte_dot => Some(Terms::Bytes),
            DType::I32 if all(&[DType::U8, DType::I8, DType::I16]) => Some(Terms::Pairs),
            _ => None,
        }
    }

    /// Faster terms than these, if there are any for this weight.
    pub fn for_weight(self, left: DType, weight: NodeId, selection: &Selection) -> Terms {
        let is_small = |array: &te::Array| {
            array.elements::<i8>().is_ok_and(|own| own.iter().all(|own| own.unsigned_abs() <= 64))
        };
        let has_instruction = selection.target().isa != Isa::Portable;
        let may_be = self == Terms::Pairs && left.size() == 1 && has_instruction;
        if may_be && selection.rearranged_constant(weight).is_some_and(is_small) {
            Terms::SmallBytes
        } else {
            self
        }
    }

    pub fn has_bytes(self) -> bool {
        matches!(self, Terms::Bytes | Terms::SmallBytes)
    }

    /// The type of the words and of their sums.
    pub fn dtype(self) -> DType {
        match self {
            Terms::Floats => DType::F32,
            Terms::Doubles => DType::F64,
            Terms::Pairs | Terms::Bytes | Terms::SmallBytes | Terms::Quads => DType::I32,
        }
    }

    pub fn product(self, a: Expr, b: Expr) -> Expr {
        match self {
            Terms::Floats | Terms::Doubles => a * b,
            Terms::Pairs | Terms::Quads => a.binary(BinaryOp::DotPairs, b),
            Terms::Bytes => a.binary(BinaryOp::DotBytes, b),
            Terms::SmallBytes => a.binary(BinaryOp::DotSmallBytes, b),
        }
    }

    /// How many words on the left meet each on the right.
    pub fn steps(self) -> i64 {
        if self == Terms::Quads { 2 } else { 1 }
    }

    /// As [`words`](Self::words), for a right operand, which stays as narrow as it can be widened from in registers.
    pub fn weights<'f>(self, x: Value<'f>, axis: usize, target: &Target) -> Value<'f> {
        match self {
            Terms::Floats if x.dtype() == DType::F16 && target.isa != Isa::Portable => x,
            Terms::Quads => {
                let pairs = self.words(x, axis);
                let halves = pairs.split_axis(axis, &[pairs.dim(axis).floor_div(2), 2.into()]);
                let later = halves.pick(axis + 1, 1).binary(BinaryKind::LeftShift, 8);
                halves.pick(axis + 1, 0).binary(BinaryKind::BitwiseOr, later)
            }
            _ => self.words(x, axis),
        }
    }

    /// An operand with the elements along the summed `axis` gathered into words. Bytes must have
    /// the right sign already.
    pub fn words(self, x: Value<'_>, axis: usize) -> Value<'_> {
        let x = match self {
            Terms::Floats | Terms::Doubles => return x.cast(self.dtype()),
            Terms::Pairs | Terms::Quads => x.cast(DType::I16),
            Terms::Bytes | Terms::SmallBytes => x,
        };
        let count = 4 / x.dtype().size() as i64;
        let extent = x.dim(axis);
        padded(x, axis, &(extent.ceil_div(count) * count))
            .apply(Words { axis: axis as i64, is_last: axis + 1 == x.rank() })
    }
}

/// The first or the second pair in a word of [`Terms::Quads`].
pub fn pair_of(word: Expr, half: &Dim) -> Expr {
    (word >> Expr::index(half * 8).cast(DType::I32)) & 0x00ff_00ff
}

/// `x` with zeros added along `axis`, up to `extent`.
pub fn padded<'f>(x: Value<'f>, axis: usize, extent: &Dim) -> Value<'f> {
    let mut widths = vec![[Dim::ZERO, Dim::ZERO]; x.rank()];
    widths[axis][1] = extent - x.dim(axis);
    x.apply(Pad::new(widths))
}

/// The bytes of the other sign that are 128 more, if `x` is signed, or else 128 less.
pub fn with_other_sign(x: Value<'_>) -> Value<'_> {
    let other = if x.dtype() == DType::I8 { DType::U8 } else { DType::I8 };
    x.cast(DType::U8).binary(BinaryKind::BitwiseXor, 128.0).cast(other)
}

attributes! {
    /// Gathers neighbours along an axis into `int32` words, the first in the lowest bits.
    pub struct Words = "kernel.words" {
        /// The axis.
        axis: i64,
        /// Whether it is the last, in which case the bytes stay where they are.
        is_last: bool,
    }
}

impl Operator for Words {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, axis) = (solver.tensor(0)?, self.axis as usize);
        Ok(x.with_extent(axis, x.shape[axis].floor_div(4 / x.dtype.size()))
            .with_dtype(DType::I32)
            .into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, axis) = (&operands[0], self.axis as usize);
        let (count, bits) = (4 / x.dtype().size() as i64, 8 * x.dtype().size() as i64);
        each("words", &results[0], |i| {
            let part = |position: i64| {
                let mut at = i.to_vec();
                at[axis] = &i[axis] * count + position;
                (x.at(&at).cast(DType::I32) & ((1 << bits) - 1)) << (position * bits)
            };
            (1..count).fold(part(0), |word, position| word | part(position))
        })
    }

    fn fusion(&self) -> Fusion {
        if self.is_last { Fusion::Opaque } else { Fusion::Injective }
    }

    fn is_view(&self) -> bool {
        self.is_last
    }
}
