//! `tenon convert`, to an ONNX file.

use std::path::Path;

use super::arguments::Job;
use super::{Failure, Outcome, signals};
use crate::Export;

/// The flags that are only for an ONNX file.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Flags {
    /// The version of ONNX's operators, from 14 to 26 [default: 18]
    #[arg(long, value_name = "N")]
    opset: Option<i64>,
    /// Write the ONNX file after the rewrites that --opt chooses
    #[arg(long)]
    optimized: bool,
}

impl Flags {
    pub fn refuse_for_text(&self) -> Outcome {
        if self.opset.is_some() || self.optimized {
            return Err(Failure::Other(
                "--opset and --optimized are only for an .onnx file".to_owned(),
            ));
        }
        Ok(())
    }
}

pub(super) fn export(job: &Job, path: &Path, names_weights: bool, flags: &Flags) -> Outcome {
    if names_weights {
        return Err(Failure::Other("--weights is only for Relay text".to_owned()));
    }
    let mut export = flags.opset.into_iter().fold(Export::new(), Export::opset);
    if flags.optimized {
        export = export.optimized(&job.options()?);
    }
    let model = job.open_model()?;
    let ports = model.inputs();
    for (port, value) in ports.iter().zip(job.given_inputs(&ports)?) {
        export = value.into_iter().fold(export, |export, value| export.input(&port.name, value));
    }
    let file = model.to_onnx(&export)?;
    signals::held_during(|| Ok(crate::export::write(file, path)?))
}
