//! The rules for loops that are bound to a GPU's workgroups and threads.

use super::{Level, Schedule, Stage};
use crate::LoopKind;

impl Stage {
    pub(super) fn share(&mut self) -> Result<(), String> {
        if self.attachment.is_none() {
            return Err(format!("`{}` is computed whole; use `compute_at` first", self.name()));
        }
        self.is_shared = true;
        Ok(())
    }

    pub fn loops_of_kind(&self, kind: LoopKind) -> impl Iterator<Item = &Level> + Clone {
        self.loops.iter().filter(move |axis| axis.kind == kind)
    }

    /// Whether its threads each reduce some of the terms of one element.
    pub fn is_collective(&self) -> bool {
        self.loops_of_kind(LoopKind::Threads).any(|axis| axis.carries)
    }

    /// The verb of a step on it that only a processor takes.
    pub fn processor_step(&self) -> Option<&'static str> {
        let steps = [
            (self.loops_of_kind(LoopKind::Parallel).next().is_some(), "parallel"),
            (self.loops_of_kind(LoopKind::Vectorized).next().is_some(), "vectorize"),
            (!self.prefetches.is_empty(), "prefetch"),
            (self.specialized.is_some(), "specialize"),
            (self.storage.is_some(), "store_at"),
        ];
        steps.into_iter().find_map(|(is_taken, verb)| is_taken.then_some(verb))
    }

    fn check_bindings(&self) -> Result<(), String> {
        let name = self.name();
        let is_workgroups = |axis: &&Level| axis.kind == LoopKind::Workgroups;
        if let Some(axis) = self.loops.iter().filter(is_workgroups).find(|axis| axis.carries) {
            return Err(format!(
                "`{}` is a reduction, so its workgroups would write the same element; `rfactor` it first",
                axis.name
            ));
        }
        if let Some(axis) = self.loops.iter().skip_while(is_workgroups).find(is_workgroups) {
            return Err(format!(
                "`{}` is inside a loop that is not bound to workgroups",
                axis.name
            ));
        }
        if self.attachment.is_some() && self.loops.iter().any(|axis| is_workgroups(&axis)) {
            return Err(format!(
                "`{name}` cannot both have workgroups and be inside another stage"
            ));
        }
        let threads = self.loops_of_kind(LoopKind::Threads);
        let Some(first) = self.loops.iter().position(|axis| axis.kind == LoopKind::Threads) else {
            return Ok(());
        };
        if self.attachment.is_some() && !self.is_shared {
            return Err(format!(
                "each thread computes a `{name}` of its own; `share` it before binding its loops"
            ));
        }
        let run = &self.loops[first..][..threads.count()];
        if let Some(between) = run.iter().find(|axis| axis.kind != LoopKind::Threads) {
            return Err(format!(
                "`{}` stands between loops that are bound to threads",
                between.name
            ));
        }
        let mut from_terms = self.loops.iter().skip_while(|axis| !axis.carries);
        let over_elements = run.iter().find(|axis| !axis.carries);
        match over_elements.or(from_terms.find(|axis| !axis.carries)) {
            Some(axis) if self.is_collective() => Err(format!(
                "threads share the reduction of `{name}`, so `{}` must be outside it and not bound to them",
                axis.name
            )),
            _ => Ok(()),
        }
    }
}

impl Schedule {
    /// Whether it has a step that only a GPU takes.
    #[doc(hidden)]
    pub fn is_for_gpu(&self) -> bool {
        let is_bound = |stage: &Stage| stage.loops.iter().any(|axis| axis.kind.is_bound());
        self.stages.iter().any(|stage| stage.is_shared || is_bound(stage))
    }

    /// The rules that a GPU's stages keep after every step.
    pub(super) fn check_grid(&self) -> Result<(), String> {
        if !self.is_for_gpu() {
            return Ok(());
        }
        for (position, stage) in self.stages.iter().enumerate() {
            let name = stage.name();
            if let Some(verb) = stage.processor_step() {
                return Err(format!(
                    "`{verb}`, on `{name}`, is for a processor, and `bind` and `share` are for a GPU"
                ));
            }
            stage.check_bindings()?;
            let around = &self.enclosing_loops(position)?[stage.loops.len()..];
            if let Some(&(host, level)) = around.first()
                && let [at, inside, ..] = &self.stages[host].loops[level..]
                && at.kind.is_bound()
                && at.kind == inside.kind
            {
                return Err(format!(
                    "`{name}` is computed at `{}`, which is bound together with `{}` inside it",
                    at.name, inside.name
                ));
            }
            // Only there does each thread have just one iteration, and so reach each barrier.
            for &(host, level) in around.iter().filter(|_| stage.is_shared) {
                let (host, axis) = (&self.stages[host], &self.stages[host].loops[level]);
                if axis.kind == LoopKind::Threads && (host.is_shared || axis.carries) {
                    return Err(format!(
                        "`{name}` is shared, and the threads are already dividing the loop `{}` of `{}` among them",
                        axis.name,
                        host.name()
                    ));
                }
            }
        }
        Ok(())
    }
}
