//! The commands that start with a colon.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use tenon_relay::{TensorType, nearest_name};
use tenon_runtime::Value;

use super::help::help;
use super::rules::{forget, rule};
use super::schedule::{schedule, undo};
use super::session::{Session, result_type};
use crate::cli::{Failure, Outcome, values};
use crate::stages::{scheduled_text, settings_for};
use crate::{Isa, Model, OptLevel, Options, Port, Stage, files};

pub(super) struct Command {
    pub name: &'static str,
    arguments: &'static str,
    pub summary: &'static str,
    /// What `:help` says of it alone.
    pub details: &'static str,
    run: fn(&mut Session, &str, &mut dyn Write) -> Outcome,
}

impl Command {
    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().to_owned()
    }
}

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: ":type",
        arguments: "EXPR",
        summary: "the type, without running",
        details: "Prints the type of an expression, and neither compiles nor runs it.\n\
                  For example: :type sum(%x, axis=0)",
        run: show_type,
    },
    Command {
        name: ":show",
        arguments: "STAGE [EXPR]",
        summary: "a stage of compilation, as `tenon show` prints it",
        details: "Prints an expression at one stage of compilation, such as `optimized`, `fused`, `te`,\n\
                  `schedule`, `loops` or `asm`. With no expression, it is the one that has a `:schedule`.\n\
                  For example: :show loops exp(%x)",
        run: show,
    },
    Command {
        name: ":time",
        arguments: "[EXPR]",
        summary: "how long it takes to compile and to run",
        details: "Compiles an expression, runs it again and again for a moment, and prints the median.\n\
                  With no expression, it is the one that has a `:schedule`.\n\
                  For example: :time matmul(%a, %b)",
        run: time,
    },
    Command {
        name: ":explain",
        arguments: "EXPR",
        summary: "the rewrite rules that shape it",
        details: "Lists the rules that the optimiser applied, and its estimate of the time before and after.\n\
                  For example: :explain nn.relu(%x * 1f)",
        run: explain,
    },
    Command {
        name: ":rule",
        arguments: "[NAME:] [RULE]",
        summary: "adds a rewrite rule, or shows one",
        details: "Gives the optimiser a rule, `PATTERN => RESULT if CONDITIONS`, and tries it on random programs.\n\
                  At level 2 it is then used wherever it makes a program cheaper. With a name alone, prints\n\
                  that rule, which may be built in. With nothing, lists those that were typed.\n\
                  For example: :rule tangent: sin(%x) / cos(%x) => tan(%x)",
        run: rule,
    },
    Command {
        name: ":forget",
        arguments: "NAME",
        summary: "takes back a rule",
        details: "Takes back a rule that `:rule` added.\n\
                  For example: :forget tangent",
        run: forget,
    },
    Command {
        name: ":schedule",
        arguments: "[EXPR] [STEPS]",
        summary: "its naive loops under these steps, or more steps",
        details: "With an expression, replaces its usual kernels by naive loops, and applies the steps,\n\
                  which `;` separates. With steps alone, adds them. With neither, goes back to the usual\n\
                  kernels. Running the expression, `:time` and `:show` then follow the schedule.\n\
                  For example: :schedule exp(%x) split exp i1 8; vectorize exp i1i",
        run: schedule,
    },
    Command {
        name: ":undo",
        arguments: "[COUNT]",
        summary: "takes back the last step of the schedule, or several",
        details: "Takes back the last step that `:schedule` applied, or the last COUNT, and names them.\n\
                  For example: :undo 2",
        run: undo,
    },
    Command {
        name: ":grad",
        arguments: "EXPR %name",
        summary: "the gradient of the sum of its float elements",
        details: "Prints the gradient, with respect to a binding, of the sum of an expression's floats.\n\
                  For example: :grad %x * %x %x",
        run: gradient,
    },
    Command {
        name: ":load",
        arguments: "[%name] FILE",
        summary: "a model's functions, or a .npy or .pb file as a binding",
        details: "Adds the functions of a Relay or ONNX file, in which an ONNX graph is `@main`. With a\n\
                  name, binds it to the tensor in a .npy or .pb file. A Caffe2 net is `@main` too, and its\n\
                  inputs take the types of the bindings that have their names.\n\
                  For example: :load %x input.npy",
        run: load,
    },
    Command {
        name: ":save",
        arguments: "%name FILE.npy",
        summary: "writes a tensor",
        details: "Writes a binding, which must be a tensor, in NumPy's format.\n\
                  For example: :save %x result.npy",
        run: save,
    },
    Command {
        name: ":set",
        arguments: "opt|isa|threads VALUE",
        summary: "changes how expressions are compiled",
        details: "Does what the flags of the same names do. `opt` is 0, 1 or 2; `isa` is auto, avx512,\n\
                  avx2 or portable; `threads` is from 1 to 1024.\n\
                  For example: :set threads 1",
        run: set,
    },
    Command {
        name: ":help",
        arguments: "[:COMMAND|OPERATOR]",
        summary: "this list, more on a command, or an operator's reference",
        details: "Lists the commands, describes one of them, or prints an operator's reference.\n\
                  For example: :help :schedule",
        run: help,
    },
    Command {
        name: ":env",
        arguments: "",
        summary: "the bindings and functions",
        details: "Lists the functions and the bindings, with their types.",
        run: environment,
    },
    Command {
        name: ":quit",
        arguments: "",
        summary: "leaves, as Ctrl-D does",
        details: "Leaves the REPL. Bindings and functions are not kept.",
        run: quit,
    },
];

/// How long `:time` keeps running an expression.
const TIMING: Duration = Duration::from_millis(300);

fn refusal(message: impl Into<String>) -> Failure {
    Failure::Other(message.into())
}

pub(super) fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Failure {
    let nearest = nearest_name(name, known).map(|nearest| format!("; did you mean `{nearest}`?"));
    refusal(format!("there is no {what} `{}`{}", values::plain(name), nearest.unwrap_or_default()))
}

pub(super) fn find_command(name: &str) -> Result<&'static Command, Failure> {
    let command = COMMANDS.iter().find(|command| command.name == name);
    command.ok_or_else(|| unknown("command", name, COMMANDS.iter().map(|command| command.name)))
}

/// The first word, and the rest.
fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A path, which may be in quotes.
fn path(text: &str) -> &Path {
    Path::new(text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text))
}

impl Session {
    pub(super) fn command(&mut self, line: &str, out: &mut dyn Write) -> Outcome {
        let (name, arguments) = first_word(line);
        let command = find_command(name)?;
        let needed =
            command.arguments.split_whitespace().filter(|word| !word.starts_with('[')).count();
        if arguments.split_whitespace().count() < needed {
            return Err(refusal(format!("expected `{}`", command.usage())));
        }
        (command.run)(self, arguments, out)
    }

    /// The binding that is written `%name`.
    fn binding<'a>(&self, written: &'a str) -> Result<(&'a str, &Value<'static>), Failure> {
        let found =
            written.strip_prefix('%').and_then(|name| Some((name, &self.bindings.get(name)?.1)));
        let names: Vec<_> = self.bindings.keys().map(|name| format!("%{name}")).collect();
        found.ok_or_else(|| unknown("binding", written, names.iter().map(String::as_str)))
    }
}

fn show_type(session: &mut Session, expression: &str, out: &mut dyn Write) -> Outcome {
    Ok(writeln!(out, "{}", result_type(&session.model(expression)?))?)
}

fn show(session: &mut Session, arguments: &str, out: &mut dyn Write) -> Outcome {
    let (name, expression) = first_word(arguments);
    let stage = Stage::from_str(name, true).map_err(|_| {
        let stages = Stage::value_variants().iter().filter_map(Stage::to_possible_value);
        let stages: Vec<_> = stages.map(|stage| stage.get_name().to_owned()).collect();
        refusal(format!("the stage must be one of {}", stages.join(", ")))
    })?;
    let model = session.model_or_scheduled(expression)?;
    let text = match session.schedule_of(&model) {
        Some(own) if stage == Stage::Te => own.computation.to_string(),
        Some(own) if stage > Stage::Te => {
            scheduled_text(&own.schedule, stage, &settings_for(stage, &session.options))
                .map_err(|fault| refusal(fault.to_string()))?
        }
        _ => model.show(stage, &session.options)?,
    };
    Ok(write!(out, "{text}")?)
}

fn explain(session: &mut Session, expression: &str, out: &mut dyn Write) -> Outcome {
    let explanations = session.model(expression)?.explain(&session.options)?;
    Ok(explanations.iter().try_for_each(|explanation| write!(out, "{explanation}"))?)
}

fn time(session: &mut Session, expression: &str, out: &mut dyn Write) -> Outcome {
    let (model, start) = (session.model_or_scheduled(expression)?, Instant::now());
    let ready = session.compile(&model)?;
    let (compiling, start) = (start.elapsed(), Instant::now());
    let mut runs = Vec::new();
    while runs.is_empty() || start.elapsed() < TIMING {
        let start = Instant::now();
        session.run(&ready)?;
        runs.push(start.elapsed());
    }
    runs.sort_unstable();
    Ok(writeln!(
        out,
        "compiled in {compiling:.1?}; the median of {} runs is {:.1?}",
        runs.len(),
        runs[runs.len() / 2]
    )?)
}

fn gradient(session: &mut Session, arguments: &str, out: &mut dyn Write) -> Outcome {
    let (expression, written) = arguments.rsplit_once(char::is_whitespace).unwrap_or_default();
    let (name, _) = session.binding(written)?;
    // Mentioning the binding makes it a parameter even if the expression does not use it.
    let model = session.model(&format!("{written}; {expression}"))?;
    let (ty, value) = session.evaluate(&model.gradient(&[name])?)?;
    for (ty, gradient) in ty.parts().zip(value.fields()).skip(model.outputs().len()) {
        writeln!(out, "{}: {ty}", values::abridged(gradient))?;
    }
    Ok(())
}

fn load(session: &mut Session, arguments: &str, out: &mut dyn Write) -> Outcome {
    if let Some((name, file)) = arguments.strip_prefix('%').map(first_word) {
        let array = files::read_tensor(path(file))?;
        return session.remember(
            name,
            TensorType::of(&array).into(),
            Value::Tensor(array.into()),
            out,
        );
    }
    let model = Model::load_with(path(arguments), &session.registry)?;
    let bound = |name: &str| match session.bindings.get(name) {
        Some((_, Value::Tensor(tensor))) => Some(tensor.clone().into_array()),
        _ => None,
    };
    // A Caffe2 net's inputs take the types of the bindings of their names.
    let untyped = model.untyped_inputs();
    let typing = |port: Port| bound(&port.name).filter(|_| untyped.contains(&port.name));
    let inputs: Vec<_> = model.inputs().into_iter().map(typing).collect();
    let model = model.resolved_for(&inputs)?;
    let mut definitions = session.definitions.clone();
    definitions.absorb(model.module()).map_err(|fault| refusal(fault.to_string()))?;
    session.replace_definitions(definitions, out)
}

fn save(session: &mut Session, arguments: &str, _: &mut dyn Write) -> Outcome {
    let (written, file) = first_word(arguments);
    match session.binding(written)? {
        (_, Value::Tensor(array)) => Ok(files::write_npy(path(file), &array.clone().into_array())?),
        _ => Err(refusal(format!("only a tensor can be saved, and {written} is not one"))),
    }
}

fn set(session: &mut Session, arguments: &str, _: &mut dyn Write) -> Outcome {
    let options = session.options.clone();
    session.options = match first_word(arguments) {
        ("opt", "0") => options.opt(OptLevel::None),
        ("opt", "1") => options.opt(OptLevel::Exact),
        ("opt", "2") => options.opt(OptLevel::Full),
        ("opt", _) => return Err(refusal("opt must be 0, 1 or 2")),
        ("isa", "auto") => Options { isa: None, ..options },
        ("isa", name) => match Isa::from_name(name) {
            Some(isa) if tenon_runtime::processor::supports(isa) => options.isa(isa),
            Some(isa) => return Err(refusal(format!("this processor lacks {isa}"))),
            None => return Err(refusal("isa must be auto, avx512, avx2 or portable")),
        },
        ("threads", count) => match count.parse() {
            Ok(count @ 1..=1024) => options.threads(count),
            _ => return Err(refusal("threads must be from 1 to 1024")),
        },
        (name, _) => return Err(unknown("setting", name, ["opt", "isa", "threads"])),
    };
    Ok(())
}

fn environment(session: &mut Session, _: &str, out: &mut dyn Write) -> Outcome {
    session.list_functions(0, out)?;
    Ok(session
        .bindings
        .iter()
        .try_for_each(|(name, (ty, _))| writeln!(out, "%{}: {ty}", values::plain(name)))?)
}

fn quit(session: &mut Session, _: &str, _: &mut dyn Write) -> Outcome {
    session.has_quit = true;
    Ok(())
}
