//! The buffers on a device that a session is not using just now.

use std::collections::BTreeMap;

use super::Handle;

/// A buffer, known by its capacity and then by its age, so that each run picks the same ones.
#[derive(Clone)]
pub(super) struct Block {
    pub key: (usize, u64),
    pub handle: Handle,
}

/// What a buffer is taken for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// A command writes it, after those that are waiting.
    Command,
    /// The processor writes it, before those that are waiting, which therefore must not use it.
    Upload,
}

#[derive(Default)]
pub(super) struct Pool {
    /// Each with the time at which it was given back.
    free: BTreeMap<(usize, u64), (Handle, u64)>,
    /// It goes on whenever no command is waiting.
    now: u64,
    run_began: u64,
    made: u64,
    /// Whether memory has run out. The next run must then not make do with buffers that are too large.
    pub is_short: bool,
}

impl Pool {
    /// A capacity that also serves a tensor that is a little larger.
    pub fn capacity_for(bytes: usize) -> usize {
        bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(256))
    }

    pub fn take(&mut self, bytes: usize, purpose: Purpose) -> Option<Block> {
        let mut fitting = self.free.range((bytes, 0)..(Self::capacity_for(bytes) * 2, 0));
        let (&key, _) = fitting.find(|(_, own)| purpose == Purpose::Command || own.1 < self.now)?;
        self.free.remove(&key).map(|(handle, _)| Block { key, handle })
    }

    pub fn adopt(&mut self, handle: Handle, capacity: usize) -> Block {
        self.made += 1;
        Block { key: (capacity, self.made), handle }
    }

    pub fn give_back(&mut self, block: Block) {
        self.free.insert(block.key, (block.handle, self.now));
    }

    pub fn note_idle(&mut self) {
        self.now += 1;
    }

    pub fn begin_run(&mut self) {
        self.note_idle();
        self.run_began = self.now;
        if std::mem::take(&mut self.is_short) {
            self.clear();
        }
    }

    /// Frees the buffers that this run has not used.
    pub fn end_run(&mut self) {
        self.free.retain(|_, (_, given_back)| *given_back >= self.run_began);
    }

    pub fn clear(&mut self) {
        self.free.clear();
    }
}
