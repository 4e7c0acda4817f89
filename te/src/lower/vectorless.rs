//! Takes the mark off a vectorized loop that vector code cannot do, so that a nest says what will run.

use crate::{BinaryOp, Expr, ExprKind, Index, LoopKind, Stmt, UnaryOp, Var, approx};

pub(super) fn unmark(stmt: &mut Stmt) {
    if let Stmt::For { var, kind: kind @ LoopKind::Vectorized, body, .. } = stmt
        && !has_vector_form(body, var)
    {
        *kind = LoopKind::Serial;
    }
    match stmt {
        Stmt::If { then, otherwise, .. } => then.iter_mut().chain(otherwise).for_each(unmark),
        _ => stmt.body_mut().into_iter().flatten().for_each(unmark),
    }
}

pub(super) fn has_vector_form(body: &[Stmt], lanes: &Var) -> bool {
    let mut has_form = true;
    Stmt::visit_all(body, &mut |stmt| {
        has_form &= !matches!(stmt, Stmt::While { .. } | Stmt::If { .. } | Stmt::Guard { .. });
        // A total of all the lanes must stay in one place while they are gathered.
        if let Stmt::For { var, kind: LoopKind::Serial, body, .. } = stmt {
            Stmt::visit_all(body, &mut |inner| {
                let offsets = inner.stores().into_iter().map(|(buffer, at, _)| buffer.offset(at));
                has_form &= { offsets }.all(|own| own.mentions(lanes) || !own.mentions(var));
            });
        }
        for (buffer, at, value) in stmt.stores() {
            has_form &= buffer.offset(at).linear_in(lanes).is_some();
            value.visit(&mut |part| has_form = has_form && is_in_lanes(part, lanes));
        }
    });
    has_form
}

/// Whether the outermost operation of an expression can be done for all lanes at once.
fn is_in_lanes(expr: &Expr, lanes: &Var) -> bool {
    use UnaryOp::*;
    let has_constant_step =
        |index: &Index| index.linear_in(lanes).is_some_and(|(step, _)| step.as_const().is_some());
    let is_called = match expr.kind() {
        ExprKind::Read(source, at) => return source.offset(at).linear_in(lanes).is_some(),
        ExprKind::Index(_) | ExprKind::Guard(..) => {
            return expr.indices().iter().all(has_constant_step);
        }
        ExprKind::Unary(Neg | Abs | Not | Sqrt | Floor | Ceil | Trunc | RoundEven, _) => false,
        ExprKind::Unary(..) | ExprKind::Binary(BinaryOp::Pow, ..) => {
            approx::approximate(expr).is_none()
        }
        ExprKind::Binary(BinaryOp::Rem, ..) if expr.dtype().is_float() => true,
        ExprKind::Binary(BinaryOp::Div | BinaryOp::Rem, _, divisor) if expr.dtype().is_int() => {
            expr.dtype().size() == 8 && divisor.as_constant().is_none()
        }
        _ => false,
    };
    !is_called || !expr.mentions(lanes)
}
