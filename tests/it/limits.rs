//! Very large programs work, and absurd ones are refused. A test's stack is small, so anything that
//! recursed with the depth of a graph would overflow it.

use std::fmt::Write;

use tenon::{Backend, Options};

use crate::support::{assert_refused, parse, tensors};

/// A function of `%x` that applies `step` many times, with `$` as the previous value.
fn chain(parameters: &str, step: &str, length: usize) -> String {
    let mut text = format!("fn ({parameters}) {{\n%0 = %x;\n");
    for number in 1..=length {
        writeln!(text, "%{number} = {};", step.replace('$', &format!("%{}", number - 1))).unwrap();
    }
    text + &format!("%{length} }}")
}

fn interpret(program: &str, inputs: &str) -> Vec<tenon::Array> {
    let model = parse(&parse(program).to_string());
    model
        .compile(&Options::new().backend(Backend::Interpreter))
        .unwrap()
        .run(&tensors(inputs))
        .unwrap()
}

#[test]
fn a_long_chain_of_calls() {
    assert_eq!(interpret(&chain("%x: int32", "$ + 1", 20_000), "5"), tensors("20005"));
}

#[test]
fn a_long_chain_of_lets() {
    let program = format!("fn (%x: int32) {{ {} %x }}", "let %x = %x + 1;".repeat(20_000));
    assert_eq!(interpret(&program, "5"), tensors("20005"));
}

#[test]
fn a_long_chain_of_choices() {
    let program = chain("%x: int32, %c: bool", "if (%c) { $ + 1 } else { $ - 1 }", 3_000);
    assert_eq!(interpret(&program, "(5, True)"), tensors("3005"));
}

#[test]
fn a_type_is_inferred_backwards_along_a_long_chain() {
    let program = chain("%x", "exp($)", 20_000).replacen(") {", ") -> Tensor[(3), float32] {", 1);
    assert_eq!(parse(&program).inputs()[0].ty.to_string(), "Tensor[(3), float32]");
}

#[test]
fn thousands_of_parts_are_joined_in_order() {
    let parts: String = (0..4200).map(|number| format!("%x + {number}, ")).collect();
    let program = format!("fn (%x: Tensor[(1), int32]) {{ concatenate(({parts})) }}");
    assert_eq!(interpret(&program, "[5]"), [tenon::Array::vector((5..4205).collect())]);
}

#[test]
fn a_long_chain_is_differentiated() {
    let model = parse(&chain("%x: float32", "$ + %x", 20_000)).gradient(&["x"]).unwrap();
    let compiled = model.compile(&Options::new().backend(Backend::Interpreter)).unwrap();
    assert_eq!(compiled.run(&tensors("2f")).unwrap(), tensors("(40002f, 20001f)"));
}

#[test]
fn a_dimension_whose_formula_keeps_growing_becomes_unknown() {
    let step = "concatenate((strided_slice($, begin=[1], end=[-1], strides=[2]), strided_slice($, begin=[-9], end=[99])))";
    let program = chain("%x: Tensor[(n), int32]", step, 12);
    assert_eq!(parse(&program).outputs()[0].ty.to_string(), "Tensor[(?), int32]");
    assert_eq!(interpret(&program, "[7, 8]"), tensors("[7, 8]"));
}

#[test]
fn what_is_past_a_limit_is_refused_by_name() {
    let nested =
        |open: &str, close: &str| format!("{}1{}", open.repeat(100_000), close.repeat(100_000));
    for program in [
        nested("(", ")"),
        nested("[", "]"),
        nested("{", "}"),
        nested("exp(", ")"),
        nested("fn () {", "}"),
    ] {
        assert_refused(&program, "()", "the depth of nesting is past the limit of 128");
    }
    assert_refused(
        &format!("fn (%x: {}) {{ 1 }}", nested("fn () -> ", "")),
        "()",
        "the depth of nesting",
    );
    assert_refused(&format!("sum(1, axis={})", nested("[", "]")), "()", "the depth of nesting");
    assert_refused(&chain("%x: int32", "($,)", 1_000), "1", "the depth of a type's nesting");
    assert_refused(&chain("%x: int32", "($, $)", 60), "1", "the size of a type");
    assert_refused(
        "expand_dims(1, axis=0, num_newaxis=1000000000000)",
        "()",
        "past the limit of 32",
    );
    assert_refused("zeros(shape=[9223372036854775807, 4])", "()", "the number of elements");
    assert_refused(
        "nn.max_pool2d([[[[1f]]]], pool_size=[2000000, 2000000], padding=[1000000, 1000000])",
        "()",
        "the window is past the limit",
    );
    assert_refused("fn (%n: int64) { arange(0i64, %n, 1i64) }", "4611686018427387904", "limit");
    assert_refused(
        "split(zeros(shape=[0]), indices_or_sections=1000000000)",
        "()",
        "the number of parts",
    );
    assert_refused(
        "def @main() -> int32 { @main() + 1 }",
        "()",
        "the depth of recursion is past the limit",
    );
}
