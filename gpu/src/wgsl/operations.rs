//! Each scalar operation as WGSL with tenon's semantics. Operands are names or literals.

use tenon_te::{BinaryOp, CompareOp, DType, Reducer, UnaryOp};

use super::types::{bits, from_bits, integer, name, unsigned, wrapped};

pub(super) fn unary(op: UnaryOp, dtype: DType, x: &str) -> Option<String> {
    let whole = |function: &str| format!("signed_like({x}, {function}(lifted({x})))");
    let zero = integer(dtype, 0);
    Some(match (op, dtype) {
        (UnaryOp::Not, DType::Bool) => format!("!{x}"),
        (UnaryOp::Not, _) => wrapped(dtype, &format!("~{x}")),
        (UnaryOp::Neg, DType::F32) => format!("negated({x})"),
        (UnaryOp::Neg, _) => wrapped(dtype, &format!("{zero} - {x}")),
        (UnaryOp::Abs, DType::F32) => format!("number(magnitude({x}))"),
        (UnaryOp::Abs, _) => wrapped(dtype, &format!("select({x}, {zero} - {x}, {zero} > {x})")),
        (UnaryOp::Sqrt, _) => format!("square_root({x})"),
        (UnaryOp::Sin, _) => format!("number(bitcast<u32>(sinusoid({x}, 0u)) ^ sign_bit({x}))"),
        (UnaryOp::Cos, _) => format!("sinusoid({x}, 1u)"),
        (UnaryOp::Floor, _) => whole("floor"),
        (UnaryOp::Ceil, _) => whole("ceil"),
        (UnaryOp::Trunc, _) => whole("trunc"),
        (UnaryOp::RoundEven, _) => whole("round"),
        _ => return None,
    })
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: &str, b: &str) -> Option<String> {
    use BinaryOp::*;
    let call = |function: &str| format!("{function}({a}, {b})");
    Some(match (dtype, op) {
        (DType::Bool, Add | Or | Max) => format!("{a} | {b}"),
        (DType::Bool, Mul | And | Min) => format!("{a} & {b}"),
        (DType::Bool, Sub | Xor) => format!("{a} != {b}"),
        (DType::F32, Add) => call("add"),
        (DType::F32, Sub) => format!("add(kept({a}), negated({b}))"),
        (DType::F32, Mul) => call("multiply"),
        (DType::F32, Div) => call("divide"),
        (DType::F32, Rem) => call("remainder"),
        (DType::F32, Min) => call("minimum"),
        (DType::F32, Max) => call("maximum"),
        (DType::Bool | DType::F32, _) => return None,
        _ => wrapped(dtype, &on_integers(op, dtype, a, b)?),
    })
}

fn on_integers(op: BinaryOp, dtype: DType, a: &str, b: &str) -> Option<String> {
    let [zero, one] = [0, 1].map(|value| integer(dtype, value));
    let quotient = format!("quotient_{}({a}, {b})", name(dtype));
    let (word, last) = (unsigned(dtype), 8 * dtype.size() - 1);
    let is_short = format!("{word}({last}) >= {}", bits(dtype, b));
    let count = format!("u32({} & {last})", bits(dtype, b));
    let infix = |symbol: &str| format!("{a} {symbol} {b}");
    Some(match op {
        BinaryOp::Add => infix("+"),
        BinaryOp::Sub => infix("-"),
        BinaryOp::Mul => infix("*"),
        BinaryOp::And => infix("&"),
        BinaryOp::Or => infix("|"),
        BinaryOp::Xor => infix("^"),
        BinaryOp::Min => format!("select({a}, {b}, {a} > {b})"),
        BinaryOp::Max => format!("select({b}, {a}, {a} > {b})"),
        BinaryOp::Div => quotient,
        BinaryOp::Rem => format!("select({a} - {quotient} * {b}, {zero}, {b} == {zero})"),
        BinaryOp::Pow => {
            let power = format!("power_{word}({}, {})", bits(dtype, a), bits(dtype, b));
            let is_unit = format!("({a} == {one}) | ({a} + {one} == {zero})");
            format!("select({zero}, {}, ({b} >= {zero}) | {is_unit})", from_bits(dtype, &power))
        }
        BinaryOp::Shl => {
            format!("select({zero}, {}({} << {count}), {is_short})", name(dtype), bits(dtype, a))
        }
        BinaryOp::Shr if dtype.is_signed() => {
            format!("{a} >> select({last}u, {count}, {is_short})")
        }
        BinaryOp::Shr => format!("select({zero}, {a} >> {count}, {is_short})"),
        BinaryOp::DotPairs => format!("dot_pairs({a}, {b})"),
        BinaryOp::DotBytes => format!("dot_bytes({a}, {b})"),
        BinaryOp::DotSmallBytes => format!("dot_small_bytes({a}, {b})"),
        _ => return None,
    })
}

pub(super) fn compare(op: CompareOp, dtype: DType, a: &str, b: &str) -> String {
    let (function, symbol, [a, b]) = match op {
        CompareOp::Eq => ("is_equal", "==", [a, b]),
        CompareOp::Ne => ("!is_equal", "!=", [a, b]),
        CompareOp::Lt => ("is_less", "<", [a, b]),
        CompareOp::Le => ("is_at_most", "<=", [a, b]),
        CompareOp::Gt => ("is_less", "<", [b, a]),
        CompareOp::Ge => ("is_at_most", "<=", [b, a]),
    };
    match dtype {
        DType::F32 => format!("{function}({a}, {b})"),
        DType::Bool => format!("u32({a}) {symbol} u32({b})"),
        _ => format!("{a} {symbol} {b}"),
    }
}

/// The reduction of `x` over the threads of a subgroup, if there is an instruction for it.
pub(super) fn across_subgroup(reducer: Reducer, dtype: DType, x: &str) -> Option<String> {
    let by_order = |function: &str| format!("bitcast<f32>(flipped({function}({x}))))");
    Some(match (reducer, dtype) {
        (_, _) if dtype.size() != 4 => return None,
        (Reducer::Sum, _) => format!("subgroupAdd({x})"),
        (Reducer::Product, _) => format!("subgroupMul({x})"),
        (Reducer::Min, DType::F32) => by_order("subgroupMin(nan_first"),
        // A partial result of `MaxNumber` is never NaN.
        (Reducer::Max | Reducer::MaxNumber, DType::F32) => by_order("subgroupMax(nan_last"),
        (Reducer::Min, _) => format!("subgroupMin({x})"),
        (Reducer::Max | Reducer::MaxNumber, _) => format!("subgroupMax({x})"),
        _ => return None,
    })
}
