//! Schedules that differ a little from a given one.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tenon_te::{Action, Computation, Schedule, Step};

/// Most changes are illegal, so several are tried.
const ATTEMPTS: usize = 24;
/// How many changes may follow one another, when all that is nearer has been tried.
const MOST_CHANGES: usize = 3;

/// A legal neighbour of `schedule` that `is_new` accepts.
pub(super) fn neighbour(
    computation: &Computation,
    schedule: &Schedule,
    numbers: &mut StdRng,
    is_new: &mut dyn FnMut(&[Step]) -> bool,
) -> Option<Vec<Step>> {
    let mut change = |from: &Schedule| {
        let mutations = [refactor, drop_hint, swap_loops, block_loop, unroll_loop];
        let steps = mutations.choose(numbers)?(from, numbers)?;
        let mut changed = Schedule::new(computation).ok()?;
        steps.into_iter().all(|step| changed.apply(step).is_ok()).then_some(changed)
    };
    (0..ATTEMPTS * MOST_CHANGES).find_map(|attempt| {
        let first = change(schedule)?;
        let last = (0..attempt / ATTEMPTS).try_fold(first, |so_far, _| change(&so_far))?;
        let steps = last.steps();
        (steps != schedule.steps() && is_new(steps) && last.lower().is_ok()).then(|| steps.to_vec())
    })
}

fn random_step(steps: &[Step], numbers: &mut StdRng, suits: fn(&Action) -> bool) -> Option<usize> {
    let positions: Vec<usize> = (0..steps.len()).filter(|&at| suits(&steps[at].action)).collect();
    positions.choose(numbers).copied()
}

/// A stage, its loops, and the position of one of them.
fn random_loop(schedule: &Schedule, numbers: &mut StdRng) -> Option<(String, Vec<String>, usize)> {
    let stage = schedule.stage_names().choose(numbers)?.clone();
    let loops = schedule.loop_names(&stage);
    let position = (!loops.is_empty()).then(|| numbers.random_range(0..loops.len()))?;
    Some((stage, loops, position))
}

/// Changes the factor of a split.
fn refactor(schedule: &Schedule, numbers: &mut StdRng) -> Option<Vec<Step>> {
    let mut steps = schedule.steps().to_vec();
    let position = random_step(&steps, numbers, |action| matches!(action, Action::Split { .. }))?;
    if let Action::Split { factor, .. } = &mut steps[position].action {
        let old = *factor;
        let near = if old < 16 { [old - 1, old + 1] } else { [old / 4, old * 4] };
        *factor = *[old / 2, old * 2, near[0], near[1]].choose(numbers)?;
    }
    Some(steps)
}

/// Removes a step that nothing else depends on.
fn drop_hint(schedule: &Schedule, numbers: &mut StdRng) -> Option<Vec<Step>> {
    use Action::{Parallel, Prefetch, Specialize, Unroll};
    let mut steps = schedule.steps().to_vec();
    let is_hint = |action: &Action| {
        matches!(action, Unroll { .. } | Prefetch { .. } | Specialize { .. } | Parallel { .. })
    };
    steps.remove(random_step(&steps, numbers, is_hint)?);
    Some(steps)
}

/// Exchanges two neighbouring loops. What was computed in the inner one stays innermost.
fn swap_loops(schedule: &Schedule, numbers: &mut StdRng) -> Option<Vec<Step>> {
    let (stage, loops, position) = random_loop(schedule, numbers)?;
    let (outer, inner) = (&loops[position], loops.get(position + 1)?);
    let mut steps = schedule.steps().to_vec();
    for step in &mut steps {
        if let Action::ComputeAt { consumer, axis } = &mut step.action
            && *consumer == stage
            && axis == inner
        {
            axis.clone_from(outer);
        }
    }
    let action = Action::Reorder { axes: vec![inner.clone(), outer.clone()] };
    steps.insert(after_loops_are_made(&steps, &stage), Step { stage, action });
    Some(steps)
}

/// Cuts a loop into blocks, and puts the loop over the blocks outside its outer neighbour.
fn block_loop(schedule: &Schedule, numbers: &mut StdRng) -> Option<Vec<Step>> {
    let (stage, loops, position) = random_loop(schedule, numbers)?;
    let (outer, axis) = (&loops[position.checked_sub(1)?], &loops[position]);
    let order = Action::Reorder { axes: vec![format!("{axis}o"), outer.clone()] };
    Some(with_split(schedule, &stage, axis, 2 << numbers.random_range(0..6), order))
}

/// Writes out a few iterations of a loop.
fn unroll_loop(schedule: &Schedule, numbers: &mut StdRng) -> Option<Vec<Step>> {
    let (stage, loops, position) = random_loop(schedule, numbers)?;
    let unroll = Action::Unroll { axis: format!("{}i", loops[position]) };
    Some(with_split(schedule, &stage, &loops[position], numbers.random_range(2..=4), unroll))
}

fn after_loops_are_made(steps: &[Step], stage: &str) -> usize {
    use Action::{CacheRead, CacheWrite, Fuse, Reorder, Rfactor, Split, Tile};
    let makes_loops = |step: &Step| match step.action {
        Split { .. } | Tile { .. } | Fuse { .. } | Reorder { .. } => step.stage == stage,
        CacheRead { .. } | CacheWrite | Rfactor { .. } => true,
        _ => false,
    };
    steps.iter().rposition(makes_loops).map_or(0, |position| position + 1)
}

/// The steps with a split of `axis` and then `then`. The steps that named the loop name its halves.
fn with_split(
    schedule: &Schedule,
    stage: &str,
    axis: &str,
    factor: i64,
    then: Action,
) -> Vec<Step> {
    let own = |action| Step { stage: stage.to_owned(), action };
    let (earlier, later) = schedule.steps().split_at(after_loops_are_made(schedule.steps(), stage));
    let mut steps = earlier.to_vec();
    steps.extend([own(Action::Split { axis: axis.to_owned(), factor }), own(then)]);
    for mut step in later.iter().cloned() {
        let is_own = step.stage == stage;
        match &mut step.action {
            Action::Parallel { axis: named } if is_own && named == axis => {
                steps.push(own(Action::Parallel { axis: format!("{axis}o") }));
                named.push('i');
            }
            Action::ComputeAt { consumer, axis: named }
            | Action::StoreAt { consumer, axis: named }
                if consumer == stage && named == axis =>
            {
                named.push('i')
            }
            Action::Prefetch { axis: named, .. } if is_own && named == axis => named.push('o'),
            _ => {}
        }
        steps.push(step);
    }
    steps
}
