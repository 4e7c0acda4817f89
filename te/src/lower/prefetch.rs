//! Turns `prefetch` steps into statements.

use super::nest::LoopVars;
use super::{inner_vars, loop_body};
use crate::schedule::Prefetch;
use crate::{Action, Index, Schedule, ScheduleError, Step, Stmt, Tensor, Var};

const CACHE_LINE: i64 = 64;
/// How many iterations of a loop whose length is not known share the fetching of a slab.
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
            if let Stmt::Store { buffer, at, .. } = stmt {
                accesses.push((buffer.clone(), at.clone()));
            }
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

    /// Shares the slab out among the iterations of `loops`, which are given innermost first.
    fn hints(&self, source: &Tensor, loops: &[Var]) -> Option<Vec<Stmt>> {
        let divide = |a: i64, b: i64| (a + b - 1) / b;
        let known = |var: &Var| var.extent().and_then(Index::as_const).filter(|&count| count > 0);
        let line = CACHE_LINE / source.dtype().size() as i64;
        let mut iterations = known(&loops[0])?;
        let mut counters = vec![(Index::from(&loops[0]), iterations)];
        // The slab is spread thinly, to keep the demand below what memory delivers, but an outer
        // loop starts it again rather than have every iteration advance by less than an element.
        for var in &loops[1..] {
            let count = known(var).unwrap_or(ASSUMED_ROUNDS).min(self.length / iterations).max(1);
            counters.push((Index::from(var).modulo(count), count));
            iterations *= count;
        }
        // Each hint goes through a part of its own: memory delivers more to several streams.
        let streams = divide(self.length, iterations * line).min(MOST_STREAMS);
        let part = divide(self.length, streams);
        let (position, _) = counters.iter().rev().fold(
            (self.start.clone(), part),
            |(at, share), (counter, count)| {
                let step = divide(share, *count);
                (at + counter * step, step)
            },
        );
        let hint = |stream: i64| {
            let mut at = vec![Index::ZERO; source.rank() - 1];
            at.push(&position + stream * part);
            Stmt::Prefetch { buffer: source.clone(), at }
        };
        Some((0..streams).map(hint).collect())
    }
}
