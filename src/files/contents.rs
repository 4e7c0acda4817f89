//! The bytes of a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::{FileError, map, pages};

const LFS_POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/";

/// Less than this is always read to the heap, which is as fast as anything.
const LARGE_BYTES: usize = 1 << 21;

/// How the bytes of a large file get into memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Access {
    /// They are copied, and nothing that happens to the file afterwards matters.
    #[default]
    Read,
    /// They are the file's own pages. This may be chosen only for a user who has undertaken to
    /// leave the file unchanged: by an `unsafe` call, or by the command's `--map`.
    Map,
}

/// A regular file, of which parts can be had.
pub(crate) struct Opened<'a> {
    path: &'a Path,
    file: File,
    pub length: u64,
}

impl<'a> Opened<'a> {
    pub fn new(path: &'a Path) -> Result<Self, FileError> {
        let mut file = File::open(path).map_err(unreadable(path))?;
        let (length, mut start) = (file.metadata().map_err(unreadable(path))?.len(), Vec::new());
        let read = (&mut file).take(LFS_POINTER_START.len() as u64).read_to_end(&mut start);
        read.map_err(unreadable(path))?;
        if start == LFS_POINTER_START {
            return Err(FileError::LfsPointer { path: path.to_owned() });
        }
        Ok(Self { path, file, length })
    }

    /// A range that lies inside the file.
    pub fn part(&mut self, range: Range<u64>, access: Access) -> Result<Bytes, FileError> {
        let mut part = || {
            let length = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
            self.file.seek(SeekFrom::Start(range.start))?;
            match access {
                _ if length < LARGE_BYTES => {
                    let mut bytes = vec![0; length];
                    self.file.read_exact(&mut bytes).map(|()| bytes.into())
                }
                Access::Read => pages::filled(length, |bytes| self.file.read_exact(bytes)),
                Access::Map => map::mapped(&self.file, range.start, length),
            }
        };
        part().map_err(unreadable(self.path))
    }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> FileError {
    |source| FileError::Read { path: path.to_owned(), source }
}

/// The whole of a file, which may be a pipe.
pub(crate) fn contents(path: &Path, access: Access) -> Result<Bytes, FileError> {
    if !path.is_file() {
        return Ok(std::fs::read(path).map_err(unreadable(path))?.into());
    }
    let mut opened = Opened::new(path)?;
    opened.part(0..opened.length, access)
}
