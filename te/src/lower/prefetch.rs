//! Turns `prefetch` steps into statements.

use super::loop_body;
use super::nest::LoopVars;
use crate::schedule::Prefetch;
use crate::{Action, Index, Schedule, ScheduleError, Step, Stmt, Tensor, Var};

const CACHE_LINE: i64 = 64;
/// When a loop reads the same slab repeatedly, at most this many of its iterations share the
/// fetching of the next, which keeps the demand below what memory delivers.
const MOST_ROUNDS: i64 = 8;
/// More prefetches than this in one iteration would cost more than they save.
const MOST_LINES: i64 = 16;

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
            let (inside, around) = around.split_at(from);
            let Some(to) = around.iter().skip(1).position(|var| var.name() == ahead) else {
                let (axis, ahead) = (axis.clone(), ahead.clone());
                let reason = format!("no loop `{ahead}` is around `{axis}`");
                let action = Action::Prefetch { axis, source: source.name().to_owned(), ahead };
                let step = Step { stage: stage.name().to_owned(), action }.to_string();
                return Err(ScheduleError::Step { step, reason });
            };
            if let Some(body) = phases.iter_mut().find_map(|phase| loop_body(phase, &around[0])) {
                let hints = hints(source, body, inside, &around[..=to], &around[to + 1]);
                body.splice(0..0, hints.unwrap_or_default());
            }
        }
    }
    Ok(())
}

/// There are none unless the reads of `source` advance by constant steps.
fn hints(
    source: &Tensor,
    body: &[Stmt],
    inside: &[Var],
    between: &[Var],
    ahead: &Var,
) -> Option<Vec<Stmt>> {
    let (_, at) = Stmt::reads(body).into_iter().find(|(buffer, _)| buffer == source)?;
    let offset =
        inside.iter().fold(source.offset(&at), |offset, var| offset.with(var, &Index::ZERO));
    let slab = offset.linear_in(ahead)?.0.as_const().filter(|&slab| slab > 0)?;
    let start = between.iter().fold(offset.clone(), |offset, var| offset.with(var, &Index::ZERO));
    let progress = &offset - &start;

    let repeats = |var: &&Var| !offset.mentions(var) && var.extent() != Some(&Index::ONE);
    let repeater = between.iter().find(repeats);
    let most =
        repeater.map_or(1, |var| var.extent().and_then(Index::as_const).unwrap_or(MOST_ROUNDS));
    let rounds = (1..=most.min(MOST_ROUNDS))
        .rev()
        .find(|&n| slab % n == 0 && progress.exact_div(n).is_some())?;
    let round = repeater.map_or(Index::ZERO, |var| Index::from(var).modulo(rounds));
    let progress = progress.exact_div(rounds)?;
    let first = start + slab + round * (slab / rounds) + &progress;

    let line = CACHE_LINE / source.dtype().size() as i64;
    let step = progress.linear_in(&between[0])?.0.as_const()?;
    let hint = |number: i64| {
        let mut at = vec![Index::ZERO; source.rank() - 1];
        at.push(&first + number * line);
        Stmt::Prefetch { buffer: source.clone(), at }
    };
    Some((0..((step + line - 1) / line).min(MOST_LINES)).map(hint).collect())
}
