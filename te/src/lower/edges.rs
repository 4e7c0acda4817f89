//! Cuts the ends off a loop whose vectors would read at clamped coordinates, which no vector can.
//!
//! ```text
//!                                            for i in 0..1: y[i] = x[max(i - 1, 0)]
//! vectorized for i in 0..n:           =>     vectorized for i in 0..n - 1:
//!   y[i] = x[max(i - 1, 0)]                    y[i + 1] = x[i]
//! ```
//!
//! Where the vectorized loop is one tile of a row, the loop over the tiles is cut, and then the
//! tiles at its ends. A guard around the statements of a vectorized loop is dealt with likewise.

use super::clamps::{Choice, Clamps};
use super::implied::limits;
use super::inner_vars;
use super::nest::guarded;
use crate::{Index, LoopKind, Rewriter, Stmt, Var};

pub(super) fn cut_off(body: Vec<Stmt>) -> Vec<Stmt> {
    cut(body, &[LoopKind::Serial, LoopKind::Vectorized])
}

/// Only loops of these `kinds` are cut.
fn cut(body: Vec<Stmt>, kinds: &[LoopKind]) -> Vec<Stmt> {
    let parts = |mut stmt: Stmt| {
        if let Some(parts) = in_three_parts(&stmt, kinds) {
            return parts;
        }
        if let Some(body) = stmt.body_mut() {
            *body = cut(std::mem::take(body), kinds);
        }
        vec![stmt]
    };
    body.into_iter().flat_map(parts).collect()
}

fn in_three_parts(stmt: &Stmt, kinds: &[LoopKind]) -> Option<Vec<Stmt>> {
    let Stmt::For { var, extent, kind, body } = stmt else { return None };
    if !kinds.contains(kind) {
        return None;
    }
    let mut interior =
        Interior { var, inner: inner_vars(body), start: Index::ZERO, end: extent.clone() };
    let (mut clamps, guards) = interior.obstacles(stmt);
    if clamps.is_empty() && guards.is_empty() {
        return None;
    }
    interior.keep_tiles_whole(body, &mut clamps);
    let Interior { start, end, .. } = interior;

    let part = |first: &Index, count: Index, kind, body: Vec<Stmt>| {
        let most =
            if count.varies() { var.extent().unwrap_or(&count).clone() } else { count.maximum(0) };
        let own = Var::axis(var.name(), most);
        let body = Rewriter::substituting([(var.clone(), first + &own)]).stmts(&body);
        Stmt::For { var: own, extent: count, kind, body }
    };
    // Cutting the ends again at every level would multiply the code.
    let border = || cut(body.clone(), &[LoopKind::Vectorized]);
    let middle = cut(clamps.rewriter().stmts(&without(&guards, body.clone())), kinds);
    let after = start.maximum(&end);
    Some(vec![
        part(&Index::ZERO, start.minimum(extent), LoopKind::Serial, border()),
        part(&start, end - &start, *kind, middle),
        part(&after, extent - &after, LoopKind::Serial, border()),
    ])
}

fn without(guards: &[Index], body: Vec<Stmt>) -> Vec<Stmt> {
    let unguarded = |mut stmt: Stmt| {
        if let Some(body) = stmt.body_mut() {
            *body = without(guards, std::mem::take(body));
        }
        let Stmt::Guard { mut conditions, body } = stmt else { return vec![stmt] };
        conditions.retain(|condition| !guards.contains(condition));
        guarded(&conditions, body)
    };
    body.into_iter().flat_map(unguarded).collect()
}

/// The iterations of a loop in which some margins are at least 0, whatever the loops inside do.
struct Interior<'a> {
    var: &'a Var,
    inner: Vec<Var>,
    start: Index,
    end: Index,
}

impl Interior<'_> {
    /// The clamps and the conditions of guards that keep the vectorized loops in `stmt` from being
    /// vector code, as far as cutting this loop removes them.
    fn obstacles(&mut self, stmt: &Stmt) -> (Clamps, Vec<Index>) {
        let (mut clamps, mut guards) = (Clamps::default(), Vec::new());
        stmt.visit(&mut |inner| {
            let Stmt::For { var: lanes, kind: LoopKind::Vectorized, body, .. } = inner else {
                return;
            };
            let accepts = &mut |margin: &Index| {
                (lanes == self.var || self.leads(margin)) && self.narrow(margin)
            };
            clamps.find(body, &mut Choice { moves: &|side| side.mentions(lanes), accepts });
            Stmt::visit_all(body, &mut |stmt| {
                let Stmt::Guard { conditions, .. } = stmt else { return };
                let on_lanes =
                    conditions.iter().filter(|own| own.mentions(lanes) && !own.reads_data());
                guards.extend(on_lanes.filter(|own| accepts(own)).cloned());
            });
        });
        (clamps, guards)
    }

    /// Whether this loop moves `margin` further than those inside it do.
    fn leads(&self, margin: &Index) -> bool {
        let leads = || {
            let (least, most) = margin.bounds(&|var| self.inner.contains(var))?;
            let step = margin.linear_in(self.var)?.0.as_const()?.saturating_abs();
            let iterations = self.var.extent()?.upper_bound().unwrap_or(i64::MAX);
            Some(step.saturating_mul(iterations - 1) > (most - least).upper_bound()?)
        };
        leads() == Some(true)
    }

    /// Keeps only the iterations in which `margin` is at least 0, if those can be stated.
    fn narrow(&mut self, margin: &Index) -> bool {
        let least = margin.bounds(&|var| self.inner.contains(var));
        let Some((step, rest)) = least.and_then(|(least, _)| least.linear_in(self.var)) else {
            return false;
        };
        let (start, end) = match step.as_const() {
            Some(step) if step > 0 => {
                (self.start.maximum((-rest).ceil_div(step)), self.end.clone())
            }
            Some(by) if by < 0 => (self.start.clone(), self.end.minimum(rest.floor_div(-step) + 1)),
            _ => return false,
        };
        if start.has_overflowed() || end.has_overflowed() {
            return false;
        }
        (self.start, self.end) = (start, end);
        true
    }

    /// Leaves out a last tile that is shorter, so that the loops of the others have constant extents.
    fn keep_tiles_whole(&mut self, body: &[Stmt], clamps: &mut Clamps) {
        Stmt::visit_all(body, &mut |stmt| {
            let Stmt::For { var, extent, .. } = stmt else { return };
            let (Some(most), Some(least)) = (var.extent(), extent.as_atom()) else { return };
            if let [a, b] = limits(extent)[..]
                && most.as_const().is_some()
                && (a == most || b == most)
                && !extent.reads_data()
                && self.narrow(&(a + b - most * 2))
            {
                clamps.assume(least, most.clone());
            }
        });
    }
}
