//! The values that an integer expression can have, which decide how cheaply it can be divided.

use std::ops::RangeInclusive;

use tenon_te::{BinaryOp, DType, Expr, ExprKind, Scalar};

pub type Range = RangeInclusive<i128>;

/// Shared parts are looked at again, so only this many levels are.
const DEPTH: usize = 10;

pub fn range_of(expr: &Expr) -> Range {
    within(expr, DEPTH)
}

pub fn integer(value: Scalar) -> i128 {
    if value.dtype().is_signed() { value.to_i64().into() } else { value.bits().into() }
}

fn whole(dtype: DType) -> Range {
    integer(Scalar::lowest(dtype))..=integer(Scalar::highest(dtype))
}

fn within(expr: &Expr, depth: usize) -> Range {
    let all = whole(expr.dtype());
    let unwrapped = depth.checked_sub(1).and_then(|depth| unwrapped(expr, depth));
    unwrapped.filter(|own| all.contains(own.start()) && all.contains(own.end())).unwrap_or(all)
}

fn unwrapped(expr: &Expr, depth: usize) -> Option<Range> {
    let ends = |expr: &Expr| within(expr, depth).into_inner();
    match expr.kind() {
        ExprKind::Constant(value) => Some(integer(*value)..=integer(*value)),
        ExprKind::Cast(x) if !x.dtype().is_float() => Some(within(x, depth)),
        ExprKind::Guard(_, a, b) | ExprKind::Select(_, a, b) => {
            let (a, b) = (ends(a), ends(b));
            Some(a.0.min(b.0)..=a.1.max(b.1))
        }
        ExprKind::Binary(op, a, b) => {
            let (a, b) = (ends(a), ends(b));
            match op {
                BinaryOp::Add => Some(a.0 + b.0..=a.1 + b.1),
                BinaryOp::Sub => Some(a.0 - b.1..=a.1 - b.0),
                BinaryOp::Min => Some(a.0.min(b.0)..=a.1.min(b.1)),
                BinaryOp::Max => Some(a.0.max(b.0)..=a.1.max(b.1)),
                _ if a.0 < 0 || b.0 < 0 => None,
                BinaryOp::Mul => Some(0..=a.1.checked_mul(b.1)?),
                BinaryOp::Div => Some(0..=a.1 / b.0.max(1)),
                BinaryOp::Rem | BinaryOp::And => Some(0..=a.1.min(b.1)),
                BinaryOp::Shr => Some(0..=a.1 >> b.0.min(64)),
                _ => None,
            }
        }
        _ => None,
    }
}
