//! The rounds of a search.
//!
//! A kernel's speed depends on what its neighbours leave in the cache, so candidates are timed in
//! their place in the model. A round changes several kernels at once and times each by itself.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashSet;
use tenon_lower::passes::{FusedCalls, FusedCompute};
use tenon_lower::planning::{self, pipeline};
use tenon_lower::{Choice, Machine};
use tenon_runtime::{Formula, Origin};
use tenon_te::schedules::gpu::Sizes;
use tenon_te::{Array, GpuTarget, Step, Target};

use super::mutation;
use crate::cli::timing::{self, Call};
use crate::testing::{Tolerance, compare};
use crate::{Compiled, Error, Model, Options, Tuning};

/// A winner takes at most this fraction of the time, so that noise alone does not make one.
const WINNING: f64 = 0.98;
/// A kernel with this share of the time is changed in every round, and the others in proportion.
const LEADING_SHARE: f64 = 0.04;
/// An implementation's options beyond these are too unlikely to try.
const OPTIONS_TRIED: usize = 8;
/// Most sizes do not bear on a given kernel, so several are drawn.
const SIZES_DRAWN: usize = 24;
/// The first look at a round's changes, and the second at those that seemed to win.
const GLANCE: Scrutiny = Scrutiny { time: Duration::from_millis(150), pairs: 1, deviations: 0.0 };
const PROOF: Scrutiny = Scrutiny { time: Duration::from_millis(450), pairs: 12, deviations: 2.5 };
/// Far more than another order of sums can change.
const TOLERANCE: Tolerance = Tolerance::OfLargest(1e-3);

/// How two models are compared, in pairs of runs.
#[derive(Clone, Copy)]
struct Scrutiny {
    /// It goes on for at least this long, and for at least this many pairs.
    time: Duration,
    pairs: usize,
    /// By how many standard deviations a winner must beat the tossing of a coin.
    deviations: f64,
}

impl Scrutiny {
    /// Whether the second of each pair of times is the faster.
    fn favours(&self, pairs: impl ExactSizeIterator<Item = [f64; 2]>) -> bool {
        let count = pairs.len() as f64;
        let won = pairs.filter(|[old, new]| *new < WINNING * old).count() as f64;
        2.0 * won > count + self.deviations * count.sqrt()
    }
}

enum Change {
    /// An option for a choice, and the places of the calls that have that choice.
    Option(Choice, String, Vec<Origin>),
    Steps(FusedCalls, Machine, Vec<Step>),
}

impl Change {
    fn apply(&self, tuning: &mut Tuning, machine: &Machine) {
        match self {
            Change::Option(choice, option, _) => {
                let choices = &mut tuning.entry_mut(&choice.call, machine).choices;
                // The options of a call's later choices depend on its earlier ones.
                choices.retain(|name, _| name.as_str() > choice.name);
                choices.insert(choice.name.to_owned(), option.clone());
            }
            Change::Steps(kernel, machine, steps) => {
                let steps = steps.iter().map(Step::to_string).collect();
                tuning.entry_mut(&kernel.signature(), machine).steps = Some(steps);
            }
        }
    }

    /// The time of the calls that it affects.
    fn time(&self, calls: &[Call]) -> f64 {
        match self {
            Change::Option(.., origins) => time_at(origins, calls),
            Change::Steps(kernel, ..) => time_of(kernel, calls),
        }
    }
}

fn time_at(origins: &[Origin], calls: &[Call]) -> f64 {
    let is_there = |call: &&Call| call.step.members.iter().any(|(_, own)| origins.contains(own));
    calls.iter().filter(is_there).map(|call| call.ms).sum()
}

fn time_of(kernel: &FusedCalls, calls: &[Call]) -> f64 {
    calls.iter().filter(|call| call.kernel == kernel).map(|call| call.ms).sum()
}

fn total(calls: &[Call]) -> f64 {
    calls.iter().map(|call| call.ms).sum()
}

pub(super) struct Search<'a> {
    model: &'a Model,
    inputs: &'a [Array],
    expected: Vec<Array>,
    target: Target,
    gpu: Option<GpuTarget>,
    machine: Machine,
    /// The best so far, and the model compiled with it.
    options: Options,
    best: Compiled,
    first: Compiled,
    stops: &'a dyn Fn() -> bool,
    numbers: StdRng,
    tried: FxHashSet<(String, String)>,
    pub candidates: usize,
    pub winners: usize,
    /// Of the best over the model that the search began with.
    pub speed_up: f64,
}

impl<'a> Search<'a> {
    /// Any run that is going on when `stops` holds ends with [`Error::Cancelled`].
    pub fn new(
        model: &'a Model,
        options: Options,
        inputs: &'a [Array],
        stops: &'a dyn Fn() -> bool,
    ) -> Result<Self, Error> {
        let options = options.repeating_draws();
        let best = model.compile(&options)?;
        Ok(Search {
            model,
            inputs,
            expected: best.run(inputs)?,
            target: options.target()?,
            gpu: options.settings().gpu_target()?.cloned(),
            machine: options.settings().machine()?,
            numbers: StdRng::seed_from_u64(options.seed.unwrap_or(0)),
            options,
            first: best.clone(),
            best,
            stops,
            tried: FxHashSet::default(),
            candidates: 0,
            winners: 0,
            speed_up: 1.0,
        })
    }

    pub fn tuning(&self) -> &Tuning {
        &self.options.tuning
    }

    /// Tries other implementations, if that is wanted and some are left, or else other schedules.
    /// Tells whether there was anything to try.
    pub fn round(&mut self, implementations: bool) -> Result<bool, Error> {
        let best = self.best.clone();
        let calls = timing::medians(&best, &[timing::run(&best, self.inputs, self.stops)?]);
        let mut changes =
            if implementations { self.other_options(&best, &calls) } else { Vec::new() };
        if changes.is_empty() {
            changes = self.other_steps(&calls);
        }
        self.candidates += changes.len();
        let Some(first) = self.trial(&changes, GLANCE)? else { return Ok(!changes.is_empty()) };
        let mut wins = first.wins.into_iter();
        changes.retain(|_| wins.next() == Some(true));
        // Each winner must win again, and together they must not slow their neighbours.
        while let Some(again) = self.trial(&changes, PROOF)? {
            let (count, mut wins) = (changes.len(), again.wins.into_iter());
            changes.retain(|_| wins.next() == Some(true));
            if changes.len() == count {
                if again.speed_up > 1.0 {
                    (self.options, self.best) = (again.options, again.compiled);
                    self.winners += count;
                    self.speed_up = speed_up(&self.in_turn([&self.first, &self.best], PROOF)?);
                }
                break;
            }
        }
        Ok(true)
    }

    fn is_due(&mut self, time: f64, calls: &[Call]) -> bool {
        self.numbers.random::<f64>() * LEADING_SHARE * total(calls) < time
    }

    fn other_options(&mut self, best: &Compiled, calls: &[Call]) -> Vec<Change> {
        let choices: Vec<&Choice> = best.notes().iter().flat_map(|notes| &notes.choices).collect();
        let (mut changes, mut seen) = (Vec::new(), FxHashSet::default());
        for first in choices.iter().filter(|choice| seen.insert(&choice.call)) {
            let same = || choices.iter().filter(|choice| choice.call == first.call);
            let origins: Vec<Origin> =
                same().map(|choice| planning::origin(&choice.origin)).collect();
            if !self.is_due(time_at(&origins, calls), calls) {
                continue;
            }
            let mut options = same().flat_map(|&choice| {
                choice
                    .options
                    .iter()
                    .take(OPTIONS_TRIED)
                    .skip(1)
                    .map(move |option| (choice, option))
            });
            let untried = options.find(|(choice, option)| {
                self.tried.insert((choice.call.clone(), format!("{} {option}", choice.name)))
            });
            changes.extend(
                untried.map(|(choice, option)| {
                    Change::Option(choice.clone(), option.clone(), origins)
                }),
            );
        }
        changes
    }

    fn other_steps(&mut self, calls: &[Call]) -> Vec<Change> {
        let mut seen = FxHashSet::default();
        let firsts = calls.iter().filter(|call| seen.insert(call.kernel));
        let change = |&Call { kernel, is_on_device, .. }: &Call| {
            self.is_due(time_of(kernel, calls), calls).then_some(())?;
            let (definition, signature) = (kernel.compute().ok()?, kernel.signature());
            if is_on_device {
                let steps = self.other_sizes(&definition, &signature)?;
                return Some(Change::Steps(kernel.clone(), self.machine.clone(), steps));
            }
            let schedule =
                pipeline::schedule(kernel, &definition, &self.target, &self.options.settings())
                    .ok()?;
            let is_new =
                &mut |steps: &[Step]| self.tried.insert((signature.clone(), format!("{steps:?}")));
            let steps =
                mutation::neighbour(&definition.computation, &schedule, &mut self.numbers, is_new)?;
            Some(Change::Steps(kernel.clone(), Machine::Processor(self.target.isa), steps))
        };
        firsts.filter_map(change).collect()
    }

    /// A GPU's default schedule with other sizes. Its steps depend on each other too closely to be
    /// changed one by one.
    fn other_sizes(&mut self, definition: &FusedCompute, signature: &str) -> Option<Vec<Step>> {
        let gpu = self.gpu.as_ref()?;
        let default = definition.gpu_schedule(gpu, &Sizes::default()).ok()?;
        (0..SIZES_DRAWN).find_map(|_| {
            let sizes = Sizes::drawn(&mut |count| self.numbers.random_range(0..count));
            let schedule = definition.gpu_schedule(gpu, &sizes).ok()?;
            let steps = schedule.steps();
            let is_new = steps != default.steps()
                && self.tried.insert((signature.to_owned(), format!("{steps:?}")));
            let program = is_new.then(|| schedule.lower().ok())??;
            tenon_gpu::emit(&program, gpu, &|_| Formula::Overflow).is_ok().then(|| steps.to_vec())
        })
    }

    /// Times the model with the changes in turn with the best one, if it compiles and is right.
    fn trial(&self, changes: &[Change], scrutiny: Scrutiny) -> Result<Option<Trial>, Error> {
        if changes.is_empty() {
            return Ok(None);
        }
        let mut tuning = self.tuning().clone();
        changes.iter().for_each(|change| change.apply(&mut tuning, &self.machine));
        let options = self.options.clone().tuning(tuning);
        let Ok(compiled) = self.model.compile(&options) else { return Ok(None) };
        let values =
            timing::observe(&compiled, self.inputs, |_, _, _| timing::until((self.stops)()))?;
        if compare(&values, &self.expected, TOLERANCE).is_err() {
            return Ok(None);
        }
        let pairs = self.in_turn([&self.best, &compiled], scrutiny)?;
        let wins = |change: &Change| {
            scrutiny.favours(pairs.iter().map(|pair| pair.each_ref().map(|run| change.time(run))))
        };
        let (wins, speed_up) = (changes.iter().map(wins).collect(), speed_up(&pairs));
        Ok(Some(Trial { options, compiled, wins, speed_up }))
    }

    fn in_turn<'c>(
        &self,
        models: [&'c Compiled; 2],
        scrutiny: Scrutiny,
    ) -> Result<Vec<Pair<'c>>, Error> {
        let timed = |model: &'c Compiled| {
            // The first run takes the cache back from the other model.
            timing::run(model, self.inputs, self.stops)?;
            Ok::<_, Error>(timing::medians(model, &[timing::run(model, self.inputs, self.stops)?]))
        };
        let (start, mut pairs) = (Instant::now(), Vec::new());
        while pairs.len() < scrutiny.pairs || start.elapsed() < scrutiny.time {
            pairs.push([timed(models[0])?, timed(models[1])?]);
        }
        Ok(pairs)
    }
}

/// The calls of a run of the old model, and of the new one just after it.
type Pair<'a> = [Vec<Call<'a>>; 2];

/// The median over the pairs.
fn speed_up(pairs: &[Pair]) -> f64 {
    let mut ratios: Vec<f64> = pairs.iter().map(|[old, new]| total(old) / total(new)).collect();
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

struct Trial {
    options: Options,
    compiled: Compiled,
    /// Whether each change made its own calls faster.
    wins: Vec<bool>,
    speed_up: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_winner_must_win_more_often_than_chance_explains() {
        let won =
            |count: usize| (0..12).map(move |pair| [1.0, if pair < count { 0.5 } else { 1.0 }]);
        assert!(GLANCE.favours(won(7)) && !GLANCE.favours(won(6)));
        assert!(PROOF.favours(won(11)) && !PROOF.favours(won(10)));
        assert!(!PROOF.favours([[1.0, 0.99]; 100].into_iter()));
    }
}
