//! Gets parts of a saved model into memory, and sums them on the way.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use bytes::Bytes;
use crc32fast::Hasher;

use super::{SavedError, is_saved};
use crate::{Slot, Team, lock};

/// What one thread reads and sums at a time. It is still in the cache when it is summed.
const CHUNK_BYTES: usize = 256 << 10;

pub enum Origin {
    File(File),
    Memory(Bytes),
}

fn opened(path: &Path) -> Result<File, SavedError> {
    if !is_saved(path) {
        return Err(SavedError::Extension);
    }
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file").into());
    }
    Ok(File::open(path)?)
}

impl Origin {
    pub fn open(path: &Path) -> Result<Self, SavedError> {
        opened(path).map(Self::File)
    }

    /// # Safety
    /// The file must not be modified or truncated while anything read from it is alive.
    pub unsafe fn map(path: &Path) -> Result<Self, SavedError> {
        // SAFETY: the caller undertakes the same.
        Ok(Self::Memory(Bytes::from_owner(unsafe { memmap2::Mmap::map(&opened(path)?) }?)))
    }

    pub fn length(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Memory(bytes) => Ok(bytes.len() as u64),
        }
    }

    /// A range that lies inside it, and that range's checksum.
    pub fn read(&self, offset: u64, length: usize, team: &mut Team) -> io::Result<(Bytes, u32)> {
        match self {
            Self::Memory(bytes) => {
                let part = bytes.slice(offset as usize..offset as usize + length);
                let checksum = summed(part.chunks(CHUNK_BYTES), team, |_, _| Ok(()))?;
                Ok((part, checksum))
            }
            Self::File(file) => {
                let mut slot = Slot::default();
                slot.resize(length).map_err(io::Error::other)?;
                let checksum =
                    summed(slot.bytes_mut().chunks_mut(CHUNK_BYTES), team, |number, chunk| {
                        read_at(file, chunk, offset + (number * CHUNK_BYTES) as u64)
                    })?;
                Ok((slot.give_away(), checksum))
            }
        }
    }
}

/// The checksum of all the chunks, once `fill` has seen each with its number.
fn summed<C: AsRef<[u8]> + Send>(
    chunks: impl Iterator<Item = C>,
    team: &mut Team,
    fill: impl Fn(usize, &mut C) -> io::Result<()> + Sync,
) -> io::Result<u32> {
    let chunks: Vec<_> = chunks.map(|chunk| Mutex::new((chunk, Hasher::new(), Ok(())))).collect();
    team.parallel_for(chunks.len(), &|_, numbers| {
        for number in numbers {
            let (chunk, sum, filled) = &mut *lock(&chunks[number]);
            *filled = fill(number, chunk);
            sum.update(chunk.as_ref());
        }
    });
    let mut total = Hasher::new();
    for chunk in &chunks {
        let (_, sum, filled) = &mut *lock(chunk);
        std::mem::replace(filled, Ok(()))?;
        total.combine(sum);
    }
    Ok(total.finalize())
}

#[cfg(unix)]
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

/// A short read leaves bytes that fail the checksum.
#[cfg(windows)]
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::windows::fs::FileExt::seek_read(file, bytes, offset).map(drop)
}
