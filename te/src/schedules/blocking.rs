//! Long sums of floats, taken in blocks.
//!
//! Each addition rounds to the size of the running total, so 260,000 equal terms in a row drift by
//! 1%. Adding up blocks and then their totals keeps every chain of additions short.

use super::access::{Accesses, extent, is_contraction, proper};
use super::untouched;
use crate::{Action, Compute, Index, Reducer, Schedule, ScheduleError, Step, Target, Var};

/// This many equal `float32` terms in a row drift by less than 1e-4.
pub(super) const LONGEST_CHAIN: i64 = 2048;

pub(super) fn cut_long_sums(schedule: &mut Schedule, target: &Target) -> Result<(), ScheduleError> {
    let mut pending = schedule.stage_names();
    while let Some(name) = pending.pop() {
        let Some(position) = untouched(schedule, &name) else { continue };
        let Some(action) = schedule.stages[position].compute().and_then(|sum| cut(sum, target))
        else {
            continue;
        };
        schedule.apply(Step { stage: name.clone(), action })?;
        let [partial, total] = [position, position + 1].map(|stage| &schedule.stages[stage]);
        pending.push(partial.name().to_owned());
        // A count of blocks that is not known would be cut for ever.
        let is_known = |axis: &Var| extent(axis).upper_bound().is_some();
        if total.compute().is_some_and(|total| total.reduce_axes.iter().all(is_known)) {
            pending.push(name);
        }
    }
    Ok(())
}

/// The step that cuts the outermost reduction loop, if the sum may be too long.
fn cut(sum: &Compute, target: &Target) -> Option<Action> {
    if !matches!(sum.as_reduced(), Some((Reducer::Sum, term)) if term.dtype() == crate::DType::F32)
    {
        return None;
    }
    let axes: Vec<&Var> = proper(&sum.reduce_axes).collect();
    let (&outermost, &innermost) = (axes.first()?, axes.last()?);
    let steps = Accesses::of(sum).strides(innermost);
    let is_contiguous = steps.is_some_and(|steps| {
        steps.iter().all(|step| matches!(step.as_const(), Some(0 | 1)))
            && steps.contains(&Index::ONE)
    });
    // Neighbouring terms go to the lanes of several vectors, each with a total of its own.
    let totals =
        |axis: &Var| if is_contiguous && axis == innermost { 2 * target.lanes() } else { 1 };
    let links = |axis: &Var| match extent(axis).ceil_div(totals(axis)).upper_bound() {
        // Vector code takes these in blocks by itself, which costs a short row nothing.
        None if totals(axis) > 1 => Some(1),
        most => most.map(|most| most.max(1)),
    };
    let chain =
        |axes: &[&Var]| axes.iter().try_fold(1i64, |chain, axis| chain.checked_mul(links(axis)?));
    // The depth of a product is seldom that long, so one that is not known is left whole.
    if chain(&axes).map_or_else(|| is_contraction(sum), |chain| chain <= LONGEST_CHAIN) {
        return None;
    }
    let factor = chain(&axes[1..]).map_or(1, |inner| LONGEST_CHAIN / inner).max(1);
    Some(Action::Rfactor {
        axis: outermost.name().to_owned(),
        factor: factor * totals(outermost),
        // Vectors that run across the results must find the blocks' totals side by side.
        position: (!is_contiguous).then_some(0),
    })
}
