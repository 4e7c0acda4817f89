//! The manual says what is true.

use std::fmt::Write;

use tenon::Registry;

use crate::support::{blocks, parse, tenon};

const OPERATORS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operators.md");

fn operator_reference() -> String {
    let mut text = "# Operators\n\n\
        This page is generated from the registry, and the tests run every example on it. To update it, run\n\
        `TENON_UPDATE_DOCS=1 cargo test --test it manual`. In the REPL, `:help NAME` prints one entry.\n\n\
        A negative axis counts from the end, and a single integer stands for a list of one. Operands of\n\
        element-wise operators are broadcast as in NumPy, and no element type is converted implicitly.\n"
        .to_owned();
    for definition in Registry::new().iter() {
        write!(text, "\n## {}\n\n{definition}", definition.name).unwrap();
    }
    text
}

#[test]
fn the_operator_reference_is_current() {
    if std::env::var_os("TENON_UPDATE_DOCS").is_some() {
        std::fs::write(OPERATORS, operator_reference()).unwrap();
    }
    let written = std::fs::read_to_string(OPERATORS).unwrap().replace("\r\n", "\n");
    assert!(
        written == operator_reference(),
        "run `TENON_UPDATE_DOCS=1 cargo test --test it manual`"
    );
}

#[test]
fn the_programs_in_the_language_reference_compile() {
    for program in blocks(include_str!("../../docs/language.md"), "relay") {
        parse(program).compile(&tenon::Options::new()).unwrap();
    }
}

#[test]
fn the_guide_to_operators_quotes_code_that_is_compiled() {
    let squashed = |code: &str| code.split_whitespace().collect::<String>();
    let sources = [
        include_str!("../../examples/custom_operator.rs"),
        include_str!("../../relay/src/ops/shape/eye_like.rs"),
        include_str!("../../onnx/src/convert/generate.rs"),
        include_str!("onnx/rows.rs"),
        include_str!("operator_properties.rs"),
    ];
    for quoted in blocks(include_str!("../../docs/adding-an-operator.md"), "rust") {
        assert!(
            sources.iter().any(|source| squashed(source).contains(&squashed(quoted))),
            "{quoted}"
        );
    }
}

#[test]
fn the_command_in_the_readme_prints_what_the_readme_says() {
    let session = blocks(include_str!("../../README.md"), "console")[0];
    let (command, printed) = session.split_once('\n').unwrap();
    let arguments: Vec<_> = command.split_once(" -- ").unwrap().1.split_whitespace().collect();
    assert_eq!(tenon(env!("CARGO_MANIFEST_DIR").as_ref(), &arguments, "").out, printed);
}
