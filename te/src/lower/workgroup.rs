//! How many threads the workgroups of each phase have.

use super::nest::LoopVars;
use crate::schedule::Stage;
use crate::{Index, LoopKind, Schedule, ScheduleError, Var};

/// No GPU has larger workgroups.
const MOST_THREADS: i64 = 1024;
/// Every GPU has workgroups of this size. They take turns over a loop that is longer, or not known.
const USUAL_THREADS: i64 = 256;

impl Schedule {
    pub(super) fn workgroup_sizes(&self, loop_vars: &LoopVars) -> Result<Vec<i64>, ScheduleError> {
        let iterations = |stage: &Stage| -> Index {
            let key = |axis: &str| (stage.name().to_owned(), axis.to_owned());
            let loops = stage.loops_of_kind(LoopKind::Threads);
            loops
                .filter_map(|axis| loop_vars.get(&key(&axis.name)))
                .filter_map(Var::extent)
                .product()
        };
        let size = |root: usize| {
            let mut size = 1;
            for (position, stage) in self.stages[..=root].iter().enumerate() {
                let around = self.enclosing_loops(position).unwrap_or_default();
                if around.last().is_none_or(|&(outermost, _)| outermost != root) {
                    continue;
                }
                let mut levels = around[stage.loops.len()..]
                    .iter()
                    .map(|&(own, level)| &self.stages[own].loops[level]);
                if stage.is_shared
                    && let Some(axis) = levels.find(|axis| axis.kind == LoopKind::Threads)
                {
                    // All must reach its barriers, so there are just as many threads as iterations.
                    let count = iterations(&self.stages[root]);
                    let exact = count.as_const().filter(|&count| count <= MOST_THREADS);
                    return exact.map(|count| count.max(1)).ok_or_else(|| ScheduleError::Step {
                        step: format!("bind {} {} threads", self.stages[root].name(), axis.name),
                        reason: format!(
                            "it makes {count} threads share `{}`, which must be a number up to {MOST_THREADS}; split it first",
                            stage.name()
                        ),
                    });
                }
                let most = iterations(stage).upper_bound().unwrap_or(USUAL_THREADS);
                size = size.max(most.min(USUAL_THREADS));
            }
            Ok(size)
        };
        (0..self.stages.len())
            .filter(|&own| self.stages[own].attachment.is_none())
            .map(size)
            .collect()
    }
}
