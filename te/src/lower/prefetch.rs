//! Turns `prefetch` steps into statements.

use super::nest::LoopVars;
use super::{inner_vars, loop_body};
use crate::schedule::Prefetch;
use crate::{Action, Index, Schedule, ScheduleError, Step, Stmt, Tensor, Var};

const CACHE_LINE: i64 = 64;
/// The iterations that loops of unknown length are taken to have.
const ASSUMED_ROUNDS: i64 = 8;
/// More prefetches than this in one iteration would cost more than they save.
const MOST_STREAMS: i64 = 16;

pub(super) fn insert_all(
    schedule: &Schedule,
    loop_vars: &LoopVars,
    phases: &mut [Vec<Stmt>],
) -> Result<(), ScheduleError> {
    for (position, stage) in schedule.stages.iter().enumerate() {
        for Prefetch { axis, source, ahead } in &stage.prefetches {
            let var_of = |(stage, level): (usize, usize)| {
                let stage = &schedule.stages[stage];
                loop_vars.get(&(stage.name().to_owned(), stage.loops[level].name.clone())).cloned()
            };
            let around = schedule.enclosing_loops(position).unwrap_or_default();
            let Some(around) = around.into_iter().map(var_of).collect::<Option<Vec<Var>>>() else {
                continue;
            };
            let from = around.iter().position(|var| var.name() == axis).unwrap_or_default();
            let around = &around[from..];
            let Some(to) = around.iter().skip(1).position(|var| var.name() == ahead) else {
                let (axis, ahead) = (axis.clone(), ahead.clone());
                let reason = format!("no loop `{ahead}` is around `{axis}`");
                let action = Action::Prefetch { axis, source: source.name().to_owned(), ahead };
                let step = Step { stage: stage.name().to_owned(), action }.to_string();
                return Err(ScheduleError::Step { step, reason });
            };
            let slab = phases
                .iter_mut()
                .find_map(|phase| loop_body(phase, &around[to + 1]))
                .and_then(|body| Slab::after(source, body, &around[to + 1]));
            if let Some(body) = phases.iter_mut().find_map(|phase| loop_body(phase, &around[0])) {
                let hints = slab.and_then(|slab| slab.hints(source, &around[..=to]));
                body.splice(0..0, hints.unwrap_or_default());
            }
        }
    }
    Ok(())
}

/// Elements that follow one another in a buffer.
struct Slab {
    start: Index,
    length: i64,
}

impl Slab {
    /// What the next iteration of `ahead` adds to the part of `source` that its `body` touches.
    /// There is none unless the accesses advance by a constant step.
    fn after(source: &Tensor, body: &[Stmt], ahead: &Var) -> Option<Slab> {
        let mut accesses = Stmt::reads(body);
        Stmt::visit_all(body, &mut |stmt| {
            accesses
                .extend(stmt.stores().iter().map(|&(buffer, at, _)| (buffer.clone(), at.to_vec())));
        });
        let inner = inner_vars(body);
        let mut ends = accesses.iter().filter(|(buffer, _)| buffer == source).map(|(_, at)| {
            source.offset(at).bounds(&|var| inner.contains(var)).map(|(_, last)| last + 1)
        });
        let first = ends.next()??;
        let start = ends.try_fold(first, |most, end| Some(most.maximum(end?)))?;
        let length = start.linear_in(ahead)?.0.as_const().filter(|&length| length > 0)?;
        Some(Slab { start, length })
    }

    /// Shares the slab out among all the iterations of `loops`, which are given innermost first.
    /// Spread so thinly, the demand stays below what memory delivers.
    fn hints(&self, source: &Tensor, loops: &[Var]) -> Option<Vec<Stmt>> {
        let counts = loops.iter().map(|var| Some(var.extent()?.maximum(1)));
        let counts: Vec<Index> = counts.collect::<Option<_>>()?;
        let known: Vec<i64> = counts.iter().filter_map(Index::as_const).collect();
        let unknown = if known.len() < counts.len() { ASSUMED_ROUNDS } else { 1 };
        let line = CACHE_LINE / source.dtype().size() as i64;
        let covered = known.into_iter().fold(unknown * line, i64::saturating_mul);
        // Each hint goes through a part of its own: memory delivers more to several streams.
        let streams = ((self.length - 1) / covered + 1).min(MOST_STREAMS);
        let part = (self.length - 1) / streams + 1;
        let (mut position, mut share) = (self.start.clone(), Index::from(part));
        for (var, count) in loops.iter().zip(&counts).rev() {
            share = share.ceil_div(count);
            position = position + &share * Index::from(var);
        }
        let hint = |stream: i64| {
            let mut at = vec![Index::ZERO; source.rank() - 1];
            at.push(&position + stream * part);
            Stmt::Prefetch { buffer: source.clone(), at }
        };
        Some((0..streams).map(hint).collect())
    }
}
