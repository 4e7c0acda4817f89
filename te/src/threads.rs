//! Whether there are threads to share work with.

use std::error::Error;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Is called in the child of a `fork`, which has none of the threads of its parent's pools.
pub fn note_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// How many forks have led to this process. A pool that was started at another count has no threads.
pub fn forks() -> usize {
    FORKS.load(Ordering::Relaxed)
}

/// Whether `rayon` may be used from this thread. It panics if it has to start the process's pool and
/// the system refuses, so this starts that pool first.
pub fn has_thread_pool() -> bool {
    // An error with no cause says that the pool is already there.
    static STARTED: LazyLock<bool> = LazyLock::new(|| {
        let outcome = rayon::ThreadPoolBuilder::new().build_global();
        !outcome.is_err_and(|fault| fault.source().is_some())
    });
    rayon::current_thread_index().is_some() || forks() == 0 && *STARTED
}
