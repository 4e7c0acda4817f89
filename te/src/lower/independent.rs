//! Gives vectors and threads to the loops of a procedure whose iterations are independent.
//!
//! A procedure states only an order that is right. A loop may leave it if each iteration keeps to its
//! own elements of every buffer that the loop writes.

use super::vectorless::has_vector_form;
use crate::index::estimate;
use crate::{BinaryOp, Expr, ExprKind, Index, LoopKind, Reducer, Rewriter, Stmt, Tensor, Var};

/// The scalar operations in a task: enough that starting one costs little beside it.
pub(crate) const TASK_OPERATIONS: i64 = 16 << 10;
/// Fewer iterations are quicker one by one than under a mask.
const SHORTEST_VECTOR_LOOP: i64 = 4;
/// What the passes of a loop with a condition are taken to be.
const TYPICAL_PASSES: i64 = 8;

/// The phases that do the work of a procedure's `body`.
pub(super) fn phases(body: Vec<Stmt>) -> Vec<Vec<Stmt>> {
    let mut phases: Vec<Vec<Stmt>> = Vec::new();
    let mut is_open = false;
    for mut stmt in body {
        add_vectors(&mut stmt);
        let tasks = in_tasks(&stmt).filter(|_| work(&stmt) >= 2 * TASK_OPERATIONS);
        let joins = is_open && tasks.is_none();
        is_open = tasks.is_none();
        match phases.last_mut().filter(|_| joins) {
            Some(phase) => phase.push(stmt),
            None => phases.push(vec![tasks.unwrap_or(stmt)]),
        }
    }
    phases
}

/// The coordinates of every access to each buffer that `body` writes and does not make itself.
fn shared_accesses(body: &[Stmt]) -> Vec<Vec<Vec<Index>>> {
    let (mut accesses, mut written, mut own) = (Stmt::reads(body), Vec::new(), Vec::new());
    Stmt::visit_all(body, &mut |stmt| {
        if let Stmt::Allocate { buffer, .. } = stmt {
            own.push(buffer);
        }
        for (buffer, at, _) in stmt.stores() {
            accesses.push((buffer.clone(), at.to_vec()));
            if !own.contains(&buffer) && !written.contains(&buffer) {
                written.push(buffer);
            }
        }
    });
    let of = |buffer: &Tensor| {
        accesses.iter().filter(|(own, _)| own == buffer).map(|(_, at)| at.clone()).collect()
    };
    written.into_iter().map(of).collect()
}

/// Whether on some axis all these accesses stay within the block that `var` numbers.
fn are_apart(accesses: &[Vec<Index>], var: &Var) -> bool {
    let block = |at: &Index| {
        let (length, within) = at.linear_in(var)?;
        let is_inside = || within.is_nonnegative() && (&length - 1 - &within).is_nonnegative();
        length.as_const().filter(|&length| length > 0 && is_inside())
    };
    (0..accesses[0].len()).any(|axis| {
        block(&accesses[0][axis])
            .is_some_and(|first| accesses[1..].iter().all(|at| block(&at[axis]) == Some(first)))
    })
}

/// Whether they are all of one element, which the loop around their statement moves.
fn move_together(accesses: &[Vec<Index>], var: &Var) -> bool {
    let moves = |at: &Index| at.linear_in(var).is_some_and(|(step, _)| step == Index::ONE);
    accesses.iter().all(|at| *at == accesses[0]) && accesses[0].iter().any(moves)
}

fn add_vectors(stmt: &mut Stmt) {
    match stmt {
        Stmt::For { kind: LoopKind::Vectorized, .. } => {}
        Stmt::For { var, extent, kind: kind @ LoopKind::Serial, body }
            if matches!(body[..], [Stmt::Store { combine: None, .. }]) =>
        {
            let is_long = extent.upper_bound().is_none_or(|most| most >= SHORTEST_VECTOR_LOOP);
            if !is_long || !has_vector_form(body, var) {
                return;
            }
            if let Some(reduction) = as_reduction(&body[0], var) {
                (*kind, body[0]) = (LoopKind::Vectorized, reduction);
            } else if shared_accesses(body)
                .iter()
                .all(|own| are_apart(own, var) || move_together(own, var))
            {
                *kind = LoopKind::Vectorized;
            }
        }
        Stmt::If { then, otherwise, .. } => then.iter_mut().chain(otherwise).for_each(add_vectors),
        _ => stmt.body_mut().into_iter().flatten().for_each(add_vectors),
    }
}

/// `total = total + term` as a store that combines, if the order of the terms makes no difference.
fn as_reduction(store: &Stmt, var: &Var) -> Option<Stmt> {
    let Stmt::Store { buffer, at, value, .. } = store else { return None };
    let ExprKind::Binary(op, total, term) = value.kind() else { return None };
    let reducer = match op {
        BinaryOp::Add if !value.dtype().is_float() => Reducer::Sum,
        BinaryOp::Min => Reducer::Min,
        BinaryOp::Max => Reducer::Max,
        _ => return None,
    };
    let is_total =
        matches!(total.kind(), ExprKind::Read(own, place) if (own, place) == (buffer, at));
    let is_fixed = at.iter().all(|at| !at.mentions(var) && !at.reads_data());
    (is_total && is_fixed && term.reads().iter().all(|(own, _)| own != buffer)).then(|| {
        let (buffer, at, value) = (buffer.clone(), at.clone(), term.clone());
        Stmt::Store { buffer, at, value, combine: Some(reducer) }
    })
}

/// Roughly the scalar operations of a statement.
fn work(stmt: &Stmt) -> i64 {
    let inner = stmt.children().map(work).fold(0, i64::saturating_add);
    match stmt {
        Stmt::For { extent, .. } if extent.reads_data() => inner.saturating_mul(TYPICAL_PASSES),
        Stmt::For { var, .. } => inner.saturating_mul(var.extent().map_or(1, estimate)),
        Stmt::While { .. } => inner.saturating_mul(TYPICAL_PASSES),
        Stmt::Store { .. } => 1 + Expr::operations(&stmt.exprs()) as i64,
        _ => inner,
    }
}

/// The statement with its outer loops as tasks, if the outermost can be.
fn in_tasks(stmt: &Stmt) -> Option<Stmt> {
    let Stmt::For { var, extent, kind, body } = stmt else { return None };
    if extent.varies()
        || var.extent() != Some(extent)
        || !shared_accesses(body).iter().all(|accesses| are_apart(accesses, var))
    {
        return None;
    }
    let parallel = |var: &Var, extent: &Index, body| {
        Some(Stmt::For { var: var.clone(), extent: extent.clone(), kind: LoopKind::Parallel, body })
    };
    let each = body.iter().map(work).fold(1, i64::saturating_add);
    if each >= TASK_OPERATIONS {
        let inner = if let [only] = &body[..] { in_tasks(only) } else { None };
        return parallel(var, extent, inner.map_or_else(|| body.clone(), |inner| vec![inner]));
    }
    let length = ((TASK_OPERATIONS / each) as u64).next_power_of_two() as i64;
    let count = extent.ceil_div(length);
    let (task, within) = (Var::axis("task", &count), Var::axis(var.name(), length));
    let first = Index::from(&task) * length;
    let body = Rewriter::substituting([(var.clone(), &first + &within)]).stmts(body);
    let rest = (extent - first).minimum(length);
    parallel(&task, &count, vec![Stmt::For { var: within, extent: rest, kind: *kind, body }])
}
