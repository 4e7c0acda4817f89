//! Cutting a nest into tasks.

use crate::{Atom, Index, IndexOp, Loop, Schedule, ScheduleError};

/// The scalar operations in a task: enough that starting one costs little beside it.
pub(super) const TASK_OPERATIONS: i64 = 16 << 10;
/// What a dimension that is known only at run time is taken to be.
const TYPICAL_SYMBOL: i64 = 64;
/// Strides and windows can shrink a dimension any number of times, but not usually below this.
const TYPICAL_QUOTIENT: i64 = 8;

/// The value that schedules and cost models assume for an extent. It is 0 only for the number 0.
pub fn estimate(extent: &Index) -> i64 {
    let value = |index: &Index| index.eval_with(&|_| Some(TYPICAL_SYMBOL));
    let at_least_typical = |index: &Index, value: i64| {
        value.max(index.upper_bound().map_or(TYPICAL_QUOTIENT, |most| most.min(TYPICAL_QUOTIENT)))
    };
    let raised = extent.map_leaves(&mut |atom| {
        let Atom::Apply(IndexOp::FloorDiv, _) = atom else { return None };
        let quotient = Index::from(atom.clone());
        Some(at_least_typical(&quotient, value(&quotient)?).into())
    });
    match value(raised.as_ref().unwrap_or(extent)).unwrap_or(i64::MAX) {
        value @ ..=0 => at_least_typical(extent, value).max(0),
        value => value.min(1 << 48),
    }
}

/// Makes tasks of a stage's outermost `loops`, when the innermost of them does about `operations` in
/// each iteration. Returns those loops, with one that had to be split replaced by its inner half.
pub fn parallelize(
    schedule: &mut Schedule,
    mut loops: Vec<Loop>,
    mut operations: i64,
) -> Result<Vec<Loop>, ScheduleError> {
    let mut parallel = loops.clone();
    for (level, axis) in loops.iter_mut().enumerate().rev() {
        let wanted = TASK_OPERATIONS / operations.max(1);
        if wanted <= 1 {
            break;
        }
        parallel.pop();
        let known = axis.extent().as_const();
        if known.is_none_or(|extent| extent >= 2 * wanted)
            && (known.is_some() || level == 0 || estimate(axis.extent()) > wanted)
        {
            let divisor = (wanted..2 * wanted)
                .find(|factor| known.is_some_and(|extent| extent % factor == 0));
            let [tasks, within] = schedule.split(axis, divisor.unwrap_or(wanted))?;
            parallel.push(tasks);
            *axis = within;
            break;
        }
        operations = operations.saturating_mul(estimate(axis.extent()));
    }
    parallel.iter().try_for_each(|axis| schedule.parallel(axis))?;
    Ok(loops)
}
