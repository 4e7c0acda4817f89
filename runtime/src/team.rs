//! Threads for the kernels of one run.
//!
//! Handing each kernel to `rayon` would cost microseconds every time. Instead a run borrows helpers
//! from a `rayon` pool once; they spin between its kernels, and go back when it ends or pauses. The
//! calling thread works too and never waits for a helper to arrive, so a busy pool only means less help.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

/// A worker claims this many pieces of its share, so that others can take over the end of it.
const CLAIMS_PER_SHARE: usize = 16;
/// After this many spins, a waiting thread lets others use its core.
const SPINS_BEFORE_YIELDING: u32 = 2000;
/// A helper that has waited this long goes back to the pool, which the caller may be waiting for.
const PATIENCE: Duration = Duration::from_millis(2);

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
    /// Whether each worker has been sent for and has not left.
    summoned: Vec<AtomicBool>,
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
    fn new(size: usize) -> Board {
        let (posted, job, dismissed, visitors) = Default::default();
        let (summoned, cursors) =
            (0..size).map(|_| (AtomicBool::new(false), Padded::default())).collect();
        Board { posted, job, dismissed, summoned, visitors, cursors }
    }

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
            let start = Instant::now();
            let has_work = || self.posted.load(SeqCst) != seen;
            wait_until(|| has_work() || self.dismissed.load(SeqCst) || start.elapsed() > PATIENCE);
            if !has_work() || self.dismissed.load(SeqCst) {
                return self.summoned[worker].store(false, SeqCst);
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
        let board = self.board.get_or_insert_with(|| Arc::new(Board::new(self.size)));
        summon(board, self.pool);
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

/// Sends for the helpers that are neither there nor on their way.
fn summon(board: &Arc<Board>, pool: Option<&ThreadPool>) {
    for (worker, summoned) in board.summoned.iter().enumerate().skip(1) {
        if summoned.load(SeqCst) {
            continue;
        }
        summoned.store(true, SeqCst);
        let board = board.clone();
        let help = move || board.help(worker);
        match pool {
            Some(pool) => pool.spawn(help),
            None => rayon::spawn(help),
        }
    }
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
    fn an_idle_team_does_not_hold_the_pool() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let (mut team, done) = (Team::new(2, Some(&pool)), AtomicUsize::new(0));
        for _ in 0..3 {
            team.parallel_for(4, &|_, range| _ = done.fetch_add(range.len(), Relaxed));
            pool.install(|| done.fetch_add(1, Relaxed));
        }
        assert_eq!(done.into_inner(), 15);
    }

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
