//! Removes the guards that the loops around them already ensure.
//!
//! A stage inside a shortened loop is built without knowing of it, and guards itself. Without that
//! guard, the loop and all its stages can become one block of vector code.

use super::nest::guarded;
use crate::{Atom, Index, IndexOp, Stmt};

pub(super) fn drop_guards(body: Vec<Stmt>) -> Vec<Stmt> {
    given(body, &mut Vec::new())
}

fn given(body: Vec<Stmt>, facts: &mut Vec<Index>) -> Vec<Stmt> {
    let simplify = |mut stmt: Stmt| {
        if let Stmt::Guard { mut conditions, body } = stmt {
            conditions.retain(|condition| !condition.is_nonnegative_given(facts));
            return guarded(&conditions, given(body, facts));
        }
        let outer = facts.len();
        if let Stmt::For { var, extent, .. } = &stmt
            && var.extent() != Some(extent)
        {
            facts.extend(limits(extent).into_iter().map(|limit| limit - 1 - Index::from(var)));
        }
        if let Some(body) = stmt.body_mut() {
            *body = given(std::mem::take(body), facts);
        }
        facts.truncate(outer);
        vec![stmt]
    };
    body.into_iter().flat_map(simplify).collect()
}

/// The values of which `extent` is the least.
pub(super) fn limits(extent: &Index) -> Vec<&Index> {
    match extent.as_atom() {
        Some(Atom::Apply(IndexOp::Min, args)) => [limits(&args.0), limits(&args.1)].concat(),
        _ => vec![extent],
    }
}
