//! Writes that replace their destination only once they are complete.

use std::fs::{self, File};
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
            let old = fs::metadata(path).ok();
            let destination = match &old {
                None => std::path::absolute(path)?,
                // A link stays, and the file that it leads to is replaced.
                Some(old) if old.is_file() => fs::canonicalize(path)?,
                Some(_) => return Err(io::Error::other("it exists, and is not a regular file")),
            };
            // A rename is atomic only within one file system.
            let folder = destination.parent().unwrap_or(&destination);
            let mut file = tempfile::Builder::new().make_in(folder, |at| File::create_new(at))?;
            if let Some(old) = &old {
                file.as_file().set_permissions(old.permissions())?;
            }
            let mut buffered = BufWriter::new(file.as_file_mut());
            fill(&mut buffered)?;
            buffered.flush()?;
            drop(buffered);
            if old.is_some() {
                // Or a power cut could leave an empty file in place of the old one.
                file.as_file().sync_all()?;
            }
            Ok(Self { file: file.into_temp_path(), destination })
        };
        write().map_err(|source| FileError::Write { path: path.to_owned(), source })
    }

    /// Puts it in its destination's place.
    pub(crate) fn commit(self) -> Result<(), FileError> {
        let Self { mut file, destination } = self;
        // On Windows this replaces a file that others have open, which `TempPath::persist` does not.
        fs::rename(&file, &destination)
            .map_err(|source| FileError::Write { path: destination, source })?;
        file.disable_cleanup(true);
        Ok(())
    }
}
