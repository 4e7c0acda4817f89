//! The memory of one tensor, and how it changes hands.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use bytes::Bytes;

use crate::{Buffer, Fault};

/// Locks a mutex whose contents are sound even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A buffer for one tensor at a time.
#[derive(Default)]
pub struct Slot {
    buffer: Buffer,
    /// The bytes in use.
    length: usize,
    /// Where a buffer that was given away comes back to. Fresh pages are slow to touch.
    returned: Option<Arc<Mutex<Buffer>>>,
    /// Who must have the buffer back, if they are still there when a run lets go of it. It moves with the buffer.
    pub(crate) keeper: Weak<Mutex<Buffer>>,
}

impl Slot {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// The bytes that it was last [resized](Self::resize) to.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }

    #[inline]
    fn reclaim(&mut self, length: usize) {
        if let Some(returned) = self.returned.as_ref().filter(|_| self.buffer.is_empty()) {
            self.buffer = std::mem::take(&mut lock(returned));
            self.buffer.review_for(length);
        }
    }

    /// Makes room for `length` bytes, which are then unspecified.
    #[inline]
    pub fn resize(&mut self, length: usize) -> Result<(), Fault> {
        self.reclaim(length);
        self.buffer.reserve(length)?;
        self.length = length;
        Ok(())
    }

    /// As [`resize`](Self::resize), but its contents stay. Growing a little at a time takes linear time.
    pub(crate) fn extend_to(&mut self, length: usize) -> Result<(), Fault> {
        self.reclaim(length);
        self.buffer.reserve_keeping(length, self.length)?;
        self.length = length;
        Ok(())
    }

    /// The first `length` bytes of `buffer`, if it has so many.
    pub(crate) fn holding(buffer: Buffer, length: usize) -> Option<Slot> {
        (length <= buffer.len()).then(|| Slot { buffer, length, ..Slot::default() })
    }

    fn return_to_keeper(&mut self) {
        if let Some(keeper) = std::mem::take(&mut self.keeper).upgrade() {
            (*lock(&keeper), self.length) = (std::mem::take(&mut self.buffer), 0);
        }
    }

    /// Has it hold a copy of `bytes`.
    pub(crate) fn fill(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.resize(bytes.len())?;
        self.bytes_mut().copy_from_slice(bytes);
        Ok(())
    }

    /// Exchanges the contents of the two, without copying them.
    pub(crate) fn swap(&mut self, other: &mut Slot) {
        self.reclaim(other.length);
        std::mem::swap(&mut self.buffer, &mut other.buffer);
        std::mem::swap(&mut self.length, &mut other.length);
        std::mem::swap(&mut self.keeper, &mut other.keeper);
    }

    /// A buffer that has come back and is still waiting has not been needed by this run.
    pub(crate) fn review(&mut self) {
        self.return_to_keeper();
        self.buffer.review();
        self.returned.iter().for_each(|returned| lock(returned).review_for(0));
    }

    /// Hands the contents over, without copying them.
    pub fn give_away(&mut self) -> Bytes {
        Bytes::from_owner(self.lend())
    }

    pub(crate) fn lend(&mut self) -> Lent {
        let home = Arc::downgrade(self.returned.get_or_insert_default());
        let (buffer, length) = (std::mem::take(&mut self.buffer), std::mem::take(&mut self.length));
        let contents =
            Slot { buffer, length, returned: None, keeper: std::mem::take(&mut self.keeper) };
        Lent { contents, home, mirror: OnceLock::new() }
    }
}

/// What a [`Slot`] held. The buffer goes back there when this is dropped.
pub(crate) struct Lent {
    pub contents: Slot,
    home: Weak<Mutex<Buffer>>,
    /// What a device knows of the contents, until they are changed.
    pub mirror: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.contents.bytes()
    }
}

impl std::fmt::Debug for Lent {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes", self.contents.length)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.contents.return_to_keeper();
        if let Some(home) = self.home.upgrade().filter(|_| !self.contents.buffer.is_empty()) {
            *lock(&home) = std::mem::take(&mut self.contents.buffer);
        }
    }
}
