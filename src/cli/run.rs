//! `tenon run`.

use std::io::Write;
use std::path::Path;

use super::arguments::Job;
use super::{Outcome, report, signals, values};
use crate::Array;
use crate::error::listed;
use crate::files::{self, FileError};

pub(super) fn run(job: &Job, folder: Option<&Path>, out: &mut dyn Write) -> Outcome {
    let compiled = job.compiled()?;
    let inputs = job.input_values(compiled.inputs(), false)?;
    let (value, ports) = compiled.evaluate(&inputs, None)?;
    let results = value.arrays();
    if job.is_saved() {
        compiled
            .causes_of_recompiling()
            .iter()
            .for_each(|cause| report::note(&values::plain(cause)));
    }
    if let Some(folder) = folder {
        signals::held_during(|| write(&results, folder))?;
        mention_leftovers(folder, results.len());
    }
    if results.is_empty() || results.len() != ports.len() {
        return Ok(writeln!(out, "{}", values::abridged(&value))?);
    }
    for (port, array) in ports.iter().zip(&results) {
        writeln!(out, "{}", values::named_tensor(&port.name, array))?;
    }
    Ok(())
}

/// No result replaces an older one until all have been written.
fn write(results: &[Array], folder: &Path) -> Result<(), FileError> {
    let unwritable = |source| FileError::Write { path: folder.to_owned(), source };
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    let draft =
        |(position, array)| files::draft_npy(&folder.join(format!("out{position}.npy")), array);
    let drafts = results.iter().enumerate().map(draft).collect::<Result<Vec<_>, _>>()?;
    drafts.into_iter().try_for_each(files::Draft::commit)
}

/// Names the files that look like further results. They may be anyone's, so they stay.
fn mention_leftovers(folder: &Path, results: usize) {
    let number = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let number: usize = name.strip_prefix("out")?.strip_suffix(".npy")?.parse().ok()?;
        (number >= results).then_some((number, name))
    };
    let mut leftovers: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(number).collect();
    leftovers.sort();
    let names: Vec<_> = leftovers.into_iter().map(|(_, name)| name).collect();
    if !names.is_empty() {
        report::note(&format!(
            "{} also holds {}, which this run did not write",
            folder.display(),
            listed(&names)
        ));
    }
}
