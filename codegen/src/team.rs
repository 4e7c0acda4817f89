//! Threads for the kernels of one run.
//!
//! Handing each kernel to `rayon` would cost microseconds every time. Instead a run borrows helpers
//! from a `rayon` pool once; they spin between its kernels, and go back when it ends. The calling
//! thread works too and never waits for a helper to arrive, so a busy pool only means less help.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use rayon::ThreadPool;

/// A worker claims this many pieces of its share, so that others can take over the end of it.
const CLAIMS_PER_SHARE: usize = 16;
/// After this many spins, a waiting thread lets others use its core.
const SPINS_BEFORE_YIELDING: u32 = 2000;

/// The work of a [`Team::parallel_for`]: it is given a worker's number and a range of tasks.
pub type Work<'a> = &'a (dyn Fn(usize, Range<usize>) + Sync);

/// The calling thread and its helpers.
pub struct Team<'a> {
    pool: Option<&'a ThreadPool>,
    size: usize,
    /// Made when there first is work to share.
    board: Option<Arc<Board>>,
}

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

struct Board {
    /// Counts the jobs that have been posted.
    posted: AtomicUsize,
    /// The open job, or null.
    job: AtomicPtr<Job<'static>>,
    dismissed: AtomicBool,
    /// The helpers that may be using the job.
    visitors: Padded<AtomicUsize>,
    /// The next task in each worker's share.
    cursors: Vec<Padded<AtomicUsize>>,
}

struct Job<'a> {
    tasks: usize,
    work: Work<'a>,
}

fn wait_until(condition: impl Fn() -> bool) {
    let mut spins = 0;
    while !condition() {
        if spins < SPINS_BEFORE_YIELDING {
            spins += 1;
            std::hint::spin_loop();
        } else {
            std::thread::yield_now();
        }
    }
}

impl Board {
    /// Shares are contiguous, so that successive kernels tend to find their rows in the same cache.
    fn share_start(&self, tasks: usize, worker: usize) -> usize {
        (tasks as u128 * worker as u128).div_ceil(self.cursors.len() as u128) as usize
    }

    /// Works through the worker's own share, then through what is left of the others.
    fn work_on(&self, job: &Job, worker: usize) {
        let size = self.cursors.len();
        let most = job.tasks.div_ceil(size * CLAIMS_PER_SHARE);
        for owner in (worker..size).chain(0..worker) {
            let (cursor, end) = (&self.cursors[owner].0, self.share_start(job.tasks, owner + 1));
            loop {
                // The pieces shrink towards the end, so that the workers finish together.
                let claim = (end.saturating_sub(cursor.load(Relaxed)) / 4).clamp(1, most);
                let first = cursor.fetch_add(claim, Relaxed);
                if first >= end {
                    break;
                }
                (job.work)(worker, first..end.min(first + claim));
            }
        }
    }

    fn help(&self, worker: usize) {
        let mut seen = 0;
        loop {
            wait_until(|| self.posted.load(SeqCst) != seen || self.dismissed.load(SeqCst));
            if self.dismissed.load(SeqCst) {
                return;
            }
            seen = self.posted.load(SeqCst);
            self.visitors.0.fetch_add(1, SeqCst);
            // SAFETY: a job is withdrawn, and its visitors are waited for, before it and what it
            // borrows go away. This thread counted itself before it read the pointer, and all these
            // operations are sequentially consistent, so it either reads null or is waited for.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                self.work_on(job, worker);
            }
            self.visitors.0.fetch_sub(1, SeqCst);
        }
    }
}

/// Withdraws the job when it is dropped, in a panic too.
struct Posting<'a>(&'a Board);

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.0.job.store(std::ptr::null_mut(), SeqCst);
        wait_until(|| self.0.visitors.0.load(SeqCst) == 0);
    }
}

impl<'a> Team<'a> {
    /// A team of `size` threads, the caller included, with helpers from `pool` or else from the
    /// `rayon` pool that is current.
    pub fn new(size: usize, pool: Option<&'a ThreadPool>) -> Team<'a> {
        Team { pool, size: size.max(1), board: None }
    }

    /// The number of workers.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Has every task below `tasks` done once. No two calls of `work` at a time have the same worker.
    pub fn parallel_for(&mut self, tasks: usize, work: Work) {
        if tasks <= 1 || self.size == 1 {
            return work(0, 0..tasks);
        }
        let (size, pool) = (self.size, self.pool);
        let board = self.board.get_or_insert_with(|| recruit(size, pool));
        for (worker, cursor) in board.cursors.iter().enumerate() {
            cursor.0.store(board.share_start(tasks, worker), Relaxed);
        }
        let job = Job { tasks, work };
        let _posting = Posting(board);
        board.job.store((&raw const job).cast_mut().cast(), SeqCst);
        board.posted.fetch_add(1, SeqCst);
        board.work_on(&job, 0);
    }
}

fn recruit(size: usize, pool: Option<&ThreadPool>) -> Arc<Board> {
    let (posted, job, dismissed, visitors) = Default::default();
    let board = Arc::new(Board {
        posted,
        job,
        dismissed,
        visitors,
        cursors: (0..size).map(|_| Padded::default()).collect(),
    });
    for worker in 1..size {
        let board = board.clone();
        let help = move || board.help(worker);
        match pool {
            Some(pool) => pool.spawn(help),
            None => rayon::spawn(help),
        }
    }
    board
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        if let Some(board) = &self.board {
            board.dismissed.store(true, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_is_done_once() {
        let mut team = Team::new(3, None);
        for tasks in (0..200).chain([10_007]) {
            let counts: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            team.parallel_for(tasks, &|_, range| {
                counts[range].iter().for_each(|count| _ = count.fetch_add(1, Relaxed))
            });
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1), "{tasks} tasks");
        }
    }
}
