//! Cutting a nest into tasks.

use crate::{Atom, Index, IndexOp, Schedule, ScheduleError};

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

/// Makes tasks of a stage's outermost `loops`, which are given with their extents, when the
/// innermost of them does about `operations` in each iteration. That loop keeps its name, or is
/// split, in which case its inner half is returned.
pub fn parallelize(
    schedule: &mut Schedule,
    stage: &str,
    loops: &[(String, Index)],
    mut operations: i64,
) -> Result<Option<String>, ScheduleError> {
    let mut innermost = loops.last().map(|(name, _)| name.clone());
    let mut parallel: Vec<String> = loops.iter().map(|(name, _)| name.clone()).collect();
    for (level, (name, extent)) in loops.iter().enumerate().rev() {
        let wanted = TASK_OPERATIONS / operations.max(1);
        if wanted <= 1 {
            break;
        }
        parallel.pop();
        let known = extent.as_const();
        if known.is_none_or(|extent| extent >= 2 * wanted)
            && (known.is_some() || level == 0 || estimate(extent) > wanted)
        {
            let divisor = (wanted..2 * wanted)
                .find(|factor| known.is_some_and(|extent| extent % factor == 0));
            schedule.stage(stage).split(name, divisor.unwrap_or(wanted))?;
            parallel.push(format!("{name}o"));
            if level + 1 == loops.len() {
                innermost = Some(format!("{name}i"));
            }
            break;
        }
        operations = operations.saturating_mul(estimate(extent));
    }
    for name in parallel {
        schedule.stage(stage).parallel(&name)?;
    }
    Ok(innermost)
}
