//! What the importer asks of its surroundings: the files beside a model, and the odd constant.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tenon_relay::Module;
use tenon_te::Array;

use crate::files::{Access, FileError, Opened};
use crate::{Backend, Model, Options};

/// Tensors that are at most this far apart are read as one part.
const LONGEST_GAP: u64 = 64 << 10;
/// A part starts at a multiple of this, so that its tensors are as aligned as they are in the file.
const ALIGNMENT: u64 = 64;

/// A model's external data. It is all read when the model is loaded, since an import may be
/// repeated much later. By default there is none, as for a model that is only in memory.
#[derive(Debug, Default)]
pub(super) struct Folder {
    /// An error completes the sentence "the file ...".
    pub files: BTreeMap<PathBuf, Result<ExternalFile, String>>,
}

#[derive(Debug)]
pub(super) struct ExternalFile {
    pub length: u64,
    /// By their offsets.
    pub parts: BTreeMap<u64, Bytes>,
}

impl Folder {
    /// Reads these places in the files beside `model`.
    pub fn read(model: &Path, places: Vec<(PathBuf, Range<u64>)>, access: Access) -> Self {
        let folder = model.parent().unwrap_or(Path::new(""));
        // Where a file may really be once links are followed: in the folder or, as in a download
        // cache whose entries are all links, beside the model's own target.
        let beside_target =
            model.canonicalize().ok().and_then(|target| Some(target.parent()?.to_owned()));
        let real_folders: Vec<_> =
            folder.join(".").canonicalize().ok().into_iter().chain(beside_target).collect();
        let mut by_file: BTreeMap<PathBuf, Vec<Range<u64>>> = BTreeMap::new();
        places
            .into_iter()
            .for_each(|(location, range)| by_file.entry(location).or_default().push(range));
        let read = |path: PathBuf, ranges| {
            let real = path
                .canonicalize()
                .map_err(|fault| format!("is missing ({}: {fault})", path.display()))?;
            if !real_folders.iter().any(|folder| real.starts_with(folder)) {
                return Err("is a link that points outside the model's folder".to_owned());
            }
            if !real.is_file() {
                return Err("is not a regular file".to_owned());
            }
            ExternalFile::read(&path, ranges, access)
                .map_err(|fault| format!("is unusable: {fault}"))
        };
        let files = by_file
            .into_iter()
            .map(|(name, ranges)| (name.clone(), read(folder.join(name), ranges)));
        Self { files: files.collect() }
    }
}

impl ExternalFile {
    fn read(path: &Path, mut ranges: Vec<Range<u64>>, access: Access) -> Result<Self, FileError> {
        let mut file = Opened::new(path)?;
        ranges.retain(|range| range.end <= file.length);
        ranges.sort_by_key(|range| range.start);
        let mut merged: Vec<Range<u64>> = Vec::new();
        for Range { start, end } in ranges {
            match merged.last_mut() {
                Some(last) if start <= last.end + LONGEST_GAP => last.end = last.end.max(end),
                _ => merged.push(start - start % ALIGNMENT..end),
            }
        }
        let parts = merged.into_iter().map(|range| Ok((range.start, file.part(range, access)?)));
        Ok(Self { parts: parts.collect::<Result<_, FileError>>()?, length: file.length })
    }
}

impl tenon_onnx::Environment for Folder {
    fn external_data(&self, location: &Path, range: Range<u64>) -> Result<Bytes, String> {
        let file = self.files.get(location);
        let file = file.ok_or("cannot be found, because the model was not loaded from a folder")?;
        let ExternalFile { length, parts } = file.as_ref().map_err(String::clone)?;
        let wanted = parts.range(..=range.start).next_back().and_then(|(start, part)| {
            let wanted = part.get((range.start - start) as usize..(range.end - start) as usize)?;
            Some(part.slice_ref(wanted))
        });
        wanted.ok_or_else(|| format!("is truncated: it has {length} bytes of {}", range.end))
    }

    fn evaluate(&self, module: Module) -> Result<Array, String> {
        let compiled = Model::from(module).compile(&Options::new().backend(Backend::Interpreter));
        let mut results =
            compiled.and_then(|compiled| compiled.run(&[])).map_err(|fault| fault.to_string())?;
        results.pop().ok_or_else(|| "it has no value".to_owned())
    }
}
