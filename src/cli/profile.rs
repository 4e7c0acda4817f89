//! The rows of `tenon bench --profile`.

use std::fmt;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;
use tenon_runtime::Origin;
use tenon_runtime::plan::Segment;
use tenon_te::Array;

use super::timing::{self, quantile};
use crate::{Cancel, Compiled, Error};

/// One call of a kernel.
#[derive(Default, Serialize)]
pub(super) struct Row {
    kernel: String,
    sources: Vec<String>,
    /// The median, over the runs that call it, of its time in one run.
    ms: f64,
    min_ms: f64,
    /// Of the time that all the runs spent in kernels.
    share: f64,
    /// The multiplications and additions of its products in one run, as the model defines them.
    operations: f64,
    gflops: f64,
    /// What makes it slower than it might be.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

#[derive(PartialEq, Eq, Hash)]
enum Call {
    /// The number of a segment that was compiled when loading, and of a step in it.
    Loaded(usize, usize),
    /// The forms that runs compile come and go, so their calls are known by kernel and sources.
    Recompiled(String, Vec<String>),
}

/// A row, with its time and its floating-point operations in each run.
type Measured = (Row, Vec<(Duration, f64)>);

/// The calls that some runs have made, in the order of their first.
pub(super) struct Profile<'a> {
    compiled: &'a Compiled,
    loaded: FxHashMap<*const Segment, usize>,
    positions: FxHashMap<Call, usize>,
    calls: Vec<Measured>,
}

impl<'a> Profile<'a> {
    pub fn new(compiled: &'a Compiled) -> Self {
        let loaded = compiled.segments().map(std::ptr::from_ref).zip(0..);
        Self {
            compiled,
            loaded: loaded.collect(),
            positions: FxHashMap::default(),
            calls: Vec::new(),
        }
    }

    /// Adds a run, which `cancel` stops between two kernels.
    pub fn run(&mut self, inputs: &[Array], cancel: &Cancel) -> Result<(), Error> {
        let mut spent: FxHashMap<usize, (Duration, f64)> = FxHashMap::default();
        timing::observe(self.compiled, inputs, |segment, step, (time, flops)| {
            let total = spent.entry(self.position(segment, step)).or_default();
            *total = (total.0 + time, total.1 + flops);
            timing::until(cancel.is_on())
        })?;
        spent.into_iter().for_each(|(position, total)| self.calls[position].1.push(total));
        Ok(())
    }

    fn position(&mut self, segment: &Segment, step: usize) -> usize {
        let loaded = self.loaded.get(&std::ptr::from_ref(segment));
        let row = || describe(self.compiled, segment, step, loaded.is_none());
        let call = match loaded {
            Some(&segment) => Call::Loaded(segment, step),
            None => {
                let Row { kernel, sources, .. } = row();
                Call::Recompiled(kernel, sources)
            }
        };
        *self.positions.entry(call).or_insert_with(|| {
            self.calls.push((row(), Vec::new()));
            self.calls.len() - 1
        })
    }

    pub fn rows(self) -> Vec<Row> {
        let seconds =
            |runs: &[(Duration, f64)]| runs.iter().map(|run| run.0.as_secs_f64()).sum::<f64>();
        let total: f64 = self.calls.iter().map(|(_, runs)| seconds(runs)).sum();
        let per = |amount: f64, time: f64| if time > 0.0 { amount / time } else { 0.0 };
        let finished = |(row, runs): Measured| {
            let mut times: Vec<Duration> = runs.iter().map(|run| run.0).collect();
            let [ms, min_ms] = [0.5, 0.0].map(|fraction| quantile(&mut times, fraction));
            let work: f64 = runs.iter().map(|run| run.1).sum();
            let (operations, gflops) =
                (per(work, runs.len() as f64), per(work / 1e9, seconds(&runs)));
            Row { ms, min_ms, share: per(seconds(&runs), total), operations, gflops, ..row }
        };
        self.calls.into_iter().map(finished).collect()
    }
}

/// The rows for some runs after a first one, as `tenon bench --json` has them.
pub fn profile_as_json(
    compiled: &Compiled,
    inputs: &[Array],
    runs: usize,
    cancel: &Cancel,
) -> Result<String, Error> {
    Profile::new(compiled).run(inputs, cancel)?;
    let mut profile = Profile::new(compiled);
    (0..runs).try_for_each(|_| profile.run(inputs, cancel))?;
    Ok(serde_json::to_string(&profile.rows()).expect("all its keys are text"))
}

fn describe(compiled: &Compiled, segment: &Segment, step: usize, is_recompiled: bool) -> Row {
    let source_name = |(_, origin): &(_, Origin)| match origin {
        Origin::Name(name) => Some(name.to_string()),
        Origin::Text(span) => {
            Some(format!("line {}", compiled.source()?.line_and_column(span.start).0))
        }
        _ => None,
    };
    let (step, kernel) = (&segment.calls[step], &segment.kernels[segment.calls[step].kernel]);
    let mut sources: Vec<String> = step.members.iter().filter_map(source_name).collect();
    sources.dedup();
    let notes = [(is_recompiled, "recompiled"), (kernel.checks_indices, "checks its indices")];
    let notes = notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned());
    let stand_in = kernel.why_on_processor.get().map(|why| format!("on the processor: {why}"));
    let notes = notes.chain(stand_in).collect();
    Row { kernel: kernel.name.clone(), sources, notes, ..Row::default() }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Row { kernel, sources, ms, share, gflops, notes, .. } = self;
        let rate = if *gflops > 0.0 { format!("{gflops:.1}") } else { String::new() };
        let sources = sources.join(", ");
        write!(
            f,
            "{ms:9.3} {:5.1}% {rate:>8}  {kernel} ({})",
            share * 100.0,
            sources.escape_debug()
        )?;
        notes.iter().try_for_each(|note| write!(f, " [{note}]"))
    }
}
