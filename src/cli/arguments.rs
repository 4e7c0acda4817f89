//! The command line, and the model, options and inputs that it describes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use tenon_te::{Array, Bindings, Isa};

use super::bench::Timing;
use crate::Stage;
use crate::files::Access;
use crate::port::{all_given, by_position};
use crate::saved::Opened;
use crate::{
    Backend, Compiled, Error, InputError, Model, OptLevel, Options, Port, Registry, Tuning, files,
    random,
};

/// A tensor compiler for Relay text and ONNX models.
#[derive(Parser)]
#[command(name = "tenon", version)]
pub(super) struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Compile and run a model, and print its results
    Run {
        #[command(flatten)]
        job: Job,
        /// Also write the results to out0.npy, out1.npy, ... in this folder
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Compile a model to a file, which `run` and `bench` use without compiling
    Compile {
        #[command(flatten)]
        job: Job,
        /// The saved model. With --isa, it is for every processor that has that instruction set
        #[arg(value_name = "OUT.tenon")]
        output: PathBuf,
    },
    /// Type-check a model and print it as Relay text
    Check {
        #[command(flatten)]
        job: Job,
    },
    /// Write a model as Relay text whose weights are parameters, with those weights beside it
    Convert {
        #[command(flatten)]
        job: Job,
        /// The text. The weights go to the same name with the extension .safetensors, for --params
        #[arg(value_name = "OUT.relay")]
        output: PathBuf,
        /// Write the weights to this file instead, and replace it if it is there
        #[arg(long, value_name = "FILE.safetensors")]
        weights: Option<PathBuf>,
    },
    /// Time whole runs of a model, after a warm-up
    Bench {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        timing: Timing,
    },
    /// Search for faster schedules and implementations, and add them to the tuning file
    #[command(mut_arg("tuning", |tuning| tuning.required(true)))]
    Tune {
        #[command(flatten)]
        job: Job,
        /// How long to search for
        #[arg(long, value_name = "SECONDS", value_parser = super::bench::seconds)]
        budget: std::time::Duration,
    },
    /// Print a model at one stage of compilation
    Show {
        #[command(flatten)]
        job: Job,
        /// The stage to print
        #[arg(long, value_enum, required_unless_present = "explain")]
        stage: Option<Stage>,
        /// List the rules that shaped the result, with the estimated time before and after
        #[arg(long)]
        explain: bool,
    },
    /// List a model's inputs, outputs, dimensions, metadata, operators and weights
    Info {
        #[command(flatten)]
        job: Job,
    },
    /// Compare the compiled program with the interpreter, and name the first node that differs
    Verify {
        #[command(flatten)]
        job: Job,
    },
    /// List the Relay operators
    Ops {
        /// List the ONNX operators instead, each with its opsets
        #[arg(long)]
        onnx: bool,
    },
    /// Evaluate Relay text interactively
    Repl {
        #[command(flatten)]
        settings: Settings,
    },
}

/// A model, and how to compile and feed it.
#[derive(Args)]
pub(super) struct Job {
    /// A Relay text file, an .onnx file, or a .tenon file that `tenon compile` wrote
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// One input, by its name without `%`: a .npy file, or an ONNX tensor in a .pb file
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = named::<PathBuf>)]
    pub inputs: Vec<(String, PathBuf)>,
    /// Weights to bind by name as constants: .safetensors, .npz or TVM's .params
    #[arg(long, value_name = "FILE")]
    pub params: Vec<PathBuf>,
    /// Map the weights instead of reading them. Their files must not change meanwhile
    #[arg(long)]
    pub map: bool,
    /// Fill the inputs that are not given with seeded values
    #[arg(long)]
    pub random_inputs: bool,
    /// Compile for this one value of a named dimension
    #[arg(long = "dim", value_name = "NAME=N", value_parser = named::<usize>)]
    pub dimensions: Vec<(String, usize)>,
    /// Also give the gradient of the sum of the results with respect to this input or initializer
    #[arg(long = "grad", value_name = "NAME")]
    pub gradients: Vec<String>,
    #[command(flatten)]
    pub settings: Settings,
    /// The `inputs` that have replaced initializers, and so are not among the model's ports.
    #[arg(skip)]
    bound_inputs: RefCell<Vec<String>>,
}

/// The flags that become [`Options`].
#[derive(Args, Clone)]
pub(super) struct Settings {
    /// The seed for random inputs and random operators [default: 0 for inputs, a new one for operators]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many threads to use [default: the cores available]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// 0: no rewrites. 1: fusion and the rewrites that keep rounding. 2: everything [default: 2]
    #[arg(long, value_parser = value_parser!(u8).range(0..=2))]
    pub opt: Option<u8>,
    /// `interp` evaluates the computes directly, with no machine code
    #[arg(long, default_value = "jit", value_parser = PossibleValuesParser::new(["jit", "interp"])
        .map(|name| if name == "jit" { Backend::Jit } else { Backend::Interpreter }))]
    pub backend: Backend,
    /// The instruction set; `portable` is Cranelift alone
    #[arg(long, default_value = "auto", value_parser = ["auto", "avx512", "avx2", "portable"])]
    pub isa: String,
    /// Use the schedules that `tenon tune` stored in this file
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
}

/// Reads `NAME=VALUE`.
pub(super) fn named<T: std::str::FromStr<Err: ToString>>(
    text: &str,
) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.parse().map_err(|fault: T::Err| fault.to_string())?))
}

impl Settings {
    pub(super) fn options(&self) -> Result<Options, Error> {
        let level =
            [OptLevel::None, OptLevel::Exact, OptLevel::Full][usize::from(self.opt.unwrap_or(2))];
        let options = Options::new().opt(level).backend(self.backend);
        let options = self.seed.into_iter().fold(options, Options::seed);
        let options = Isa::from_name(&self.isa).into_iter().fold(options, Options::isa);
        let options = self.threads.map(usize::from).into_iter().fold(options, Options::threads);
        let Some(path) = &self.tuning else { return Ok(options) };
        let tuning = Tuning::load(path)?;
        if let count @ 1.. = tuning.foreign_entries(&options) {
            super::report::note(&format!(
                "{} has {count} entries for another processor or instruction set, which are ignored",
                path.display()
            ));
        }
        let name = path.display().to_string();
        Ok(options.tuning(tuning.on_stale(move |entry| {
            super::report::note(&super::values::plain(&format!(
                "in the tuning file {name}, {entry}"
            )));
        })))
    }
}

impl Job {
    pub(super) fn options(&self) -> Result<Options, Error> {
        let options = self.settings.options()?;
        let keeps_level = self.is_saved() && self.settings.opt.is_none();
        Ok(if keeps_level { options.opt(self.opened()?.level()?) } else { options })
    }

    fn access(&self) -> Access {
        if self.map { Access::Map } else { Access::Read }
    }

    pub(super) fn is_saved(&self) -> bool {
        tenon_runtime::saved::is_saved(&self.path)
    }

    pub(super) fn opened(&self) -> Result<Opened, Error> {
        Opened::new(&self.path, self.access())
    }

    /// The first flag that asks for other code than a saved model has.
    fn compiling_flag(&self) -> Option<&'static str> {
        let Settings { opt, backend, isa, tuning, .. } = &self.settings;
        let flags = [
            ("--params", !self.params.is_empty()),
            ("--dim", !self.dimensions.is_empty()),
            ("--grad", !self.gradients.is_empty()),
            ("--opt", opt.is_some()),
            ("--backend", *backend != Backend::Jit),
            ("--isa", isa != "auto"),
            ("--tuning", tuning.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    /// The model, ready to run. If it is a saved one that has to be compiled, that is said.
    pub(super) fn compiled(&self) -> Result<Compiled, Error> {
        let say =
            |why: &str| super::report::note(&format!("{} is compiled: {why}", self.path.display()));
        if !self.is_saved() {
            return self.model()?.into_compiled(&self.options()?);
        }
        if let Some(flag) = self.compiling_flag() {
            say(&format!("{flag} asks for other code than it holds"));
            return self.model()?.into_compiled(&self.options()?);
        }
        // SAFETY: whoever gives the command a `.tenon` file runs it, as they would any other program.
        #[allow(unsafe_code)]
        let compiled = unsafe { self.opened()?.load(&self.settings.options()?, &Registry::new()) }?;
        compiled.why_compiled_on_load().into_iter().for_each(say);
        let is_port = |name: &String| compiled.inputs().iter().any(|port| port.name == *name);
        if let Some((name, _)) = self.inputs.iter().find(|(name, _)| !is_port(name))
            && self.load()?.defaults().any(|own| own == name)
        {
            say(&format!("the input {name:?} replaces a constant"));
            return self.model()?.into_compiled(&self.options()?);
        }
        Ok(compiled)
    }

    fn load(&self) -> Result<Model, Error> {
        if self.is_saved() {
            return self.opened()?.model(&Registry::new());
        }
        Model::open(&self.path, &Registry::new(), self.access())
    }

    /// What `--params` binds, and what `--input` gives to inputs that have an initializer.
    fn weights(&self, model: &Model) -> Result<Vec<(String, Array)>, Error> {
        let mut found: BTreeMap<String, (&PathBuf, Array)> = BTreeMap::new();
        let mut add = |path, (name, array): (String, Array)| match found
            .insert(name.clone(), (path, array.clone()))
        {
            Some((first, other)) if other != array => {
                Err(InputError::Conflict { name, first: first.clone(), second: path.clone() })
            }
            _ => Ok(()),
        };
        for path in &self.params {
            model
                .weights_in(path, self.access())?
                .into_iter()
                .try_for_each(|own| add(path, own))?;
        }
        for (name, path) in
            self.inputs.iter().filter(|(name, _)| model.defaults().any(|own| own == name))
        {
            add(path, (name.clone(), files::read_tensor(path)?))?;
            self.bound_inputs.borrow_mut().push(name.clone());
        }
        Ok(found.into_iter().map(|(name, (_, array))| (name, array)).collect())
    }

    /// The model, with its weights and dimensions bound.
    pub(super) fn model(&self) -> Result<Model, Error> {
        self.bound_model(true)
    }

    /// As [`model`](Self::model), but one that waits for its inputs is left so.
    pub(super) fn open_model(&self) -> Result<Model, Error> {
        self.bound_model(false)
    }

    fn bound_model(&self, resolves: bool) -> Result<Model, Error> {
        let mut model = self.load()?;
        for (name, value) in &self.dimensions {
            model = model.with_dimension(name, *value)?;
        }
        // A weight whose gradient is wanted stays an input until that gradient has been built.
        let (differentiated, weights): (Vec<_>, Vec<_>) =
            self.weights(&model)?.into_iter().partition(|(name, _)| {
                self.gradients.contains(name) && model.defaults().all(|own| own != name)
            });
        model = model.with_weights(&weights)?;
        if resolves && model.waits_for_inputs() {
            let inputs = self.given_inputs(&model.inputs())?;
            model = model.resolved_for(&inputs)?;
        }
        if self.gradients.is_empty() {
            return Ok(model);
        }
        model.gradient(&self.gradients)?.with_weights(&differentiated)
    }

    /// As [`model`](Self::model), but one that waits for its inputs is left so if none is given.
    pub(super) fn described_model(&self) -> Result<Model, Error> {
        let is_bare =
            self.inputs.is_empty() && self.params.is_empty() && self.dimensions.is_empty();
        if is_bare && self.gradients.is_empty() { self.load() } else { self.model() }
    }

    /// The inputs that were given, in the order of `ports`.
    pub(super) fn given_inputs(&self, ports: &[Port]) -> Result<Vec<Option<Array>>, Error> {
        let read = |(name, path): &(String, PathBuf)| Ok((name.clone(), files::read_tensor(path)?));
        let unbound =
            self.inputs.iter().filter(|(name, _)| !self.bound_inputs.borrow().contains(name));
        by_position(ports, unbound.map(read).collect::<Result<Vec<_>, Error>>()?)
    }

    /// A value for each port. Those not given are random if that was asked for, or if `always`,
    /// which is then said.
    pub(super) fn input_values(&self, ports: &[Port], always: bool) -> Result<Vec<Array>, Error> {
        let given = self.given_inputs(ports)?;
        let missing = given.iter().filter(|value| value.is_none()).count();
        if missing == 0 || !(always || self.random_inputs) {
            return all_given(ports, given);
        }
        if !self.random_inputs {
            super::report::note(&format!(
                "{missing} input(s) not given are filled with random values"
            ));
        }
        random::fill(ports, given, Bindings::new(), self.settings.seed.unwrap_or(0))
    }
}
