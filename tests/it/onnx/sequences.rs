//! Sequences and optionals.

use tenon::{Array, DType::*};

use super::build::*;

#[test]
fn sequences_are_built_and_taken_apart() {
    let mut body = nodes(
        "rows = SplitToSequence(x) keepdims=0; fewer = SequenceErase(rows zero); last = SequenceAt(rows which);
         more = SequenceInsert(fewer last zero); count = SequenceLength(more); pair = SequenceConstruct(last last);
         maybe = Optional(pair); again = OptionalGetElement(maybe); flat = ConcatFromSequence(again) axis=0",
    );
    body.push(node_with(
        "mapped = SequenceMap(more last)",
        [("body", graph("a b", nodes("c = Sub(a b)"), "c"))],
    ));
    body.push(node("y = ConcatFromSequence(mapped) axis=1 new_axis=1"));
    let compiled = compile(&model(
        vec![input("x", I32, "2 n"), input("which", I64, "")],
        &[("zero", "0i64")],
        body,
        "y count flat",
    ));
    assert_gives(&compiled, "[[1, 2], [30, 40]]; 0i64", "[[0, 29], [0, 38]]; 2i64; [1, 2, 1, 2]");
}

#[test]
fn a_loop_can_fill_a_sequence() {
    let body = graph("i go list", nodes("longer = SequenceInsert(list i)"), "go longer");
    let steps = vec![
        node("empty = SequenceEmpty() dtype=7"),
        node_with("list = Loop(count _ empty)", [("body", body)]),
        node("y = ConcatFromSequence(list) axis=0 new_axis=1"),
    ];
    assert_gives(
        &compile(&model(vec![input("count", I64, "")], &[], steps, "y")),
        "3i64",
        "[0i64, 1i64, 2i64]",
    );
}

#[test]
fn a_sequence_of_any_length_and_shapes_is_edited_while_the_model_runs() {
    let mut steps = nodes(
        "parts = SplitToSequence(x lengths) axis=1; picked = SequenceAt(parts which); count = SequenceLength(parts);
         fewer = SequenceErase(parts which); more = SequenceInsert(fewer picked zero); shorter = SequenceErase(more)",
    );
    steps.push(node_with(
        "mapped = SequenceMap(shorter)",
        [("body", graph("a", nodes("b = Neg(a)"), "b"))],
    ));
    steps.extend(nodes(
        "y = ConcatFromSequence(more) axis=1; z = ConcatFromSequence(mapped) axis=-1",
    ));
    let inputs = vec![input("x", I32, "2 n"), input("lengths", I64, "k"), input("which", I64, "")];
    let compiled = compile(&model(inputs, &[("zero", "0i64")], steps, "picked count y z"));
    let (x, before) = ("[[1, 2, 3, 4], [5, 6, 7, 8]]", compiled.compilations());
    assert_gives(
        &compiled,
        &format!("{x}; [1i64, 0i64, 2i64, 1i64]; -2i64"),
        "[[2, 3], [6, 7]]; 4i64; [[2, 3, 1, 4], [6, 7, 5, 8]]; [[-2, -3, -1], [-6, -7, -5]]",
    );
    assert_gives(
        &compiled,
        &format!("{x}; [3i64, 1i64]; 1i64"),
        "[[4], [8]]; 2i64; [[4, 1, 2, 3], [8, 5, 6, 7]]; [[-4], [-8]]",
    );
    assert_eq!(compiled.compilations(), before);
    assert_says(compiled.run(&arrays(&format!("{x}; [3i64, 1i64]; 2i64"))), &["out of range"]);
    assert_says(compiled.run(&arrays(&format!("{x}; [2i64, 1i64]; 0i64"))), &["the lengths' sum"]);
}

#[test]
fn tensors_of_different_shapes_are_not_stacked() {
    let steps = nodes(
        "parts = SplitToSequence(x lengths); y = ConcatFromSequence(parts) axis=1 new_axis=1",
    );
    let compiled =
        compile(&model(vec![input("x", I32, "n"), input("lengths", I64, "k")], &[], steps, "y"));
    assert_gives(&compiled, "[1, 2, 3, 4]; [2i64, 2i64]", "[[1, 3], [2, 4]]");
    assert_says(
        compiled.run(&arrays("[1, 2, 3, 4, 5, 6]; [2i64, 1i64, 3i64]")),
        &["differences in extent 0"],
    );
}

#[test]
fn a_branch_in_a_long_loop_may_append() {
    let branches = [
        ("then_branch", graph("", nodes("a = SequenceInsert(list i)"), "a")),
        ("else_branch", graph("", nodes("b = Identity(list)"), "b")),
    ];
    let mut pass = nodes("rest = Mod(i three); c = Equal(rest zero)");
    pass.push(node_with("next = If(c)", branches));
    let steps = vec![
        node("empty = SequenceEmpty() dtype=7"),
        node_with("list = Loop(count _ empty)", [("body", graph("i go list", pass, "go next"))]),
        node("y = ConcatFromSequence(list) axis=0 new_axis=1"),
    ];
    let compiled = compile(&model(
        vec![input("count", I64, "")],
        &[("three", "3i64"), ("zero", "0i64")],
        steps,
        "y",
    ));
    let multiples = Array::vector((0..15_000i64).step_by(3).collect());
    assert_eq!(compiled.run(&arrays("15000i64")).unwrap(), [multiples]);
}

#[test]
fn an_optional_may_get_its_element_in_a_loop() {
    let branches = [
        ("then_branch", graph("", nodes("had = OptionalGetElement(maybe); a = Add(had had)"), "a")),
        ("else_branch", graph("", nodes("b = Identity(x)"), "b")),
    ];
    let pass = vec![
        node("c = OptionalHasElement(maybe)"),
        node_with("v = If(c)", branches),
        node("next = Optional(v)"),
    ];
    let steps = vec![
        node("none = Optional()"),
        node_with("last = Loop(count _ none)", [("body", graph("i go maybe", pass, "go next"))]),
        node("y = OptionalGetElement(last)"),
    ];
    let compiled =
        compile(&model(vec![input("count", I64, ""), input("x", I32, "2")], &[], steps, "y"));
    assert_gives(&compiled, "3i64; [1, 2]", "[4, 8]");
    assert_says(compiled.run(&arrays("0i64; [1, 2]")), &["the optional has no element"]);
}

#[test]
fn a_gradient_passes_through_a_sequence_that_a_loop_fills() {
    let pass = nodes(
        "item = SequenceAt(items i); square = Mul(item item); longer = SequenceInsert(list square)",
    );
    let steps = vec![
        node("items = SplitToSequence(x two)"),
        node("count = SequenceLength(items)"),
        node("empty = SequenceEmpty()"),
        node_with("list = Loop(count _ empty)", [("body", graph("i go list", pass, "go longer"))]),
        node("y = ConcatFromSequence(list) axis=0"),
    ];
    let model = load(&model(vec![input("x", F32, "n")], &[("two", "2i64")], steps, "y")).unwrap();
    let compiled = model.gradient(&["x"]).unwrap().compile(&tenon::Options::new()).unwrap();
    assert_gives(
        &compiled,
        "[1f, 2f, 3f, 4f, 5f]",
        "[1f, 4f, 9f, 16f, 25f]; [2f, 4f, 6f, 8f, 10f]",
    );
}
