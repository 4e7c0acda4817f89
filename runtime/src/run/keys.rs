//! The keys of the random operators.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

/// What sets the runs of one compiled model apart.
pub struct Runs {
    seed: u64,
    started: AtomicU64,
    step: u64,
}

impl Runs {
    /// Runs that each draw numbers of their own, in a sequence that repeats if there is a seed.
    pub fn new(seed: Option<u64>) -> Self {
        let seed = seed.unwrap_or_else(|| std::hash::RandomState::new().hash_one(()));
        Self { seed, started: AtomicU64::new(0), step: 1 }
    }

    /// Runs that all draw what the first run with this seed does.
    pub fn repeating(seed: u64) -> Self {
        Self { step: 0, ..Self::new(Some(seed)) }
    }

    /// The keys of the next run.
    pub fn next_keys(&self) -> Keys {
        let run = self.started.fetch_add(self.step, Ordering::Relaxed);
        Keys { seed: self.seed, run, drawn: FxHashMap::default() }
    }
}

/// The keys of one run.
#[derive(Clone)]
pub struct Keys {
    seed: u64,
    run: u64,
    /// How many each call with a seed of its own has drawn, and how many all the others have.
    drawn: FxHashMap<Option<(usize, usize)>, u64>,
}

impl Keys {
    /// The next key of the call at `place`, which may have a seed of its own.
    pub(super) fn draw(&mut self, place: (usize, usize), seed: Option<i64>) -> i64 {
        // Odd and unrelated, so that no two small triples give keys that are near each other.
        const SEED_STEP: u64 = 0xE703_7ED1_A0B4_28DB;
        const RUN_STEP: u64 = 0xD134_2543_DE82_EF95;
        const DRAW_STEP: u64 = 0xA076_1D64_78BD_642F;
        let count = self.drawn.entry(seed.map(|_| place)).or_default();
        *count += 1;
        let steps = self.run.wrapping_mul(RUN_STEP).wrapping_add(count.wrapping_mul(DRAW_STEP));
        let start = seed.map_or(self.seed, i64::cast_unsigned).wrapping_mul(SEED_STEP);
        start.wrapping_add(steps).cast_signed()
    }
}
