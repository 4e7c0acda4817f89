//! `tenon show`.

use std::io::Write;

use clap::ValueEnum;

use super::Outcome;
use crate::{Model, Options};

/// A stage of compilation.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Stage {
    /// The type-checked program
    Relay,
    /// Its straight-line parts, expanded to primitives
    Primitives,
}

pub(super) fn show(
    model: &Model,
    stage: Stage,
    _options: &Options,
    out: &mut dyn Write,
) -> Outcome {
    match stage {
        Stage::Relay => write!(out, "{model}")?,
        Stage::Primitives => {
            for flow in model.dataflows()? {
                write!(out, "{}", flow.to_module())?;
            }
        }
    }
    Ok(())
}
