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
        && let Some(condition) = outer_choice(body)
    {
        let step = condition.linear_in(var).and_then(|(step, _)| step.as_const());
        let outcomes = || [true, false].map(|outcome| decided(body, &condition, outcome));
        let looping =
            |body| split(Stmt::For { var: var.clone(), extent: extent.clone(), kind: *kind, body });
        match (step, kind) {
            (Some(1 | -1), LoopKind::Serial | LoopKind::Vectorized) => {
                let whole = Part {
                    var,
                    kind: *kind,
                    starts: vec![Index::ZERO],
                    ends: vec![extent.clone()],
                };
                return whole.cut(body);
            }
            // Nothing may stand between parallel loops, so the innermost of them chooses.
            (_, LoopKind::Parallel)
                if !matches!(body[..], [Stmt::For { kind: LoopKind::Parallel, .. }]) =>
            {
                let [holds, fails] = outcomes();
                return looping(branches(&condition, holds, fails));
            }
            (Some(0), LoopKind::Serial | LoopKind::Vectorized) => {
                let [holds, fails] = outcomes();
                return branches(&condition, looping(holds), looping(fails));
            }
            _ => {}
        }
    }
    if let Some(body) = stmt.body_mut() {
        *body = split_loops(std::mem::take(body));
    }
    vec![stmt]
}

/// The [`choice`] of a loop's body, unless data or an inner loop decides it.
fn outer_choice(body: &[Stmt]) -> Option<Index> {
    let condition = choice(body).filter(|own| !own.reads_data() && own.is_always_defined())?;
    (!inner_vars(body).iter().any(|inner| condition.mentions(inner))).then_some(condition)
}

/// The iterations of a loop from the greatest of `starts` to the least of `ends`. The bounds are kept
/// apart so that a cut can replace one that it implies: nested, they would double with each cut.
#[derive(Clone)]
struct Part<'a> {
    var: &'a Var,
    kind: LoopKind,
    starts: Vec<Index>,
    ends: Vec<Index>,
}

impl Part<'_> {
    fn cut(self, body: &[Stmt]) -> Vec<Stmt> {
        let change = outer_choice(body).and_then(|condition| {
            let (step, rest) = condition.linear_in(self.var)?;
            match step.as_const()? {
                1 => Some((-rest, condition, false)),
                -1 => Some((rest + 1, condition, true)),
                _ => None,
            }
        });
        let Some((at, condition, holds_first)) = change else { return self.looping(body) };
        let (mut first, mut second) = (self.clone(), self);
        first.ends.retain(|end| !(end - &at).is_nonnegative());
        second.starts.retain(|start| !(&at - start).is_nonnegative());
        first.ends.push(at.clone());
        second.starts.push(at);
        let mut parts = first.cut(&decided(body, &condition, holds_first));
        parts.extend(second.cut(&decided(body, &condition, !holds_first)));
        parts
    }

    fn looping(self, body: &[Stmt]) -> Vec<Stmt> {
        let start = self.starts.into_iter().reduce(|a, b| a.maximum(b)).unwrap_or_default();
        let end = self.ends.into_iter().reduce(|a, b| a.minimum(b)).unwrap_or_default();
        if start == Index::ZERO {
            let (var, body) = (self.var.clone(), body.to_vec());
            return split(Stmt::For { var, extent: end, kind: self.kind, body });
        }
        let var =
            Var::axis(self.var.name(), (self.var.extent().unwrap_or(&end) - &start).maximum(0));
        let body = Rewriter::substituting([(self.var.clone(), &start + &var)]).stmts(body);
        split(Stmt::For { var, extent: end - start, kind: self.kind, body })
    }
}

pub(super) fn branches(condition: &Index, holds: Vec<Stmt>, fails: Vec<Stmt>) -> Vec<Stmt> {
    [guarded(std::slice::from_ref(condition), holds), guarded(&[-condition - 1], fails)].concat()
}

/// The condition on which the only statement of a perfect nest chooses between two reads, or between
/// going on with a scan and starting it. There is none if other choices stand beside that one, since
/// their cuts would multiply.
pub(super) fn choice(body: &[Stmt]) -> Option<Index> {
    let (buffer, value) = match body {
        [Stmt::For { body, .. }] => return choice(body),
        [Stmt::Store { buffer, value, combine: None, .. }] => (buffer, value),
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
                let continues_scan = || inside.reads().iter().any(|(source, _)| source == buffer);
                if (both_read || continues_scan()) && !found.contains(&conditions) {
                    found.push(conditions);
                }
            }
            _ => pending.extend(
                expr.operands().into_iter().filter(|operand| seen.insert(operand.identity())),
            ),
        }
    }
    match found[..] {
        [conditions] if conditions.len() == 1 => Some(conditions[0].clone()),
        _ => None,
    }
}

pub(super) fn decided(body: &[Stmt], condition: &Index, holds: bool) -> Vec<Stmt> {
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
