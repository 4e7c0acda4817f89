//! The memory of one run, which the next run takes over.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::kernel::Launch;
use crate::plan::Segment;
use crate::{Bindings, Buffer, Fault};

/// Locks a mutex whose contents are sound even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The buffers that runs work in. Dropping it gives them back to the system.
#[derive(Default)]
pub struct Memory {
    /// By the address of a segment's identity, which the weak pointer keeps from being reused.
    arenas: FxHashMap<usize, (Weak<()>, Arena)>,
}

impl Memory {
    pub(super) fn take(&mut self, segment: &Segment) -> Arena {
        match self.arenas.get_mut(&Arc::as_ptr(&segment.identity).addr()) {
            Some((_, arena))
                if arena.slots.len() == segment.slots
                    && arena.launches.len() == segment.kernels.len() =>
            {
                std::mem::take(arena)
            }
            _ => Arena::new(segment),
        }
    }

    pub(super) fn put_back(&mut self, segment: &Segment, arena: Arena) {
        let entry = self.arenas.entry(Arc::as_ptr(&segment.identity).addr());
        entry.or_insert_with(|| (Arc::downgrade(&segment.identity), Arena::default())).1 = arena;
    }

    /// Ends a run: frees what the runs have stopped needing.
    pub(super) fn review(&mut self) {
        self.arenas.retain(|_, (segment, arena)| {
            arena.workspace.review();
            arena.slots.iter_mut().for_each(Slot::review);
            segment.strong_count() > 0
        });
    }
}

/// The memory of one segment.
#[derive(Default)]
pub(super) struct Arena {
    pub slots: Vec<Slot>,
    pub workspace: Buffer,
    /// The dimensions of the last run, and each kernel as it was bound to them.
    pub bindings: Bindings,
    pub launches: Vec<Option<Launch>>,
}

impl Arena {
    pub fn new(segment: &Segment) -> Self {
        let slots = (0..segment.slots).map(|_| Slot::default()).collect();
        let launches = segment.kernels.iter().map(|_| None).collect();
        Self { slots, launches, ..Self::default() }
    }

    /// Forgets the launches that other dimensions were bound for.
    pub fn rebind(&mut self, bindings: &Bindings) {
        if self.bindings != *bindings {
            self.bindings.clone_from(bindings);
            for launch in &mut self.launches {
                launch.take_if(|launch| !launch.fits(bindings));
            }
        }
    }
}

/// A buffer for one tensor at a time.
#[derive(Default)]
pub struct Slot {
    buffer: Buffer,
    /// The bytes in use.
    length: usize,
    /// Where a buffer that was given away comes back to. Fresh pages are slow to touch.
    returned: Option<Arc<Mutex<Buffer>>>,
}

impl Slot {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// The bytes that it was last [resized](Self::resize) to.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }

    /// Makes room for `length` bytes.
    pub fn resize(&mut self, length: usize) -> Result<(), Fault> {
        if let Some(returned) = self.returned.as_ref().filter(|_| self.buffer.is_empty()) {
            self.buffer = std::mem::take(&mut lock(returned));
            self.buffer.review_for(length);
        }
        self.buffer.reserve(length)?;
        self.length = length;
        Ok(())
    }

    /// A buffer that has come back and is still waiting has not been needed by this run.
    fn review(&mut self) {
        self.buffer.review();
        self.returned.iter().for_each(|returned| lock(returned).review_for(0));
    }

    /// Hands the contents over, without copying them.
    pub fn give_away(&mut self) -> Bytes {
        let home = Arc::downgrade(self.returned.get_or_insert_default());
        Bytes::from_owner(Lent {
            buffer: std::mem::take(&mut self.buffer),
            length: std::mem::take(&mut self.length),
            home,
        })
    }
}

struct Lent {
    buffer: Buffer,
    length: usize,
    home: Weak<Mutex<Buffer>>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            *lock(&home) = std::mem::take(&mut self.buffer);
        }
    }
}
