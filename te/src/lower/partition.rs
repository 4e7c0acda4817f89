//! Cuts a loop where a choice between two sources changes, as in a concatenation, so that each part
//! is a plain copy instead of every element evaluating every source under a mask.

use super::inner_vars;
use super::nest::guarded;
use crate::{Expr, ExprKind, Index, LoopKind, Rewriter, Stmt, Var};

pub(super) fn split_loops(body: Vec<Stmt>) -> Vec<Stmt> {
    body.into_iter().flat_map(split).collect()
}

fn split(mut stmt: Stmt) -> Vec<Stmt> {
    if let Stmt::For { var, extent, kind, body } = &stmt
        && let Some(condition) = choice(body)
        && !inner_vars(body).iter().any(|inner| condition.mentions(inner))
    {
        let [holds, fails] = [true, false].map(|outcome| decided(body, &condition, outcome));
        let looping =
            |extent: Index, body| split(Stmt::For { var: var.clone(), extent, kind: *kind, body });
        match (condition.linear_in(var).map(|(stride, rest)| (stride.as_const(), rest)), kind) {
            (Some((Some(stride @ (1 | -1)), rest)), LoopKind::Serial | LoopKind::Vectorized) => {
                let (cut, first, second) =
                    if stride == 1 { (-rest, fails, holds) } else { (rest + 1, holds, fails) };
                let cut = cut.maximum(0);
                let later =
                    Var::axis(var.name(), (var.extent().unwrap_or(extent) - &cut).maximum(0));
                let body = Rewriter::substituting([(var.clone(), &cut + &later)]).stmts(&second);
                let second = Stmt::For { var: later, extent: extent - &cut, kind: *kind, body };
                return [looping(extent.minimum(cut), first), split(second)]
                    .into_iter()
                    .flatten()
                    .collect();
            }
            // Nothing may stand between parallel loops, so the innermost of them chooses.
            (_, LoopKind::Parallel)
                if !matches!(body[..], [Stmt::For { kind: LoopKind::Parallel, .. }]) =>
            {
                return looping(extent.clone(), branches(&condition, holds, fails));
            }
            (Some((Some(0), _)), LoopKind::Serial | LoopKind::Vectorized) => {
                return branches(
                    &condition,
                    looping(extent.clone(), holds),
                    looping(extent.clone(), fails),
                );
            }
            _ => {}
        }
    }
    if let Some(body) = stmt.body_mut() {
        *body = split_loops(std::mem::take(body));
    }
    vec![stmt]
}

fn branches(condition: &Index, holds: Vec<Stmt>, fails: Vec<Stmt>) -> Vec<Stmt> {
    [guarded(std::slice::from_ref(condition), holds), guarded(&[-condition - 1], fails)].concat()
}

/// The condition on which the only statement of a perfect nest chooses between two reads. There is
/// none if other choices stand beside that one, since their cuts would multiply.
fn choice(body: &[Stmt]) -> Option<Index> {
    let value = match body {
        [Stmt::For { body, .. }] => return choice(body),
        [Stmt::Store { value, combine: None, .. }] => value,
        _ => return None,
    };
    let (mut pending, mut seen, mut found) =
        (vec![value], rustc_hash::FxHashSet::default(), Vec::new());
    while let Some(expr) = pending.pop() {
        match expr.kind() {
            ExprKind::Guard(conditions, inside, outside) => {
                let both_read = [inside, outside]
                    .iter()
                    .all(|side| side.reads().iter().any(|(_, at)| !at.is_empty()));
                if both_read && !found.contains(&conditions) {
                    found.push(conditions);
                }
            }
            _ => pending.extend(
                expr.operands().into_iter().filter(|operand| seen.insert(operand.identity())),
            ),
        }
    }
    match found[..] {
        [conditions] if conditions.len() == 1 && !conditions[0].reads_data() => {
            Some(conditions[0].clone())
        }
        _ => None,
    }
}

fn decided(body: &[Stmt], condition: &Index, holds: bool) -> Vec<Stmt> {
    let decide = |expr: &Expr| match expr.kind() {
        ExprKind::Guard(conditions, inside, outside)
            if conditions[..] == *std::slice::from_ref(condition) =>
        {
            Some(if holds { inside } else { outside }.clone())
        }
        _ => None,
    };
    Rewriter::default().and_replacing(&decide).stmts(body)
}
