//! Turns a choice that is made from data into a branch around the loops in which it does not change.
//!
//! ```text
//! with exact:                                if ok[t]:
//!   exact[i] = ...                             for i: out[t, i] = quick[t, i]
//!   for i:                            =>     else with exact:
//!     out[t, i] = if ok[t]                     exact[i] = ...
//!       then quick[t, i] else exact[i]         for i: out[t, i] = exact[i]
//! ```
//!
//! Both nests can then be vector code, and a stage that only one of them reads costs the other nothing.

use super::inner_vars;
use super::nest::guarded;
use super::partition::{branches, choice, decided};
use crate::{Index, LoopKind, Stmt, Tensor};

pub(super) fn hoist(body: Vec<Stmt>) -> Vec<Stmt> {
    let hoisted = |mut stmt: Stmt| {
        if let Some(branched) = branched(&stmt) {
            return branched;
        }
        if let Some(body) = stmt.body_mut() {
            *body = hoist(std::mem::take(body));
        }
        match stmt {
            Stmt::Allocate { buffer, body } if has_branch(&body) => sunk(buffer, body),
            other => vec![other],
        }
    };
    body.into_iter().flat_map(hoisted).collect()
}

/// Whether some statement branches on data.
pub(super) fn has_branch(body: &[Stmt]) -> bool {
    let mut found = false;
    Stmt::visit_all(body, &mut |stmt| {
        found |= matches!(stmt, Stmt::Guard { conditions, .. } if conditions.iter().any(Index::reads_data));
    });
    found
}

fn branched(nest: &Stmt) -> Option<Vec<Stmt>> {
    let Stmt::For { kind, .. } = nest else { return None };
    let nest = std::slice::from_ref(nest);
    let condition = choice(nest).filter(|own| own.reads_data() && *kind != LoopKind::Parallel)?;
    // The condition may read only what the nest would have, so every loop must run.
    let mut runs = Vec::new();
    Stmt::visit_all(nest, &mut |stmt| {
        if let Stmt::For { extent, .. } = stmt {
            runs.push(extent - 1);
        }
    });
    let changes = |var| runs.iter().chain([&condition]).any(|index| index.mentions(var));
    if inner_vars(nest).iter().any(changes) {
        return None;
    }
    // The second way is taken to be the rare one, and is not worth copies.
    let mut rare = decided(nest, &condition, false);
    rare.iter_mut().for_each(roll_up);
    Some(guarded(&runs, branches(&condition, decided(nest, &condition, true), rare)))
}

fn roll_up(stmt: &mut Stmt) {
    if let Stmt::For { kind: kind @ LoopKind::Unrolled, .. } = stmt {
        *kind = LoopKind::Serial;
    }
    stmt.body_mut().into_iter().flatten().for_each(roll_up);
}

/// The statements that make and use `buffer`, with it made inside a branch if only that reads it.
fn sunk(buffer: Tensor, mut body: Vec<Stmt>) -> Vec<Stmt> {
    let writes = |stmt: &Stmt, wanted: bool| {
        let mut found = false;
        stmt.visit(&mut |inner| {
            found |= inner.stores().iter().any(|(own, ..)| (**own == buffer) == wanted);
        });
        found
    };
    let count = body.iter().take_while(|stmt| !writes(stmt, false)).count();
    let mut users = body.split_off(count);
    let is_made = !users.iter().any(|stmt| writes(stmt, true));
    match only_reader(&mut users, &buffer).filter(|_| is_made) {
        Some(branch) => {
            body.append(branch);
            *branch = vec![Stmt::Allocate { buffer, body }];
            users
        }
        None => vec![Stmt::Allocate { buffer, body: [body, users].concat() }],
    }
}

/// The body of the branch that holds every read of `buffer`.
fn only_reader<'a>(body: &'a mut [Stmt], buffer: &Tensor) -> Option<&'a mut Vec<Stmt>> {
    let is_among = |reads: Vec<(Tensor, _)>| reads.iter().any(|(source, _)| source == buffer);
    let mut readers =
        body.iter_mut().filter(|stmt| is_among(Stmt::reads(std::slice::from_ref(&**stmt))));
    let (Some(reader), None) = (readers.next(), readers.next()) else { return None };
    if reader.exprs().iter().any(|expr| is_among(expr.reads())) {
        return None;
    }
    let Stmt::Guard { conditions, body } = reader else { return None };
    if conditions.iter().any(Index::reads_data) { Some(body) } else { only_reader(body, buffer) }
}
