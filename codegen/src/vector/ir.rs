//! The vector IR, which both the x86 emitter and Cranelift take.
//!
//! A block is counted loops over values in single-assignment form. Its vectors all have the same
//! number of lanes. A narrower element is extended to fill its lane, and 64-bit elements take a pair
//! of registers.

use smallvec::{SmallVec, smallvec};
use tenon_te::{DType, Expr, Index, Isa, Tensor};

/// A value, by its position in [`Block::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A 64-bit integer or an address.
    Scalar,
    Vector,
    /// A truth value for each lane.
    Mask,
}

/// The size of the parts of a register that an instruction works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Width {
    W8,
    W16,
    W32,
    W64,
}

impl Width {
    pub const ALL: [Width; 4] = [Width::W8, Width::W16, Width::W32, Width::W64];

    pub fn of(dtype: DType) -> Width {
        Width::ALL[dtype.size().ilog2() as usize]
    }

    pub fn bytes(self) -> usize {
        1 << self as usize
    }

    pub fn bits(self) -> u8 {
        8 << self as u8
    }

    pub fn all_ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }
}

#[derive(Debug)]
pub struct Block {
    pub isa: Isa,
    /// That of a mask's lanes, and of all elements that are no wider. It is at most 32 bits.
    pub lane: Width,
    pub arguments: Vec<Argument>,
    pub values: Vec<(Op, Class)>,
    pub body: Vec<Inst>,
    /// The counts of its loops and the conditions of its masks, which must not wrap.
    pub exact: Vec<Index>,
}

/// What the calling code computes for a block.
#[derive(Debug)]
pub struct Argument {
    /// With a buffer, the argument is its address plus the value.
    pub base: Option<Tensor>,
    /// Passed as its bits, extended to 64.
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Value,
    pub offset: i32,
}

/// The distance between the elements of neighbouring lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stride {
    /// A load gives one element to all lanes, and a store writes the first lane.
    Zero,
    Unit,
    Bytes(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub address: Address,
    pub dtype: DType,
    /// What an element takes in the register.
    pub lane: Width,
    /// Whether the register has the `float32` values of `float16` elements, and not their bits.
    pub converts: bool,
    pub stride: Stride,
    /// The lanes that touch memory. The others load 0.
    pub mask: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Defined by a loop, as one of its [`Carried`] values, or made up by the emitter.
    Carried,
    Argument(usize),
    Integer(i64),
    Add(Value, Value),
    AddImmediate(Value, i32),
    /// A scalar clamped to plus or minus a limit, so that it fits a lane.
    Saturate(Value, i32),
    /// Never an instruction of the body: it is made wherever it is used.
    Constant(Vec<u32>),
    /// The registers of the lower and the upper lanes. Instructions only ever use those. A wide value
    /// that is no pair has the same register for both.
    Pair(Value, Value),
    /// The low bits of a scalar, in every lane.
    Broadcast(Width, Value),
    Load(Access),
    /// Four consecutive 32-bit elements from each address.
    LoadQuads(Vec<Address>),
    Unary(Unary, Width, Value),
    Binary(Binary, Width, Value, Value),
    /// `a * b + c`
    MulAdd(Width, Value, Value, Value),
    /// [`tenon_te::BinaryOp::DotBytes`] of the first two, plus the third.
    DotBytesAdd(Value, Value, Value),
    Compare(Compare, Width, Value, Value),
    Logic(Logic, Value, Value),
    /// For AVX-512, whose masks have a bit for each lane: the upper eight as the lower.
    UpperMask(Value),
    /// For AVX-512: the lower eight bits of one mask, then those of another.
    JoinMasks(Value, Value),
    /// The second operand where the mask is set, else the third.
    Select(Width, Value, Value, Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Sqrt,
    RoundEven,
    Floor,
    Ceil,
    Trunc,
    IntToFloat,
    /// Truncates. The result is unspecified if it does not fit.
    FloatToInt,
    FromHalf,
    ToHalf,
    /// The `float32` value of the nearest `float16`.
    RoundToHalf,
    ShiftLeft(u8),
    ShiftRight(u8),
    ShiftRightSigned(u8),
    /// Exchanges each byte with the one whose position differs by this power of two.
    Swap(u8),
    /// Puts the upper half of a register in the lower. The rest is unspecified.
    UpperHalf,
    /// This and the next three make 64-bit lanes of the 32-bit ones in the lower half.
    SignExtend,
    ZeroExtend,
    FloatToDouble,
    IntToDouble,
    /// Gives the lower half. The rest is unspecified.
    DoubleToFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    FloatAdd,
    FloatSub,
    FloatMul,
    FloatDiv,
    /// `if a < b { a } else { b }`
    FloatLesser,
    /// `if a > b { a } else { b }`
    FloatGreater,
    /// For AVX-512 only.
    FloatScale,
    Add,
    Sub,
    Mul,
    /// The upper half of the unsigned product, of 16-bit lanes.
    MulHigh,
    /// The unsigned product of the low 32 bits, of 64-bit lanes.
    MulLowWords,
    /// This and the next two take a count for each lane, which may be past the width.
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Min,
    Max,
    UnsignedMin,
    UnsignedMax,
    And,
    Or,
    Xor,
    DotPairs,
    /// In each 16-bit lane, the sum of the products of two unsigned bytes with two signed ones. It saturates.
    DotBytePairs,
    /// In each four lanes, `a0 b0 a1 b1`.
    InterleaveLow,
    /// In each four lanes, `a2 b2 a3 b3`.
    InterleaveHigh,
    /// The 32-bit lanes of `b` that the constant `a` numbers.
    Permute,
    /// The 32-bit lanes of `b` whose bits are set here, and otherwise those of `a`.
    Blend(u8),
    /// The lower half of `a`, then that of `b`.
    JoinHalves,
    /// The low 32 bits of each 64-bit lane of `a`, then those of `b`.
    LowWords,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Float(tenon_te::CompareOp),
    /// Either is NaN.
    Unordered,
    Equal,
    /// Signed.
    Greater,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Logic {
    And,
    Or,
    Xor,
}

#[derive(Debug)]
pub enum Inst {
    Define(Value),
    Store(Access, Value),
    Prefetch(Address),
    /// Runs `count` times, or not at all if that is not positive.
    Loop {
        count: Value,
        carried: Vec<Carried>,
        body: Vec<Inst>,
    },
}

/// A value that each iteration hands to the next.
#[derive(Clone, Copy, Debug)]
pub struct Carried {
    pub initial: Value,
    /// What the body sees.
    pub current: Value,
    pub next: Value,
    /// What the code after the loop sees.
    pub result: Value,
}

pub type Operands = SmallVec<[Value; 4]>;

impl Access {
    /// Whether a load gives all lanes the same.
    pub fn is_uniform(&self) -> bool {
        (self.stride, self.mask) == (Stride::Zero, None)
    }

    /// Whether it is one of those that may [convert](Self::converts).
    pub fn can_convert(&self) -> bool {
        (self.dtype.size(), self.stride, self.mask) == (2, Stride::Unit, None)
    }

    pub fn operands(&self) -> Operands {
        let stride = if let Stride::Bytes(stride) = self.stride { Some(stride) } else { None };
        [self.address.base].into_iter().chain(stride).chain(self.mask).collect()
    }
}

impl Binary {
    /// Whether each lane of the result comes from the same lane of the operands.
    pub fn is_by_lanes(self) -> bool {
        use Binary::*;
        !matches!(self, InterleaveLow | InterleaveHigh | Permute | Blend(_) | JoinHalves | LowWords)
    }

    pub fn commutes(self) -> bool {
        use Binary::*;
        matches!(
            self,
            FloatAdd
                | FloatMul
                | Add
                | Mul
                | MulHigh
                | MulLowWords
                | Min
                | Max
                | UnsignedMin
                | UnsignedMax
                | And
                | Or
                | Xor
                | DotPairs
        )
    }
}

impl Op {
    pub fn operands(&self) -> Operands {
        use Op::*;
        match *self {
            Carried | Argument(_) | Integer(_) | Constant(_) => smallvec![],
            AddImmediate(a, _)
            | Saturate(a, _)
            | Broadcast(_, a)
            | Unary(_, _, a)
            | UpperMask(a) => smallvec![a],
            Add(a, b)
            | Pair(a, b)
            | Binary(_, _, a, b)
            | Compare(_, _, a, b)
            | Logic(_, a, b)
            | JoinMasks(a, b) => {
                smallvec![a, b]
            }
            MulAdd(_, a, b, c) | DotBytesAdd(a, b, c) | Select(_, a, b, c) => smallvec![a, b, c],
            Load(access) => access.operands(),
            LoadQuads(ref addresses) => addresses.iter().map(|address| address.base).collect(),
        }
    }

    pub fn class(&self) -> Class {
        use Op::*;
        match self {
            Carried | Argument(_) | Integer(_) | Add(..) | AddImmediate(..) | Saturate(..) => {
                Class::Scalar
            }
            Compare(..) | Logic(..) | UpperMask(_) | JoinMasks(..) => Class::Mask,
            _ => Class::Vector,
        }
    }
}

impl Block {
    pub fn new(isa: Isa, lane: Width) -> Block {
        let (arguments, values, body, exact) = Default::default();
        Block { isa, lane, arguments, values, body, exact }
    }

    pub fn op(&self, value: Value) -> &Op {
        &self.values[value.0 as usize].0
    }

    pub fn class(&self, value: Value) -> Class {
        self.values[value.0 as usize].1
    }

    pub fn push(&mut self, op: Op, class: Class) -> Value {
        self.values.push((op, class));
        Value(self.values.len() as u32 - 1)
    }

    /// Calls `visit` on every value that an instruction uses, in its body too.
    pub fn visit_uses(&self, inst: &Inst, visit: &mut dyn FnMut(Value)) {
        match inst {
            Inst::Define(value) => self.op(*value).operands().into_iter().for_each(visit),
            Inst::Store(access, value) => {
                access.operands().into_iter().chain([*value]).for_each(visit)
            }
            Inst::Prefetch(address) => visit(address.base),
            Inst::Loop { count, carried, body } => {
                body.iter().for_each(|inst| self.visit_uses(inst, visit));
                carried
                    .iter()
                    .flat_map(|own| [own.initial, own.next])
                    .chain([*count])
                    .for_each(visit);
            }
        }
    }

    /// How many 32-bit lanes a constant mask has set, if those are the first, and neither none nor all.
    pub fn leading_lanes(&self, mask: Value) -> Option<usize> {
        let Op::Compare(Compare::Greater, Width::W32, a, b) = *self.op(mask) else { return None };
        let pairs = self.constant(a)?.iter().zip(self.constant(b)?);
        let mut flags = pairs.map(|(&a, &b)| a as i32 > b as i32);
        let count = flags.position(|is_set| !is_set).filter(|&count| count > 0)?;
        flags.all(|is_set| !is_set).then_some(count)
    }

    /// A bound on each unsigned byte of a vector.
    pub fn greatest_byte(&self, value: Value) -> u8 {
        let Op::Binary(Binary::And, _, _, mask) = *self.op(value) else { return u8::MAX };
        let bytes = self.constant(mask).map(bytemuck::cast_slice::<u32, u8>);
        bytes.and_then(|bytes| bytes.iter().copied().max()).unwrap_or(u8::MAX)
    }

    pub fn constant(&self, value: Value) -> Option<&[u32]> {
        match self.op(value) {
            Op::Constant(lanes) => Some(lanes),
            _ => None,
        }
    }
}
