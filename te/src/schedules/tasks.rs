//! Cutting a nest into tasks.

use super::estimate;
pub(super) use crate::lower::TASK_OPERATIONS;
use crate::{Loop, Schedule, ScheduleError};

/// Makes tasks of a stage's outermost `loops`, when the innermost of them does about `operations` in
/// each iteration. Returns those loops, with one that had to be split replaced by its inner half. A
/// stage that is computed inside another is part of that one's tasks, and is left as it is.
pub fn parallelize(
    schedule: &mut Schedule,
    mut loops: Vec<Loop>,
    mut operations: i64,
) -> Result<Vec<Loop>, ScheduleError> {
    let stage = loops.first().and_then(|axis| schedule.find(axis.stage()).ok());
    if stage.is_some_and(|stage| schedule.stages[stage].attachment.is_some()) {
        return Ok(loops);
    }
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
