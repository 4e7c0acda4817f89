//! `tenon bench`.

use std::io::Write;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use clap::Args;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tenon_te::{Array, Bindings, Var};

use super::arguments::Job;
use super::profile::{Profile, Row};
use super::timing::{milliseconds, quantile};
use super::{Failure, Outcome};
use crate::{Cancel, Compiled, Error, InputError, Options, port, random};

#[derive(Args)]
pub(super) struct Timing {
    /// How long to time runs for
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Add a row for each kernel
    #[arg(long)]
    profile: bool,
    /// Draw a named dimension afresh for every timed run
    #[arg(long, value_name = "NAME=LO..HI", value_parser = named_range)]
    vary: Vec<(String, RangeInclusive<i64>)>,
}

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f32(seconds).ok());
    seconds.ok_or_else(|| "expected a number of seconds".to_owned())
}

fn named_range(text: &str) -> Result<(String, RangeInclusive<i64>), String> {
    let parsed = text.rsplit_once('=').and_then(|(name, range)| {
        let (low, high) = range.split_once("..")?;
        Some((name.to_owned(), low.parse::<u32>().ok()?.into()..=high.parse::<u32>().ok()?.into()))
    });
    parsed
        .filter(|(_, range)| !range.is_empty())
        .ok_or_else(|| "expected NAME=LO..HI, with LO at most HI".to_owned())
}

const FEWEST_RUNS: usize = 3;

#[derive(Serialize)]
struct Report {
    ready_ms: f64,
    optimize_ms: f64,
    median_ms: f64,
    p99_ms: f64,
    min_ms: f64,
    runs: usize,
    /// How often the runs needed code that was not compiled when loading.
    recompilations: usize,
    /// Why they did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    recompiled_because: Vec<String>,
    kernels: usize,
    /// How many of those have run on a GPU.
    device_kernels: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    adapter: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    profile: Vec<Row>,
}

/// Calls `run` until `time` has passed.
fn repeat<T>(time: Duration, mut run: impl FnMut() -> Result<T, Error>) -> Result<Vec<T>, Error> {
    let (start, mut results) = (Instant::now(), Vec::new());
    while results.len() < FEWEST_RUNS || start.elapsed() < time {
        results.push(run()?);
    }
    Ok(results)
}

pub(super) fn bench(job: &Job, timing: &Timing, out: &mut dyn Write) -> Outcome {
    let start = Instant::now();
    let compiled = job.compiled()?;
    let (ready, compilations) = (start.elapsed(), compiled.compilations());
    if !compiled.has_only_tensors() {
        return Err(super::Failure::Other("`bench` is only for a model of tensors".to_owned()));
    }
    let known = port::dimensions(compiled.inputs());
    let inputs = job.input_values(compiled.inputs(), true)?;
    if let Some((name, _)) = timing.vary.iter().find(|(name, _)| !known.contains(name)) {
        return Err(Error::from(InputError::Unknown {
            kind: "dimension",
            name: name.clone(),
            known,
        })
        .into());
    }

    let seed = job.settings.seed.unwrap_or(0);
    let mut numbers = rand::rngs::StdRng::seed_from_u64(seed);
    let mut next_inputs = || {
        if timing.vary.is_empty() {
            return Ok(inputs.clone());
        }
        let drawn = timing
            .vary
            .iter()
            .map(|(name, range)| (Var::named(name), numbers.random_range(range.clone())));
        redrawn(&compiled, &inputs, drawn.collect(), seed)
    };
    let mut timed_run = || {
        let inputs = next_inputs()?;
        let start = Instant::now();
        compiled.run(&inputs)?;
        Ok(start.elapsed())
    };
    repeat(timing.seconds / 10, &mut timed_run)?;
    let mut times = repeat(timing.seconds, &mut timed_run)?;
    let (recompilations, mut profile) =
        (compiled.compilations() - compilations, Profile::new(&compiled));
    if timing.profile {
        repeat(timing.seconds / 2, || profile.run(&next_inputs()?, &Cancel::new()))?;
    }
    let report = Report {
        ready_ms: milliseconds(ready),
        optimize_ms: milliseconds(compiled.notes().iter().map(|notes| notes.optimize_time).sum()),
        median_ms: quantile(&mut times, 0.5),
        p99_ms: quantile(&mut times, 0.99),
        min_ms: quantile(&mut times, 0.0),
        runs: times.len(),
        recompilations,
        recompiled_because: compiled.causes_of_recompiling(),
        kernels: compiled.kernels(),
        device_kernels: compiled.device_kernels(),
        adapter: Options::new()
            .device(job.settings.device)
            .settings()
            .gpu()
            .map_err(Error::from)?
            .map(|gpu| gpu.adapter.to_string()),
        profile: profile.rows(),
    };
    if timing.json {
        serde_json::to_writer(&mut *out, &report).map_err(|fault| Failure::Output(fault.into()))?;
        return Ok(writeln!(out)?);
    }
    print(&report, out)
}

/// Random inputs in place of those that have one of the `drawn` dimensions.
fn redrawn(
    compiled: &Compiled,
    inputs: &[Array],
    drawn: Bindings,
    seed: u64,
) -> Result<Vec<Array>, Error> {
    let (mut bindings, mut kept) = (Bindings::new(), Vec::new());
    for (port, input) in compiled.inputs().iter().zip(inputs) {
        port.accept(input, &mut bindings)?;
        let varies = drawn
            .iter()
            .any(|(symbol, _)| port.ty.shape.iter().any(|extent| extent.mentions(symbol)));
        kept.push((!varies).then(|| input.clone()));
    }
    drawn.iter().for_each(|(symbol, value)| _ = bindings.bind(symbol.clone(), value));
    random::fill(compiled.inputs(), kept, bindings, seed)
}

fn print(report: &Report, out: &mut dyn Write) -> Outcome {
    let Report { ready_ms, optimize_ms, median_ms, p99_ms, min_ms, runs, kernels, profile, .. } =
        report;
    if !profile.is_empty() {
        writeln!(out, "{:>9} {:>6} {:>8}  kernel (sources)", "ms", "share", "GFLOP/s")?;
    }
    profile.iter().try_for_each(|row| writeln!(out, "{row}"))?;
    if report.recompilations > 0 {
        writeln!(out, "the runs needed {} more compilation(s)", report.recompilations)?;
    }
    for cause in &report.recompiled_because {
        writeln!(out, "  {}", cause.replace(char::is_control, " "))?;
    }
    if let Some(adapter) = &report.adapter {
        let rest = if report.device_kernels < *kernels {
            "; --profile says why the others do not"
        } else {
            ""
        };
        writeln!(out, "{} of {kernels} kernels run on {adapter}{rest}", report.device_kernels)?;
    }
    writeln!(
        out,
        "ready in {ready_ms:.1} ms, of which {optimize_ms:.1} ms optimising; {kernels} kernels"
    )?;
    Ok(writeln!(
        out,
        "median {median_ms:.3} ms, 99th percentile {p99_ms:.3} ms, fastest {min_ms:.3} ms, over {runs} runs"
    )?)
}
