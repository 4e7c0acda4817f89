//! Saved models on the runtime alone.

use std::path::Path;
use std::sync::Arc;

use tenon_runtime::plan::{Extent, Port};
use tenon_runtime::saved::{Saved, SavedError};
use tenon_runtime::{Cancel, Fault, Formula, Memory, Program, Run, RunError, Runs, Team, View};

use super::Source;
use crate::options::TenonOptions;
use crate::status::{Failure, Outcome, TenonStatus, bad_input};
use crate::tensor::Described;

fn no_compiler() -> Failure {
    let message = "this library has no compiler, and only runs saved models on the processor";
    Failure(TenonStatus::NoCompiler, message.to_owned())
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        let status = match &error {
            RunError::Inputs(_) => TenonStatus::Input,
            RunError::Cancelled => TenonStatus::Cancelled,
            RunError::Unmet(_) => TenonStatus::NoCompiler,
            RunError::Failed(own) if own.fault == Fault::NotCompiled => TenonStatus::NoCompiler,
            _ => TenonStatus::Run,
        };
        Self(status, error.to_string())
    }
}

pub fn compile(_: Source, _: TenonOptions) -> Outcome<Compiled> {
    Err(no_compiler())
}

pub fn save(_: Source, _: TenonOptions, _: &Path) -> Outcome<()> {
    Err(no_compiler())
}

/// # Safety
/// As for [`Saved::program`].
pub unsafe fn load(path: &Path, options: TenonOptions) -> Outcome<Compiled> {
    if options.gpu.is_some() {
        return Err(no_compiler());
    }
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let threads = options.threads.unwrap_or_else(cores);
    // SAFETY: the caller undertakes the same.
    let program = Saved::open(path).and_then(|own| unsafe { own.program(&mut team(threads)) });
    let program = program.map_err(|error| {
        let status = match error {
            SavedError::Io(_) => TenonStatus::File,
            SavedError::NoCode(_) => TenonStatus::NoCompiler,
            _ => TenonStatus::Model,
        };
        Failure(status, format!("cannot read {} as a saved model: {error}", path.display()))
    })?;
    if !program.plan.interface.states.is_empty() || !options.states.is_empty() {
        let message = "a model with state needs the library that has the compiler";
        return Err(Failure(TenonStatus::NoCompiler, message.to_owned()));
    }
    Ok(Compiled { program, threads, runs: Arc::new(Runs::new(options.seed)) })
}

fn team(threads: usize) -> Team<'static> {
    Team::new(threads, None)
}

#[derive(Clone)]
pub struct Compiled {
    program: Arc<Program>,
    threads: usize,
    runs: Arc<Runs>,
}

impl Compiled {
    pub fn ports(&self) -> [Vec<Described>; 2] {
        let number = |extent: &Extent| match extent.formula {
            Formula::Number(number) => Some(number),
            _ => None,
        };
        let described =
            |Port { name, ty }: &Port| Described::port(name, ty.dtype, ty.shape.iter().map(number));
        let interface = &self.program.plan.interface;
        [&interface.inputs, &interface.outputs].map(|ports| ports.iter().map(described).collect())
    }

    pub fn why_compiled_on_load(&self) -> Option<&str> {
        None
    }

    pub fn session(&self) -> Session {
        Session { compiled: self.clone(), memory: Memory::default() }
    }
}

pub struct Session {
    compiled: Compiled,
    memory: Memory,
}

/// Named inputs, in the order of `ports`.
fn in_order<'a>(ports: &[Port], inputs: Vec<(&str, View<'a>)>) -> Outcome<Vec<View<'a>>> {
    let mut ordered = vec![None; ports.len()];
    for (name, view) in inputs {
        let position = ports.iter().position(|port| port.name == name);
        let position = position.ok_or_else(|| bad_input(format!("there is no input {name:?}")))?;
        if ordered[position].replace(view).is_some() {
            return Err(bad_input(format!("input {name:?} is given twice")));
        }
    }
    let missing = |port: &Port| bad_input(format!("no value was given for {:?}", port.name));
    ordered.into_iter().zip(ports).map(|(view, port)| view.ok_or_else(|| missing(port))).collect()
}

/// A model with state is refused when it is loaded, so there is none to change.
impl Session {
    pub fn reset(&mut self) {}

    pub fn truncate(&mut self, _: usize) -> Outcome<()> {
        Ok(())
    }

    pub fn run(
        &mut self,
        inputs: Vec<(&str, View)>,
        cancel: Option<&Cancel>,
    ) -> Outcome<Vec<Described>> {
        let Compiled { program, threads, runs } = &self.compiled;
        let interface = &program.plan.interface;
        let mut run = Run::new(team(*threads), &mut self.memory, runs.next_keys());
        run.cancel = cancel;
        let results = program.run(&in_order(&interface.inputs, inputs)?, &mut run)?;
        // A value of a data type has tensors that its type does not tell of.
        let ports = Some(&interface.outputs).filter(|ports| ports.len() == results.len());
        let name = |n: usize| ports.map_or_else(|| format!("out{n}"), |own| own[n].name.clone());
        results.iter().enumerate().map(|(n, array)| Described::result(&name(n), array)).collect()
    }
}
