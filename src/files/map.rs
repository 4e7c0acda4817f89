//! Maps a file into memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use memmap2::Mmap;

use super::FileError;

/// Smaller files are read. That is as fast, and leaves them free to be rewritten while in use.
const SMALLEST_MAPPED: u64 = 1 << 20;

const LFS_POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/";

/// The contents of a file. A large one is mapped, and must not be modified in place while any
/// slice of the result is alive.
pub fn map(path: &Path) -> Result<Bytes, FileError> {
    let bytes =
        contents(path).map_err(|source| FileError::Read { path: path.to_owned(), source })?;
    if bytes.starts_with(LFS_POINTER_START) {
        return Err(FileError::LfsPointer { path: path.to_owned() });
    }
    Ok(bytes)
}

#[allow(unsafe_code)]
fn contents(path: &Path) -> io::Result<Bytes> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() < SMALLEST_MAPPED {
        let mut contents = Vec::new();
        file.read_to_end(&mut contents)?;
        return Ok(contents.into());
    }
    // SAFETY: the mapping is read-only and lives as long as any `Bytes` cut from it. It is sound
    // while nobody modifies the file in place. tenon never does (it replaces files by renaming),
    // and `map` documents the same duty for everyone else, which no program can enforce.
    let mapping = Arc::new(unsafe { Mmap::map(&file) }?);
    let mut mappings = MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner);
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
pub(crate) fn release_pages(bytes: &[u8]) {
    let mappings = MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner);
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
