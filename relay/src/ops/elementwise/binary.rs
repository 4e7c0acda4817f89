//! Functions of two elements. The operands are broadcast and must have one element type.

use te::{BinaryOp, CompareOp, UnaryOp};

use crate::ops::UnaryKind;
use crate::ops::prelude::*;

keywords! {
    /// The functions of two elements.
    #[non_exhaustive]
    pub enum BinaryKind {
        /// `a + b`. Integers wrap.
        Add = "add",
        /// `a - b`. Integers wrap.
        Subtract = "subtract",
        /// `a * b`. Integers wrap.
        Multiply = "multiply",
        /// `a / b`. Integers truncate, and an integer divided by 0 is 0.
        Divide = "divide",
        /// The quotient rounded towards zero.
        TruncDivide = "trunc_divide",
        /// The quotient rounded down.
        FloorDivide = "floor_divide",
        /// The remainder with the sign of a. An integer modulo 0 is 0.
        Mod = "mod",
        /// The same as `mod`.
        TruncMod = "trunc_mod",
        /// `a - floor(a / b) * b`, the remainder with the sign of b.
        FloorMod = "floor_mod",
        /// a to the power b.
        Power = "power",
        /// The greater, or NaN if either is. At a tie each gets half of the gradient.
        Maximum = "maximum",
        /// The lesser, or NaN if either is. At a tie each gets half of the gradient.
        Minimum = "minimum",
        /// `a << b`. A count that is negative, or the width or more, gives 0.
        LeftShift = "left_shift",
        /// `a >> b`, which keeps the sign of a signed type.
        RightShift = "right_shift",
        /// The bits set in both.
        BitwiseAnd = "bitwise_and",
        /// The bits set in either.
        BitwiseOr = "bitwise_or",
        /// The bits set in just one.
        BitwiseXor = "bitwise_xor",
        /// Whether both hold.
        LogicalAnd = "logical_and",
        /// Whether either holds.
        LogicalOr = "logical_or",
        /// Whether just one holds.
        LogicalXor = "logical_xor",
        /// `a == b`. NaN equals nothing.
        Equal = "equal",
        /// `a != b`.
        NotEqual = "not_equal",
        /// `a < b`.
        Less = "less",
        /// `a <= b`.
        LessEqual = "less_equal",
        /// `a > b`.
        Greater = "greater",
        /// `a >= b`.
        GreaterEqual = "greater_equal",
    }
}

use BinaryKind::*;

impl BinaryKind {
    /// The comparison that it makes, if it is one.
    #[doc(hidden)]
    pub fn comparison(self) -> Option<CompareOp> {
        match self {
            Equal => Some(CompareOp::Eq),
            NotEqual => Some(CompareOp::Ne),
            Less => Some(CompareOp::Lt),
            LessEqual => Some(CompareOp::Le),
            Greater => Some(CompareOp::Gt),
            GreaterEqual => Some(CompareOp::Ge),
            _ => None,
        }
    }

    /// The scalar operation that it is made from, unless it is a comparison.
    fn operation(self) -> Option<BinaryOp> {
        Some(match self {
            Add => BinaryOp::Add,
            Subtract => BinaryOp::Sub,
            Multiply => BinaryOp::Mul,
            Divide | TruncDivide | FloorDivide => BinaryOp::Div,
            Mod | TruncMod | FloorMod => BinaryOp::Rem,
            Power => BinaryOp::Pow,
            Maximum => BinaryOp::Max,
            Minimum => BinaryOp::Min,
            LeftShift => BinaryOp::Shl,
            RightShift => BinaryOp::Shr,
            BitwiseAnd | LogicalAnd => BinaryOp::And,
            BitwiseOr | LogicalOr => BinaryOp::Or,
            BitwiseXor | LogicalXor => BinaryOp::Xor,
            Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual => return None,
        })
    }

    /// The function of two elements.
    #[doc(hidden)]
    pub fn apply(self, a: &Expr, b: &Expr) -> Expr {
        let Some(operation) = self.operation() else {
            return a.compare(self.comparison().unwrap_or(CompareOp::Eq), b);
        };
        let float = a.dtype().is_float();
        // Whether truncating gave an integer quotient one above the floor.
        let rounded_up = |remainder: &Expr| {
            remainder.compare(CompareOp::Ne, 0) & (remainder ^ b).compare(CompareOp::Lt, 0)
        };
        match self {
            TruncDivide if float => (a / b).unary(UnaryOp::Trunc),
            FloorDivide if float => (a / b).unary(UnaryOp::Floor),
            FloorMod if float => a - (a / b).unary(UnaryOp::Floor) * b,
            FloorDivide => a / b - rounded_up(&(a % b)).cast(a.dtype()),
            FloorMod => {
                let remainder = a % b;
                Expr::select(rounded_up(&remainder), &remainder + b, remainder)
            }
            _ => a.binary(operation, b),
        }
    }
}

attributes! {
    /// A function applied to each pair of elements.
    pub struct Binary = kind: BinaryKind {}
}

impl Operator for Binary {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [a, b] = solver.tensors()?;
        let dtype = solver.same_dtype(a, b)?;
        let accepted = match self.kind {
            LogicalAnd | LogicalOr | LogicalXor => dtype == DType::Bool,
            kind => kind.operation().is_none_or(|operation| operation.accepts(dtype)),
        };
        require!(accepted, "is not defined on {dtype}");
        let dtype = if self.kind.comparison().is_some() { DType::Bool } else { dtype };
        Ok(TensorType { shape: solver.broadcast(&a.shape, &b.shape)?, dtype }.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let kind = match self.kind {
            TruncMod => Mod,
            TruncDivide if b.tensor(operands[0])?.dtype.is_int() => Divide,
            _ => return Ok(None),
        };
        b.call(Binary { kind }, operands).map(Some)
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| {
            self.kind.apply(&operands[0].at_broadcast(i), &operands[1].at_broadcast(i))
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }

    fn is_commutative(&self) -> bool {
        use BinaryOp::{Add, And, Max, Min, Mul, Or, Xor};
        matches!(self.kind, Equal | NotEqual)
            || matches!(self.kind.operation(), Some(Add | Mul | Max | Min | And | Or | Xor))
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        let (x, y, g) = (call.operands[0], call.operands[1], call.gradient);
        let (this, other) = if operand == 0 { (x, y) } else { (y, x) };
        let minus_g_times = |b: &mut Builder, factor| {
            b.multiply(g, factor).and_then(|product| b.unary(UnaryKind::Negative, product))
        };
        let unsummed = match (self.kind, operand) {
            (Add, _) | (Subtract | Mod | TruncMod | FloorMod, 0) => g,
            (Subtract, _) => b.unary(UnaryKind::Negative, g)?,
            (Multiply, _) => b.multiply(g, other)?,
            (Divide, 0) => b.divide(g, y)?,
            (Divide, _) => b.divide(call.result, y).and_then(|v| minus_g_times(b, v))?,
            (Mod | TruncMod, _) => b.binary(TruncDivide, x, y).and_then(|v| minus_g_times(b, v))?,
            (FloorMod, _) => b.binary(FloorDivide, x, y).and_then(|v| minus_g_times(b, v))?,
            // Both are taken to be 0 where the formula would give 0 times infinity.
            (Power, 0) => {
                let lowered = b.binary_scalar(Subtract, y, 1.0)?;
                let slope = b.binary(Power, x, lowered).and_then(|v| b.multiply(v, y))?;
                let varies = b.binary_scalar(NotEqual, y, 0.0)?;
                b.mask(varies, slope).and_then(|v| b.multiply(g, v))?
            }
            (Power, _) => {
                let slope = b.unary(UnaryKind::Log, x).and_then(|v| b.multiply(v, call.result))?;
                let varies = b.binary_scalar(NotEqual, x, 0.0)?;
                b.mask(varies, slope).and_then(|v| b.multiply(g, v))?
            }
            (Maximum | Minimum, _) => {
                let wins =
                    b.binary(if self.kind == Maximum { Greater } else { Less }, this, other)?;
                let (tie, half) = (b.binary(Equal, x, y)?, b.binary_scalar(Multiply, g, 0.5)?);
                b.mask(wins, g).and_then(|won| b.select(tie, half, won))?
            }
            _ => return Ok(None),
        };
        b.sum_like(unsummed, this).map(Some)
    }
}

/// Operands and the result.
fn examples(kind: BinaryKind) -> &'static [(&'static str, &'static str)] {
    const SIGNS: &str = "[7, -7, 7, -7, 7], [2, 2, -2, -2, 0]";
    const FLOATS: &str = "[7.5f, -7.5f], 2f";
    const TRUTHS: &str = "[False, False, True, True], [False, True, False, True]";
    const ORDERED: &str = "[1f, 2f, 3f, nanf], 2f";
    match kind {
        Add => {
            &[("[[1f], [2f]], [10f, 20f]", "[[11f, 21f], [12f, 22f]]"), ("127i8, 1i8", "-128i8")]
        }
        Subtract => &[("[5f, 1f], 2f", "[3f, -1f]"), ("0u8, 1u8", "255u8")],
        Multiply => &[("[1.5f, -2f], [2f, 3f]", "[3f, -6f]"), ("[inff, nanf], 0f", "[nanf, nanf]")],
        Divide => &[
            ("[3f, -1f], [2f, 4f]", "[1.5f, -0.25f]"),
            (SIGNS, "[3, -3, -3, 3, 0]"),
            ("-2147483648, -1", "-2147483648"),
        ],
        TruncDivide => &[(FLOATS, "[3f, -3f]"), (SIGNS, "[3, -3, -3, 3, 0]")],
        FloorDivide => &[(FLOATS, "[3f, -4f]"), (SIGNS, "[3, -4, -4, 3, 0]")],
        Mod | TruncMod => &[(FLOATS, "[1.5f, -1.5f]"), (SIGNS, "[1, -1, 1, -1, 0]")],
        FloorMod => &[(FLOATS, "[1.5f, 0.5f]"), (SIGNS, "[1, 1, -1, -1, 0]")],
        Power => &[("[2f, 9f], [3f, 0.5f]", "[8f, 3f]"), ("[2, -3], 3", "[8, -27]")],
        Maximum => &[("[1f, 5f], 2f", "[2f, 5f]"), ("[nanf, 1f], [1f, nanf]", "[nanf, nanf]")],
        Minimum => &[("[1f, 5f], 2f", "[1f, 2f]"), ("[nanf, 1f], [1f, nanf]", "[nanf, nanf]")],
        LeftShift => &[("3, [0, 4, 32]", "[3, 48, 0]")],
        RightShift => &[("[-16, 16], 2", "[-4, 4]"), ("240u8, 4u8", "15u8")],
        BitwiseAnd => &[("[12, -1], 10", "[8, 10]")],
        BitwiseOr => &[("[12, -1], 10", "[14, -1]")],
        BitwiseXor => &[("[12, -1], 10", "[6, -11]")],
        LogicalAnd => &[(TRUTHS, "[False, False, False, True]")],
        LogicalOr => &[(TRUTHS, "[False, True, True, True]")],
        LogicalXor => &[(TRUTHS, "[False, True, True, False]")],
        Equal => &[(ORDERED, "[False, True, False, False]")],
        NotEqual => &[(ORDERED, "[True, False, True, True]")],
        Less => &[(ORDERED, "[True, False, False, False]"), ("200u8, 100u8", "False")],
        LessEqual => &[(ORDERED, "[True, True, False, False]")],
        Greater => &[(ORDERED, "[False, False, True, False]")],
        GreaterEqual => &[(ORDERED, "[False, True, True, False]")],
    }
}

pub(super) fn register(registry: &mut Registry) {
    for &kind in BinaryKind::ALL {
        let name = kind.keyword();
        let mut definition = Definition::new::<Binary>(&format!("{name}(a, b)")).doc(kind.doc());
        for (operands, result) in examples(kind) {
            definition = definition.gives(&format!("{name}({operands})"), result);
        }
        if kind == Add {
            let operands = "%a: Tensor[(n, 1), int8], %b: Tensor[(3), int8]";
            definition = definition
                .has_type(operands, "add(%a, %b)", "Tensor[(n, 3), int8]")
                .fails("add([1, 2], [1, 2, 3])", "do not broadcast")
                .fails("add(1, 1f)", "int32 and float32");
        }
        registry.add(definition);
    }
}
