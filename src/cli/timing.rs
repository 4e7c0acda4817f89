//! The time of each kernel, measured in its place in a whole run.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tenon_lower::passes::FusedCalls;
use tenon_te::Array;

use crate::segment::{Executable, Segment, Step};
use crate::{Compiled, Error};

/// The time of each step in one run.
pub(super) type Run = Vec<Duration>;

/// One call of a kernel.
pub(super) struct Call<'a> {
    pub step: &'a Step,
    pub kernel: &'a FusedCalls,
    pub ms: f64,
}

pub(super) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub(super) fn quantile(times: &mut [Duration], fraction: f64) -> f64 {
    times.sort_unstable();
    times
        .get(((times.len() as f64 * fraction).ceil() as usize).saturating_sub(1))
        .copied()
        .map_or(0.0, milliseconds)
}

pub(super) fn executables(compiled: &Compiled) -> Vec<&Executable> {
    compiled.segments().filter_map(Segment::executable).collect()
}

/// Runs it once, and tells `note` of each step that finishes, with its time and its floating-point
/// operations. An error from that ends the run.
pub(super) fn observe(
    compiled: &Compiled,
    inputs: &[Array],
    note: impl FnMut(&Executable, usize, (Duration, f64)) -> Result<(), Error>,
) -> Result<(), Error> {
    let note = RefCell::new(note);
    compiled.run_with(inputs, &|segment, inputs, bindings, team| {
        let mut start = Instant::now();
        segment.run_observed(inputs, bindings, team, &mut |step| {
            if let (time, Some(executable)) = (start.elapsed(), segment.executable()) {
                let flops = executable.kernels[executable.steps[step].kernel].flops.eval(bindings);
                note.borrow_mut()(executable, step, (time, flops.unwrap_or(0) as f64))?;
            }
            start = Instant::now();
            Ok(())
        })
    })?;
    Ok(())
}

/// Times the steps that were compiled when it was loaded. It is cancelled after the first kernel at
/// whose end `stops` holds.
pub(super) fn run(
    compiled: &Compiled,
    inputs: &[Array],
    stops: &dyn Fn() -> bool,
) -> Result<Run, Error> {
    let executables = executables(compiled);
    let blank = executables.iter().map(|own| vec![Duration::ZERO; own.steps.len()]);
    let mut spent: Vec<Run> = blank.collect();
    observe(compiled, inputs, |executable, step, (time, _)| {
        if let Some(number) = executables.iter().position(|&own| std::ptr::eq(own, executable)) {
            spent[number][step] += time;
        }
        if stops() { Err(Error::Cancelled) } else { Ok(()) }
    })?;
    Ok(spent.concat())
}

/// Each call with its median time over one run or more.
pub(super) fn medians<'a>(compiled: &'a Compiled, runs: &[Run]) -> Vec<Call<'a>> {
    let steps = executables(compiled).into_iter().flat_map(|executable| {
        executable.steps.iter().map(|step| (step, &executable.kernels[step.kernel].kernel))
    });
    let call = |(position, (step, kernel)): (usize, _)| {
        let mut times: Vec<Duration> = runs.iter().map(|run| run[position]).collect();
        Call { step, kernel, ms: quantile(&mut times, 0.5) }
    };
    steps.enumerate().map(call).collect()
}
