//! Gives unrolled and short vectorized loops constant extents.
//!
//! A split that does not divide leaves an extent such as `min(6, n - 6 * i)`. The nest around such
//! a loop is copied once for each value that the extent can take, so every copy is a tile of fixed
//! size that fits in registers.

use crate::index::gcd;
use crate::{Atom, Index, IndexOp, LoopKind, Rewriter, ScheduleError, Stmt, Var};

/// The most copies of a statement that unrolling may make.
const MAX_UNROLL: i64 = 1024;
/// Past this many versions of a nest, its remaining tails are left as loops. An empty tail's version does not count.
const MAX_VERSIONS: usize = 64;
/// A vectorized loop longer than this is a loop of vectors with a masked tail, whatever its extent.
const MAX_TILE_WIDTH: i64 = 128;
/// A larger buffer stays in memory, so the nests that share it can be specialized one by one.
const MAX_TILE_ELEMENTS: i64 = 1024;

/// How many copies of its body serve a loop: neither its extent nor its variable's can be more.
pub fn copies_to_unroll(var: &Var, extent: &Index) -> Option<i64> {
    [Some(extent), var.extent()].into_iter().flatten().flat_map(Index::upper_bound).min()
}

/// The body once for each value of `var` below `extent`.
pub fn unroll(var: &Var, extent: i64, body: &[Stmt]) -> Vec<Stmt> {
    (0..extent)
        .flat_map(|value| Rewriter::substituting([(var.clone(), value.into())]).stmts(body))
        .collect()
}

pub(super) fn specialize(phase: Vec<Stmt>) -> Result<Vec<Stmt>, ScheduleError> {
    phase.iter().try_for_each(|stmt| check_unrolling(stmt, 1))?;
    Ok(Specializer { scope: Vec::new(), settled: Vec::new(), versions: 1 }.stmts(phase))
}

pub(super) fn check_unrolling(stmt: &Stmt, mut copies: i64) -> Result<(), ScheduleError> {
    if let Stmt::For { var, extent, kind: LoopKind::Unrolled, .. } = stmt {
        let illegal = |reason| {
            // Stages that are computed inside a loop come before the store of its own stage.
            let mut stage = "";
            stmt.visit(&mut |inner| {
                if let Some((buffer, ..)) = inner.stores().first() {
                    stage = buffer.name().trim_end_matches(super::state::SUFFIX);
                }
            });
            ScheduleError::Step { step: format!("unroll {stage} {var}"), reason }
        };
        let most = copies_to_unroll(var, extent).ok_or_else(|| {
            illegal(format!("its extent {extent} is known only at run time; split it first"))
        })?;
        copies = copies.saturating_mul(most.max(1));
        if copies > MAX_UNROLL {
            return Err(illegal(format!(
                "it makes {copies} copies, and the limit is {MAX_UNROLL}"
            )));
        }
    }
    stmt.children().try_for_each(|child| check_unrolling(child, copies))
}

/// A loop's variable extent.
struct Tail {
    extent: Index,
    /// A number that it never exceeds.
    most: i64,
    is_unrolled: bool,
}

struct Specializer {
    scope: Vec<Var>,
    /// The extents of vectorized loops that are to stay variable.
    settled: Vec<Index>,
    versions: usize,
}

impl Specializer {
    fn stmts(&mut self, body: Vec<Stmt>) -> Vec<Stmt> {
        body.into_iter().flat_map(|stmt| self.stmt(stmt)).collect()
    }

    fn stmt(&mut self, mut stmt: Stmt) -> Vec<Stmt> {
        if let Stmt::For { var, extent, kind, body } = &stmt {
            match extent.as_const() {
                Some(..=0) => return Vec::new(),
                Some(1) if *kind != LoopKind::Vectorized => {
                    return self.stmts(unroll(var, 1, body));
                }
                _ => {}
            }
        }
        if let Some(tail) = self.tail_to_fix(&stmt) {
            return self.versions_of(stmt, tail);
        }
        let depth = self.scope.len();
        if let Stmt::For { var, extent, kind, .. } = &mut stmt {
            self.scope.push(var.clone());
            if *kind == LoopKind::Unrolled && extent.as_const().is_none() {
                *kind = LoopKind::Serial;
            }
        }
        let endless = matches!(stmt, Stmt::While { .. });
        let idle = stmt.body_mut().is_some_and(|body| {
            *body = self.stmts(std::mem::take(body));
            body.is_empty() && !endless
        });
        self.scope.truncate(depth);
        if idle { Vec::new() } else { vec![stmt] }
    }

    /// A variable extent inside `stmt` that is known before it.
    fn tail_to_fix(&self, stmt: &Stmt) -> Option<Tail> {
        let is_tile = match stmt {
            Stmt::For { kind, .. } => *kind != LoopKind::Parallel,
            Stmt::Allocate { buffer, body } => {
                buffer.size().as_const().is_some_and(|n| n <= MAX_TILE_ELEMENTS)
                    && !super::branch::has_branch(body)
            }
            _ => false,
        };
        if !is_tile {
            return None;
        }
        let mut found = None;
        visit_outside_branches(stmt, &mut |inner| {
            let Stmt::For { var, extent, kind, .. } = inner else { return };
            let is_unrolled = *kind == LoopKind::Unrolled;
            let is_in_tile = is_unrolled || *kind == LoopKind::Vectorized;
            if found.is_some() || !is_in_tile || extent.as_const().is_some() {
                return;
            }
            let Some(most) = most_passes(var, extent) else { return };
            let wanted = if is_unrolled {
                self.versions * values(extent, most).len() <= MAX_VERSIONS
            } else {
                most <= MAX_TILE_WIDTH
                    && !self.settled.contains(extent)
                    && self.versions * 2 <= MAX_VERSIONS
            };
            if wanted
                && extent
                    .vars()
                    .iter()
                    .all(|var| var.extent().is_none() || self.scope.contains(var))
            {
                found = Some(Tail { extent: extent.clone(), most, is_unrolled });
            }
        });
        found
    }

    fn versions_of(&mut self, stmt: Stmt, tail: Tail) -> Vec<Stmt> {
        let extent = &tail.extent;
        let exactly = |value: i64| (vec![extent - value, -extent + value], Index::from(value));
        let values = values(extent, tail.most);
        let mut cases: Vec<_> = if tail.is_unrolled || values.len() <= 2 {
            values.into_iter().map(exactly).collect()
        } else {
            // Masks serve all the shorter extents at once. They need to know of one active lane.
            let shorter = (vec![extent - 1, -extent + (values[0] - 1)], extent.maximum(1));
            vec![exactly(values[0]), shorter]
        };
        let outer = (self.versions, self.settled.len());
        self.versions *= cases.len().max(1);
        self.settled.push(extent.maximum(1));
        if !(extent - 1).is_nonnegative() {
            cases.push((vec![-extent], Index::ZERO));
        }
        let mut versions = Vec::new();
        for (mut conditions, value) in cases {
            let mut version = stmt.clone();
            set_extent(&mut version, extent, &value);
            conditions.retain(|condition| !condition.is_nonnegative());
            match self.stmt(version) {
                body if body.is_empty() || conditions.is_empty() => versions.extend(body),
                body => versions.push(Stmt::Guard { conditions, body }),
            }
        }
        self.versions = outer.0;
        self.settled.truncate(outer.1);
        versions
    }
}

/// The branches of a procedure stay as they were written.
fn visit_outside_branches(stmt: &Stmt, visit: &mut dyn FnMut(&Stmt)) {
    if !matches!(stmt, Stmt::If { .. }) {
        visit(stmt);
        stmt.children().for_each(|child| visit_outside_branches(child, visit));
    }
}

fn set_extent(stmt: &mut Stmt, old: &Index, new: &Index) {
    if let Stmt::For { extent, .. } = stmt
        && extent == old
    {
        *extent = new.clone();
    }
    stmt.body_mut().into_iter().flatten().for_each(|child| set_extent(child, old, new));
}

/// A bound on a loop's extent. That of a formula such as `n - max(0, n - 2)` is far too high, and its
/// variable may have a better one.
fn most_passes(var: &Var, extent: &Index) -> Option<i64> {
    let most = extent.upper_bound()?;
    let own = var.extent().and_then(Index::upper_bound);
    Some(own.filter(|&own| own < most && (-extent + own).is_nonnegative()).unwrap_or(most))
}

/// The positive values that an extent may take, from `most` down.
fn values(extent: &Index, most: i64) -> Vec<i64> {
    fn may_equal(index: &Index, value: i64) -> bool {
        if let Some(Atom::Apply(IndexOp::Min, args)) = index.as_atom() {
            return may_equal(&args.0, value) || may_equal(&args.1, value);
        }
        match index.terms().iter().fold(0, |step, term| gcd(step, term.coefficient)) {
            0 => index.constant_term() == value,
            step => index.constant_term().rem_euclid(step) == value.rem_euclid(step),
        }
    }
    (1..=most).rev().filter(|&value| may_equal(extent, value)).collect()
}
