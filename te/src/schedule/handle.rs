//! Handles to loops, and the steps that take and return them.

use super::{Action, Binding, Schedule, ScheduleError, Step};
use crate::{Index, Var};

/// A loop of one stage of a [`Schedule`]. Once it is split or fused, a step on it is an error.
#[derive(Clone, Debug)]
pub struct Loop {
    stage: String,
    name: String,
    extent: Index,
}

impl Loop {
    /// The loop of `stage` that `var` counts.
    pub(crate) fn over(stage: &str, var: &Var) -> Loop {
        let extent = var.extent().cloned().unwrap_or_default();
        Loop { stage: stage.to_owned(), name: var.name().to_owned(), extent }
    }

    /// The name of its stage.
    pub fn stage(&self) -> &str {
        &self.stage
    }

    /// Its name in the text of a step.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The most iterations that it has, when the whole of its stage is computed.
    pub fn extent(&self) -> &Index {
        &self.extent
    }
}

impl PartialEq for Loop {
    fn eq(&self, other: &Loop) -> bool {
        self.stage == other.stage && self.name == other.name
    }
}

/// The loops that a stage has before any step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageLoops {
    /// The stage's name.
    pub stage: String,
    /// One for each axis of its result.
    pub axes: Vec<Loop>,
    /// One for each axis of its reduction.
    pub terms: Vec<Loop>,
}

/// The steps on loops. The methods of [`StageSchedule`](super::StageSchedule) describe them.
impl Schedule {
    /// The loops that a stage starts with. It is an error if there is no such stage.
    pub fn loops_of(&self, stage: &str) -> Result<StageLoops, ScheduleError> {
        let compute = self.stages[self.find(stage).map_err(ScheduleError::NoStage)?].compute();
        let over = |vars: &[Var]| vars.iter().map(|var| Loop::over(stage, var)).collect();
        let (axes, terms) = compute
            .map(|compute| (over(&compute.axes), over(&compute.reduce_axes)))
            .unwrap_or_default();
        Ok(StageLoops { stage: stage.to_owned(), axes, terms })
    }

    /// The loops that a stage has now, outermost first.
    pub(crate) fn nest(&self, stage: &str) -> Result<Vec<Loop>, ScheduleError> {
        let levels = &self.stages[self.find(stage).map_err(ScheduleError::NoStage)?].loops;
        let handles = levels.iter().map(|level| Loop {
            stage: stage.to_owned(),
            name: level.name.clone(),
            extent: level.extent.clone(),
        });
        Ok(handles.collect())
    }

    /// Splits a loop, and returns the outer half and the inner, whose extent is `factor`.
    pub fn split(&mut self, whole: &Loop, factor: i64) -> Result<[Loop; 2], ScheduleError> {
        self.replace(whole, Action::Split { axis: whole.name.clone(), factor })
    }

    /// Splits two loops into tiles. Returns the two loops over the tiles, then the two inside one.
    pub fn tile(
        &mut self,
        axes: [&Loop; 2],
        factors: [i64; 2],
    ) -> Result<[Loop; 4], ScheduleError> {
        let action = Action::Tile { axes: axes.map(|own| own.name.clone()), factors };
        require_one_stage(&axes, &action)?;
        let before = self.nest(&axes[0].stage)?;
        self.apply_to(axes[0], action)?;
        let mut made = self.nest(&axes[0].stage)?;
        made.retain(|own| !before.contains(own));
        Ok(std::array::from_fn(|position| made[position].clone()))
    }

    /// Fuses a loop with the one directly inside it, and returns the loop that replaces them.
    pub fn fuse(&mut self, outer: &Loop, inner: &Loop) -> Result<Loop, ScheduleError> {
        let action = Action::Fuse { outer: outer.name.clone(), inner: inner.name.clone() };
        require_one_stage(&[outer, inner], &action)?;
        self.replace(outer, action).map(|[whole]| whole)
    }

    /// Puts loops of one stage in this order, in the places that they had between them.
    pub fn reorder<'a>(
        &mut self,
        order: impl IntoIterator<Item = &'a Loop>,
    ) -> Result<(), ScheduleError> {
        let order: Vec<&Loop> = order.into_iter().collect();
        let Some(first) = order.first() else { return Ok(()) };
        let action = Action::Reorder { axes: order.iter().map(|own| own.name.clone()).collect() };
        require_one_stage(&order, &action)?;
        self.apply_to(first, action)
    }

    /// Replaces a loop by copies of its body.
    pub fn unroll(&mut self, axis: &Loop) -> Result<(), ScheduleError> {
        self.apply_to(axis, Action::Unroll { axis: axis.name.clone() })
    }

    /// Runs a loop's iterations in the lanes of vectors.
    pub fn vectorize(&mut self, axis: &Loop) -> Result<(), ScheduleError> {
        self.apply_to(axis, Action::Vectorize { axis: axis.name.clone() })
    }

    /// Shares a loop's iterations among threads.
    pub fn parallel(&mut self, axis: &Loop) -> Result<(), ScheduleError> {
        self.apply_to(axis, Action::Parallel { axis: axis.name.clone() })
    }

    /// Runs a loop's iterations side by side on a GPU.
    pub fn bind(&mut self, axis: &Loop, to: Binding) -> Result<(), ScheduleError> {
        self.apply_to(axis, Action::Bind { axis: axis.name.clone(), to })
    }

    /// As [`compute_at`](Self::compute_at), by all the threads of a workgroup and for all of them.
    pub fn share_at(&mut self, stage: &str, at: &Loop) -> Result<(), ScheduleError> {
        self.compute_at(stage, at)?;
        self.apply(Step { stage: stage.to_owned(), action: Action::Share })
    }

    /// Drops guards and clamps in the iterations of a loop where they do nothing.
    pub fn specialize(&mut self, axis: &Loop) -> Result<(), ScheduleError> {
        self.apply_to(axis, Action::Specialize { axis: axis.name.clone() })
    }

    /// In each iteration of a consumer's loop, computes the part of `stage` that it reads.
    pub fn compute_at(&mut self, stage: &str, at: &Loop) -> Result<(), ScheduleError> {
        let action = Action::ComputeAt { consumer: at.stage.clone(), axis: at.name.clone() };
        self.apply(Step { stage: stage.to_owned(), action })
    }

    /// Keeps `stage` for a whole iteration of `at`, so that the loops inside compute only what is new.
    pub fn store_at(&mut self, stage: &str, at: &Loop) -> Result<(), ScheduleError> {
        let action = Action::StoreAt { consumer: at.stage.clone(), axis: at.name.clone() };
        self.apply(Step { stage: stage.to_owned(), action })
    }

    /// Fetches during `axis` the slab of `source` that the next iteration of `ahead` needs.
    pub fn prefetch(
        &mut self,
        axis: &Loop,
        source: &str,
        ahead: &Loop,
    ) -> Result<(), ScheduleError> {
        let (source, ahead) = (source.to_owned(), ahead.name.clone());
        self.apply_to(axis, Action::Prefetch { axis: axis.name.clone(), source, ahead })
    }

    fn apply_to(&mut self, axis: &Loop, action: Action) -> Result<(), ScheduleError> {
        self.apply(Step { stage: axis.stage.clone(), action })
    }

    /// Applies a step that puts `N` loops where `old` was, and returns those.
    fn replace<const N: usize>(
        &mut self,
        old: &Loop,
        action: Action,
    ) -> Result<[Loop; N], ScheduleError> {
        let level = self.nest(&old.stage)?.iter().position(|own| own == old);
        self.apply_to(old, action)?;
        let (level, nest) = (level.expect("the step found its loop"), self.nest(&old.stage)?);
        Ok(std::array::from_fn(|offset| nest[level + offset].clone()))
    }
}

/// Stages share the names of their loops, so a step would take another stage's for its own.
fn require_one_stage(loops: &[&Loop], action: &Action) -> Result<(), ScheduleError> {
    let stage = &loops[0].stage;
    let Some(other) = loops.iter().find(|own| own.stage != *stage) else { return Ok(()) };
    Err(ScheduleError::Step {
        step: Step { stage: stage.clone(), action: action.clone() }.to_string(),
        reason: format!("`{}` is a loop of `{}`", other.name, other.stage),
    })
}

#[cfg(test)]
mod tests {
    use crate::{Computation, DType, Schedule, compute, placeholder};

    fn two_stages() -> Schedule {
        let x = placeholder("x", &[6.into(), 20.into()], DType::F32);
        let y = compute("y", x.shape(), DType::F32, |i| x.at(i) * 2.0);
        let z = compute("z", x.shape(), DType::F32, |i| y.at(i) + 1.0);
        Schedule::new(&Computation::new(&[x], &[z])).unwrap()
    }

    #[test]
    fn steps_return_the_loops_that_they_make() {
        let mut schedule = two_stages();
        let z = schedule.loops_of("z").unwrap();
        let [outer, inner] = schedule.split(&z.axes[1], 8).unwrap();
        let tasks = schedule.fuse(&z.axes[0], &outer).unwrap();
        schedule.compute_at("y", &tasks).unwrap();
        assert_eq!(
            [&outer, &inner, &tasks].map(|own| own.extent().as_const()),
            [3, 8, 18].map(Some)
        );
        assert_eq!(schedule.to_string(), "split z i1 8\nfuse z i0 i1o\ncompute_at y z i0_i1o\n");
    }

    #[test]
    fn a_missing_stage_a_spent_loop_and_a_foreign_loop_are_errors() {
        let mut schedule = two_stages();
        let missing = schedule.loops_of("w").unwrap_err();
        assert_eq!(missing.to_string(), "there is no stage `w`; there are y, z");
        let [y, z] = ["y", "z"].map(|stage| schedule.loops_of(stage).unwrap());
        let foreign = schedule.reorder([&z.axes[1], &y.axes[0]]).unwrap_err();
        assert!(foreign.to_string().ends_with("`i0` is a loop of `y`"), "{foreign}");
        assert!(schedule.fuse(&z.axes[0], &y.axes[1]).is_err());
        schedule.split(&z.axes[0], 2).unwrap();
        let spent = schedule.split(&z.axes[0], 2).unwrap_err();
        assert!(spent.to_string().contains("has no loop `i0`"), "{spent}");
        assert_eq!(schedule.to_string(), "split z i0 2\n");
    }
}
