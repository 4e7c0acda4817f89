//! Dimensions that are named, computed from data, or demanded.

use tenon::{Array, DType::*, Options};
use tenon_onnx::proto::ValueInfoProto;

use super::build::*;

fn ones(shape: &[usize]) -> Array {
    Array::from_fn(F32, shape, |_| 1f32.into()).unwrap()
}

#[test]
fn an_exporters_shape_arithmetic_compiles_once() {
    let body = nodes(
        "dims = Shape(x); lead = Slice(dims zero two); shape = Concat(lead heads) axis=0; split = Reshape(x shape);
         keys = Concat(past split) axis=1; y = ReduceSum(keys one) keepdims=0",
    );
    let weights =
        [("zero", "[0i64]"), ("one", "[1i64]"), ("two", "[2i64]"), ("heads", "[2i64, 3i64]")];
    let model = load(&model(
        vec![input("x", F32, "batch length 6"), input("past", F32, "batch cached 2 3")],
        &weights,
        body,
        "keys y",
    ))
    .unwrap();
    assert_eq!(
        model.outputs()[0].ty.to_string(),
        "Tensor[(batch, cached + length, 2, 3), float32]"
    );
    let compiled = model.compile(&Options::new()).unwrap();
    let at_first = compiled.compilations();
    for [batch, length, cached] in [[1, 1, 0], [3, 17, 0], [2, 1, 40], [1, 64, 5]] {
        let sums = compiled
            .run(&[ones(&[batch, length, 6]), ones(&[batch, cached, 2, 3])])
            .unwrap()
            .remove(1);
        assert_eq!(
            sums,
            Array::from_vec(&[batch, 2, 3], vec![(length + cached) as f32; batch * 6]).unwrap()
        );
    }
    assert_eq!(compiled.compilations(), at_first);
}

#[test]
fn extents_computed_from_data_compile_once() {
    let body = nodes(
        "found = NonZero(x); count = Size(found); steps = Range(zero count one); y = Add(found steps)",
    );
    let compiled = compile(&model(
        vec![input("x", I32, "n")],
        &[("zero", "0i64"), ("one", "1i64")],
        body,
        "y",
    ));
    let at_first = compiled.compilations();
    assert_gives(&compiled, "[0, 5, 0, 6]", "[[1i64, 4i64]]");
    assert_gives(&compiled, "[7]", "[[0i64]]");
    assert_eq!(compiled.run(&arrays("[0, 0]")).unwrap()[0].shape(), [1, 0]);
    assert_eq!(compiled.compilations(), at_first);
}

#[test]
fn an_axis_that_is_an_input_compiles_once_for_each_value() {
    let model = load(&model(
        vec![input("x", I32, "n m"), input("axes", I64, "1")],
        &[],
        nodes("y = ReduceSum(x axes) keepdims=0"),
        "y",
    ))
    .unwrap();
    let compiled = model.compile(&Options::new()).unwrap();
    let at_first = compiled.compilations();
    for _ in 0..2 {
        assert_gives(&compiled, "[[1, 2], [3, 4]]; [0i64]", "[4, 6]");
        assert_gives(&compiled, "[[1, 2, 3]]; [0i64]", "[1, 2, 3]");
        assert_gives(&compiled, "[[1, 2], [3, 4]]; [1i64]", "[3, 7]");
    }
    assert_eq!(compiled.compilations(), at_first + 2);
    assert_says(compiled.run(&arrays("[[1]]; [2i64]")), &["\"y\"", "axis 2"]);
    assert_says(compiled.run(&arrays("[[1]]; [0]")), &["axes", "int64"]);
    let bound = model.with_weights(&[("axes".into(), array("[1i64]"))]).unwrap();
    assert_eq!(bound.outputs()[0].ty.to_string(), "Tensor[(n), int32]");
    assert_gives(&bound.compile(&Options::new()).unwrap(), "[[1, 2]]", "[3]");
}

#[test]
fn an_input_may_leave_its_rank_open() {
    let mut open = input("x", F32, "");
    open.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape = None;
    let compiled = compile(&model(vec![open], &[], nodes("y = Transpose(x)"), "y"));
    assert_gives(&compiled, "[[1f, 2f]]", "[[1f], [2f]]");
    assert_gives(&compiled, "3f", "3f");
}

#[test]
fn extents_without_a_real_name_may_differ() {
    let inputs = vec![input("a", I32, "?"), input("b", I32, "?"), input("c", I32, "-1")];
    assert_gives(
        &compile(&model(inputs, &[], nodes("y = Concat(a b c) axis=0"), "y")),
        "[1]; [2, 3]; [4, 5, 6]",
        "[1, 2, 3, 4, 5, 6]",
    );
}

#[test]
fn a_named_extent_broadcasts_when_it_is_1() {
    let body = nodes("sum = Add(a b); shape = Shape(sum); y = Expand(a shape)");
    let compiled =
        compile(&model(vec![input("a", I32, "n"), input("b", I32, "m")], &[], body, "y"));
    assert_gives(&compiled, "[1, 2]; [0, 0]", "[1, 2]");
    assert_gives(&compiled, "[1, 2]; [0]", "[1, 2]");
    assert_gives(&compiled, "[1]; [0, 0]", "[1, 1]");
}

#[test]
fn the_last_position_broadcasts_without_compiling_again() {
    let body = nodes("last = Slice(x start end); y = Sub(x last)");
    let weights = [("start", "[-1i64]"), ("end", "[9223372036854775807i64]")];
    let compiled = compile(&model(vec![input("x", I32, "n")], &weights, body, "y last"));
    let at_first = compiled.compilations();
    assert_gives(&compiled, "[1, 2, 4]", "[-3, -2, 0]; [4]");
    assert_eq!(compiled.compilations(), at_first);
    let empty = Array::vector(Vec::<i32>::new());
    assert_eq!(compiled.run(std::slice::from_ref(&empty)).unwrap(), [empty.clone(), empty]);
}

#[test]
fn more_than_an_axis_holds_cannot_be_taken() {
    let compiled = compile(&model(
        vec![input("x", F32, "n"), input("k", I64, "1")],
        &[],
        nodes("y at = TopK(x k)"),
        "y",
    ));
    assert_gives(&compiled, "[1f, 2f]; [1i64]", "[2f]");
    assert_says(compiled.run(&arrays("[1f, 2f]; [3i64]")), &["\"y\"", "slice"]);
}

#[test]
fn a_token_beyond_the_table_names_the_node() {
    let mut lookup = node("y = Gather(table ids)");
    lookup.name = "word_embeddings".into();
    let compiled = compile(&model(
        vec![input("ids", I64, "n")],
        &[("table", "[[1f], [2f]]")],
        vec![lookup],
        "y",
    ));
    assert_says(compiled.run(&arrays("[0i64, 2i64]")), &["word_embeddings", "2"]);
}

#[test]
fn a_long_chain_in_any_order_imports_without_recursion() {
    let chain =
        (0..20_000).rev().map(|link| node(&format!("v{} = Neg(v{link})", link + 1))).collect();
    let model = load(&model(vec![input("v0", I32, "")], &[], chain, "v20000")).unwrap();
    assert_gives(&model.compile(&interpreter()).unwrap(), "7", "7");
}

#[test]
fn an_extent_that_an_operator_fixes_may_be_named() {
    let body = nodes("y = GridSample(x grid) align_corners=1");
    let inputs = vec![input("x", F32, "1 1 h w"), input("grid", F32, "1 p q two")];
    let compiled = compile(&model(inputs, &[], body, "y"));
    assert_gives(&compiled, "[[[[1f, 3f]]]]; [[[[0f, 0f]]]]", "[[[[2f]]]]");

    let compiled =
        compile(&model(vec![input("x", F32, "1 n parts")], &[], nodes("y = DFT(x)"), "y"));
    assert_gives(&compiled, "[[[1f], [2f]]]", "[[[3f, 0f], [-1f, 0f]]]");
}

#[test]
fn a_list_of_extents_may_have_a_named_length() {
    let body = nodes("parts = SplitToSequence(x sizes); y = SequenceAt(parts last)");
    let inputs = vec![input("x", I32, "n"), input("sizes", I64, "count")];
    let compiled = compile(&model(inputs, &[("last", "-1i64")], body, "y"));
    assert_gives(&compiled, "[1, 2, 3]; [1i64, 2i64]", "[2, 3]");
    assert_gives(&compiled, "[1, 2, 3]; [1i64, 1i64, 1i64]", "[3]");
}

/// A loop that adds `step`, which `before` computes, to `first` three times.
fn adding_loop(inputs: Vec<ValueInfoProto>, before: &str, step: &str) -> tenon::Model {
    let pass = nodes(&format!("{step}; next = Add(total step)"));
    let mut body = nodes(before);
    let subgraph = graph("pass goes_on total", pass, "goes_on next");
    body.push(node_with("y = Loop(three _ first)", [("body", subgraph)]));
    let weights = [("three", "3i64"), ("w", "[[1f, 2f], [3f, 4f]]")];
    load(&model(inputs, &weights, body, "y")).unwrap()
}

#[test]
fn a_loop_neither_repeats_outer_work_nor_loses_sight_of_weights() {
    let model = adding_loop(
        vec![input("x", F32, "1 2")],
        "turned = Transpose(w); first = MatMul(x turned); outer = Abs(x)",
        "step = MatMul(outer turned)",
    );
    assert_gives(&model.compile(&Options::new()).unwrap(), "[[1f, -1f]]", "[[8f, 20f]]");
    let text = model.show(tenon::Stage::Primitives, &Options::new()).unwrap();
    let pass = text.split("def @main").find(|part| part.contains("%carried")).unwrap();
    assert!(!pass.contains("abs("), "{text}");
    assert!(!pass.lines().next().unwrap().contains("Tensor[(2, 2)"), "{text}");
}

#[test]
fn a_loop_carries_an_extent_that_is_a_formula() {
    let model = adding_loop(
        vec![input("x", F32, "n")],
        "shape = Constant() value_ints=[2,-1]; first = Reshape(x shape)",
        "step = Identity(first)",
    );
    assert_gives(&model.compile(&Options::new()).unwrap(), "[1f, 2f]", "[[4f], [8f]]");
}

#[test]
fn a_named_extent_that_is_0_copies_in_a_reshape() {
    let body = nodes(
        "first = Shape(empty) end=1; shape = Concat(first rest) axis=0; y = Reshape(x shape)",
    );
    let inputs = vec![input("x", F32, "2 3"), input("empty", F32, "n")];
    let compiled = compile(&model(inputs, &[("rest", "[-1i64]")], body, "y"));
    for (length, shape) in [(3, [3, 2]), (0, [2, 3])] {
        assert_eq!(compiled.run(&[ones(&[2, 3]), ones(&[length])]).unwrap(), [ones(&shape)]);
    }
}

#[test]
fn what_a_0_in_a_reshape_has_changed_may_meet_another_input() {
    let body = nodes(
        "dims = Shape(x); turned = Gather(dims order); shape = Concat(turned rest) axis=0; r = Reshape(x shape);
         wide = Concat(r r) axis=2; y = Sub(a wide)",
    );
    let inputs = vec![input("x", F32, "n m"), input("a", F32, "i j k")];
    let weights = [("order", "[1i64, 0i64]"), ("rest", "[-1i64]")];
    let results =
        compile(&model(inputs, &weights, body, "y")).run(&[ones(&[0, 9]), ones(&[1, 9, 0])]);
    assert_eq!(results.unwrap(), [ones(&[9, 9, 0])]);
}

#[test]
fn a_batch_from_data_may_broadcast_by_being_1() {
    let body = nodes(
        "a = Compress(x p) axis=0; b = Compress(x q) axis=0; c = MatMul(a b); y = Slice(c zero one one)",
    );
    let inputs = vec![input("x", F32, "3 2 2"), input("p", Bool, "3"), input("q", Bool, "3")];
    let compiled = compile(&model(inputs, &[("zero", "[0i64]"), ("one", "[1i64]")], body, "y"));
    let [one, all] = [false, true].map(|rest| Array::vector(vec![true, rest, rest]));
    for [p, q] in [[&one, &all], [&all, &one]] {
        let results = compiled.run(&[ones(&[3, 2, 2]), p.clone(), q.clone()]).unwrap();
        assert_eq!(results, [Array::from_vec(&[3, 1, 2], vec![2f32; 6]).unwrap()]);
    }
}

#[test]
fn an_extent_from_data_may_broadcast_by_being_1() {
    for meeting in ["Add(a b)", "Add(b a)", "Sum(a b a)", "Where(yes a b)", "Expand(a b_shape)"] {
        let body = nodes(&format!(
            "a = Compress(x p) axis=1; b = Compress(x q) axis=1; b_shape = Shape(b); met = {meeting};
             again = Mul(met a); top = Slice(again zero one); y = Shape(top)"
        ));
        let weights = [("zero", "[0i64]"), ("one", "[1i64]"), ("yes", "True")];
        let inputs = vec![input("x", F32, "2 3"), input("p", Bool, "3"), input("q", Bool, "3")];
        let compiled = compile(&model(inputs, &weights, body, "top y"));
        for [p, q, joined] in [[2, 2, 2], [1, 3, 3], [3, 1, 3], [1, 0, 0], [0, 1, 0]] {
            let first = |count| Array::vector([0, 1, 2].map(|position| position < count).to_vec());
            let results = compiled.run(&[ones(&[2, 3]), first(p), first(q)]).unwrap();
            assert_eq!(results[0].shape(), [1, joined], "{meeting} of {p} and {q}");
            assert_eq!(
                results[1],
                Array::vector(vec![1, joined as i64]),
                "{meeting} of {p} and {q}"
            );
        }
    }
}

#[test]
fn convolutions_slide_along_any_number_of_axes() {
    use super::values::assert_computes;

    let spread = |rows: &[&str]| {
        format!(
            "[[[{}]]]",
            rows.iter().map(|row| format!("[[[{row}]]]")).collect::<Vec<_>>().join(", ")
        )
    };
    let inputs = format!("{}; {}", spread(&["1f, 2f", "3f, 4f", "5f, 6f"]), spread(&["1f", "10f"]));
    assert_computes("y = Conv(a b)", &inputs, &spread(&["31f, 42f", "53f, 64f"]));
    let stepping = "strides=[2,1,1,1] dilations=[2,1,1,1] pads=[2,0,0,0,0,0,0,0]";
    assert_computes(
        &format!("y = Conv(a b) {stepping}"),
        &inputs,
        &spread(&["10f, 20f", "51f, 62f"]),
    );
    assert_computes(
        "y = ConvTranspose(a b)",
        &inputs,
        &spread(&["1f, 2f", "13f, 24f", "35f, 46f", "50f, 60f"]),
    );
    let spaced = spread(&["13f, 24f", "0f, 0f", "35f, 46f", "0f, 0f", "50f, 60f"]);
    assert_computes(&format!("y = ConvTranspose(a b) {stepping}"), &inputs, &spaced);
}

#[test]
fn a_slice_backwards_from_the_largest_integer_has_a_plain_extent() {
    let weights = [
        ("start", "[9223372036854775807i64]"),
        ("end", "[-9223372036854775808i64]"),
        ("axis", "[0i64]"),
        ("step", "[-1i64]"),
    ];
    let body = nodes("longer = Concat(x axis) axis=0; y = Slice(longer start end axis step)");
    let model = load(&model(vec![input("x", I64, "n")], &weights, body, "y")).unwrap();
    assert_eq!(model.outputs()[0].ty.to_string(), "Tensor[(n + 1), int64]");
    assert_gives(&model.compile(&Options::new()).unwrap(), "[1i64, 2i64]", "[0i64, 2i64, 1i64]");
}
