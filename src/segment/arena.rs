//! The memory of one run, which the next run takes over.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use tenon_codegen::{Buffer, Launch};
use tenon_te::Bindings;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct Arena {
    pub slots: Vec<Slot>,
    pub workspace: Buffer,
    /// The dimensions of the last run, and each kernel as it was bound to them.
    pub bindings: Bindings,
    pub launches: Vec<Option<Launch>>,
}

#[derive(Default)]
pub(crate) struct Slot {
    pub buffer: Buffer,
    /// The bytes in use.
    pub length: usize,
    /// Where a buffer that was given away comes back to. Fresh pages are slow to touch.
    returned: Option<Arc<Mutex<Buffer>>>,
}

impl Slot {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Makes room for `length` bytes.
    pub fn resize(&mut self, length: usize) -> Result<(), tenon_codegen::OutOfMemory> {
        if let Some(returned) = self.returned.as_ref().filter(|_| self.buffer.is_empty()) {
            self.buffer = std::mem::take(&mut lock(returned));
        }
        self.buffer.reserve(length)?;
        self.length = length;
        Ok(())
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
