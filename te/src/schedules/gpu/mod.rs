//! Default schedules for a GPU, worked out from how each stage reads memory.

mod elements;
mod parts;
mod products;
mod rows;
mod target;

use super::access::{self, extent, proper};
use super::blocking::LONGEST_CHAIN;
use super::group::Group;
use super::{estimate, is_untouched, put_first, untouched};
use crate::{Binding, Compute, Index, Loop, Schedule, ScheduleError, Var};
pub use target::GpuTarget;

/// The sizes that a search can try in place of those that follow from the shapes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sizes {
    /// The threads of a workgroup, except in a product.
    pub threads: Option<i64>,
    /// The results that each thread of those computes.
    pub results: Option<i64>,
    /// The rows and columns of a product that one thread computes.
    pub registers: Option<[i64; 2]>,
    /// The threads along the rows and along the columns of a product.
    pub square: Option<[i64; 2]>,
    /// How much of a product's depth is staged at a time.
    pub depth: Option<i64>,
    /// Into how many parts a reduction is cut, for as many times the workgroups.
    pub parts: Option<i64>,
}

impl Sizes {
    /// One of the likely combinations. `pick` gives a number below its argument.
    pub fn drawn(pick: &mut dyn FnMut(usize) -> usize) -> Sizes {
        // A size is left as it is about a third of the time.
        let mut of = |all: &[i64]| all.get(pick(all.len() * 3 / 2)).copied();
        let pair = |a: Option<i64>, b: Option<i64>| a.or(b).zip(b.or(a)).map(<[i64; 2]>::from);
        Sizes {
            threads: of(&[32, 64, 128, 256]),
            results: of(&[2, 4]),
            registers: pair(of(&[1, 2, 4, 8]), of(&[1, 2, 4, 8])),
            square: pair(of(&[8, 16]), of(&[8, 16, 32])),
            depth: of(&[8, 16, 32]),
            parts: of(&[1, 2, 4, 8]),
        }
    }
}

/// Inlines what is cheap, then binds the loops of every stage that has no steps yet: products are tiled
/// in shared memory and registers, a long row is reduced by a whole workgroup, and anything else gets a
/// thread for each result.
pub fn automatic(schedule: &mut Schedule, target: &GpuTarget) -> Result<(), ScheduleError> {
    with_sizes(schedule, target, &Sizes::default())
}

/// As [`automatic`], with some sizes given.
pub fn with_sizes(
    schedule: &mut Schedule,
    target: &GpuTarget,
    sizes: &Sizes,
) -> Result<(), ScheduleError> {
    check_steps(schedule)?;
    inline_cheap_stages(schedule)?;
    parts::cut_long_reductions(schedule, sizes)?;
    for name in schedule.stage_names() {
        if let Some(position) = untouched(schedule, &name) {
            products::try_schedule(schedule, position, target, sizes)?;
        }
    }
    for name in schedule.stage_names().iter().rev() {
        let Some(root) = untouched(schedule, name) else { continue };
        let group = Group::around(schedule, root);
        if !rows::try_schedule(schedule, &group, sizes)? {
            elements::schedule(schedule, &group.members[0].compute, sizes)?;
        }
    }
    Ok(())
}

/// Refuses steps that were not written for a GPU, and would leave all the work to one thread.
pub fn check_steps(schedule: &Schedule) -> Result<(), ScheduleError> {
    for (position, stage) in schedule.stages.iter().enumerate() {
        let is_bound = |inner: usize| {
            let around = schedule.enclosing_loops(inner).unwrap_or_default();
            around.last().is_some_and(|&(root, _)| root == position)
                && schedule.stages[inner].loops.iter().any(|axis| axis.kind.is_bound())
        };
        let reason = match stage.processor_step() {
            Some(verb) => format!("has the step `{verb}`, which is for a processor"),
            None if stage.compute().is_none() || stage.attachment.is_some() => continue,
            None if is_untouched(schedule, position) || (0..=position).any(is_bound) => continue,
            None => "has steps, and none binds a loop to workgroups or threads".to_owned(),
        };
        return Err(ScheduleError::NotForGpu { stage: stage.name().to_owned(), reason });
    }
    Ok(())
}

/// With at most this many operations a stage is computed even where it is read many times.
const CHEAP_OPERATIONS: usize = 2;
/// A GPU does about this many in the time that it takes to write an element and read it back.
const STORING_OPERATIONS: usize = 64;
/// No stage is copied more often than this, or copies of copies would multiply.
const MOST_COPIES: usize = 4;

fn inline_cheap_stages(schedule: &mut Schedule) -> Result<(), ScheduleError> {
    for position in (0..schedule.stages.len()).rev() {
        let stage = &schedule.stages[position];
        let Some(compute) = stage.compute().filter(|own| own.as_element().is_some()) else {
            continue;
        };
        if schedule.is_output(position) || !is_untouched(schedule, position) {
            continue;
        }
        let (mut copies, mut is_repeated, mut has_steps) = (0, false, false);
        for (later, reader) in schedule.stages.iter().enumerate().skip(position + 1) {
            let mut reads = reader.reads();
            reads.retain(|(source, _)| *source == stage.buffer);
            for (number, (_, at)) in reads.iter().enumerate() {
                copies += usize::from(reads[..number].iter().all(|(_, earlier)| earlier != at));
                is_repeated |= reader.compute().is_none_or(|own| access::is_repeated(own, at));
                has_steps |= !is_untouched(schedule, later);
            }
        }
        let most_operations = match copies {
            _ if is_repeated || has_steps => CHEAP_OPERATIONS,
            1 => usize::MAX,
            _ => STORING_OPERATIONS,
        };
        if copies <= MOST_COPIES && compute.operations() <= most_operations {
            let name = stage.name().to_owned();
            schedule.stage(&name).inline()?;
        }
    }
    Ok(())
}

/// The product of the extents that schedules assume for `axes`.
fn count<'a>(axes: impl IntoIterator<Item = &'a Var>) -> i64 {
    axes.into_iter().fold(1, |all, axis| all.saturating_mul(estimate(&extent(axis))))
}

/// Whether the threads that take neighbouring values of `axis` would read neighbouring elements.
fn is_contiguous_along(compute: &Compute, axis: &Var) -> bool {
    let steps_by_one = |(source, at): &(crate::Tensor, Vec<Index>)| {
        source.offset(at).linear_in(axis).is_some_and(|(step, _)| step == Index::ONE)
    };
    compute.reads().iter().any(steps_by_one)
}

/// Fewer terms than a subgroup has threads are not worth sharing.
const FEWEST_SHARED_TERMS: i64 = 32;
/// A GPU is far from busy with fewer threads than this.
const FEWEST_THREADS: i64 = 1 << 14;

/// Whether a whole workgroup should reduce each element, if the order of the terms is free.
fn suits_workgroups(compute: &Compute) -> bool {
    match compute.reduce_axes.iter().map(extent).product::<Index>().upper_bound() {
        Some(terms) if terms > LONGEST_CHAIN => true,
        most => {
            most.is_none_or(|terms| terms >= FEWEST_SHARED_TERMS) && prefers_workgroups(compute)
        }
    }
}

/// Whether its terms lie side by side, or it has too few results to give each a thread.
fn prefers_workgroups(compute: &Compute) -> bool {
    let innermost = proper(&compute.reduce_axes).next_back();
    let across = proper(&compute.axes).next_back();
    let favours_terms = innermost.is_some_and(|axis| {
        is_contiguous_along(compute, axis)
            && compute.reads().iter().all(|(_, at)| !at.iter().any(|at| slides(compute, at)))
    });
    let is_alone = across.is_none_or(|_| count(&compute.axes) < FEWEST_SHARED_TERMS);
    favours_terms || is_alone
}

/// Whether neighbouring results read mostly the same terms at this coordinate.
fn slides(compute: &Compute, coordinate: &Index) -> bool {
    let mut steps = compute.axes.iter().filter_map(|axis| coordinate.linear_in(axis)?.0.as_const());
    access::is_window(compute, coordinate) && steps.any(|step| (1..8).contains(&step))
}

/// One loop in place of `loops`, which are next to each other.
pub fn fuse_all(schedule: &mut Schedule, loops: &[Loop]) -> Result<Option<Loop>, ScheduleError> {
    let Some((first, rest)) = loops.split_first() else { return Ok(None) };
    rest.iter().try_fold(first.clone(), |outer, inner| schedule.fuse(&outer, inner)).map(Some)
}

/// Has the threads of a workgroup compute `stage` together in each iteration of `at`. Neighbouring
/// threads take neighbouring values of its axis number `fastest`.
pub fn stage_tile(
    schedule: &mut Schedule,
    stage: &str,
    at: &Loop,
    fastest: usize,
) -> Result<Loop, ScheduleError> {
    schedule.share_at(stage, at)?;
    let mut axes = schedule.loops_of(stage)?.axes;
    let last = axes.remove(fastest);
    axes.push(last.clone());
    if fastest + 1 < axes.len() {
        schedule.reorder(&axes)?;
    }
    axes.iter().try_for_each(|axis| schedule.bind(axis, Binding::Threads))?;
    Ok(last)
}

/// Enough for a multiprocessor to hide the wait for memory, and few enough to spread small work.
const USUAL_THREADS: i64 = 128;

/// Gives each point of `loops` a thread, and returns the loop that is run once for each.
fn thread_each(
    schedule: &mut Schedule,
    loops: &[Loop],
    sizes: &Sizes,
) -> Result<Option<Loop>, ScheduleError> {
    put_first(schedule, loops)?;
    let Some(all) = fuse_all(schedule, loops)? else { return Ok(None) };
    let [mut workgroups, threads] = schedule.split(&all, sizes.threads.unwrap_or(USUAL_THREADS))?;
    let mut innermost = threads.clone();
    if let Some(results) = sizes.results {
        [workgroups, innermost] = schedule.split(&workgroups, results)?;
        schedule.reorder([&threads, &innermost])?;
        schedule.unroll(&innermost)?;
    }
    schedule.bind(&workgroups, Binding::Workgroups)?;
    schedule.bind(&threads, Binding::Threads)?;
    Ok(Some(innermost))
}
