//! Memory for the contents of large files, which goes back to the system a page at a time.
//!
//! A file's tensors are slices of one block, in huge pages because those are quick to fill. Each
//! page counts the [`Share`]s that overlap it. So a weight that has been packed and dropped frees
//! its memory, though its neighbours are still in use.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use memmap2::{MmapMut, MmapRaw};
use tenon_runtime::lock;

const PAGE_BYTES: usize = 2 << 20;

/// A tensor smaller than this is not worth holding a page for.
const SMALL_BYTES: usize = 64 << 10;

static BLOCKS: Mutex<Vec<Weak<Block>>> = Mutex::new(Vec::new());

struct Block {
    memory: MmapRaw,
    /// Where in `memory` the first page starts.
    start: usize,
    shares: Vec<AtomicUsize>,
}

/// Keeps a range of a block's bytes in memory.
struct Share {
    block: Arc<Block>,
    range: Range<usize>,
}

/// `length` bytes, as `fill` leaves them.
pub(super) fn filled(
    length: usize,
    fill: impl FnOnce(&mut [u8]) -> io::Result<()>,
) -> io::Result<Bytes> {
    let pages = length.div_ceil(PAGE_BYTES);
    let mut memory = MmapMut::map_anon((pages + 1).saturating_mul(PAGE_BYTES))?;
    // Where huge pages are refused, small ones do.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    let start = memory.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
    fill(&mut memory[start..][..length])?;
    let shares = (0..pages).map(|_| AtomicUsize::new(0)).collect();
    let block = Arc::new(Block { memory: memory.into(), start, shares });
    let whole = Share::of(block.clone(), 0..length);
    let mut blocks = lock(&BLOCKS);
    blocks.retain(|block| block.strong_count() > 0);
    blocks.push(Arc::downgrade(&block));
    Ok(whole)
}

/// If `bytes` are part of a block, the same bytes in a form that does not hold the rest of it.
pub(crate) fn apart(bytes: &Bytes) -> Option<Bytes> {
    let blocks = lock(&BLOCKS);
    blocks.iter().filter_map(Weak::upgrade).find_map(|block| {
        let offset =
            bytes.as_ptr().addr().checked_sub(block.memory.as_ptr().addr() + block.start)?;
        match bytes.len() {
            _ if offset >= block.shares.len() * PAGE_BYTES => None,
            ..SMALL_BYTES => Some(Bytes::copy_from_slice(bytes)),
            length => Some(Share::of(block, offset..offset + length)),
        }
    })
}

impl Share {
    /// `range` must be new, or inside that of a share which outlives this call.
    fn of(block: Arc<Block>, range: Range<usize>) -> Bytes {
        let share = Self { block, range };
        share.pages().for_each(|page| _ = share.block.shares[page].fetch_add(1, Ordering::Relaxed));
        Bytes::from_owner(share)
    }

    fn pages(&self) -> Range<usize> {
        self.range.start / PAGE_BYTES..self.range.end.div_ceil(PAGE_BYTES)
    }
}

impl AsRef<[u8]> for Share {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        let Block { memory, start, .. } = &*self.block;
        // SAFETY: the range lies in the block, which `self` keeps mapped. Nothing writes to a block
        // once it is filled, and none of these pages is given back while `self` counts in them.
        unsafe {
            std::slice::from_raw_parts(
                memory.as_ptr().add(start + self.range.start),
                self.range.len(),
            )
        }
    }
}

impl Drop for Share {
    #[allow(unsafe_code)]
    #[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix takes the advice"))]
    fn drop(&mut self) {
        let Block { memory, start, shares } = &*self.block;
        for page in self.pages().filter(|&page| shares[page].fetch_sub(1, Ordering::AcqRel) == 1) {
            // SAFETY: no share overlaps the page, and a new one is only ever cut from a live one,
            // so nobody can read it again. If the advice is refused, the page merely stays.
            #[cfg(unix)]
            let _ = unsafe {
                let advice = memmap2::UncheckedAdvice::DontNeed;
                memory.unchecked_advise_range(advice, start + page * PAGE_BYTES, PAGE_BYTES)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_keeps_its_bytes_and_only_its_own_pages() {
        let value = |position: usize| (position % 251) as u8;
        let fill = |bytes: &mut [u8]| {
            bytes.iter_mut().enumerate().for_each(|(position, byte)| *byte = value(position));
            Ok(())
        };
        let whole = filled(5 * PAGE_BYTES + 3, fill).unwrap();
        let ranges = [7..9, PAGE_BYTES + 5..2 * PAGE_BYTES + 1, 4 * PAGE_BYTES..whole.len()];
        let parts = ranges.clone().map(|range| apart(&whole.slice(range)).unwrap());
        let is_own =
            |block: &Arc<Block>| block.memory.as_ptr().wrapping_add(block.start) == whole.as_ptr();
        let block = BLOCKS.lock().unwrap().iter().filter_map(Weak::upgrade).find(is_own).unwrap();
        drop(whole);
        let counts: Vec<_> =
            block.shares.iter().map(|count| count.load(Ordering::Relaxed)).collect();
        assert_eq!(counts, [0, 1, 1, 0, 1, 1]);
        for (range, part) in ranges.into_iter().zip(parts) {
            assert!(range.map(value).eq(part));
        }
        assert!(apart(&vec![0; SMALL_BYTES].into()).is_none());
    }
}
