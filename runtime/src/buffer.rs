//! Memory for kernels to work in.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::Fault;

/// A cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;
/// From this size on, memory comes straight from the system: it is not touched until it is used,
/// and goes back when it is dropped.
const MAPPED_BYTES: usize = 128 << 10;
/// A masked load whose idle lanes lie in an absent page takes hundreds of cycles. A window's padding
/// reaches a row beyond its tensor, so mapped memory has up to this much present on either side.
const MARGIN: usize = 64 << 10;
/// A buffer is far too large when less than this part of it is wanted.
const SLACK: usize = 4;
/// It is freed once its size, summed over the runs in a row that found it so, reaches this. So a
/// large one goes at once, and a small one outlasts the short inputs between long ones.
const PATIENCE_BYTES: usize = 64 << 20;

/// Bytes that start on a cache line.
#[derive(Debug)]
pub struct Buffer {
    storage: Storage,
    /// The most that has been asked of it since the last [`review`](Self::review).
    wanted: usize,
    /// How many reviews in a row have found it far too large.
    idle_reviews: usize,
}

#[derive(Debug)]
enum Storage {
    Heap(Vec<Line>),
    Mapped(MmapMut),
}

#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; ALIGNMENT]);

impl Default for Buffer {
    fn default() -> Buffer {
        Buffer { storage: Storage::Heap(Vec::new()), wanted: 0, idle_reviews: 0 }
    }
}

impl Buffer {
    /// Makes it at least `bytes` long. Its contents are then unspecified.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> Result<(), Fault> {
        self.wanted = self.wanted.max(bytes);
        if bytes <= self.len() { Ok(()) } else { self.grow(bytes) }
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        // One that grows once is likely to grow again.
        let (used, bytes) = (bytes, bytes.max(2 * self.len()));
        self.storage = Storage::Heap(Vec::new());
        self.storage = if bytes < MAPPED_BYTES {
            let lines = bytemuck::try_zeroed_vec(bytes.div_ceil(ALIGNMENT));
            Storage::Heap(lines.map_err(|()| Fault::Memory { bytes })?)
        } else {
            let map = MmapMut::map_anon(bytes.saturating_add(2 * MARGIN));
            let mut map = map.map_err(|_| Fault::Memory { bytes })?;
            // Large pages save faults and address translations. Where they are refused, small ones do.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            // A row is at most about a sixth of an image that is large enough to be mapped.
            let reach = MARGIN.min(used / 6);
            map[MARGIN - reach..MARGIN].fill(0);
            map[MARGIN + used..][..reach].fill(0);
            Storage::Mapped(map)
        };
        Ok(())
    }

    /// As [`reserve`](Self::reserve), but its first `kept` bytes stay.
    pub(crate) fn reserve_keeping(&mut self, bytes: usize, kept: usize) -> Result<(), Fault> {
        if bytes > self.len() && kept > 0 {
            let mut larger = Buffer::default();
            larger.reserve(bytes.max(2 * self.len()))?;
            larger[..kept].copy_from_slice(&self[..kept]);
            self.storage = larger.storage;
        }
        self.reserve(bytes)
    }

    /// Ends a run: frees the memory if the runs have stopped needing it.
    pub fn review(&mut self) {
        self.review_for(self.wanted);
    }

    /// The same, as if `wanted` bytes had been asked for.
    pub(crate) fn review_for(&mut self, wanted: usize) {
        self.wanted = 0;
        self.idle_reviews = if wanted < self.len() / SLACK { self.idle_reviews + 1 } else { 0 };
        if self.idle_reviews.saturating_mul(self.len()) >= PATIENCE_BYTES {
            *self = Buffer::default();
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(lines) => bytemuck::cast_slice(lines),
            Storage::Mapped(map) => &map[MARGIN..map.len() - MARGIN],
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Heap(lines) => bytemuck::cast_slice_mut(lines),
            Storage::Mapped(map) => {
                let end = map.len() - MARGIN;
                &mut map[MARGIN..end]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_goes_back_once_runs_in_a_row_have_not_needed_it() {
        const LARGE: usize = PATIENCE_BYTES / 2;
        let mut buffer = Buffer::default();
        let length_after = |bytes| {
            buffer.reserve(bytes).unwrap();
            buffer.review();
            buffer.len()
        };
        let lengths = [LARGE, 64, LARGE / 2, 64, 64, 64].map(length_after);
        assert_eq!(lengths, [LARGE, LARGE, LARGE, LARGE, 0, 64]);
    }
}
