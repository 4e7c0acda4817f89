//! Cutting a nest into tasks.

use crate::{Index, Schedule, ScheduleError};

/// The scalar operations in a task: enough that starting one costs little beside it.
pub(super) const TASK_OPERATIONS: i64 = 16 << 10;
/// What a dimension that is known only at run time is taken to be.
const TYPICAL_SYMBOL: i64 = 64;

/// The value that schedules and cost models assume for an extent.
pub fn estimate(extent: &Index) -> i64 {
    extent.eval_with(&|_| Some(TYPICAL_SYMBOL)).unwrap_or(i64::MAX).clamp(0, 1 << 48)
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
