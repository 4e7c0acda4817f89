//! The time of each kernel, measured in its place in a whole run.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tenon_lower::passes::FusedCalls;
use tenon_runtime::Event;
use tenon_runtime::plan::{self, Segment};
use tenon_te::Array;

use crate::{Compiled, Error};

/// The time of each step in one run.
pub(super) type Run = Vec<Duration>;

/// One call of a kernel.
pub(super) struct Call<'a> {
    pub step: &'a plan::Call,
    pub kernel: &'a FusedCalls,
    pub is_on_device: bool,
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

/// Runs it once, and tells `note` of each call that finishes, with its time and its floating-point
/// operations. That may cancel the run.
pub(super) fn observe(
    compiled: &Compiled,
    inputs: &[Array],
    mut note: impl FnMut(&Segment, usize, (Duration, f64)) -> ControlFlow<()>,
) -> Result<Vec<Array>, Error> {
    let mut start = Instant::now();
    let mut observer = |event: Event| {
        let Event::Ended(segment, call, bindings) = event else {
            start = Instant::now();
            return ControlFlow::Continue(());
        };
        let time = start.elapsed();
        let flops = segment.kernels[segment.calls[call].kernel].flops.eval(bindings);
        note(segment, call, (time, flops.unwrap_or(0) as f64))
    };
    Ok(compiled.evaluate(inputs, Some(&mut observer))?.0.arrays())
}

pub(super) fn until(stops: bool) -> ControlFlow<()> {
    if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Times the steps that were compiled when it was loaded. It is cancelled after the first kernel at
/// whose end `stops` holds.
pub(super) fn run(
    compiled: &Compiled,
    inputs: &[Array],
    stops: &dyn Fn() -> bool,
) -> Result<Run, Error> {
    let segments = compiled.segments().collect::<Vec<_>>();
    let blank = segments.iter().map(|own| vec![Duration::ZERO; own.calls.len()]);
    let mut spent: Vec<Run> = blank.collect();
    observe(compiled, inputs, |segment, step, (time, _)| {
        if let Some(number) = segments.iter().position(|&own| std::ptr::eq(own, segment)) {
            spent[number][step] += time;
        }
        until(stops())
    })?;
    Ok(spent.concat())
}

/// Each call with its median time over one run or more.
pub(super) fn medians<'a>(compiled: &'a Compiled, runs: &[Run]) -> Vec<Call<'a>> {
    let steps = compiled.segments().zip(compiled.notes()).flat_map(|(segment, notes)| {
        segment.calls.iter().map(|step| {
            (step, &notes.kernels[step.kernel], segment.kernels[step.kernel].is_on_device())
        })
    });
    let call = |(position, (step, kernel, is_on_device)): (usize, _)| {
        let mut times: Vec<Duration> = runs.iter().map(|run| run[position]).collect();
        Call { step, kernel, is_on_device, ms: quantile(&mut times, 0.5) }
    };
    steps.enumerate().map(call).collect()
}
