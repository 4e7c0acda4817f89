//! What the tests share.

use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::Command;

use tenon::testing::{Tolerance, compare};
use tenon::{Array, Backend, Error, Model, Options};

pub fn parse(text: &str) -> Model {
    Model::parse(text).unwrap_or_else(|error| panic!("{error}"))
}

/// The tensors of a literal, or of a tuple of literals.
pub fn tensors(literals: &str) -> Vec<Array> {
    let interpreter = Options::new().backend(Backend::Interpreter);
    parse(literals).compile(&interpreter).unwrap().run(&[]).unwrap()
}

/// Checks a model's results on both back ends.
#[track_caller]
pub fn assert_model_gives(model: &Model, inputs: &str, expected: &str) {
    for backend in [Backend::Interpreter, Backend::Jit] {
        let compiled = model.compile(&Options::new().backend(backend));
        let results = compiled.and_then(|compiled| compiled.run(&tensors(inputs)));
        let results = results.unwrap_or_else(|error| panic!("{error}\n{model}"));
        if let Err(failure) = compare(&results, &tensors(expected), Tolerance::Rounding) {
            panic!("{backend:?}: {failure}\n{model}");
        }
    }
}

/// Checks a program's results, and that it prints as text with the same results and the same print.
#[track_caller]
pub fn assert_gives(program: &str, inputs: &str, expected: &str) {
    let model = parse(program);
    assert_model_gives(&model, inputs, expected);
    let printed = model.to_text();
    let again = Model::parse(&printed).unwrap_or_else(|error| panic!("{error}\n{printed}"));
    assert_eq!(again.to_text(), printed);
    assert_model_gives(&again, inputs, expected);
}

/// The message with which a program is refused, when it is read, compiled or run.
#[track_caller]
pub fn refusal(program: &str, inputs: &str) -> String {
    let run = || -> Result<_, Error> {
        Model::parse(program)?.compile(&Options::new())?.run(&tensors(inputs))
    };
    run().expect_err("the program should be refused").to_string()
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, impl Into<Error>>, words: &str) {
    let Err(error) = outcome else { panic!("no error, for {words:?}") };
    let message = error.into().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[track_caller]
pub fn assert_refused(program: &str, inputs: &str, words: &str) {
    let message = refusal(program, inputs);
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

/// What the command did.
pub struct Finished {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// The command in `folder`, with `input` on its standard input.
pub fn command(folder: &Path, arguments: &[&str], input: &str) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let mut command = crate::process::start(env!("CARGO_BIN_EXE_tenon"));
    command.current_dir(folder).args(arguments).stdin(file);
    command
}

pub fn tenon(folder: &Path, arguments: &[&str], input: &str) -> Finished {
    let output = command(folder, arguments, input).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

/// The command with the words of a line as its arguments.
pub fn attempt(folder: impl AsRef<Path>, line: &str) -> Finished {
    tenon(folder.as_ref(), &line.split(' ').collect::<Vec<_>>(), "")
}

#[track_caller]
pub fn succeeds(folder: impl AsRef<Path>, line: &str) -> Finished {
    let finished = attempt(folder, line);
    assert_eq!(finished.code, Some(0), "{line}: {}", finished.err);
    finished
}

/// The command's results and messages, in the order that a terminal would show them.
pub fn tenon_with_one_stream(folder: &Path, arguments: &[&str], input: &str) -> String {
    let (reader, writer) = io::pipe().unwrap();
    let mut child = command(folder, arguments, input)
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let text = io::read_to_string(reader).unwrap();
    child.wait().unwrap();
    text
}

/// The fenced blocks of one language.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    let blocks: Vec<_> =
        fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect();
    assert!(!blocks.is_empty());
    blocks
}
