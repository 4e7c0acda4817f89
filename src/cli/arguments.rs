//! The command line, and the options that it describes.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};

use super::bench::Timing;
use crate::{
    Array, Backend, Device, Error, Isa, OptLevel, Options, Platform, Stage, TensorType, Tuning,
};

/// A tensor compiler for Relay text, ONNX models and Caffe2 nets.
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
        /// Also write the results to out0.npy, out1.npy, ... in this folder. A type that NumPy lacks goes to a
        /// .pb file, and strings, sequences and maps to a .json file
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
        #[command(flatten)]
        target: Target,
    },
    /// Type-check a model and print it as Relay text
    Check {
        #[command(flatten)]
        job: Job,
    },
    /// Write a model as an ONNX file, or as Relay text with its weights beside it
    Convert {
        #[command(flatten)]
        job: Job,
        /// An .onnx file, or else the text. That takes its weights as parameters, and they go to the same
        /// name with the extension .safetensors, for --params
        #[arg(value_name = "OUT")]
        output: PathBuf,
        /// Write the weights to this file instead, and replace it if it is there
        #[arg(long, value_name = "FILE.safetensors")]
        weights: Option<PathBuf>,
        #[command(flatten)]
        onnx: super::export::Flags,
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
        #[command(flatten)]
        target: Target,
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
        /// List the Caffe2 operators instead
        #[arg(long, conflicts_with = "onnx")]
        caffe2: bool,
    },
    /// List the GPUs that --device can name
    Devices,
    /// Evaluate Relay text interactively
    Repl {
        #[command(flatten)]
        settings: Settings,
    },
}

/// A model, and how to compile and feed it.
#[derive(Args)]
pub(super) struct Job {
    /// A Relay text file, an .onnx file, a Caffe2 net in a .pb or .pbtxt file, or a .tenon file that `tenon compile` wrote
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// One input, by its name without `%`: a .npy file, an ONNX tensor in a .pb file or, for `run`, any
    /// value in a .json file
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = named::<PathBuf>)]
    pub inputs: Vec<(String, PathBuf)>,
    /// The type of an input of a Caffe2 net, such as 'data=Tensor[(batch, 784), float32]' [default: that of its --input]
    #[arg(long = "type", value_name = "NAME=TYPE", value_parser = named_type)]
    pub types: Vec<(String, TensorType)>,
    /// Weights to bind by name as constants: .safetensors, .npz, TVM's .params, or a Caffe2 init net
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
    pub bound_inputs: RefCell<Vec<String>>,
    /// The `inputs` once they have been read, since one may be a pipe.
    #[arg(skip)]
    pub arrays: OnceCell<Vec<(String, Array)>>,
}

/// The flag of the commands whose code need not run here.
#[derive(Args)]
pub(super) struct Target {
    /// Make code for every processor of this platform. The instruction set is `portable` unless --isa names one
    #[arg(long, value_name = "TRIPLE", value_parser = PossibleValuesParser::new(Platform::TRIPLES)
        .try_map(|triple| triple.parse::<Platform>()))]
    target: Option<Platform>,
}

impl Target {
    /// The job, for this platform.
    pub(super) fn applied_to(self, mut job: Job) -> Job {
        job.settings.platform = self.target;
        job
    }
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
    /// Apply no rewrite rules, but keep the rest of the level, to see what they gain
    #[arg(long)]
    pub no_rules: bool,
    /// Round the operands of float32 matrix products and convolutions to bfloat16
    #[arg(long)]
    pub bfloat16_products: bool,
    /// `interp` evaluates the computes directly, with no machine code
    #[arg(long, default_value = "jit", value_parser = PossibleValuesParser::new(["jit", "interp"])
        .map(|name| if name == "jit" { Backend::Jit } else { Backend::Interpreter }))]
    pub backend: Backend,
    /// Where the kernels run: `cpu`, `gpu`, or `gpu:N` for one that `tenon devices` lists
    #[arg(long, default_value = "cpu", value_parser = device)]
    pub device: Device,
    /// The instruction set; `portable` is Cranelift alone
    #[arg(long, default_value = "auto", value_parser = ["auto", "avx512", "avx2", "portable"])]
    pub isa: String,
    /// Use the schedules that `tenon tune` stored in this file
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
    /// That of `--target`.
    #[arg(skip)]
    pub platform: Option<Platform>,
}

/// Reads `NAME=VALUE`.
pub(super) fn named<T: std::str::FromStr<Err: ToString>>(
    text: &str,
) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.parse().map_err(|fault: T::Err| fault.to_string())?))
}

fn device(text: &str) -> Result<Device, &'static str> {
    Device::from_name(text).ok_or("expected cpu, gpu or gpu:N")
}

fn named_type(text: &str) -> Result<(String, TensorType), String> {
    let (name, ty) = named::<String>(text)?;
    let ty = crate::caffe2::parse_type(&ty);
    Ok((
        name,
        ty.ok_or("expected a type as Relay writes it, such as Tensor[(batch, 784), float32]")?,
    ))
}

impl Settings {
    pub(super) fn options(&self) -> Result<Options, Error> {
        let level = self.opt.map_or_else(OptLevel::default, |opt| OptLevel::ALL[usize::from(opt)]);
        let options = Options::new().opt(level).backend(self.backend).device(self.device);
        if self.backend == Backend::Interpreter && self.device != Device::Cpu {
            let message =
                "the interpreter runs on the processor; leave out --backend interp or --device";
            return Err(Error::program(message, &Default::default()));
        }
        options.settings().gpu()?;
        let options = if self.no_rules { options.without_rules() } else { options };
        let options = if self.bfloat16_products { options.bfloat16_products() } else { options };
        let options = self.seed.into_iter().fold(options, Options::seed);
        let options = Isa::from_name(&self.isa).into_iter().fold(options, Options::isa);
        let options = self.platform.into_iter().fold(options, Options::platform);
        let options = self.threads.map(usize::from).into_iter().fold(options, Options::threads);
        let Some(path) = &self.tuning else { return Ok(options) };
        let tuning = Tuning::load(path)?;
        if let count @ 1.. = tuning.foreign_entries(&options) {
            super::report::note(&format!(
                "{} has entries for another processor, GPU or instruction set, which are ignored ({count} in all)",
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
