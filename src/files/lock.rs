//! Turns for processes that change one file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::FileError;

/// Keeps others who lock the same path waiting until it is dropped. It holds a file beside that one, since
/// Windows lets nobody read or replace a locked file.
pub(crate) struct Lock {
    path: PathBuf,
    _held: Handle,
}

impl Lock {
    pub(crate) fn new(of: &Path) -> Result<Self, FileError> {
        let locked = || {
            let path = if of.exists() { fs::canonicalize(of)? } else { of.to_owned() };
            let path = path.with_added_extension("lock");
            let open = || File::options().create(true).truncate(false).write(true).open(&path);
            loop {
                let handle = Handle::from_file(open()?)?;
                handle.as_file().lock()?;
                // The last holder may have removed it.
                if handle == Handle::from_file(open()?)? {
                    return Ok(Self { path, _held: handle });
                }
            }
        };
        locked().map_err(|source| FileError::Write { path: of.to_owned(), source })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // On Windows, a file that was removed while it was open could not be made again.
        let is_empty = || fs::metadata(&self.path).is_ok_and(|file| file.len() == 0);
        if cfg!(unix) && is_empty() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
