//! Sequences and optionals.

use tenon::{Array, DType::*};
use tenon_onnx::proto::NodeProto;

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

/// A loop of `count` passes over the `list` that starts as `first`, and then `y`, which stacks it.
fn filled(first: &str, pass: Vec<NodeProto>) -> Vec<NodeProto> {
    let mut steps = nodes(first);
    steps.push(node_with(
        "all = Loop(count _ first)",
        [("body", graph("i go list", pass, "go longer"))],
    ));
    steps.push(node("y = ConcatFromSequence(all) axis=0 new_axis=1"));
    steps
}

#[test]
fn an_empty_sequence_takes_the_rank_that_arises() {
    let branches = [
        ("then_branch", graph("", nodes("a = Squeeze(row zeros)"), "a")),
        ("else_branch", graph("", nodes("b = Identity(row)"), "b")),
    ];
    let mut pass = nodes(
        "from = Unsqueeze(i zeros); to = Add(from ones); row = Slice(x from to); rows = Shape(row) end=1; c = Equal(rows ones)",
    );
    pass.extend([node_with("item = If(c)", branches), node("longer = SequenceInsert(list item)")]);
    let steps = filled("first = SequenceEmpty(); count = Shape(x) end=1", pass);
    let weights = [("zeros", "[0i64]"), ("ones", "[1i64]")];
    let mut model = model(vec![input("x", I32, "n 2")], &weights, steps, "y");
    assert_gives(&compile(&model), "[[1, 2], [3, 4]]", "[[1, 2], [3, 4]]");

    graph_of(&mut model).output[0] = input("y", I32, "n 2");
    let compiled = compile(&model);
    let before = compiled.compilations();
    assert_gives(&compiled, "[[1, 2], [3, 4], [5, 6]]", "[[1, 2], [3, 4], [5, 6]]");
    assert_gives(&compiled, "[[7, 8]]", "[[7, 8]]");
    assert_eq!(compiled.compilations(), before);
}

#[test]
fn a_loop_reads_a_list_of_several_ranks() {
    let pass = nodes(
        "item = SequenceAt(mixed i); total = ReduceSum(item) keepdims=0; longer = SequenceInsert(list total)",
    );
    let steps = filled("first = SequenceEmpty(); mixed = SequenceConstruct(x table)", pass);
    let table = ("table", "[[1, 2], [3, 4]]");
    let fixed = model(vec![input("x", I32, "n")], &[table, ("count", "2i64")], steps.clone(), "y");
    assert_gives(&compile(&fixed), "[5, 6]", "[11, 10]");
    let given = model(vec![input("x", I32, "n"), input("count", I64, "")], &[table], steps, "y");
    assert_gives(&compile(&given), "[5, 6]; 2i64", "[11, 10]");
}

#[test]
fn an_inner_loop_reads_a_list_that_starts_empty() {
    let inner =
        graph("j more sum", nodes("item = SequenceAt(list j); next = Add(sum item)"), "more next");
    let pass = vec![
        node("length = SequenceLength(list)"),
        node_with("total = Loop(length _ x)", [("body", inner)]),
        node("longer = SequenceInsert(list total)"),
    ];
    let steps = filled("first = SequenceEmpty()", pass);
    let compiled =
        compile(&model(vec![input("x", I32, "1"), input("count", I64, "")], &[], steps, "y"));
    let before = compiled.compilations();
    assert_gives(&compiled, "[1]; 4i64", "[[1], [2], [4], [8]]");
    assert_eq!(compiled.compilations(), before);
}

#[test]
fn a_loop_of_no_passes_gives_empty_stacks() {
    let body = graph("i go", nodes("twice = Add(x x)"), "go twice");
    let steps = vec![node_with("all = Loop(none _)", [("body", body)]), node("y = Shape(all)")];
    let compiled = compile(&model(vec![input("x", I32, "2")], &[("none", "0i64")], steps, "y"));
    assert_gives(&compiled, "[1, 2]", "[0i64, 2i64]");
}

#[test]
fn parts_of_one_may_lose_their_axis() {
    let steps = nodes("rows = SplitToSequence(x one) keepdims=0; y = SequenceAt(rows one)");
    let compiled = compile(&model(vec![input("x", I32, "n 2")], &[("one", "1i64")], steps, "y"));
    assert_gives(&compiled, "[[1, 2], [3, 4]]", "[3, 4]");
}
