//! The keys of the random operators.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use crate::Options;

/// What sets the runs of one compiled model apart.
pub(crate) struct Runs {
    seed: u64,
    started: AtomicU64,
    step: u64,
}

impl Runs {
    pub fn new(options: &Options) -> Self {
        let from_system = || std::hash::RandomState::new().hash_one(());
        let seed = options.seed.or(options.repeats_draws.then_some(0)).unwrap_or_else(from_system);
        Self { seed, started: AtomicU64::new(0), step: u64::from(!options.repeats_draws) }
    }

    /// The keys of the next run.
    pub fn next(&self) -> Keys {
        let run = self.started.fetch_add(self.step, Ordering::Relaxed);
        Keys { seed: self.seed, run, drawn: FxHashMap::default() }
    }
}

/// The keys of one run.
pub(crate) struct Keys {
    seed: u64,
    run: u64,
    /// How many each call has drawn.
    drawn: FxHashMap<(usize, usize), u64>,
}

impl Keys {
    /// The next key of the call at `place`, which may have a seed of its own. It does not depend on
    /// the place, so that a copy of the call, as in a gradient, draws what the call did.
    pub(super) fn draw(&mut self, place: (usize, usize), seed: Option<i64>) -> i64 {
        // Odd and unrelated, so that no two small triples give keys that are near each other.
        const SEED_STEP: u64 = 0xE703_7ED1_A0B4_28DB;
        const RUN_STEP: u64 = 0xD134_2543_DE82_EF95;
        const DRAW_STEP: u64 = 0xA076_1D64_78BD_642F;
        let count = self.drawn.entry(place).or_default();
        *count += 1;
        let steps = self.run.wrapping_mul(RUN_STEP).wrapping_add(count.wrapping_mul(DRAW_STEP));
        let start = seed.map_or(self.seed, i64::cast_unsigned).wrapping_mul(SEED_STEP);
        start.wrapping_add(steps).cast_signed()
    }
}
