//! The commands that start with a colon.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use tenon_relay::{TensorType, nearest_name};
use tenon_runtime::Value;

use super::schedule::schedule;
use super::session::{Session, result_type};
use crate::cli::{Failure, Outcome, values};
use crate::stages::scheduled_text;
use crate::{Isa, Model, OptLevel, Options, Stage, files};

pub(super) struct Command {
    pub name: &'static str,
    arguments: &'static str,
    summary: &'static str,
    run: fn(&mut Session, &str, &mut dyn Write) -> Outcome,
}

const fn command(
    name: &'static str,
    arguments: &'static str,
    summary: &'static str,
    run: fn(&mut Session, &str, &mut dyn Write) -> Outcome,
) -> Command {
    Command { name, arguments, summary, run }
}

pub(super) const COMMANDS: &[Command] = &[
    command(":type", "EXPR", "the type, without running", show_type),
    command(":show", "STAGE [EXPR]", "a stage of compilation, as `tenon show` prints it", show),
    command(":time", "[EXPR]", "how long it takes to compile and to run", time),
    command(":explain", "EXPR", "the rewrite rules that shape it", explain),
    command(
        ":schedule",
        "[EXPR] [STEPS]",
        "its naive loops under these steps, or more steps",
        schedule,
    ),
    command(":grad", "EXPR %name", "the gradient of the sum of its float elements", gradient),
    command(
        ":load",
        "[%name] FILE",
        "a model's functions, or a .npy or .pb file as a binding",
        load,
    ),
    command(":save", "%name FILE.npy", "writes a tensor", save),
    command(":set", "opt|isa|threads VALUE", "changes how expressions are compiled", set),
    command(":help", "[OPERATOR]", "this list, or an operator's reference", help),
    command(":env", "", "the bindings and functions", environment),
    command(":quit", "", "leaves, as Ctrl-D does", quit),
];

/// How long `:time` keeps running an expression.
const TIMING: Duration = Duration::from_millis(300);

fn refusal(message: impl Into<String>) -> Failure {
    Failure::Other(message.into())
}

fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Failure {
    let nearest = nearest_name(name, known).map(|nearest| format!("; did you mean `{nearest}`?"));
    refusal(format!("there is no {what} `{}`{}", values::plain(name), nearest.unwrap_or_default()))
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
        let command = COMMANDS.iter().find(|command| command.name == name);
        let command = command
            .ok_or_else(|| unknown("command", name, COMMANDS.iter().map(|command| command.name)))?;
        let needed =
            command.arguments.split_whitespace().filter(|word| !word.starts_with('[')).count();
        if arguments.split_whitespace().count() < needed {
            return Err(refusal(format!("expected `{name} {}`", command.arguments)));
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
        Some(own) if stage > Stage::Te => scheduled_text(
            &own.schedule,
            stage,
            &session.options.settings().generator().map_err(crate::Error::from)?,
        )
        .map_err(|fault| refusal(fault.to_string()))?,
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
    let model = Model::load_with(path(arguments), &session.registry)?.resolved_for(&[])?;
    let mut definitions = session.definitions.clone();
    definitions.absorb(model.module());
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

fn help(session: &mut Session, name: &str, out: &mut dyn Write) -> Outcome {
    if !name.is_empty() {
        let names = session.registry.iter().map(|definition| &*definition.name);
        let definition =
            session.registry.get(name).ok_or_else(|| unknown("operator", name, names))?;
        return Ok(write!(out, "{definition}")?);
    }
    writeln!(
        out,
        "Enter a `def`, a `type`, a `let %name = ...;` or an expression, or one of these:"
    )?;
    for Command { name, arguments, summary, .. } in COMMANDS {
        writeln!(out, "  {:28}{summary}", format!("{name} {arguments}"))?;
    }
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
