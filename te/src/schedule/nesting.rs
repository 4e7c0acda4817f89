//! The steps that put one stage inside another, and the rules that nested stages keep.

use super::{Schedule, Stage, Storage};
use crate::{Compute, Expr, LoopKind};

impl Stage {
    pub(super) fn store(&mut self, storage: Storage) -> Result<(), String> {
        if self.attachment.is_none() {
            return Err(format!("`{}` is computed whole; use `compute_at` first", self.name()));
        }
        self.storage = Some(storage);
        Ok(())
    }
}

impl Schedule {
    pub(super) fn attach(
        &mut self,
        position: usize,
        consumer: &str,
        axis: &str,
    ) -> Result<(), String> {
        let name = self.stages[position].name();
        if self.is_output(position) {
            return Err(format!("`{name}` is an output; use `cache_write` first"));
        }
        if self.find(consumer)? <= position {
            return Err(format!("`{consumer}` does not read `{name}`"));
        }
        self.stages[position].attachment = Some((consumer.to_owned(), axis.to_owned()));
        Ok(())
    }

    /// The loops around the innermost statement of a stage, innermost first, as stage and loop numbers.
    pub(crate) fn enclosing_loops(&self, position: usize) -> Result<Vec<(usize, usize)>, String> {
        let mut loops = Vec::new();
        let (mut stage, mut depth) = (position, self.stages[position].loops.len());
        loop {
            loops.extend((0..depth).rev().map(|level| (stage, level)));
            let Some((consumer, axis)) = &self.stages[stage].attachment else { return Ok(loops) };
            let inner = self.stages[stage].name();
            let lost = |_| {
                format!(
                    "`{inner}` is computed at the loop `{axis}` of `{consumer}`, which must exist"
                )
            };
            stage = self.find(consumer).map_err(lost)?;
            depth = self.stages[stage].find_loop(axis).map_err(lost)? + 1;
        }
    }

    /// The rules that the stages keep after every step.
    pub(super) fn check_nesting(&self) -> Result<(), String> {
        for (position, stage) in self.stages.iter().enumerate() {
            stage.check_loops()?;
            let around = self.enclosing_loops(position)?;
            if let Some(&(consumer, level)) = around.get(stage.loops.len()) {
                self.check_attachment(position, consumer, level)?;
            }
            if let Some(storage) = &stage.storage {
                self.check_storage(stage.name(), storage, &around[stage.loops.len()..])?;
            }
        }
        Ok(())
    }

    /// `around` are the loops that the stage `name` is computed in, innermost first.
    fn check_storage(
        &self,
        name: &str,
        storage: &Storage,
        around: &[(usize, usize)],
    ) -> Result<(), String> {
        let level = |&(stage, level): &(usize, usize)| &self.stages[stage].loops[level];
        let inside = match storage {
            Storage::Root => around.len(),
            Storage::At(consumer, axis) => around
                .iter()
                .position(|own| self.stages[own.0].name() == consumer && level(own).name == *axis)
                .ok_or_else(|| {
                    format!("`{name}` is stored at the loop `{axis}` of `{consumer}`, which must be around it")
                })?,
        };
        match around[..inside].iter().map(level).find(|axis| axis.kind == LoopKind::Parallel) {
            Some(axis) => Err(format!(
                "`{name}` would be stored outside the parallel loop `{}`, whose threads would share it",
                axis.name
            )),
            None => Ok(()),
        }
    }

    fn check_attachment(
        &self,
        position: usize,
        consumer: usize,
        level: usize,
    ) -> Result<(), String> {
        let (stage, loops) = (&self.stages[position], &self.stages[consumer].loops);
        let (name, axis) = (stage.name(), &loops[level].name);
        if loops[..=level].iter().any(|axis| axis.kind == LoopKind::Vectorized) {
            return Err(format!("`{name}` would be computed inside a vectorized loop"));
        }
        if loops[level + 1..].iter().any(|axis| axis.kind == LoopKind::Parallel) {
            return Err(format!(
                "`{name}` is computed at `{axis}`, which has a parallel loop inside"
            ));
        }
        let scan = self.stages[consumer].compute().and_then(Compute::as_scan);
        let mut at_start = scan.iter().flat_map(|scan| &scan.initial).flat_map(Expr::reads);
        if loops[..=level].iter().any(|axis| axis.carries)
            && at_start.any(|(source, _)| stage.buffers().any(|buffer| *buffer == source))
        {
            let scan = self.stages[consumer].name();
            return Err(format!("`{scan}` starts from `{name}`, outside the loop `{axis}`"));
        }
        for (later, reader) in self.stages.iter().enumerate().skip(position + 1) {
            if !self.enclosing_loops(later)?.contains(&(consumer, level))
                && stage.buffers().any(|buffer| reader.reads_from(buffer))
            {
                return Err(format!(
                    "`{}` reads `{name}` outside the loop `{axis}`",
                    reader.name()
                ));
            }
        }
        Ok(())
    }
}
