//! Memory for kernels to work in.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// A cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;
/// From this size on, memory comes straight from the system: it is not touched until it is used,
/// and goes back when it is dropped.
const MAPPED_BYTES: usize = 128 << 10;
/// A masked load whose idle lanes lie in an absent page takes hundreds of cycles. A window's padding
/// reaches a row beyond its tensor, so mapped memory has up to this much present on either side.
const MARGIN: usize = 64 << 10;

/// The system refused memory.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("there is not enough memory for {bytes} bytes")]
pub struct OutOfMemory {
    /// What was asked for.
    pub bytes: usize,
}

/// Bytes that start on a cache line.
#[derive(Debug)]
pub struct Buffer(Storage);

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
        Buffer(Storage::Heap(Vec::new()))
    }
}

impl Buffer {
    /// Makes it at least `bytes` long. Its contents are then unspecified.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes <= self.len() {
            return Ok(());
        }
        // One that grows once is likely to grow again.
        let (used, bytes) = (bytes, bytes.max(2 * self.len()));
        *self = Buffer::default();
        self.0 = if bytes < MAPPED_BYTES {
            let lines = bytemuck::try_zeroed_vec(bytes.div_ceil(ALIGNMENT));
            Storage::Heap(lines.map_err(|()| OutOfMemory { bytes })?)
        } else {
            let map = MmapMut::map_anon(bytes.saturating_add(2 * MARGIN));
            let mut map = map.map_err(|_| OutOfMemory { bytes })?;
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
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Heap(lines) => bytemuck::cast_slice(lines),
            Storage::Mapped(map) => &map[MARGIN..map.len() - MARGIN],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Storage::Heap(lines) => bytemuck::cast_slice_mut(lines),
            Storage::Mapped(map) => {
                let end = map.len() - MARGIN;
                &mut map[MARGIN..end]
            }
        }
    }
}
