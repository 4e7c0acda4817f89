//! Operators that need more than one node to show: subgraphs, functions, randomness.

use tenon::{Array, DType::*, Options};
use tenon_onnx::proto::{FunctionProto, ModelProto, NodeProto};

use super::build::*;
use crate::support::{assert_model_gives, parse};

#[test]
fn only_the_chosen_branch_runs() {
    let branches = [
        ("then_branch", graph("", nodes("a = Gather(x far)"), "a")),
        ("else_branch", graph("", nodes("b = Concat(x x) axis=0"), "b")),
    ];
    let inputs = vec![input("c", Bool, ""), input("x", F32, "n"), input("far", I64, "1")];
    let compiled = compile(&model(
        inputs,
        &[],
        vec![node_with("t = If(c)", branches), node("y = Neg(t)")],
        "y",
    ));
    assert_gives(&compiled, "True; [1f, 2f]; [1i64]", "[-2f]");
    assert_gives(&compiled, "False; [1f, 2f]; [9i64]", "[-1f, -2f, -1f, -2f]");
}

#[test]
fn branches_of_different_ranks_are_chosen_by_the_shape() {
    let branches = [
        ("then_branch", graph("", nodes("a = Squeeze(x first)"), "a")),
        ("else_branch", graph("", nodes("b = Identity(x)"), "b")),
    ];
    let mut body = nodes("n = Shape(x) end=1; c = Equal(n one)");
    body.push(node_with("y = If(c)", branches));
    let compiled = compile(&model(
        vec![input("x", I32, "n m")],
        &[("first", "[0i64]"), ("one", "1i64")],
        body,
        "y",
    ));
    assert_gives(&compiled, "[[1, 2]]", "[1, 2]");
    assert_gives(&compiled, "[[1], [2]]", "[[1], [2]]");
}

#[test]
fn a_loop_stops_by_count_or_condition_and_its_values_may_grow() {
    let steps = "longer = Concat(v v) axis=0; size = Size(longer); more = Less(size limit); total = ReduceSum(longer) keepdims=0";
    let body = graph("i go v", nodes(steps), "more longer total");
    let inputs = vec![input("count", I64, ""), input("x", I32, "n")];
    let repeat = node_with("last totals = Loop(count yes x)", [("body", body)]);
    let compiled =
        compile(&model(inputs, &[("yes", "True"), ("limit", "5i64")], vec![repeat], "last totals"));
    assert_gives(&compiled, "1i64; [1, 2]", "[1, 2, 1, 2]; [6]");
    assert_gives(&compiled, "9i64; [1, 2]", "[1, 2, 1, 2, 1, 2, 1, 2]; [6, 12]");
    let none = compiled.run(&arrays("0i64; [7]")).unwrap();
    assert_eq!(none, [array("[7]"), Array::vector(Vec::<i32>::new())]);
}

#[test]
fn a_long_loop_takes_no_stack() {
    let body = graph("i go total", nodes("next = Add(total i)"), "go next");
    let repeat = node_with("y = Loop(count _ zero)", [("body", body)]);
    let compiled =
        compile(&model(vec![input("count", I64, "")], &[("zero", "0i64")], vec![repeat], "y"));
    assert_gives(&compiled, "20000i64", "199990000i64");
}

#[test]
fn a_scan_runs_along_any_axis_in_either_direction() {
    let body = graph("total column", nodes("next = Add(total column)"), "next next");
    let scan = node_with(
        "last all = Scan(start x) num_scan_inputs=1 scan_input_axes=[1] scan_input_directions=[1] scan_output_axes=[1]",
        [("body", body)],
    );
    let compiled = compile(&model(
        vec![input("x", I32, "2 n")],
        &[("start", "[0, 100]")],
        vec![scan],
        "last all",
    ));
    assert_gives(&compiled, "[[1, 2, 3], [4, 5, 6]]", "[6, 115]; [[3, 5, 6], [106, 111, 115]]");
}

fn function(name: &str, body: &str, defaults: &str) -> FunctionProto {
    FunctionProto {
        name: name.into(),
        domain: "local".into(),
        input: vec!["a".into()],
        output: vec!["b".into()],
        node: nodes(body),
        attribute_proto: node(&format!("b = Any() {defaults}")).attribute,
        ..Default::default()
    }
}

#[test]
fn functions_pass_attributes_on_and_have_defaults() {
    let body = nodes("y = local.Twice(x) slope=0.5; z = local.Leak(x)");
    let functions = vec![
        function("Leak", "b = LeakyRelu(a) alpha=@rate", "rate=0.25"),
        function("Twice", "x = local.Leak(a) rate=@slope; b = local.Leak(x) rate=@slope", ""),
    ];
    let compiled =
        compile(&ModelProto { functions, ..model(vec![input("x", F32, "2")], &[], body, "y z") });
    assert_gives(&compiled, "[-8f, 1f]", "[-2f, 1f]; [-2f, 1f]");
}

#[test]
fn a_node_of_another_domain_calls_the_registered_operator() {
    let with = |line| model(vec![input("x", F32, "1 n")], &[], nodes(line), "y");
    assert_gives(&compile(&with("y = nn.leaky_relu(x) alpha=0.5")), "[[-2f, 3f]]", "[[-1f, 3f]]");
    assert_gives(&compile(&with("z y = nn.dropout(x)")), "[[-2f, 3f]]", "[[1f, 1f]]");
    assert_says(load(&with("y = nn.leaky_relu(x) slope=0.5")), &["node \"y\"", "slope"]);
}

#[test]
fn a_recursive_function_is_refused() {
    let functions = vec![function("Again", "b = local.Again(a)", "")];
    let recursive = ModelProto {
        functions,
        ..model(vec![input("x", F32, "")], &[], nodes("y = local.Again(x)"), "y")
    };
    assert_says(load(&recursive), &["limit of 64"]);
}

#[test]
fn the_other_domain_has_the_same_simplified_normalisation() {
    let body = nodes("y = com.microsoft.SimplifiedLayerNormalization(x scale) epsilon=0.0");
    assert_gives(
        &compile(&model(vec![input("x", F32, "2")], &[("scale", "[5f, 10f]")], body, "y")),
        "[1f, -7f]",
        "[1f, -14f]",
    );
}

fn draws(line: &str, seed: u64) -> Vec<f64> {
    let mut body = nodes("x = Expand(quarter shape)");
    body.push(node(line));
    let weights = [
        ("quarter", "0.25f"),
        ("shape", "[4000i64]"),
        ("logits", "[[0f, -inff, 1.0986123f]]"),
        ("yes", "True"),
    ];
    let compiled = load(&model(Vec::new(), &weights, body, "y"))
        .unwrap()
        .compile(&Options::new().seed(seed))
        .unwrap();
    compiled.run(&[]).unwrap()[0].scalars().map(|value| value.to_f64()).collect()
}

#[test]
fn random_operators_have_their_distributions_and_follow_the_seed() {
    for (line, mean, variance) in [
        ("y = RandomUniform() shape=[4000] low=1.0 high=3.0", 2.0, 1.0 / 3.0),
        ("y = RandomUniformLike(x)", 0.5, 1.0 / 12.0),
        ("y = RandomNormal() shape=[4000] mean=5.0 scale=2.0", 5.0, 4.0),
        ("y = RandomNormalLike(x) dtype=11", 0.0, 1.0),
        ("y = Bernoulli(x)", 0.25, 0.1875),
        ("y = Multinomial(logits) sample_size=4000", 1.5, 0.75),
        ("y = Dropout(x quarter yes)", 0.25, 1.0 / 48.0),
    ] {
        let values = draws(line, 1);
        let moment =
            |power| values.iter().map(|value| (value - mean).powi(power)).sum::<f64>() / 4000.0;
        assert!(
            moment(1).abs() < 4.0 * (variance / 4000.0f64).sqrt(),
            "{line}: the mean is off by {}",
            moment(1)
        );
        assert!((moment(2) / variance - 1.0).abs() < 0.1, "{line}: the variance is {}", moment(2));
        assert_eq!(values, draws(line, 1), "{line}");
        assert_ne!(values, draws(line, 2), "{line}");
    }
    assert_eq!(
        draws("y = RandomNormalLike(x) seed=3.0", 1),
        draws("y = RandomNormalLike(x) seed=3.0", 2)
    );
}

#[test]
fn each_random_node_and_each_pass_draws_other_numbers() {
    let body = graph(
        "i go",
        nodes(
            "a = RandomUniform() shape=[1]; b = RandomUniform() shape=[1]; both = Concat(a b) axis=0",
        ),
        "go both",
    );
    let repeat = node_with("y = Loop(count _)", [("body", body)]);
    let mut values: Vec<_> =
        compile(&model(Vec::new(), &[("count", "3i64")], vec![repeat], "y")).run(&[]).unwrap()[0]
            .scalars()
            .collect();
    values.sort();
    values.dedup();
    assert_eq!(values.len(), 6);
}

#[test]
fn a_loop_may_declare_its_counter_as_a_vector() {
    let mut body = graph("i go", nodes("row = Gather(x i)"), "go row");
    body.input = vec![input("i", I64, "1"), input("go", Bool, "1")];
    let repeat = node_with("y = Loop(count yes)", [("body", body)]);
    let weights = [("count", "[2i64]"), ("yes", "[True]")];
    let compiled = compile(&model(vec![input("x", I32, "2 2")], &weights, vec![repeat], "y"));
    assert_gives(&compiled, "[[1, 2], [3, 4]]", "[[[1, 2]], [[3, 4]]]");
}

#[test]
fn the_first_scan_stops_each_sample_at_its_length() {
    let body = graph("total item", nodes("next = Add(total item)"), "next next");
    let scan = node_with(
        "last all = Scan(lengths first x) num_scan_inputs=1 directions=[1]",
        [("body", body)],
    );
    let inputs = vec![input("lengths", I64, "2"), input("x", I32, "2 3")];
    let mut model = model(inputs, &[("first", "[0, 100]")], vec![scan], "last all");
    model.opset_import[0].version = 8;
    let (compiled, x) = (compile(&model), "[[1, 2, 3], [4, 5, 6]]");
    assert_gives(&compiled, &format!("[3i64, 2i64]; {x}"), "[6, 109]; [[3, 5, 6], [105, 109, 0]]");
    assert_says(compiled.run(&arrays(&format!("[3i64, 4i64]; {x}"))), &["sequence_lens"]);
}

/// The stack of `y` from three passes of a body that is given `x`.
fn stacked(steps: Vec<NodeProto>, weights: &[(&str, &str)]) -> tenon::Compiled {
    let repeat = node_with("all = Loop(count _)", [("body", graph("i go", steps, "go y"))]);
    let weights = [weights, &[("count", "3i64"), ("one", "[1i64]"), ("zero", "[0i64]")]].concat();
    compile(&model(vec![input("x", I32, "2 n")], &weights, vec![repeat], "all"))
}

#[test]
fn branches_in_a_loop_may_differ_in_rank() {
    let branches = [
        ("then_branch", graph("", nodes("a = Gather(x i)"), "a")),
        ("else_branch", graph("", nodes("b = Neg(x)"), "b")),
    ];
    let mut steps = nodes("two = Add(one one); c = Less(i two)");
    steps.push(node_with("t = If(c)", branches));
    steps.extend(nodes("s = Shape(t); rank = Size(s); r = Cast(rank) to=6; u = Mul(t r); y = ReduceSum(u) keepdims=0"));
    assert_gives(&stacked(steps, &[]), "[[1, 2], [30, 40]]", "[3, 70, -146]");
}

#[test]
fn an_axis_or_a_step_may_change_with_each_pass() {
    let summed = "axis = Sub(i one); t = ReduceMax(x axis); y = ReduceSum(t) keepdims=0";
    assert_gives(&stacked(nodes(summed), &[]), "[[1, 2, 3], [30, 40, 0]]", "[43, 73, 43]");
    let beyond = stacked(
        nodes("axis = Add(i zero); t = ReduceMax(x axis); y = ReduceSum(t) keepdims=0"),
        &[],
    );
    assert_says(beyond.run(&arrays("[[1], [2]]")), &["axis 2", "of t"]);

    let sliced = "start = Gather(starts i); end = Gather(ends i); step = Gather(steps i);
        t = Slice(x start end one step); y = ReduceSum(t) keepdims=0";
    let lists = [
        ("starts", "[[1i64], [99i64], [-2i64]]"),
        ("ends", "[[99i64], [-99i64], [0i64]]"),
        ("steps", "[[2i64], [-3i64], [-1i64]]"),
    ];
    assert_gives(
        &stacked(nodes(sliced), &lists),
        "[[1, 2, 4, 8, 16], [0, 0, 0, 0, 0]]",
        "[10, 18, 14]",
    );
}

#[test]
fn a_carried_value_may_change_its_rank_a_few_times() {
    let with = |step: &str| {
        let repeat = node_with(
            "last = Loop(count _ x)",
            [("body", graph("i go v", nodes(step), "go next"))],
        );
        let weights = [("row", "[1, 2]"), ("zero", "[0i64]")];
        load(&model(
            vec![input("count", I64, ""), input("x", I32, "")],
            &weights,
            vec![repeat],
            "last",
        ))
    };
    let compiled = with("next = Add(v row)").unwrap().compile(&Options::new()).unwrap();
    assert_gives(&compiled, "2i64; 5", "[7, 9]");
    assert_gives(&compiled, "0i64; 5", "5");
    assert_says(with("next = Unsqueeze(v zero)"), &["limit"]);
}

#[test]
fn branches_with_different_fixed_extents_print_as_text() {
    let branches = [
        ("then_branch", graph("", nodes("a = Concat(x x) axis=0"), "a")),
        ("else_branch", graph("", nodes("b = Neg(x)"), "b")),
    ];
    let inputs = vec![input("c", Bool, ""), input("x", I32, "1 n")];
    let imported = load(&model(inputs, &[], vec![node_with("y = If(c)", branches)], "y")).unwrap();
    let once = parse(&imported.to_text());
    for model in [&imported, &once, &parse(&once.to_text())] {
        assert_model_gives(model, "(True, [[1, 2]])", "[[1, 2], [1, 2]]");
        assert_model_gives(model, "(False, [[1, 2]])", "[[-1, -2]]");
    }
}
