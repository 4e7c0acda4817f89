//! The time of each kernel, measured in its place in a whole run.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tenon_relay::passes::Kernel;
use tenon_te::Array;

use crate::segment::{Executable, Segment, Step};
use crate::{Compiled, Error};

/// The time and the floating-point operations of each step in one run.
pub(super) type Run = Vec<(Duration, f64)>;

/// One call of a kernel.
pub(super) struct Call<'a> {
    pub step: &'a Step,
    pub kernel: &'a Kernel,
    pub ms: f64,
    pub min_ms: f64,
    pub flops: f64,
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

fn executables(compiled: &Compiled) -> Vec<&Executable> {
    compiled.segments().filter_map(Segment::executable).collect()
}

/// Runs it once. It is cancelled after the first kernel at whose end `stops` holds.
pub(super) fn run(
    compiled: &Compiled,
    inputs: &[Array],
    stops: &dyn Fn() -> bool,
) -> Result<Run, Error> {
    let executables = executables(compiled);
    let blank = executables.iter().map(|own| vec![(Duration::ZERO, 0.0); own.steps.len()]);
    let spent = RefCell::new(blank.collect::<Vec<_>>());
    compiled.run_with(inputs, &|segment, inputs, bindings, team| {
        let is_running =
            |&own: &&Executable| segment.executable().is_some_and(|it| std::ptr::eq(own, it));
        let number = executables.iter().position(is_running);
        let mut start = Instant::now();
        segment.run_observed(inputs, bindings, team, &mut |step| {
            if let Some(number) = number {
                let (executable, (time, flops)) =
                    (executables[number], &mut spent.borrow_mut()[number][step]);
                *time += start.elapsed();
                let kernel = &executable.kernels[executable.steps[step].kernel];
                *flops += kernel.flops.eval(bindings).unwrap_or(0) as f64;
            }
            if stops() {
                return Err(Error::Cancelled);
            }
            start = Instant::now();
            Ok(())
        })
    })?;
    Ok(spent.into_inner().concat())
}

/// Each call with its median time over one run or more.
pub(super) fn medians<'a>(compiled: &'a Compiled, runs: &[Run]) -> Vec<Call<'a>> {
    let steps = executables(compiled).into_iter().flat_map(|executable| {
        executable.steps.iter().map(|step| (step, &executable.kernels[step.kernel].kernel))
    });
    let call = |(position, (step, kernel)): (usize, _)| {
        let mut times: Vec<Duration> = runs.iter().map(|run| run[position].0).collect();
        let [ms, min_ms] = [0.5, 0.0].map(|fraction| quantile(&mut times, fraction));
        Call { step, kernel, ms, min_ms, flops: runs[0][position].1 }
    };
    steps.enumerate().map(call).collect()
}
