//! `tenon tune`.

mod mutation;
mod search;

use std::io::Write;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use search::Search;

use super::arguments::Job;
use super::{Failure, Outcome};
use crate::{Cancel, Error, Tuning};

/// Implementations come first, since schedules are keyed by them, and get at most this part of the budget.
const IMPLEMENTATIONS_SHARE: f64 = 0.5;
/// After this many rounds in a row with nothing new to try, the search is over.
const IDLE_ROUNDS: usize = 20;

pub(super) fn tune(job: &Job, budget: Duration, path: &Path, out: &mut dyn Write) -> Outcome {
    let start = Instant::now();
    let model = job.model()?;
    // The options read the file, so it must be there.
    drop(Tuning::lock(path)?);
    let options = job.options()?;
    let inputs = job.input_values(&model.inputs(), true)?;
    let interrupted = Cancel::new().flag().clone();
    signal_hook::flag::register(signal_hook::consts::SIGINT, interrupted.clone())
        .map_err(|fault| Failure::Other(format!("cannot catch Ctrl-C: {fault}")))?;
    let stops = || interrupted.load(Ordering::Relaxed) || start.elapsed() >= budget;
    let mut search = Search::new(&model, options, &inputs, &stops)?;
    // Compiling cannot be stopped, so no round starts that has no time for it.
    let compiling = start.elapsed();

    let style = ProgressStyle::with_template("{wide_bar} {elapsed} {msg}");
    let bar = ProgressBar::new(budget.as_millis() as u64)
        .with_style(style.expect("the template is valid"));
    let mut idle = 0;
    while idle < IDLE_ROUNDS && !stops() && start.elapsed() + compiling < budget {
        let winners = search.winners;
        match search.round(start.elapsed() < budget.mul_f64(IMPLEMENTATIONS_SHARE)) {
            Err(Error::Cancelled) => idle = IDLE_ROUNDS,
            tried => idle = if tried? { 0 } else { idle + 1 },
        }
        if search.winners > winners {
            search.tuning().add_changes_to(path)?;
        }
        bar.set_position(start.elapsed().as_millis() as u64);
        bar.set_message(summary(&search));
    }
    bar.finish_and_clear();
    Ok(writeln!(out, "{} in {:.1} s", summary(&search), start.elapsed().as_secs_f64())?)
}

fn summary(Search { candidates, winners, speed_up, .. }: &Search) -> String {
    format!("kept {winners} of {candidates} candidates, for a speed-up of {speed_up:.2}")
}
