//! The threads that a model compiles and runs on.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tenon_runtime::{Team, lock};

/// The pool that the process shares, or the one that all who ask for its size share. If the system
/// refuses threads, the caller works alone.
#[derive(Clone, Debug, Default)]
pub struct Threads(Option<Arc<SizedPool>>);

#[derive(Debug)]
struct SizedPool {
    count: usize,
    /// Started when it is first needed.
    pool: OnceLock<Option<ThreadPool>>,
}

impl SizedPool {
    fn pool(&self) -> Option<&ThreadPool> {
        self.pool
            .get_or_init(|| ThreadPoolBuilder::new().num_threads(self.count).build().ok())
            .as_ref()
    }
}

impl Threads {
    /// The pool of this many threads.
    pub fn exactly(count: usize) -> Self {
        static IN_USE: Mutex<Vec<Weak<SizedPool>>> = Mutex::new(Vec::new());
        let (count, mut in_use) = (count.max(1), lock(&IN_USE));
        in_use.retain(|pool| pool.strong_count() > 0);
        let found = in_use.iter().filter_map(Weak::upgrade).find(|pool| pool.count == count);
        Self(Some(found.unwrap_or_else(|| {
            let pool = Arc::new(SizedPool { count, pool: OnceLock::new() });
            in_use.push(Arc::downgrade(&pool));
            pool
        })))
    }

    /// The calling thread, with helpers up to the count.
    pub fn team(&self) -> Team<'_> {
        match self.0.as_deref() {
            None if tenon_te::has_thread_pool() => Team::new(rayon::current_num_threads(), None),
            Some(own) if own.count > 1 && own.pool().is_some() => Team::new(own.count, own.pool()),
            _ => Team::new(1, None),
        }
    }

    /// Runs work that uses `rayon` by itself.
    pub(crate) fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match self.0.as_deref().and_then(SizedPool::pool) {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }

    /// `work` of each item, in order.
    pub(crate) fn map<I: Sync, T: Send>(
        &self,
        items: &[I],
        work: impl Fn(&I) -> T + Sync,
    ) -> Vec<T> {
        let results: Vec<_> = items.iter().map(|_| Mutex::new(None)).collect();
        self.team().parallel_for(items.len(), &|_, range| {
            for position in range {
                // A panic in a helper would abort the process, so it is passed to the caller.
                let result = catch_unwind(AssertUnwindSafe(|| work(&items[position])));
                *lock(&results[position]) = Some(result);
            }
        });
        let results = results.iter().filter_map(|result| lock(result).take());
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    }
}
