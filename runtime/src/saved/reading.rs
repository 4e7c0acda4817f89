//! Gets parts of a saved model into memory, and sums them on the way.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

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

    /// The checksum of a range that lies inside it.
    pub fn checksum(&self, offset: u64, length: usize, team: &mut Team) -> io::Result<u32> {
        let rooms: Vec<Mutex<Vec<u8>>> = (0..team.size()).map(|_| Mutex::default()).collect();
        summed(length, team, &|worker, chunk, sum| {
            match self {
                Self::Memory(bytes) => sum.update(&bytes[offset as usize..][chunk]),
                Self::File(file) => {
                    let mut room = lock(&rooms[worker]);
                    room.resize(chunk.len(), 0);
                    read_at(file, &mut room, offset + chunk.start as u64)?;
                    sum.update(&room);
                }
            }
            Ok(())
        })
    }

    /// Such a range, and its checksum.
    pub fn read(&self, offset: u64, length: usize, team: &mut Team) -> io::Result<(Bytes, u32)> {
        let file = match self {
            Self::File(file) => file,
            Self::Memory(bytes) => {
                let part = bytes.slice(offset as usize..offset as usize + length);
                return Ok((part, self.checksum(offset, length, team)?));
            }
        };
        let mut slot = Slot::default();
        slot.resize(length).map_err(io::Error::other)?;
        let rooms: Vec<_> = slot.bytes_mut().chunks_mut(CHUNK_BYTES).map(Mutex::new).collect();
        let checksum = summed(length, team, &|_, chunk, sum| {
            let mut room = lock(&rooms[chunk.start / CHUNK_BYTES]);
            read_at(file, &mut room, offset + chunk.start as u64)?;
            sum.update(&room);
            Ok(())
        })?;
        drop(rooms);
        Ok((slot.give_away(), checksum))
    }
}

/// Adds a chunk to a sum. It is given a worker's number, and the chunk's range.
type Summing<'a> = &'a (dyn Fn(usize, Range<usize>, &mut Hasher) -> io::Result<()> + Sync);

/// The checksum of `length` bytes.
fn summed(length: usize, team: &mut Team, add: Summing) -> io::Result<u32> {
    let sums: Vec<_> = (0..length.div_ceil(CHUNK_BYTES)).map(|_| OnceLock::new()).collect();
    team.parallel_for(sums.len(), &|worker, numbers| {
        for number in numbers {
            let (start, mut sum) = (number * CHUNK_BYTES, Hasher::new());
            let added = add(worker, start..length.min(start + CHUNK_BYTES), &mut sum);
            sums[number].get_or_init(|| added.map(|()| sum));
        }
    });
    let mut total = Hasher::new();
    for sum in sums.into_iter().filter_map(OnceLock::into_inner) {
        total.combine(&sum?);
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
