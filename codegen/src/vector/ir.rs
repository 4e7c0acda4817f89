//! The vector IR, which both the x86 emitter and Cranelift take.
//!
//! A block is counted loops over values in single-assignment form. Every lane has 32 bits: narrower
//! elements are extended when they are loaded.

use smallvec::{SmallVec, smallvec};
use tenon_te::{DType, Expr, Index, Tensor};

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

#[derive(Debug, Default)]
pub struct Block {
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
    pub stride: Stride,
    /// The lanes that touch memory. The others load 0.
    pub mask: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Defined by a loop, as one of its [`Carried`] values.
    Carried,
    Argument(usize),
    Integer(i64),
    Add(Value, Value),
    AddImmediate(Value, i32),
    /// A scalar clamped to ±2³⁰, so that it fits a lane with room to spare.
    Saturate(Value),
    /// Never an instruction of the body: it is made wherever it is used.
    Constant(Vec<u32>),
    /// The low 32 bits of a scalar, in every lane.
    Broadcast(Value),
    Load(Access),
    /// Four consecutive 32-bit elements from each address.
    LoadQuads(Vec<Address>),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    /// `a * b + c`
    MulAdd(Value, Value, Value),
    /// [`tenon_te::BinaryOp::DotBytes`] of the first two, plus the third.
    DotBytesAdd(Value, Value, Value),
    Compare(Compare, Value, Value),
    Logic(Logic, Value, Value),
    /// The second operand where the mask is set, else the third.
    Select(Value, Value, Value),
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
    ShiftLeft(u8),
    ShiftRight(u8),
    ShiftRightSigned(u8),
    /// Exchanges each lane with the one whose number differs by this power of two.
    Swap(u8),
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
    FloatScale,
    Add,
    Sub,
    Mul,
    Min,
    Max,
    UnsignedMin,
    UnsignedMax,
    And,
    Or,
    Xor,
    DotPairs,
    /// In each four lanes, `a0 b0 a1 b1`.
    InterleaveLow,
    /// In each four lanes, `a2 b2 a3 b3`.
    InterleaveHigh,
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
    pub fn operands(&self) -> Operands {
        let stride = if let Stride::Bytes(stride) = self.stride { Some(stride) } else { None };
        [self.address.base].into_iter().chain(stride).chain(self.mask).collect()
    }
}

impl Binary {
    pub fn commutes(self) -> bool {
        use Binary::*;
        matches!(
            self,
            FloatAdd
                | FloatMul
                | Add
                | Mul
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
            AddImmediate(a, _) | Saturate(a) | Broadcast(a) | Unary(_, a) => smallvec![a],
            Add(a, b) | Binary(_, a, b) | Compare(_, a, b) | Logic(_, a, b) => smallvec![a, b],
            MulAdd(a, b, c) | DotBytesAdd(a, b, c) | Select(a, b, c) => smallvec![a, b, c],
            Load(access) => access.operands(),
            LoadQuads(ref addresses) => addresses.iter().map(|address| address.base).collect(),
        }
    }

    pub fn class(&self) -> Class {
        use Op::*;
        match self {
            Carried | Argument(_) | Integer(_) | Add(..) | AddImmediate(..) | Saturate(_) => {
                Class::Scalar
            }
            Compare(..) | Logic(..) => Class::Mask,
            _ => Class::Vector,
        }
    }
}

impl Block {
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

    pub fn constant(&self, value: Value) -> Option<&[u32]> {
        match self.op(value) {
            Op::Constant(lanes) => Some(lanes),
            _ => None,
        }
    }
}
