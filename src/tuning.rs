//! Schedules and implementations that measurements have found, and the file that keeps them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tenon_lower::{Machine, Tuned};
use tenon_runtime::processor;

use crate::files::{self, Draft, FileError};

const FORMAT: &str = "tenon-tuning";
const VERSION: u64 = 1;

/// What `tenon tune` has found, for [`Options::tuning`](crate::Options::tuning).
///
/// ```no_run
/// use tenon::{Model, Options, Tuning};
///
/// let tuning = Tuning::load("model.tuning.json")?.on_stale(|entry| eprintln!("{entry}"));
/// let compiled = Model::load("model.onnx")?.compile(&Options::new().tuning(tuning))?;
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Tuning {
    entries: Vec<Entry>,
    listener: Option<Arc<Listener>>,
}

type Listener = dyn Fn(&StaleEntry) + Send + Sync;

/// An entry of a tuning file that does not fit its kernel or call, which has the default instead.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StaleEntry {
    /// Its position in the file, counted from 1.
    pub number: usize,
    /// Its `kernel` field.
    pub kernel: String,
    /// Why it does not fit.
    pub reason: String,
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
    /// `None` once a search has changed it.
    #[serde(skip)]
    stored: Option<Arc<Stored>>,
}

/// An entry's place in the file that it was read from.
#[derive(Debug)]
struct Stored {
    number: usize,
    was_reported: AtomicBool,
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
        let File { mut entries, .. } = serde_json::from_str(text)?;
        for (number, entry) in (1..).zip(&mut entries) {
            entry.stored = Some(Arc::new(Stored { number, was_reported: false.into() }));
        }
        Ok(Self { entries, listener: None })
    }

    /// Calls `listener` once for each entry that compiling finds to be stale. Such an entry is also
    /// a warning of the `tracing` crate.
    #[must_use]
    pub fn on_stale(self, listener: impl Fn(&StaleEntry) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// Locks a file for a search to add to, which is started with no entries unless it exists.
    pub(crate) fn lock(path: &Path) -> Result<files::Lock, FileError> {
        let lock = files::Lock::new(path)?;
        if !path.exists() {
            Self::default().draft(path)?.commit()?;
        }
        Ok(lock)
    }

    /// Puts the entries that a search has changed into the file as it is now, which another search
    /// may have added to.
    pub(crate) fn add_changes_to(&self, path: &Path) -> Result<(), FileError> {
        let (_lock, mut merged) = (Self::lock(path)?, Self::load(path)?);
        for changed in self.entries.iter().filter(|entry| entry.stored.is_none()) {
            match merged.entries.iter_mut().find(|entry| entry.key() == changed.key()) {
                Some(entry) => entry.clone_from(changed),
                None => merged.entries.push(changed.clone()),
            }
        }
        merged.draft(path)?.commit()
    }

    fn draft(self, path: &Path) -> Result<Draft, FileError> {
        let file = File { format: FORMAT.into(), version: VERSION, entries: self.entries };
        Draft::new(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &file)?;
            writeln!(out)
        })
    }

    /// How many entries go unused with these options, because they were measured on another
    /// processor or GPU, or with another instruction set.
    pub fn foreign_entries(&self, options: &crate::Options) -> usize {
        if options.is_for_elsewhere() {
            return self.entries.len();
        }
        let mut own = vec![Machine::Processor(options.isa.unwrap_or_else(processor::best_isa))];
        // An adapter that is missing is reported when compiling.
        own.extend(options.settings().machine());
        let own: Vec<_> = own.iter().map(names).collect();
        self.entries.iter().filter(|entry| !own.iter().any(|own| entry.is_for(own))).count()
    }

    fn position(&self, kernel: &str, machine: &Machine) -> Option<usize> {
        let is_own = |entry: &Entry| entry.kernel == kernel && entry.is_for(&names(machine));
        self.entries.iter().position(is_own)
    }

    fn entry(&self, kernel: &str, machine: &Machine) -> Option<&Entry> {
        Some(&self.entries[self.position(kernel, machine)?])
    }

    /// The entry for this processor, to be changed. It is added if there is none.
    pub(crate) fn entry_mut(&mut self, kernel: &str, machine: &Machine) -> &mut Entry {
        let position = self.position(kernel, machine).unwrap_or_else(|| {
            let [processor, isa] = names(machine);
            self.entries.push(Entry { processor, isa, kernel: kernel.into(), ..Entry::default() });
            self.entries.len() - 1
        });
        self.entries[position].stored = None;
        &mut self.entries[position]
    }
}

impl Tuned for Tuning {
    fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn option(&self, call: &str, machine: &Machine, choice: &str) -> Option<&String> {
        self.entry(call, machine)?.choices.get(choice)
    }

    fn steps(&self, kernel: &str, machine: &Machine) -> Option<&[String]> {
        self.entry(kernel, machine)?.steps.as_deref()
    }

    /// Reports an entry that does not fit. A search's candidate is an error instead, or the default
    /// would be measured in its name.
    fn set_aside(&self, signature: &str, machine: &Machine, reason: String) -> Result<(), String> {
        let Some(entry @ Entry { stored: Some(stored), .. }) = self.entry(signature, machine)
        else {
            return Err(reason);
        };
        if !stored.was_reported.swap(true, Ordering::Relaxed) {
            let stale = StaleEntry { number: stored.number, kernel: entry.kernel.clone(), reason };
            tracing::warn!("in the tuning file, {stale}");
            self.listener.iter().for_each(|listener| listener(&stale));
        }
        Ok(())
    }
}

impl fmt::Debug for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Tuning").field("entries", &self.entries).finish_non_exhaustive()
    }
}

impl fmt::Display for StaleEntry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { number, kernel, reason } = self;
        write!(f, "entry {number}, for `{kernel}`, is stale and not used: {reason}")
    }
}

impl Entry {
    fn key(&self) -> [&str; 3] {
        [&self.processor, &self.isa, &self.kernel]
    }

    fn is_for(&self, [processor, isa]: &[String; 2]) -> bool {
        self.processor == *processor && self.isa == *isa
    }
}

/// The `processor` and the `isa` of a machine's entries.
fn names(machine: &Machine) -> [String; 2] {
    match machine {
        Machine::Processor(isa) => [processor::processor_name(), isa.to_string()],
        Machine::Gpu(name) => [name.clone(), "wgsl".to_owned()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Isa;

    #[test]
    fn searches_that_share_a_file_keep_one_anothers_entries() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("t.json");
        let search = |number: usize| {
            drop(Tuning::lock(path).unwrap());
            let mut own = Tuning::load(path).unwrap();
            for round in 0..10 {
                own.entry_mut(&format!("{number} {round}"), &Machine::Processor(Isa::Portable))
                    .steps = Some(Vec::new());
                own.add_changes_to(path).unwrap();
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|n| _ = scope.spawn(move || search(n))));
        assert_eq!(Tuning::load(path).unwrap().entries.len(), 40);
    }

    #[test]
    fn a_candidate_that_does_not_fit_is_an_error() {
        let mut tuning = Tuning::default();
        tuning
            .entry_mut("(Tensor[(4), float32]) exp(x0)", &Machine::Processor(Isa::Portable))
            .steps = Some(vec!["split exp nowhere 3".into()]);
        let model = crate::Model::parse("fn (%x: Tensor[(4), float32]) { exp(%x) }").unwrap();
        let options = crate::Options::new().isa(Isa::Portable).tuning(tuning);
        assert!(model.compile(&options).unwrap_err().to_string().contains("nowhere"));
    }
}
