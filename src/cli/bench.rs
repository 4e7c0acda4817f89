//! `tenon bench`.

use std::cell::RefCell;
use std::io::Write;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use clap::Args;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tenon_relay::Origin;
use tenon_te::{Array, Bindings, Var};

use super::arguments::Job;
use super::{Failure, Outcome};
use crate::segment::Segment;
use crate::{Compiled, Error, InputError, Model, random};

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
    kernels: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    profile: Vec<Row>,
}

#[derive(Serialize)]
pub(super) struct Row {
    kernel: String,
    sources: Vec<String>,
    /// The median over the runs of its time in one run.
    pub ms: f64,
    share: f64,
    gflops: f64,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn quantile(times: &mut [Duration], fraction: f64) -> f64 {
    times.sort_unstable();
    times
        .get(((times.len() as f64 * fraction).ceil() as usize).saturating_sub(1))
        .copied()
        .map_or(0.0, milliseconds)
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
    let model = job.model()?;
    let compiled = model.compile(&job.options())?;
    let ready = start.elapsed();
    let inputs = job.input_values(compiled.inputs(), true)?;
    let known = model.dimensions();
    if let Some((name, _)) = timing.vary.iter().find(|(name, _)| !known.contains(name)) {
        return Err(Error::from(InputError::Unknown {
            kind: "dimension",
            name: name.clone(),
            known,
        })
        .into());
    }

    let mut numbers = rand::rngs::StdRng::seed_from_u64(job.settings.seed);
    let mut timed_run = || {
        let varied = (!timing.vary.is_empty()).then(|| {
            let drawn = timing
                .vary
                .iter()
                .map(|(name, range)| (Var::named(name), numbers.random_range(range.clone())));
            redrawn(&compiled, &inputs, drawn.collect(), job.settings.seed)
        });
        let varied = varied.transpose()?;
        let start = Instant::now();
        compiled.run(varied.as_ref().unwrap_or(&inputs))?;
        Ok(start.elapsed())
    };
    repeat(timing.seconds / 10, &mut timed_run)?;
    let mut times = repeat(timing.seconds, &mut timed_run)?;
    let report = Report {
        ready_ms: milliseconds(ready),
        optimize_ms: milliseconds(compiled.segments().map(|segment| segment.optimize_time).sum()),
        median_ms: quantile(&mut times, 0.5),
        p99_ms: quantile(&mut times, 0.99),
        min_ms: quantile(&mut times, 0.0),
        runs: times.len(),
        kernels: compiled
            .segments()
            .filter_map(Segment::executable)
            .map(|executable| executable.steps.len())
            .sum(),
        profile: if timing.profile {
            profile(&model, &compiled, &inputs, timing.seconds / 2)?
        } else {
            Vec::new()
        },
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

/// A row for each call of a kernel, in the order of [`Compiled::segments`] and their steps.
pub(super) fn profile(
    model: &Model,
    compiled: &Compiled,
    inputs: &[Array],
    time: Duration,
) -> Result<Vec<Row>, Error> {
    let executables: Vec<_> = compiled.segments().filter_map(Segment::executable).collect();
    let runs = repeat(time, || {
        let spent = RefCell::new(
            executables
                .iter()
                .map(|own| vec![(Duration::ZERO, 0.0); own.steps.len()])
                .collect::<Vec<_>>(),
        );
        compiled.run_with(inputs, &|segment, inputs, bindings| {
            let number = executables.iter().position(|&own| {
                segment.executable().is_some_and(|running| std::ptr::eq(own, running))
            });
            let mut start = Instant::now();
            segment.run_observed(inputs, bindings, &mut |step| {
                if let Some(number) = number {
                    let (executable, (time, flops)) =
                        (executables[number], &mut spent.borrow_mut()[number][step]);
                    *time += start.elapsed();
                    *flops += executable.kernels[executable.steps[step].kernel]
                        .flops
                        .eval(bindings)
                        .unwrap_or(0) as f64;
                }
                start = Instant::now();
                Ok(())
            })
        })?;
        Ok(spent.into_inner().concat())
    })?;
    let steps = executables.iter().flat_map(|executable| {
        executable.steps.iter().map(|step| (step, &executable.kernels[step.kernel].kernel))
    });
    let row = |(position, (step, kernel)): (
        usize,
        (&crate::segment::Step, &tenon_relay::passes::Kernel),
    )| {
        let ms = quantile(&mut runs.iter().map(|run| run[position].0).collect::<Vec<_>>(), 0.5);
        let mut sources: Vec<String> =
            step.members.iter().filter_map(|(_, origin)| source_name(model, origin)).collect();
        sources.dedup();
        Row {
            kernel: kernel.name(),
            sources,
            ms,
            share: 0.0,
            gflops: if ms > 0.0 { runs[0][position].1 / ms / 1e6 } else { 0.0 },
        }
    };
    let mut rows: Vec<Row> = steps.enumerate().map(row).collect();
    let total: f64 = rows.iter().map(|row| row.ms).sum();
    rows.iter_mut().for_each(|row| row.share = row.ms / total.max(f64::MIN_POSITIVE));
    Ok(rows)
}

fn source_name(model: &Model, origin: &Origin) -> Option<String> {
    match origin {
        Origin::Name(name) => Some(name.to_string()),
        Origin::Text(span) => {
            Some(format!("line {}", model.source.as_ref()?.line_and_column(span.start).0))
        }
        _ => None,
    }
}

fn print(report: &Report, out: &mut dyn Write) -> Outcome {
    let Report { ready_ms, optimize_ms, median_ms, p99_ms, min_ms, runs, kernels, profile } =
        report;
    if !profile.is_empty() {
        writeln!(out, "{:>9} {:>6} {:>8}  kernel (sources)", "ms", "share", "GFLOP/s")?;
    }
    for Row { kernel, sources, ms, share, gflops } in profile {
        let rate = if *gflops > 0.0 { format!("{gflops:.1}") } else { String::new() };
        writeln!(
            out,
            "{ms:9.3} {:5.1}% {rate:>8}  {kernel} ({})",
            share * 100.0,
            sources.join(", ").escape_debug()
        )?;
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
