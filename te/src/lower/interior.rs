//! The `specialize` step: a second copy of a loop's body, for where no guard can fail and no clamp
//! has an effect.

use super::clamps::{Choice, Clamps};
use super::inner_vars;
use super::nest::guarded;
use crate::{Expr, ExprKind, Index, Stmt, Var};

pub(super) fn specialize(body: &mut Vec<Stmt>) {
    let inner = inner_vars(body);
    let (mut dropped, mut margins): (Vec<Index>, Vec<Index>) = Default::default();
    let mut assume = |condition: &Index| {
        let least = condition.bounds(&|var| inner.contains(var)).map(|(least, _)| least);
        let Some(least) =
            least.filter(|least| !condition.reads_data() && !(-least - 1).is_nonnegative())
        else {
            return false;
        };
        dropped.push(condition.clone());
        match margins.iter_mut().find(|margin| margin.terms() == least.terms()) {
            Some(margin) => *margin = margin.minimum(least),
            None => margins.push(least),
        }
        true
    };
    Stmt::visit_all(body, &mut |stmt| {
        for expr in stmt.exprs() {
            expr.visit(&mut |part| {
                if let ExprKind::Guard(conditions, ..) = part.kind() {
                    conditions.iter().for_each(|condition| _ = assume(condition));
                }
            });
        }
    });
    // A clamp that only the inner loops move would have an effect in every iteration, or in none.
    let is_outer = |var: &Var| var.extent().is_some() && !inner.contains(var);
    let accepts = &mut |margin: &Index| margin.vars().iter().any(is_outer) && assume(margin);
    let mut clamps = Clamps::default();
    clamps.find(body, &mut Choice { moves: &Index::varies, accepts });
    let Some(margin) = margins.into_iter().reduce(|a, b| a.minimum(b)) else { return };
    let unguard = |expr: &Expr| {
        let ExprKind::Guard(conditions, inside, outside) = expr.kind() else { return None };
        let kept: Vec<Index> =
            conditions.iter().filter(|condition| !dropped.contains(condition)).cloned().collect();
        Some(Expr::guard(&kept, inside.clone(), outside.clone()))
    };
    let interior = clamps.rewriter().and_replacing(&unguard).stmts(body);
    let border = guarded(&[-&margin - 1], std::mem::take(body));
    *body = [guarded(&[margin], interior), border].concat();
}
