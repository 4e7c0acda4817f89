//! `tenon compile`.

use std::path::Path;

use super::arguments::Job;
use super::{Failure, Outcome, report, signals};

pub(super) fn compile(job: &Job, path: &Path) -> Outcome {
    // A Caffe2 net takes its types from its inputs.
    if !job.inputs.is_empty() && !job.is_net() || job.random_inputs {
        let message =
            "a saved model is given its inputs when it runs; to make one a constant, use --params";
        return Err(Failure::Other(message.to_owned()));
    }
    let is_typed = !job.inputs.is_empty() || !job.types.is_empty();
    let model = if is_typed { job.model()? } else { job.open_model()? };
    let contents = model.contents_to_save(path, &job.options()?)?;
    signals::held_during(|| contents.write(path))?;
    if job.settings.device != crate::Device::Cpu {
        report::note(
            "a driver compiles its shaders when a model is loaded, so the file holds just the program; run it with --device too",
        );
    } else if !model.has_only_tensors() {
        report::note(
            "a model with strings, sequences or maps is saved as its program, and will compile when loaded",
        );
    } else if contents.lacks_code() {
        report::note(
            "the model's inputs decide how some of it is compiled, so that is saved as its program, and will compile when run",
        );
    }
    Ok(())
}
