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
    /// 0 is as many as the process's pool would have.
    count: usize,
    /// Started when it is first needed.
    first: OnceLock<Box<Started>>,
}

#[derive(Debug)]
struct Started {
    forks: usize,
    pool: Option<ThreadPool>,
    /// What takes its place in the child of a fork.
    next: OnceLock<Box<Started>>,
}

impl Drop for Started {
    fn drop(&mut self) {
        // Threads that are gone cannot be told to end, and may have held the locks for that.
        if self.forks != tenon_te::forks() {
            std::mem::forget(self.pool.take());
        }
    }
}

impl SizedPool {
    const fn new(count: usize) -> Self {
        Self { count, first: OnceLock::new() }
    }

    fn pool(&self) -> Option<&ThreadPool> {
        let (forks, mut place) = (tenon_te::forks(), &self.first);
        loop {
            let started = place.get_or_init(|| {
                let pool = ThreadPoolBuilder::new().num_threads(self.count).build().ok();
                Box::new(Started { forks, pool, next: OnceLock::new() })
            });
            if started.forks == forks {
                return started.pool.as_ref();
            }
            place = &started.next;
        }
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
            let pool = Arc::new(SizedPool::new(count));
            in_use.push(Arc::downgrade(&pool));
            pool
        })))
    }

    /// Its pool, unless that is the process's own, which cannot be started again after a fork.
    fn sized(&self) -> Option<&SizedPool> {
        static AFTER_FORK: SizedPool = SizedPool::new(0);
        self.0.as_deref().or((tenon_te::forks() > 0).then_some(&AFTER_FORK))
    }

    /// The calling thread, with helpers up to the count.
    pub fn team(&self) -> Team<'_> {
        match self.sized() {
            None if tenon_te::has_thread_pool() => Team::new(rayon::current_num_threads(), None),
            own => {
                let pool = own.filter(|own| own.count != 1).and_then(SizedPool::pool);
                Team::new(pool.map_or(1, ThreadPool::current_num_threads), pool)
            }
        }
    }

    /// Runs work that uses `rayon` by itself.
    pub(crate) fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match self.sized().and_then(SizedPool::pool) {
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
