//! Maps a file into memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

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
    let mapping = unsafe { Mmap::map(&file) }?;
    Ok(Bytes::from_owner(mapping))
}
