//! Operations that change nothing, and casts that lose nothing.

use tenon_te::{DType, Scalar};

use super::{Call, Rule, Term};
use crate::ops::BinaryKind::*;
use crate::ops::{Cast, UnaryKind, Where};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::exact("neutral-operand", neutral_operand),
        Rule::exact("involution", involution),
        Rule::exact("idempotent", idempotent),
        Rule::exact("casts-merge", casts_merge),
        Rule::exact("choice-is-known", choice_is_known),
        Rule::exact("divide-by-power-of-two", divide_by_power_of_two),
        Rule::exact("square", |call| power(call, 2)),
        Rule::rounding("cube", |call| power(call, 3)),
    ]
}

/// Adding 0 turns -0 into 0, so only adding -0 and subtracting 0 leave every float alone.
fn neutral_operand(call: &Call) -> Option<Term> {
    let neutral = [
        (Add, -0.0),
        (Subtract, 0.0),
        (Multiply, 1.0),
        (Divide, 1.0),
        (Power, 1.0),
        (LogicalAnd, 1.0),
    ];
    let zero_is_neutral = [LogicalOr, LogicalXor, BitwiseOr, BitwiseXor, LeftShift, RightShift]
        .map(|kind| (kind, 0.0));
    neutral.into_iter().chain(zero_is_neutral).find_map(|(kind, value)| {
        let [x, _] = call
            .binary(kind)
            .find(|[_, other]| other.splat() == Some(Scalar::from_f64(other.dtype(), value)))?;
        Some(x.into())
    })
}

fn involution(call: &Call) -> Option<Term> {
    let kinds = [UnaryKind::Negative, UnaryKind::LogicalNot, UnaryKind::BitwiseNot];
    kinds.into_iter().find_map(|kind| call.unary(kind)?.unary(kind)).map(Term::from)
}

fn idempotent(call: &Call) -> Option<Term> {
    use UnaryKind::*;
    let twice = [Abs, Sign, Floor, Ceil, Trunc, Round, RoundEven]
        .into_iter()
        .find_map(|kind| call.unary(kind).filter(|x| x.unary(kind).is_some()));
    let with_itself = || {
        [Maximum, Minimum, LogicalAnd, LogicalOr, BitwiseAnd, BitwiseOr]
            .into_iter()
            .find_map(|kind| call.binary(kind).find(|[a, b]| a == b))
    };
    twice.or_else(|| Some(with_itself()?[0])).map(Term::from)
}

/// Whether every value of one type is a value of another.
fn holds_all(wide: DType, narrow: DType) -> bool {
    match (narrow.is_float(), wide.is_float()) {
        _ if narrow == DType::Bool => true,
        (true, false) => false,
        (false, false) => wide.size() > narrow.size() && (wide.is_signed() || !narrow.is_signed()),
        (_, true) => wide.size() > narrow.size(),
    }
}

fn casts_merge(call: &Call) -> Option<Term> {
    let (to, between) = (call.of::<Cast>()?.dtype, call.operands[0]);
    // A float saturates on its way to an integer, where an integer would wrap.
    let converts_alike = |from: DType| {
        from.is_float() == between.dtype().is_float()
            || !to.is_int()
            || to == from
            || holds_all(to, from)
    };
    let x = between
        .of::<Cast>()
        .map(|(_, x)| x[0])
        .find(|x| holds_all(between.dtype(), x.dtype()) && converts_alike(x.dtype()))?;
    Some(if x.dtype() == to { x.into() } else { Term::from(x).cast(to) })
}

fn choice_is_known(call: &Call) -> Option<Term> {
    let (_, &[condition, if_true, if_false]) = (call.of::<Where>()?, &call.operands[..]) else {
        return None;
    };
    let holds =
        condition.number().map(|value| value != 0.0).or((if_true == if_false).then_some(true))?;
    Some(if holds { if_true } else { if_false }.into())
}

fn divide_by_power_of_two(call: &Call) -> Option<Term> {
    let (x, divisor) = call.with_number(Divide).filter(|(x, _)| x.dtype().is_float())?;
    let is_power_of_two = divisor.is_normal() && divisor.to_bits() << 12 == 0;
    let has_inverse = Scalar::from_f64(x.dtype(), 1.0 / divisor).to_f64() == 1.0 / divisor;
    (is_power_of_two && has_inverse)
        .then(|| Term::binary(Multiply, x, Term::number(x.dtype(), 1.0 / divisor)))
}

fn power(call: &Call, exponent: u8) -> Option<Term> {
    let (x, _) = call.with_number(Power).filter(|&(_, own)| own == f64::from(exponent))?;
    Some((1..exponent).fold(x.into(), |product, _| Term::binary(Multiply, product, x)))
}
