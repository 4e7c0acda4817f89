//! `tenon run`.

use std::io::Write;
use std::path::Path;

use super::arguments::Job;
use super::{Failure, Outcome, json, report, signals, values};
use crate::error::listed;
use crate::files::{self, FileError};
use crate::{Compiled, DType, Value};

pub(super) fn run(job: &Job, folder: Option<&Path>, out: &mut dyn Write) -> Outcome {
    let compiled = job.compiled()?;
    if !compiled.has_only_tensors() || job.has_json() {
        return run_on_values(job, &compiled, folder, out);
    }
    let inputs = job.input_values(compiled.inputs(), false)?;
    let (value, ports) = compiled.evaluate(&inputs, None)?;
    let results = value.arrays();
    if job.is_saved() {
        compiled
            .causes_of_recompiling()
            .iter()
            .for_each(|cause| report::note(&values::plain(cause)));
    }
    keep(&results.iter().cloned().map(Value::from).collect::<Vec<_>>(), folder)?;
    if results.is_empty() || results.len() != ports.len() {
        return Ok(writeln!(out, "{}", values::abridged(&value))?);
    }
    for (port, array) in ports.iter().zip(&results) {
        writeln!(out, "{}", values::named_tensor(&port.name, array))?;
    }
    Ok(())
}

fn run_on_values(
    job: &Job,
    compiled: &Compiled,
    folder: Option<&Path>,
    out: &mut dyn Write,
) -> Outcome {
    if job.random_inputs {
        return Err(Failure::Other(
            "--random-inputs is only for a model of tensors, with none given as JSON".to_owned(),
        ));
    }
    let signature = compiled.signature();
    let results = compiled.run_values(&job.values(&signature.inputs)?)?;
    keep(&results, folder)?;
    for (port, value) in signature.outputs.iter().zip(&results) {
        match value {
            Value::Tensor(array) => writeln!(out, "{}", values::named_tensor(&port.name, array))?,
            _ => writeln!(out, "{}: {} = {value}", values::plain(&port.name), port.ty)?,
        }
    }
    Ok(())
}

fn keep(results: &[Value], folder: Option<&Path>) -> Outcome {
    if let Some(folder) = folder {
        signals::held_during(|| write(results, folder))?;
        mention_leftovers(folder, results);
    }
    Ok(())
}

fn extension(value: &Value) -> &'static str {
    match value {
        Value::Tensor(array) if DType::COMMON.contains(&array.dtype()) => "npy",
        Value::Tensor(_) => "pb",
        _ => "json",
    }
}

/// No result replaces an older one until all have been written.
fn write(results: &[Value], folder: &Path) -> Result<(), FileError> {
    let unwritable = |source| FileError::Write { path: folder.to_owned(), source };
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    let draft = |(position, value): (usize, &Value)| {
        let path = folder.join(format!("out{position}.{}", extension(value)));
        match (value, extension(value)) {
            (Value::Tensor(array), "npy") => files::draft_npy(&path, array),
            (Value::Tensor(array), _) => {
                files::Draft::new(&path, |out| out.write_all(&tenon_onnx::encode_tensor(array)))
            }
            _ => files::Draft::new(&path, |out| writeln!(out, "{}", json::written(value))),
        }
    };
    let drafts = results.iter().enumerate().map(draft).collect::<Result<Vec<_>, _>>()?;
    drafts.into_iter().try_for_each(files::Draft::commit)
}

/// Names the files that look like results too. They may be anyone's, so they stay.
fn mention_leftovers(folder: &Path, results: &[Value]) {
    let number = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (number, kind) = name.strip_prefix("out")?.split_once('.')?;
        let number: usize =
            number.parse().ok().filter(|_| matches!(kind, "npy" | "pb" | "json"))?;
        (results.get(number).map(extension) != Some(kind)).then_some((number, name))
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
