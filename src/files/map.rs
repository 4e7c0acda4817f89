//! Maps a file into memory, for those who ask for that.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};
use tenon_runtime::lock;

#[allow(unsafe_code)]
pub(super) fn mapped(file: &File, offset: u64, length: usize) -> io::Result<Bytes> {
    // SAFETY: the mapping is read-only and lives as long as any `Bytes` cut from it. It is sound
    // while nobody modifies the file in place. tenon never does (it replaces files by renaming),
    // and whoever chose `Access::Map` has undertaken that nobody else will.
    let mapping = Arc::new(unsafe { MmapOptions::new().offset(offset).len(length).map(file) }?);
    let mut mappings = lock(&MAPPINGS);
    mappings.retain(|mapping| mapping.strong_count() > 0);
    mappings.push(Arc::downgrade(&mapping));
    Ok(Bytes::from_owner(Shared(mapping)))
}

static MAPPINGS: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

struct Shared(Arc<Mmap>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// If `bytes` are part of a mapped file, gives their pages back. They are read again if they are used.
#[allow(unsafe_code)]
#[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix takes the advice"))]
pub(crate) fn release_pages(bytes: &[u8]) {
    let mappings = lock(&MAPPINGS);
    for mapping in mappings.iter().filter_map(Weak::upgrade) {
        #[cfg(unix)]
        if !bytes.is_empty() && mapping.as_ptr_range().contains(&bytes.as_ptr()) {
            let offset = bytes.as_ptr().addr() - mapping.as_ptr().addr();
            // SAFETY: the mapping is a read-only view of a file, so dropping its pages changes no
            // byte that anyone can see. If the advice is refused, the pages merely stay.
            let _ = unsafe {
                mapping.unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    offset,
                    bytes.len(),
                )
            };
        }
    }
}
