//! The `tenon` command.

mod arguments;
mod bench;
mod compile;
mod convert;
mod export;
mod info;
mod job;
mod json;
mod profile;
mod repl;
mod report;
mod run;
mod signals;
mod timing;
mod tune;
mod values;
mod verify;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use arguments::{Command, CommandLine};
use clap::Parser;
pub use profile::profile_as_json;

use crate::Error;

/// Why a command did not succeed.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Library(#[from] Error),
    #[error("cannot write to standard output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

impl From<crate::files::FileError> for Failure {
    fn from(fault: crate::files::FileError) -> Self {
        Self::Library(fault.into())
    }
}

type Outcome = Result<(), Failure>;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    main_with(std::env::args_os())
}

/// Runs a command line, which starts with the program's name.
pub fn main_with(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let command = CommandLine::parse_from(arguments).command;
    signals::survive_file_size_limit();
    let mut out = BufWriter::new(io::stdout());
    match execute(command, &mut out).and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure::Output(fault)) if fault.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            report::failure(&failure);
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command, out: &mut dyn Write) -> Outcome {
    match command {
        Command::Run { job, output } => run::run(&job, output.as_deref(), out),
        Command::Compile { job, output, target } => {
            compile::compile(&target.applied_to(job), &output)
        }
        Command::Convert { job, output, weights, onnx } if crate::onnx::is_onnx(&output) => {
            export::export(&job, &output, weights.is_some(), &onnx)
        }
        Command::Convert { job, output, weights, onnx } => {
            onnx.refuse_for_text()?;
            convert::convert(&job.model()?, &output, weights.as_deref())
        }
        Command::Info { job } => {
            info::saved_code(&job, out)?;
            info::info(&job.described_model()?, out)
        }
        Command::Verify { job } => verify::verify(&job, out),
        Command::Ops { caffe2: true, .. } => info::caffe2_operators(out),
        Command::Ops { onnx, .. } => info::operators(onnx, out),
        Command::Devices => info::devices(out),
        Command::Repl { settings } => repl::repl(settings.options()?, out),
        Command::Check { job } => Ok(write!(out, "{}", job.model()?)?),
        Command::Show { job, stage, explain, target } => {
            let job = target.applied_to(job);
            let (model, options) = (job.model()?, job.options()?);
            if let Some(stage) = stage {
                write!(out, "{}", model.show(stage, &options)?)?;
            }
            let explanations = if explain { model.explain(&options)? } else { Vec::new() };
            Ok(explanations.iter().try_for_each(|explanation| write!(out, "{explanation}"))?)
        }
        Command::Tune { job, budget } => {
            let path = job.settings.tuning.as_ref().expect("the command line requires it");
            tune::tune(&job, budget, path, out)
        }
        Command::Bench { job, timing } => bench::bench(&job, &timing, out),
    }
}
