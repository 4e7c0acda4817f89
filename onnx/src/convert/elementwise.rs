//! Arithmetic and comparisons of single elements.

use ops::{BinaryKind as B, UnaryKind as U};
use tenon_te::Scalar;

use crate::converter::prelude::*;
use crate::item::Item;
use crate::shared::arithmetic::through_floats;

fn unary<'f>(n: &Node<'f>, kind: U) -> One<'f> {
    Ok(n.input(0).unary(kind))
}

fn binary<'f>(n: &Node<'f>, kind: B) -> One<'f> {
    let [a, b] = operands(n);
    Ok(broadcast(n, a.binary(kind, b), &[a, b]))
}

fn broadcast<'f>(n: &Node<'f>, result: Value<'f>, operands: &[Value<'f>]) -> Value<'f> {
    let shapes: Vec<_> = operands.iter().map(|operand| operand.shape()).collect();
    n.scope.importer.broadcast(result, &shapes)
}

/// The two operands. Before opset 7, `axis` could say where the axes of the second begin.
fn operands<'f>(n: &Node<'f>) -> [Value<'f>; 2] {
    let [a, b] = n.inputs();
    let axis = n.int("axis").filter(|_| n.flag("broadcast") && b.size() != Dim::ONE);
    [a, axis.map_or(b, |axis| b.along(a.axis(axis), a.rank()))]
}

fn variadic<'f>(n: &Node<'f>, kind: B) -> One<'f> {
    let result =
        n.inputs_from(1).into_iter().fold(n.input(0), |total, next| total.binary(kind, next));
    Ok(broadcast(n, result, &n.inputs_from(0)))
}

/// The sum of all the inputs, before it is rounded.
fn total<'f>(n: &Node<'f>) -> Value<'f> {
    let first = n.input(0);
    if n.inputs_from(1).iter().any(|next| next.dtype() != first.dtype()) {
        n.fail("its inputs must have one element type".into());
    }
    let sum = n.inputs_from(1).into_iter().fold(first.widen(), |total, next| total + next.widen());
    broadcast(n, sum, &n.inputs_from(0))
}

fn pow<'f>(n: &Node<'f>) -> One<'f> {
    let [base, exponent] = operands(n);
    let power = match (base.dtype(), exponent.dtype()) {
        (own, other) if own == other => base.pow(exponent),
        (own, other) if own.is_int() && other.is_int() => {
            base.cast(DType::I64).pow(exponent.cast(DType::I64)).cast(own)
        }
        _ => through_floats(base, |base| base.pow(exponent.cast(base.dtype()))),
    };
    Ok(broadcast(n, power, &[base, exponent]))
}

fn modulo<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b] = n.inputs();
    if n.flag("fmod") || a.dtype().is_int() {
        return binary(n, if n.flag("fmod") { B::Mod } else { B::FloorMod });
    }
    // Moving the exact remainder to the divisor's side also gives the stated infinities and zeros.
    let rest = a % b;
    let moved = rest.lt(0.0).ne(b.lt(0.0)).select(rest + b, rest);
    Ok(broadcast(n, rest.eq(0.0).select(b.lt(0.0).select(a.like(-0.0), 0.0), moved), &[a, b]))
}

fn choose<'f>(n: &Node<'f>) -> One<'f> {
    let all @ [condition, if_true, if_false] = n.inputs();
    Ok(broadcast(n, condition.select(if_true, if_false), &all))
}

fn clip<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    // An absent bound is the type's finite extreme, so infinities are clipped.
    let extreme =
        if x.dtype().is_float() { Scalar::highest_finite(x.dtype()).to_f64() } else { f64::MAX };
    let [least, greatest] =
        [("min", 1, -extreme), ("max", 2, extreme)].map(|(name, input, default)| {
            n.optional(input)
                .map_or(x.like(n.float(name).unwrap_or(default)), |bound| bound.reshape(&[]))
        });
    Ok(x.apply_with(ops::DynClip {}, &[least, greatest]))
}

fn is_inf<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    Ok(match ["detect_negative", "detect_positive"].map(|name| n.int(name) != Some(0)) {
        [true, true] => x.unary(U::IsInf),
        [true, false] => x.eq(f64::NEG_INFINITY),
        [false, true] => x.eq(f64::INFINITY),
        [false, false] => n.builder.full(&x.shape(), DType::Bool, 0.0),
    })
}

fn bit_shift<'f>(n: &Node<'f>) -> One<'f> {
    n.required("direction", Node::text)?;
    binary(n, n.choice("direction", &[("LEFT", B::LeftShift), ("RIGHT", B::RightShift)]))
}

fn identity(n: &Node) -> Result<Vec<Item>, Fault> {
    Ok(vec![n.item(0)])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Abs", 1, "", |n| unary(n, U::Abs)),
    one("Acos", 7, "", |n| unary(n, U::Acos)),
    one("Acosh", 9, "", |n| unary(n, U::Acosh)),
    one("Add", 1, "axis broadcast", |n| binary(n, B::Add)),
    one("And", 1, "axis broadcast", |n| binary(n, B::LogicalAnd)),
    one("Asin", 7, "", |n| unary(n, U::Asin)),
    one("Asinh", 9, "", |n| unary(n, U::Asinh)),
    one("Atan", 7, "", |n| unary(n, U::Atan)),
    one("Atanh", 9, "", |n| unary(n, U::Atanh)),
    one("BitShift", 11, "direction", bit_shift),
    one("BitwiseAnd", 18, "", |n| binary(n, B::BitwiseAnd)),
    one("BitwiseNot", 18, "", |n| unary(n, U::BitwiseNot)),
    one("BitwiseOr", 18, "", |n| binary(n, B::BitwiseOr)),
    one("BitwiseXor", 18, "", |n| binary(n, B::BitwiseXor)),
    one("Ceil", 1, "", |n| unary(n, U::Ceil)),
    one("Clip", 1, "min max", clip),
    one("Cos", 7, "", |n| unary(n, U::Cos)),
    one("Cosh", 9, "", |n| unary(n, U::Cosh)),
    one("Div", 1, "axis broadcast", |n| binary(n, B::Divide)),
    one("Equal", 1, "axis broadcast", |n| binary(n, B::Equal)),
    one("Erf", 9, "", |n| Ok(through_floats(n.input(0), |x| x.unary(U::Erf)))),
    one("Exp", 1, "", |n| unary(n, U::Exp)),
    one("Expm1", 29, "", |n| unary(n, U::Expm1)),
    one("Floor", 1, "", |n| unary(n, U::Floor)),
    one("Greater", 1, "axis broadcast", |n| binary(n, B::Greater)),
    one("GreaterOrEqual", 12, "", |n| binary(n, B::GreaterEqual)),
    crate::converter::items("Identity", 1, "", identity),
    one("IsInf", 10, "detect_negative detect_positive", is_inf),
    one("IsNaN", 9, "", |n| unary(n, U::IsNan)),
    one("Less", 1, "axis broadcast", |n| binary(n, B::Less)),
    one("LessOrEqual", 12, "", |n| binary(n, B::LessEqual)),
    one("Log", 1, "", |n| unary(n, U::Log)),
    one("Log1p", 29, "", |n| unary(n, U::Log1p)),
    one("Max", 1, "", |n| variadic(n, B::Maximum)),
    one("Mean", 1, "", |n| Ok((total(n) / n.input_count() as f64).cast(n.input(0).dtype()))),
    one("Min", 1, "", |n| variadic(n, B::Minimum)),
    one("Mod", 10, "fmod", modulo),
    one("Mul", 1, "axis broadcast", |n| binary(n, B::Multiply)),
    one("Neg", 1, "", |n| unary(n, U::Negative)),
    one("Not", 1, "", |n| unary(n, U::LogicalNot)),
    one("Or", 1, "axis broadcast", |n| binary(n, B::LogicalOr)),
    one("Pow", 1, "axis broadcast", pow),
    one("Reciprocal", 1, "", |n| Ok(1.0 / n.input(0))),
    one("Round", 11, "", |n| unary(n, U::RoundEven)),
    one("Sign", 9, "", |n| unary(n, U::Sign)),
    one("Sin", 7, "", |n| unary(n, U::Sin)),
    one("Sinh", 9, "", |n| unary(n, U::Sinh)),
    one("Sqrt", 1, "", |n| unary(n, U::Sqrt)),
    one("Sub", 1, "axis broadcast", |n| binary(n, B::Subtract)),
    one("Sum", 1, "", |n| Ok(total(n).cast(n.input(0).dtype()))),
    one("Tan", 7, "", |n| unary(n, U::Tan)),
    one("Tanh", 1, "", |n| unary(n, U::Tanh)),
    one("Where", 9, "", choose),
    one("Xor", 1, "axis broadcast", |n| binary(n, B::LogicalXor)),
];
