//! Schedules and implementations that measurements have found, and the file that keeps them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tenon_codegen::host;
use tenon_te::{Isa, Step};

use crate::files::{self, FileError};

const FORMAT: &str = "tenon-tuning";
const VERSION: u64 = 1;

/// What `tenon tune` has found, for [`Options::tuning`](crate::Options::tuning).
///
/// ```no_run
/// use tenon::{Model, Options, Tuning};
///
/// let options = Options::new().tuning(Tuning::load("model.tuning.json")?);
/// let compiled = Model::load("model.onnx")?.compile(&options)?;
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    entries: Vec<Entry>,
}

/// How to compile one kernel or call on one processor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    processor: String,
    isa: String,
    kernel: String,
    /// For a call, the options that its implementation takes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub choices: BTreeMap<String, String>,
    /// For a kernel, its whole schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Vec<String>>,
}

/// What every version of the file starts with.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: String,
    version: u64,
    entries: Vec<Entry>,
}

impl Tuning {
    /// Reads a tuning file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path)
            .map_err(|source| FileError::Read { path: path.to_owned(), source })?;
        Self::parse(text.trim_start_matches('\u{feff}')).map_err(|fault| FileError::Contents {
            path: path.to_owned(),
            format: "a tuning file",
            reason: fault.to_string(),
        })
    }

    fn parse(text: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let Header { format, version } = serde_json::from_str(text)?;
        if format != FORMAT {
            return Err(format!("its format is {format:?}, not {FORMAT:?}").into());
        }
        if version != VERSION {
            return Err(format!("it has version {version}, and this tenon reads {VERSION}").into());
        }
        let File { entries, .. } = serde_json::from_str(text)?;
        for (number, entry) in (1..).zip(&entries) {
            let steps = entry.steps.as_deref().unwrap_or_default().join("\n");
            Step::parse_all(&steps).map_err(|fault| format!("entry {number}: {fault}"))?;
        }
        Ok(Self { entries })
    }

    /// Replaces the file, whole or not at all.
    pub(crate) fn save(&self, path: &Path) -> Result<(), FileError> {
        let file = File { format: FORMAT.into(), version: VERSION, entries: self.entries.clone() };
        files::write_atomically(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &file)?;
            writeln!(out)
        })
    }

    /// How many entries go unused with these options, because they were measured on another
    /// processor or with another instruction set.
    pub fn foreign_entries(&self, options: &crate::Options) -> usize {
        let (processor, isa) = (host::processor_name(), options.isa.unwrap_or_else(host::best_isa));
        self.entries.iter().filter(|entry| !entry.is_for(&processor, isa)).count()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn position(&self, kernel: &str, isa: Isa) -> Option<usize> {
        let is_own =
            |entry: &Entry| entry.kernel == kernel && entry.is_for(&host::processor_name(), isa);
        self.entries.iter().position(is_own)
    }

    pub(crate) fn entry(&self, kernel: &str, isa: Isa) -> Option<&Entry> {
        Some(&self.entries[self.position(kernel, isa)?])
    }

    /// The entry for this processor, which is added if there is none.
    pub(crate) fn entry_mut(&mut self, kernel: &str, isa: Isa) -> &mut Entry {
        let position = self.position(kernel, isa).unwrap_or_else(|| {
            let (processor, isa) = (host::processor_name(), isa.to_string());
            self.entries.push(Entry { processor, isa, kernel: kernel.into(), ..Entry::default() });
            self.entries.len() - 1
        });
        &mut self.entries[position]
    }
}

impl Entry {
    fn is_for(&self, processor: &str, isa: Isa) -> bool {
        self.processor == processor && self.isa == isa.name()
    }
}
