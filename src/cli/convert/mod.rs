//! `tenon convert`, to Relay text.

mod weights;

use std::path::Path;

use rustc_hash::FxHashMap;
use tenon_relay::text;
use tenon_te::Array;

use super::{Failure, Outcome, report, signals};
use crate::Model;
use crate::files::{self, Access, Weights};

/// The note by which a weights file is known to be the work of `convert`, and unchanged since.
const MARK: &str = "tenon convert";

pub(super) fn convert(model: &Model, text_path: &Path, named_weights: Option<&Path>) -> Outcome {
    model.require_only_tensors("written as Relay text")?;
    let beside = text_path.with_extension("safetensors");
    let weights_path = named_weights.unwrap_or(&beside);
    if files::has_extension(text_path, "safetensors")
        || crate::caffe2::is_net(text_path)
        || tenon_runtime::saved::is_saved(text_path)
    {
        return Err(Failure::Other(format!(
            "{} is not a name for Relay text",
            text_path.display()
        )));
    }
    if !files::has_extension(weights_path, "safetensors") {
        return Err(Failure::Other(format!(
            "{} does not end in .safetensors",
            weights_path.display()
        )));
    }
    let (module, weights) = weights::with_weights_as_parameters(model.self_contained()?.module());
    let text = text::with_metadata(&module);
    let weights =
        to_be_written(weights, model, [text_path, weights_path], named_weights.is_some())?;
    signals::held_during(|| {
        let draft = files::Draft::new(text_path, |out| out.write_all(text.as_bytes()))?;
        if let Some(weights) = weights {
            let notes = [(MARK.to_owned(), mark(text_path, &weights))].into();
            files::draft_safetensors(weights_path, &weights, Some(notes))?.commit()?;
        }
        Ok(draft.commit()?)
    })
}

/// The name of the text that some weights belong to, and their checksum.
fn mark(text_path: &Path, weights: &[(String, Array)]) -> String {
    let checksum = |(name, array): &(String, Array)| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(format!("{name:?} {} {:?}", array.dtype(), array.shape()).as_bytes());
        hasher.update(array.bytes());
        hasher.finalize()
    };
    let sum = weights.iter().map(checksum).fold(0, u32::wrapping_add);
    format!("{} {sum:08x}", text_path.file_name().unwrap_or_default().display())
}

/// What the weights file must hold, or nothing if it can stay as it is. One that is there is
/// replaced only if the user named it, or if it was written for the text that is being replaced.
fn to_be_written(
    mut weights: Vec<(String, Array)>,
    model: &Model,
    [text_path, path]: [&Path; 2],
    is_named: bool,
) -> Result<Option<Vec<(String, Array)>>, Failure> {
    if path.symlink_metadata().is_err() {
        return Ok(Some(weights));
    }
    // A file that cannot be read holds nothing that is wanted, and has no mark.
    let old = path
        .is_file()
        .then(|| Weights::read(path, Access::Read).ok())
        .flatten()
        .unwrap_or_default();
    let held: FxHashMap<_, _> = old.tensors.iter().map(|(name, array)| (name, array)).collect();
    if !is_named && weights.iter().all(|(name, array)| held.get(name) == Some(&array)) {
        if weights.is_empty() && !held.is_empty() {
            report::note(&format!(
                "there are no weights to write, so {} stays as it is",
                path.display()
            ));
        }
        return Ok(None);
    }
    let is_own =
        old.unsupported.is_empty() && old.notes.get(MARK) == Some(&mark(text_path, &old.tensors));
    if !is_named && !is_own {
        return Err(Failure::Other(format!(
            "the weights would replace {}, which is not as `convert` wrote it for {}; choose \
             another name for the text, or name a file for the weights with --weights",
            path.display(),
            text_path.display()
        )));
    }
    // Text that was converted before still takes the weights that it has no values for.
    let names = model.weight_names();
    let is_input = |name: &str| model.defaults().all(|default| default != name);
    weights.extend(
        old.tensors.into_iter().filter(|(entry, _)| names.taking(entry).is_some_and(is_input)),
    );
    Ok(Some(weights))
}
