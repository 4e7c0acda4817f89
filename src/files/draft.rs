//! Writes that replace their destination only once they are complete.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::FileError;

/// A complete file beside its destination. Dropping it removes it.
pub(crate) struct Draft {
    file: TempPath,
    destination: PathBuf,
}

impl Draft {
    pub(crate) fn new(
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Self, FileError> {
        let write = || {
            if path.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            // A rename is atomic only within one file system.
            let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
            let mut file = tempfile::Builder::new()
                .make_in(folder.unwrap_or(Path::new(".")), |path| File::create_new(path))?;
            let mut buffered = BufWriter::new(file.as_file_mut());
            fill(&mut buffered)?;
            buffered.flush()?;
            drop(buffered);
            Ok(Self { file: file.into_temp_path(), destination: path.to_owned() })
        };
        write().map_err(|source| FileError::Write { path: path.to_owned(), source })
    }

    /// Puts it in its destination's place.
    pub(crate) fn commit(self) -> Result<(), FileError> {
        let Self { file, destination } = self;
        let renamed = file.persist(&destination);
        renamed.map_err(|failure| FileError::Write { path: destination, source: failure.error })
    }
}

/// Replaces the file at `path` with what `fill` writes. If anything fails, the old file stays.
pub(crate) fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), FileError> {
    Draft::new(path, fill)?.commit()
}
