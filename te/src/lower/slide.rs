//! The `store_at` step: a stage's buffer outlives the loop that it is computed in, so that each
//! iteration computes only the leading edge of a sliding window.
//!
//! ```text
//! for y:                            with rows[3]:
//!   with rows[3]:                     for y:
//!     for k in 0..3:          =>        for back in 0..(3 if y is 0, else 1):
//!       rows[k] = f(y + k)                rows[(y + 2 - back) % 3] = f(y + 2 - back)
//!     use(rows[0], ...)                 use(rows[y % 3], ...)
//! ```
//!
//! After each iteration, the buffer holds the last so many elements before the window's end. That
//! needs an end which never moves back, and no gap in the iterations that run.

use super::nest::{self, LoopVars, Region};
use super::path::Path;
use super::{attach, loop_body};
use crate::schedule::{Stage, Storage};
use crate::{Action, Index, LoopKind, ScheduleError, Step, Stmt, Var};

/// A piece is computed whole, even if the window is shorter.
const LONGEST_PIECE: i64 = 1 << 16;

/// Computes `stage` in the loop over `at`, where `facts` hold, and makes its buffers at `storage`.
pub(super) fn insert(
    stage: &Stage,
    storage: &Storage,
    phase: &mut Vec<Stmt>,
    at: &Var,
    facts: &[Index],
    loop_vars: &mut LoopVars,
) -> Result<(), ScheduleError> {
    let (scope, action) = match storage.clone() {
        Storage::Root => (Some(phase), Action::StoreRoot),
        Storage::At(consumer, axis) => {
            let var = loop_vars.get(&(consumer.clone(), axis.clone()));
            let scope = var.and_then(|var| loop_body(phase, var));
            if var == Some(at) {
                scope
                    .into_iter()
                    .for_each(|body| attach::insert(stage, body, facts, &[], loop_vars));
                return Ok(());
            }
            (scope, Action::StoreAt { consumer, axis })
        }
    };
    let Some(scope) = scope else { return Ok(()) };
    let Some(path) = Path::to(at, scope) else { return Ok(()) };
    let body = loop_body(scope, at).expect("there is a path to it");
    let Some(mut region) = attach::needed(stage, body, facts, &[]) else { return Ok(()) };
    let illegal = |reason| {
        let step = Step { stage: stage.name().to_owned(), action }.to_string();
        ScheduleError::Step { step, reason }
    };
    let moving = sliding_axis(&path, stage, &region.origin).map_err(illegal)?;

    let origin = region.origin.clone();
    let leaps = |axis: usize| {
        (&origin[axis] - path.before_start(0, &origin[axis]) - &region.extents[axis])
            .is_nonnegative()
    };
    // Windows that do not overlap have nothing to keep.
    if moving.is_some_and(leaps) {
        attach::insert(stage, body, facts, &[], loop_vars);
        return Ok(());
    }
    let window = moving.map(|axis| SlidingWindow::new(stage, axis, &region, &path, body));
    let producer = match &window {
        Some(window) => window.leading_edge(stage, &mut region, &path, loop_vars),
        None => nest::guarded(&[-path.progress()], nest::build(stage, &region, loop_vars)),
    };
    let position = |axis: usize, at: &Index| match &window {
        Some(window) if window.axis == axis => window.position(at),
        _ => at - &origin[axis],
    };
    *body = [producer, attach::reading(stage, &region.buffers, &position, body)].concat();
    *scope = nest::allocated(&region.buffers, std::mem::take(scope));
    Ok(())
}

/// The axis along which a box at `origin` slides, if it moves at all, or why it does not slide.
fn sliding_axis(path: &Path, stage: &Stage, origin: &[Index]) -> Result<Option<usize>, String> {
    let name = stage.name();
    let moves = |axis: &usize| path.loops.iter().any(|(var, _)| origin[*axis].mentions(var));
    let moving: Vec<usize> = (0..origin.len()).filter(moves).collect();
    for (level, (var, _)) in path.loops.iter().enumerate() {
        let moves_here = |axis: &&usize| {
            path.loops[..=level].iter().any(|(var, _)| origin[**axis].mentions(var))
        };
        if let [first, second, ..] = moving.iter().filter(moves_here).collect::<Vec<_>>()[..] {
            return Err(format!(
                "the part of `{name}` that is read moves along axes {first} and {second} as `{var}` runs"
            ));
        }
        let falls = |margin: &Index| {
            (path.before_start(level, margin) - path.at_start(level, margin)).is_nonnegative()
        };
        if !path.margins.iter().all(falls) {
            return Err(format!("`{var}` may skip iterations, so `{name}` cannot slide along it"));
        }
    }
    let Some(&axis) = moving.first() else { return Ok(None) };
    let start = &origin[axis];
    for (level, (var, _)) in path.loops.iter().enumerate() {
        // To the window, an outer loop's step must be like one of the innermost.
        let carries_on = match level {
            0 => start.never_falls_with(var),
            _ => {
                path.at_start(level, &path.before_start(0, start))
                    == path.before_start(level, start)
            }
        };
        if !carries_on {
            return Err(format!(
                "the part of `{name}` that is read does not slide on from one iteration of `{var}` to the next"
            ));
        }
    }
    Ok(Some(axis))
}

/// A sliding window, as pieces that are computed whole.
struct SlidingWindow {
    axis: usize,
    /// The coordinate after its last.
    end: Index,
    /// The length of a piece: the window's step if that is constant, and otherwise 1.
    piece: i64,
    /// How many pieces cover it.
    pieces: Index,
    /// How many of them an iteration adds, unless it is the first.
    added: Index,
    /// The coordinate that has position 0 in the buffer, and the buffer's extent.
    base: Index,
    extent: Index,
    /// Whether the buffer is a ring.
    wraps: bool,
}

impl SlidingWindow {
    fn new(
        stage: &Stage,
        axis: usize,
        region: &Region,
        path: &Path,
        body: &[Stmt],
    ) -> SlidingWindow {
        let (start, length) = (&region.origin[axis], &region.extents[axis]);
        let step = start - path.before_start(0, start);
        let regular = step.as_const().filter(|step| (1..=LONGEST_PIECE).contains(step));
        let (piece, added) = regular.map_or((1, step), |step| (step, Index::ONE));
        // Vectors cannot wrap round.
        let wraps = !is_read_in_vectors(stage, axis, body);
        let whole = &stage.buffer.shape()[axis];
        let (end, length) = match (regular, length.as_const()) {
            // The buffer is the whole axis, and a window may reach any distance past that.
            (None, None) if !wraps => ((start + length).minimum(whole), length.minimum(whole)),
            _ => (start + length, length.clone()),
        };
        let pieces = length.ceil_div(piece).maximum(1);
        let ring = &pieces * piece;
        let first = path.at_start(path.loops.len(), &end) - &ring;
        let (base, extent) = match regular {
            _ if wraps => (if piece == 1 { Index::ZERO } else { first }, ring),
            Some(step) => {
                let iterations: Index = path.loops.iter().map(|(_, most)| most).product();
                (first, ring + (iterations - 1).maximum(0) * step)
            }
            None => (Index::ZERO, whole.clone()),
        };
        SlidingWindow { axis, end, piece, pieces, added, base, extent, wraps }
    }

    fn position(&self, coordinate: &Index) -> Index {
        let offset = coordinate - &self.base;
        if self.wraps { offset.modulo(&self.extent) } else { offset }
    }

    /// The statements that compute the new pieces. `region` becomes one of those, in new buffers.
    fn leading_edge(
        &self,
        stage: &Stage,
        region: &mut Region,
        path: &Path,
        loop_vars: &mut LoopVars,
    ) -> Vec<Stmt> {
        let back = Var::axis("back", &self.pieces);
        let start = &self.end - (Index::from(&back) + 1) * self.piece;
        region.extents[self.axis] = self.extent.clone();
        region.buffers = attach::buffers(stage, &region.extents);
        region.extents[self.axis] = self.piece.into();
        region.corner[self.axis] = self.position(&start);
        region.origin[self.axis] = start;
        let at_first = &self.pieces - &self.pieces * path.progress();
        let extent = self.added.maximum(at_first).minimum(&self.pieces);
        let body = nest::build(stage, region, loop_vars);
        vec![Stmt::For { var: back, extent, kind: LoopKind::Serial, body }]
    }
}

/// Whether some vectorized loop in `body` reads `stage` along `axis`.
fn is_read_in_vectors(stage: &Stage, axis: usize, body: &[Stmt]) -> bool {
    let mut found = false;
    Stmt::visit_all(body, &mut |stmt| {
        if let Stmt::For { var, kind: LoopKind::Vectorized, body, .. } = stmt {
            found |= attach::reads(stage, body).iter().any(|at| at[axis].mentions(var));
        }
    });
    found
}
