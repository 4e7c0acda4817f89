//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

use te::{CompareOp, UnaryOp};

use crate::ops::BinaryKind::{Add, Multiply};
use crate::ops::prelude::*;

keywords! {
    /// The functions of one element.
    #[non_exhaustive]
    pub enum UnaryKind {
        /// `-x`. Integers wrap.
        Negative = "negative",
        /// The magnitude of x. The lowest signed integer wraps to itself.
        Abs = "abs",
        /// -1, 0 or 1. NaN stays NaN.
        Sign = "sign",
        /// e to the power x.
        Exp = "exp",
        /// `exp(x) - 1`, accurate near 0.
        Expm1 = "expm1",
        /// The natural logarithm.
        Log = "log",
        /// `log(1 + x)`, accurate near 0.
        Log1p = "log1p",
        /// The logarithm to base 2.
        Log2 = "log2",
        /// The logarithm to base 10.
        Log10 = "log10",
        /// The square root.
        Sqrt = "sqrt",
        /// `1 / sqrt(x)`.
        Rsqrt = "rsqrt",
        /// `1 / (1 + exp(-x))`.
        Sigmoid = "sigmoid",
        /// The hyperbolic tangent.
        Tanh = "tanh",
        /// The error function.
        Erf = "erf",
        /// `x * (1 + erf(x / sqrt(2))) / 2`.
        Gelu = "nn.gelu",
        /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
        GeluTanh = "nn.gelu_tanh",
        /// The sine.
        Sin = "sin",
        /// The cosine.
        Cos = "cos",
        /// The tangent.
        Tan = "tan",
        /// The hyperbolic sine.
        Sinh = "sinh",
        /// The hyperbolic cosine.
        Cosh = "cosh",
        /// The inverse sine.
        Asin = "asin",
        /// The inverse cosine.
        Acos = "acos",
        /// The inverse tangent.
        Atan = "atan",
        /// The inverse hyperbolic sine.
        Asinh = "asinh",
        /// The inverse hyperbolic cosine.
        Acosh = "acosh",
        /// The inverse hyperbolic tangent.
        Atanh = "atanh",
        /// Rounds down.
        Floor = "floor",
        /// Rounds up.
        Ceil = "ceil",
        /// Rounds towards zero.
        Trunc = "trunc",
        /// Rounds to the nearest integer, and halves away from zero.
        Round = "round",
        /// Rounds to the nearest integer, and halves to the even one.
        RoundEven = "round_even",
        /// Negates a `bool`.
        LogicalNot = "logical_not",
        /// Flips every bit.
        BitwiseNot = "bitwise_not",
        /// Whether x is NaN.
        IsNan = "isnan",
        /// Whether x is infinite.
        IsInf = "isinf",
        /// Whether x is neither infinite nor NaN.
        IsFinite = "isfinite",
        /// The same as `exp`, which is already fast.
        FastExp = "fast_exp",
        /// The same as `tanh`, which is already fast.
        FastTanh = "fast_tanh",
        /// The same as `erf`, which is already fast.
        FastErf = "fast_erf",
    }
}

use UnaryKind::*;

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

impl UnaryKind {
    fn rounds(self) -> bool {
        matches!(self, Floor | Ceil | Trunc | Round | RoundEven)
    }

    fn is_test(self) -> bool {
        matches!(self, IsNan | IsInf | IsFinite)
    }

    /// The function of one element.
    #[doc(hidden)]
    pub fn apply(self, x: &Expr) -> Expr {
        let op = match self {
            _ if self.rounds() && !x.dtype().is_float() => return x.clone(),
            _ if self.is_test() && !x.dtype().is_float() => {
                return Expr::constant(self == IsFinite);
            }
            Sign => {
                let below = Expr::select(x.compare(CompareOp::Lt, 0), x.literal(-1.0), x.clone());
                return Expr::select(x.compare(CompareOp::Gt, 0), x.literal(1.0), below);
            }
            Rsqrt => return x.literal(1.0) / x.unary(UnaryOp::Sqrt),
            Sigmoid => return x.literal(1.0) / ((-x).unary(UnaryOp::Exp) + 1.0),
            Gelu => return x * 0.5 * ((x * FRAC_1_SQRT_2).unary(UnaryOp::Erf) + 1.0),
            GeluTanh => {
                let inner = (x + x * x * x * GELU_CUBIC) * SQRT_2_OVER_PI;
                return x * 0.5 * (inner.unary(UnaryOp::Tanh) + 1.0);
            }
            Round => {
                // Adding a half and truncating would round 0.49999997 up.
                let whole = x.unary(UnaryOp::Trunc);
                let away = (x - &whole).unary(UnaryOp::Abs).compare(CompareOp::Ge, 0.5);
                return Expr::select(away, &whole + Sign.apply(x), whole);
            }
            IsNan => return x.is_nan(),
            IsInf => return x.unary(UnaryOp::Abs).compare(CompareOp::Eq, f64::INFINITY),
            IsFinite => return x.unary(UnaryOp::Abs).compare(CompareOp::Lt, f64::INFINITY),
            Negative => UnaryOp::Neg,
            Abs => UnaryOp::Abs,
            Exp | FastExp => UnaryOp::Exp,
            Expm1 => UnaryOp::Expm1,
            Log => UnaryOp::Log,
            Log1p => UnaryOp::Log1p,
            Log2 => UnaryOp::Log2,
            Log10 => UnaryOp::Log10,
            Sqrt => UnaryOp::Sqrt,
            Tanh | FastTanh => UnaryOp::Tanh,
            Erf | FastErf => UnaryOp::Erf,
            Sin => UnaryOp::Sin,
            Cos => UnaryOp::Cos,
            Tan => UnaryOp::Tan,
            Sinh => UnaryOp::Sinh,
            Cosh => UnaryOp::Cosh,
            Asin => UnaryOp::Asin,
            Acos => UnaryOp::Acos,
            Atan => UnaryOp::Atan,
            Asinh => UnaryOp::Asinh,
            Acosh => UnaryOp::Acosh,
            Atanh => UnaryOp::Atanh,
            Floor => UnaryOp::Floor,
            Ceil => UnaryOp::Ceil,
            Trunc => UnaryOp::Trunc,
            RoundEven => UnaryOp::RoundEven,
            LogicalNot | BitwiseNot => UnaryOp::Not,
        };
        x.unary(op)
    }

    /// The derivative at `x`, where the function's value is `y`, unless it is zero throughout.
    fn derivative(self, b: &mut Builder, x: NodeId, y: NodeId) -> Built {
        // scale * v^2 + offset
        let quadratic = |b: &mut Builder, v: NodeId, scale: f64, offset: f64| {
            let square = b.multiply(v, v)?;
            affine(b, square, scale, offset)
        };
        let over = |b: &mut Builder, numerator: f64, denominator: NodeId| {
            let numerator = b.scalar_like(x, numerator)?;
            b.divide(numerator, denominator)
        };
        let slope = match self {
            Negative => b.scalar_like(x, -1.0),
            Abs => b.unary(Sign, x),
            Exp | FastExp => Ok(y),
            Expm1 => b.binary_scalar(Add, y, 1.0),
            Log => over(b, 1.0, x),
            Log1p => b.binary_scalar(Add, x, 1.0).and_then(|v| over(b, 1.0, v)),
            Log2 => over(b, 1.0 / LN_2, x),
            Log10 => over(b, 1.0 / LN_10, x),
            Sqrt => over(b, 0.5, y),
            Rsqrt => quadratic(b, y, -0.5, 0.0).and_then(|v| b.multiply(v, y)),
            Sigmoid => affine(b, y, -1.0, 1.0).and_then(|v| b.multiply(v, y)),
            Tanh | FastTanh => quadratic(b, y, -1.0, 1.0),
            Erf | FastErf => {
                let exponent = quadratic(b, x, -1.0, 0.0)?;
                b.unary(Exp, exponent).and_then(|v| affine(b, v, FRAC_2_SQRT_PI, 0.0))
            }
            Gelu | GeluTanh => {
                // The function is x * (1 + s(u)) / 2, where s is erf or tanh and u is odd in x.
                let (s, linear, cubic) = match self {
                    Gelu => (Erf, FRAC_1_SQRT_2, 0.0),
                    _ => (Tanh, SQRT_2_OVER_PI, SQRT_2_OVER_PI * GELU_CUBIC),
                };
                let u = quadratic(b, x, cubic, linear).and_then(|v| b.multiply(v, x))?;
                let x_du = quadratic(b, x, 3.0 * cubic, linear).and_then(|v| b.multiply(v, x))?;
                let s_u = b.unary(s, u)?;
                let ds = s.derivative(b, u, s_u)?.ok_or(TypeError::NoGradient)?;
                let both = b.multiply(ds, x_du).and_then(|v| b.add(v, s_u))?;
                affine(b, both, 0.5, 0.5)
            }
            Sin => b.unary(Cos, x),
            Cos => b.unary(Sin, x).and_then(|v| b.unary(Negative, v)),
            Tan => quadratic(b, y, 1.0, 1.0),
            Sinh => b.unary(Cosh, x),
            Cosh => b.unary(Sinh, x),
            Asin => quadratic(b, x, -1.0, 1.0).and_then(|v| b.unary(Rsqrt, v)),
            Acos => {
                let root = quadratic(b, x, -1.0, 1.0).and_then(|v| b.unary(Rsqrt, v))?;
                b.unary(Negative, root)
            }
            Atan => quadratic(b, x, 1.0, 1.0).and_then(|v| over(b, 1.0, v)),
            Asinh => quadratic(b, x, 1.0, 1.0).and_then(|v| b.unary(Rsqrt, v)),
            Acosh => quadratic(b, x, 1.0, -1.0).and_then(|v| b.unary(Rsqrt, v)),
            Atanh => quadratic(b, x, -1.0, 1.0).and_then(|v| over(b, 1.0, v)),
            Sign | Floor | Ceil | Trunc | Round | RoundEven => return Ok(None),
            LogicalNot | BitwiseNot | IsNan | IsInf | IsFinite => return Ok(None),
        };
        slope.map(Some)
    }
}

/// `scale * x + offset`, without the steps that change nothing.
fn affine(b: &mut Builder, x: NodeId, scale: f64, offset: f64) -> Result<NodeId, Error> {
    let scaled = if scale == 1.0 { x } else { b.binary_scalar(Multiply, x, scale)? };
    if offset == 0.0 { Ok(scaled) } else { b.binary_scalar(Add, scaled, offset) }
}

attributes! {
    /// A function applied to each element.
    pub struct Unary = kind: UnaryKind {}
}

impl Operator for Unary {
    fn relation(&self, solver: &mut Solver) -> Related {
        if self.kind.is_test() {
            return Ok(solver.tensor(0)?.with_dtype(DType::Bool).into());
        }
        let x = solver.tensor_like_result(0)?;
        let (accepted, expected) = match self.kind {
            LogicalNot => (x.dtype == DType::Bool, "a tensor of bool"),
            BitwiseNot => (!x.dtype.is_float(), "a tensor of integers or bool"),
            kind if kind.rounds() || matches!(kind, Negative | Abs | Sign) => {
                (x.dtype != DType::Bool, "a tensor of numbers")
            }
            _ => (x.dtype.is_float(), "a tensor of floats"),
        };
        if !accepted {
            return Err(TypeError::Operand {
                operand: 0,
                expected: expected.into(),
                found: x.into(),
            });
        }
        Ok(x.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let exact = match self.kind {
            FastExp => Exp,
            FastTanh => Tanh,
            FastErf => Erf,
            _ => return Ok(None),
        };
        b.unary(exact, operands[0]).map(Some)
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| self.kind.apply(&operands[0].at(i)))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        let slope = self.kind.derivative(b, call.operands[0], call.result)?;
        slope.map(|slope| b.multiply(call.gradient, slope)).transpose()
    }
}

/// An operand and the result, from tables of the functions.
fn example(kind: UnaryKind) -> (&'static str, &'static str) {
    const HALVES: &str = "[-2.5f, -0.25f, 0.49999997f, 1.5f, 2.5f]";
    const SPECIAL: &str = "[1f, inff, -inff, nanf]";
    match kind {
        Negative => ("[1.5f, -2f]", "[-1.5f, 2f]"),
        Abs => ("[-1.5f, 2f]", "[1.5f, 2f]"),
        Sign => ("[-3f, 0.5f, nanf]", "[-1f, 1f, nanf]"),
        Exp | FastExp => ("[0f, 1f, -2f]", "[1f, 2.718282f, 0.1353353f]"),
        Expm1 => ("[1e-10f, 1f]", "[1e-10f, 1.718282f]"),
        Log => ("[1f, 2f, 10f]", "[0f, 0.6931472f, 2.302585f]"),
        Log1p => ("[1e-10f, 1f]", "[1e-10f, 0.6931472f]"),
        Log2 => ("[0.5f, 8f]", "[-1f, 3f]"),
        Log10 => ("[0.1f, 1000f]", "[-1f, 3f]"),
        Sqrt => ("[2f, 9f]", "[1.414214f, 3f]"),
        Rsqrt => ("[0.25f, 4f]", "[2f, 0.5f]"),
        Sigmoid => ("[-200f, 0f, 1f]", "[0f, 0.5f, 0.7310586f]"),
        Tanh | FastTanh => ("[-1f, 0.5f, 30f]", "[-0.7615942f, 0.4621172f, 1f]"),
        Erf | FastErf => ("[-1f, 0.5f]", "[-0.8427008f, 0.5204999f]"),
        Gelu => ("[-1f, 2f]", "[-0.1586553f, 1.9545f]"),
        GeluTanh => ("[-1f, 2f]", "[-0.158808f, 1.954598f]"),
        Sin => ("[0f, 1f]", "[0f, 0.841471f]"),
        Cos => ("[0f, 1f]", "[1f, 0.5403023f]"),
        Tan => ("[0f, 1f]", "[0f, 1.557408f]"),
        Sinh => ("[0f, 1f]", "[0f, 1.175201f]"),
        Cosh => ("[0f, 1f]", "[1f, 1.543081f]"),
        Asin => ("[0f, 0.5f]", "[0f, 0.5235988f]"),
        Acos => ("[0f, 0.5f]", "[1.570796f, 1.047198f]"),
        Atan => ("[0f, 1f]", "[0f, 0.7853982f]"),
        Asinh => ("[0f, 1f]", "[0f, 0.8813736f]"),
        Acosh => ("[2f, 3f]", "[1.316958f, 1.762747f]"),
        Atanh => ("[0f, 0.5f]", "[0f, 0.5493061f]"),
        Floor => (HALVES, "[-3f, -1f, 0f, 1f, 2f]"),
        Ceil => (HALVES, "[-2f, -0f, 1f, 2f, 3f]"),
        Trunc => (HALVES, "[-2f, -0f, 0f, 1f, 2f]"),
        Round => (HALVES, "[-3f, -0f, 0f, 2f, 3f]"),
        RoundEven => (HALVES, "[-2f, -0f, 0f, 2f, 2f]"),
        LogicalNot => ("[True, False]", "[False, True]"),
        BitwiseNot => ("[0, 5]", "[-1, -6]"),
        IsNan => (SPECIAL, "[False, False, False, True]"),
        IsInf => (SPECIAL, "[False, True, True, False]"),
        IsFinite => (SPECIAL, "[True, False, False, False]"),
    }
}

pub(super) fn register(registry: &mut Registry) {
    for &kind in UnaryKind::ALL {
        let (name, (operand, result)) = (kind.keyword(), example(kind));
        let definition = Definition::new::<Unary>(&format!("{name}(x)"))
            .doc(kind.doc())
            .gives(&format!("{name}({operand})"), result);
        registry.add(match kind {
            Sign => definition.gives("sign([-7, 0, 7])", "[-1, 0, 1]"),
            Abs => definition.gives("abs([-128i8, -3i8])", "[-128i8, 3i8]"),
            Exp => definition.fails("exp([1, 2])", "must be a tensor of floats"),
            _ => definition,
        });
    }
}
