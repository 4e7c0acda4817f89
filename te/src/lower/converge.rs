//! Makes every thread of a workgroup reach a loop, so that they can compute a shared stage there.
//!
//! ```text
//! threads for t:                      threads for t:
//!   if t < n:                           if t < n: sum = 0
//!     sum = 0                 =>        for k:
//!     for k:                              (the shared stage goes here)
//!       sum += tile[k]                    if t < n: sum += tile[k]
//! ```

use super::nest::guarded;
use super::path::Path;
use crate::{Index, LoopKind, Stmt, Var};

/// Changes the way from `phase` to the loop over `at`, and gives the thread loops on it.
pub(super) fn on_way_to(at: &Var, phase: &mut Vec<Stmt>) -> Vec<Var> {
    let mut way = Way { at, threads: Vec::new() };
    *phase = way.follow(std::mem::take(phase), &[]);
    way.threads
}

struct Way<'a> {
    at: &'a Var,
    threads: Vec<Var>,
}

impl Way<'_> {
    fn diverges(&self, index: &Index) -> bool {
        index.reads_data() || self.threads.iter().any(|thread| index.mentions(thread))
    }

    /// `body` has work only for the threads in which `conditions` are at least 0.
    fn follow(&mut self, body: Vec<Stmt>, conditions: &[Index]) -> Vec<Stmt> {
        body.into_iter().flat_map(|stmt| self.stmt(stmt, conditions.to_vec())).collect()
    }

    fn stmt(&mut self, mut stmt: Stmt, mut conditions: Vec<Index>) -> Vec<Stmt> {
        if Path::to(self.at, std::slice::from_ref(&stmt)).is_none() {
            return guarded(&conditions, vec![stmt]);
        }
        match &mut stmt {
            Stmt::Guard { conditions: own, body } => {
                conditions.extend(own.extract_if(.., |condition| self.diverges(condition)));
                return guarded(own, self.follow(std::mem::take(body), &conditions));
            }
            Stmt::For { var, extent, kind, body } => {
                self.threads.extend((*kind == LoopKind::Threads).then(|| var.clone()));
                if self.diverges(extent) {
                    conditions.push(&*extent - 1 - &*var);
                    *extent = var.extent().cloned().unwrap_or_default();
                }
                if var == self.at {
                    *body = guarded(&conditions, std::mem::take(body));
                    return vec![stmt];
                }
            }
            _ => {}
        }
        if let Some(body) = stmt.body_mut() {
            *body = self.follow(std::mem::take(body), &conditions);
        }
        vec![stmt]
    }
}
