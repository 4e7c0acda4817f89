//! Steps as chained method calls, which name loops as the text of a step does.

use super::{Action, Binding, Schedule, ScheduleError, Step};

/// One stage of a [`Schedule`], to apply steps to.
#[derive(Debug)]
pub struct StageSchedule<'a> {
    schedule: &'a mut Schedule,
    name: String,
}

type Chained<'a> = Result<StageSchedule<'a>, ScheduleError>;

impl<'a> StageSchedule<'a> {
    pub(super) fn new(schedule: &'a mut Schedule, name: &str) -> StageSchedule<'a> {
        StageSchedule { schedule, name: name.to_owned() }
    }

    fn apply(self, action: Action) -> Chained<'a> {
        self.schedule.apply(Step { stage: self.name.clone(), action })?;
        Ok(self)
    }

    /// Moves on to the stage that a step has put before this one.
    fn added(self) -> Chained<'a> {
        let position = self.schedule.find(&self.name).expect("the step kept its stage");
        let name = self.schedule.stages[position - 1].name().to_owned();
        Ok(StageSchedule { name, ..self })
    }

    /// The stage's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Replaces a loop `x` by `xo`, and inside it `xi` of extent `factor`, which need not divide it.
    pub fn split(self, axis: &str, factor: i64) -> Chained<'a> {
        self.apply(Action::Split { axis: axis.into(), factor })
    }

    /// Splits two loops, and orders their halves so that the outer ones walk over tiles: `x` and `y`
    /// become `xo`, `yo`, `xi`, `yi`.
    pub fn tile(self, axes: [&str; 2], factors: [i64; 2]) -> Chained<'a> {
        self.apply(Action::Tile { axes: axes.map(Into::into), factors })
    }

    /// Puts the listed loops in this order, in the places that they had between them.
    pub fn reorder(self, axes: &[impl AsRef<str>]) -> Chained<'a> {
        self.apply(Action::Reorder { axes: axes.iter().map(|axis| axis.as_ref().into()).collect() })
    }

    /// Replaces a loop `x` and the loop `y` directly inside it by one loop `x_y`.
    pub fn fuse(self, outer: &str, inner: &str) -> Chained<'a> {
        self.apply(Action::Fuse { outer: outer.into(), inner: inner.into() })
    }

    /// Replaces a loop by copies of its body. Its extent must have a small, constant bound.
    pub fn unroll(self, axis: &str) -> Chained<'a> {
        self.apply(Action::Unroll { axis: axis.into() })
    }

    /// Runs a loop's iterations in the lanes of vectors. On a reduction loop, each lane keeps a
    /// partial result. A stage has at most one such loop.
    pub fn vectorize(self, axis: &str) -> Chained<'a> {
        self.apply(Action::Vectorize { axis: axis.into() })
    }

    /// Shares a loop's iterations among threads. The loops around it must be parallel too, and it
    /// cannot be a reduction.
    pub fn parallel(self, axis: &str) -> Chained<'a> {
        self.apply(Action::Parallel { axis: axis.into() })
    }

    /// Runs a loop's iterations side by side on a GPU. Loops that are bound to workgroups are the
    /// outermost, and those bound to threads are next to each other. On a reduction loop, each thread
    /// keeps a partial result.
    pub fn bind(self, axis: &str, to: Binding) -> Chained<'a> {
        self.apply(Action::Bind { axis: axis.into(), to })
    }

    /// Keeps what [`compute_at`](Self::compute_at) computes in memory that a workgroup's threads
    /// share. It is then the part that any of them reads, and they compute it together, by the loops
    /// of this stage that are [bound](Self::bind) to threads.
    pub fn share(self) -> Chained<'a> {
        self.apply(Action::Share)
    }

    /// Makes a sum of products `x`, such as a convolution, a product of matrices. New stages hold
    /// `x_left[batch, depth, row]`, `x_right[batch, depth, column]` and
    /// `x_product[batch, row, column]`, which `x` then copies. They are padded with zeros to these
    /// multiples of rows, columns and depth. The chain goes on with `x_product`.
    pub fn as_product(self, multiples: [i64; 3]) -> Chained<'a> {
        self.apply(Action::AsProduct { multiples })?.added()
    }

    /// In the iterations of a loop where no guard of padding fails and no clamp takes effect, runs
    /// a copy of the body without them.
    pub fn specialize(self, axis: &str) -> Chained<'a> {
        self.apply(Action::Specialize { axis: axis.into() })
    }

    /// Removes the stage, and computes its expression wherever it is read.
    pub fn inline(self) -> Result<(), ScheduleError> {
        self.apply(Action::Inline).map(drop)
    }

    /// In each iteration of a loop of `consumer`, computes only the part of this stage that the
    /// iteration reads. Every reader must be inside that loop.
    pub fn compute_at(self, consumer: &str, axis: &str) -> Chained<'a> {
        self.apply(Action::ComputeAt { consumer: consumer.into(), axis: axis.into() })
    }

    /// Keeps what [`compute_at`](Self::compute_at) computes for a whole iteration of this loop, which
    /// is further out. The part that is read must slide forwards along one axis as the loops inside
    /// run, and each of their iterations then computes only what is new.
    pub fn store_at(self, consumer: &str, axis: &str) -> Chained<'a> {
        self.apply(Action::StoreAt { consumer: consumer.into(), axis: axis.into() })
    }

    /// As [`store_at`](Self::store_at), outside all the loops.
    pub fn store_root(self) -> Chained<'a> {
        self.apply(Action::StoreRoot)
    }

    /// Makes this stage read a new stage `source_copy`, whose axes are those of `source` in `order`
    /// (unchanged if that is empty). The chain goes on with the new stage.
    pub fn cache_read(self, source: &str, order: &[usize]) -> Chained<'a> {
        self.apply(Action::CacheRead { source: source.into(), order: order.to_vec() })?.added()
    }

    /// Moves the work of this stage `x` to a new stage `x_local`, and leaves `x` a copy of that. The
    /// chain goes on with the new stage.
    pub fn cache_write(self) -> Chained<'a> {
        self.apply(Action::CacheWrite)?.added()
    }

    /// Cuts a reduction loop into parts of `factor` terms. A new stage `x_partial` reduces each part,
    /// along a new last axis, and this stage `x` reduces those. The chain goes on with the new stage.
    pub fn rfactor(self, axis: &str, factor: i64) -> Chained<'a> {
        self.apply(Action::Rfactor { axis: axis.into(), factor, position: None })?.added()
    }

    /// Fetches into the cache, a little in each iteration of `axis`, the slab of `source` that the
    /// next iteration of the enclosing loop `ahead` will read or write. That loop may be a consumer's.
    pub fn prefetch(self, axis: &str, source: &str, ahead: &str) -> Chained<'a> {
        self.apply(Action::Prefetch {
            axis: axis.into(),
            source: source.into(),
            ahead: ahead.into(),
        })
    }
}
