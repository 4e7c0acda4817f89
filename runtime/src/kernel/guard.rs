//! A mode for tests, in which a kernel that strays from a buffer by one byte is stopped.
//!
//! With `TENON_GUARD_PAGES=1` in the environment, a kernel runs twice, on copies of its buffers:
//! with an inaccessible page directly after each, then directly before. Its inputs cannot be
//! written, and all other memory starts as NaN, so that a read of what was never written shows.

use std::sync::LazyLock;

use region::{Allocation, Protection};

use crate::Fault;

pub static IS_ON: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("TENON_GUARD_PAGES").is_some_and(|value| value == "1"));

/// Where the inaccessible page touches a buffer.
#[derive(Clone, Copy)]
pub enum Side {
    After,
    Before,
}

/// Bytes between two inaccessible pages.
pub struct Guarded {
    _pages: Allocation,
    start: *mut u8,
    length: usize,
}

impl Guarded {
    /// Writable bytes with every bit set.
    pub fn poisoned(length: usize, side: Side) -> Result<Guarded, Fault> {
        let (page, refused) = (region::page::size(), |_| Fault::Memory { bytes: length });
        let room = length.next_multiple_of(page);
        let mut pages = region::alloc(room + 2 * page, Protection::NONE).map_err(refused)?;
        let inside = pages.as_mut_ptr::<u8>().wrapping_add(page);
        if room > 0 {
            // SAFETY: the range is inside the allocation, which nothing else refers to yet.
            unsafe {
                region::protect(inside, room, Protection::READ_WRITE).map_err(refused)?;
                inside.write_bytes(u8::MAX, room);
            }
        }
        let start = match side {
            Side::After => inside.wrapping_add(room - length),
            Side::Before => inside,
        };
        Ok(Guarded { _pages: pages, start, length })
    }

    /// A copy.
    pub fn writable(bytes: &[u8], side: Side) -> Result<Guarded, Fault> {
        let copy = Guarded::poisoned(bytes.len(), side)?;
        // SAFETY: the copy has that many writable bytes, on pages of its own.
        unsafe { copy.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(copy)
    }

    /// A copy that cannot be written.
    pub fn read_only(bytes: &[u8], side: Side) -> Result<Guarded, Fault> {
        let copy = Guarded::writable(bytes, side)?;
        if !bytes.is_empty() {
            // SAFETY: the pages are the copy's own.
            unsafe { region::protect(copy.start, bytes.len(), Protection::READ) }
                .map_err(|_| Fault::Memory { bytes: bytes.len() })?;
        }
        Ok(copy)
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: these bytes are readable and initialised for as long as the allocation lives.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn protection(address: *mut u8) -> Protection {
        region::query(address).unwrap().protection()
    }

    #[test]
    fn the_neighbouring_byte_is_inaccessible() {
        let after = Guarded::poisoned(3, Side::After).unwrap();
        assert_eq!(after.bytes(), [255; 3]);
        assert_eq!(protection(after.start().wrapping_add(2)), Protection::READ_WRITE);
        assert_eq!(protection(after.start().wrapping_add(3)), Protection::NONE);

        let before = Guarded::read_only(&[1, 2], Side::Before).unwrap();
        assert_eq!(before.bytes(), [1, 2]);
        assert_eq!(protection(before.start()), Protection::READ);
        assert_eq!(protection(before.start().wrapping_sub(1)), Protection::NONE);
    }
}
