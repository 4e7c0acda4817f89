//! The optimiser finds the form that saves work, and keeps what the contract on numerics says.

use tenon::ir::DataflowPattern;
use tenon::rules::Rule;
use tenon::testing::{Tolerance, compare};
use tenon::{Array, Backend, Isa, Model, OptLevel, Options, Registry, Stage};

use crate::samples::{inputs, parameters, with_weights};
use crate::support::{assert_gives, parse};

/// A program over tensors such as `x: 8, 4; w: 4, 2`. Those whose names start with `w` are weights.
fn program(tensors: &str, body: &str) -> Model {
    with_weights(&parameters(tensors, "float32"), body)
}

/// The name and the result's shape of each call that a run makes, but for reshapes.
fn calls(model: &Model, level: OptLevel) -> Vec<String> {
    let options = Options::new().isa(Isa::Portable).opt(level);
    let (mut varying, mut calls) = (Vec::new(), Vec::new());
    for line in model.show(Stage::Optimized, &options).unwrap().lines().skip(2) {
        let (name, call) = line.trim().split_once(" = ").unwrap_or(("", line.trim()));
        let mut used =
            call.split('%').skip(1).filter_map(|rest| rest.split([',', ')', '.']).next());
        if used.any(|own| own.parse::<usize>().is_err() || varying.contains(&format!("%{own}"))) {
            varying.push(name.to_owned());
            let shape = call.rsplit_once("Tensor[").and_then(|ty| ty.1.split_inclusive(')').next());
            calls.push(format!("{}{}", call.split('(').next().unwrap(), shape.unwrap_or("()")));
        }
    }
    calls.retain(|call| !call.starts_with("reshape") && !call.starts_with('('));
    calls
}

/// Checks the calls that a run makes, and its values against the program as it is written.
#[track_caller]
fn assert_becomes(tensors: &str, body: &str, expected: &str) {
    let model = program(tensors, body);
    assert_eq!(calls(&model, OptLevel::Full).join(" "), expected);
    let reference = Options::new().backend(Backend::Interpreter).opt(OptLevel::None);
    let [expected, found] = [reference, Options::new()]
        .map(|options| model.compile(&options).unwrap().run(&inputs(&model, 5)).unwrap());
    for (expected, found) in expected.iter().zip(&found) {
        let largest = expected.scalars().map(|x| x.to_f64().abs()).fold(0.0, f64::max);
        let error = |(a, b): (tenon::Scalar, tenon::Scalar)| (a.to_f64() - b.to_f64()).abs();
        assert!(expected.scalars().zip(found.scalars()).all(|pair| error(pair) <= 1e-5 * largest));
    }
}

#[test]
fn a_chain_of_products_takes_its_cheapest_order() {
    // Of its 42 orders, (A (B C)) ((D E) F) has the fewest multiplications: 968,000.
    assert_becomes(
        "a: 120, 140; b: 140, 60; c: 60, 20; d: 20, 40; e: 40, 80; f: 80, 100",
        "matmul(matmul(matmul(matmul(matmul(%a, %b), %c), %d), %e), %f)",
        "matmul(140, 20) matmul(120, 20) matmul(20, 80) matmul(20, 100) matmul(120, 100)",
    );
    assert_becomes(
        "x: n, 96; wa: 96, 8; wb: 8, 96",
        "matmul(%x, matmul(%wa, %wb))",
        "matmul(n, 8) matmul(n, 96)",
    );
    assert_becomes(
        "x: n, 96; wa: 128, 96; wb: 96, 128; wc: 128; wd: 96",
        "nn.dense(nn.dense(%x, %wa) + %wc, %wb) + %wd",
        "matmul(n, 96) add(n, 96)",
    );
}

#[test]
fn a_shared_product_goes_only_if_nothing_needs_it() {
    let tensors = "a: 96, 96; b: 96, 96; u: 96, 1; v: 96, 1";
    let both = "let %p = matmul(%a, %b); (matmul(%p, %u), matmul(%p, %v)";
    assert_becomes(tensors, &format!("{both})"), &["matmul(96, 1)"; 4].join(" "));
    assert_becomes(tensors, &format!("{both}, %p)"), "matmul(96, 96) matmul(96, 1) matmul(96, 1)");
}

#[test]
fn parallel_branches_become_one_weight() {
    assert_becomes(
        "x: 2, 32, 64; w: 64, 64; wa: 16, 64; wb: 64, 16; wc: 64",
        "%x + (nn.dense(%x, %w) + %wc) + nn.dense(nn.dense(%x, %wa), %wb) * 0.5f",
        "matmul(2, 32, 64) add(2, 32, 64) add(2, 32, 64)",
    );
    assert_becomes(
        "x: 1, 8, 12, 12; wa: 8, 8, 1, 3; wb: 8, 8, 3, 1; wc: 8, 8, 3, 3; ws: 8, 1, 1",
        "nn.conv2d(%x, %wa, padding=[0, 1]) + nn.conv2d(%x, %wb, padding=[1, 0]) + %x * %ws + nn.conv2d(%x, %wc, padding=1)",
        "nn.conv2d(1, 8, 12, 12)",
    );
}

#[test]
fn narrow_siblings_are_one_product() {
    assert_becomes(
        "x: 64, 256; wa: 256, 1; wb: 256, 2",
        "(tanh(matmul(%x, %wa)), exp(matmul(%x, %wb)))",
        "matmul(64, 3) slice(64, 1) tanh(64, 1) slice(64, 2) exp(64, 2)",
    );
    assert_becomes(
        "x: 1, 64, 9, 9; wa: 1, 64, 5, 5; wb: 2, 64, 5, 5",
        "(nn.conv2d(%x, %wa), nn.conv2d(%x, %wb))",
        "nn.conv2d(1, 3, 5, 5) slice(1, 1, 5, 5) slice(1, 2, 5, 5)",
    );
}

#[test]
fn only_the_token_that_is_read_is_computed() {
    assert_becomes(
        "x: 2, n, 32; wa: 32, 64; wb: 64, 32; wc: 32",
        r#"let %y = %x + matmul(nn.gelu(matmul(nn.layer_norm(%x, %wc, %wc), %wa)), %wb); take(%y, -1, axis=1, mode="signed")"#,
        "take(2, 1, 32) nn.layer_norm(2, 1, 32) matmul(2, 1, 64) nn.gelu(2, 1, 64) matmul(2, 1, 32) add(2, 1, 32)",
    );
}

#[test]
fn reductions_merge_and_come_first() {
    assert_becomes("x: 6, 40, 50", "sum(sum(%x, axis=1), axis=0)", "sum(50)");
    assert_becomes(
        "x: 6, 40, 50",
        "max(squeeze(max(%x, axis=2, keepdims=True), axis=2), axis=0)",
        "max(40)",
    );
    assert_becomes(
        "a: 64, 48; b: 48, 80",
        "sum(matmul(%a, %b), axis=0)",
        "sum(1, 48) matmul(1, 80)",
    );
    assert_becomes(
        "x: 1, 32, 8, 8; w: 64, 32, 1, 1; wb: 64, 1, 1",
        "nn.global_avg_pool2d(nn.conv2d(%x, %w) + %wb)",
        "mean(1, 32, 1, 1) nn.conv2d(1, 64, 1, 1) add(1, 64, 1, 1)",
    );
}

#[test]
fn level_one_regroups_nothing() {
    let model = program("a: 64, 64; b: 64, 64; v: 64, 1", "matmul(matmul(%a, %b), %v)");
    assert_eq!(calls(&model, OptLevel::Exact), ["matmul(64, 64)", "matmul(64, 1)"]);
}

#[test]
fn the_built_in_rules_can_be_left_out() {
    let model = program("x: 8", "abs(exp(%x * 1f))");
    let rule = Rule::parse("positive", "abs(exp(%x)) => exp(%x)", &Registry::new()).unwrap();
    let explained = model.explain(&Options::new().without_rules().rule(rule)).unwrap();
    assert_eq!(explained[0].rules.keys().collect::<Vec<_>>(), ["positive"]);
}

#[test]
fn an_exact_difference_is_not_turned_into_a_cancellation() {
    let model = parse(
        "fn (%x: Tensor[(4096, 2), float32]) { let %d = %x - 8388608f; (matmul(%d, [[0.1f], [0.3f]]), mean(%d, axis=0)) }",
    );
    let x = Array::from_vec(&[4096, 2], vec![8_388_609f32; 8192]).unwrap();
    let expected =
        [Array::from_vec(&[4096, 1], vec![0.4f32; 4096]).unwrap(), Array::vector(vec![1f32; 2])];
    let found = model.compile(&Options::new()).unwrap().run(&[x]).unwrap();
    compare(&found, &expected, Tolerance::Rounding).unwrap();
}

#[test]
fn merged_branches_read_no_new_place() {
    // A row and a column of three do not make a square: the corners never see the centre.
    assert_gives(
        "fn (%x: Tensor[(1, 1, 3, 3), float32]) {
            nn.conv2d(%x, [[[[1f, 1f, 1f]]]], padding=[0, 1]) + nn.conv2d(%x, [[[[1f], [1f], [1f]]]], padding=[1, 0]) }",
        "[[[[1f, 1f, 1f], [1f, nanf, 1f], [1f, 1f, 1f]]]]",
        "[[[[4f, nanf, 4f], [nanf, nanf, nanf], [4f, nanf, 4f]]]]",
    );
}

#[test]
fn a_pass_takes_the_patterns_of_rules() {
    let model = program(
        "x: 2, 3; w: 4, 3; y: 4, 3",
        "(nn.relu(nn.dense(%x, %w)), nn.relu(nn.dense(%x, %y)))",
    );
    let graph = &model.module().graph;
    let text = "nn.relu(%sum@nn.dense(%x, %w, ..)) if is_constant(%w)";
    let parsed = DataflowPattern::parse(text, &Registry::new()).unwrap();
    let dense = DataflowPattern::call(
        "nn.dense",
        [DataflowPattern::any("x"), DataflowPattern::constant("w")],
    );
    for pattern in [parsed, DataflowPattern::call("nn.relu", [dense.named("sum")])] {
        let found: Vec<_> = graph.iter().filter_map(|(id, _)| pattern.matches(graph, id)).collect();
        let [found] = &found[..] else { panic!("{found:?}") };
        assert_eq!(found.keys().collect::<Vec<_>>(), ["sum", "w", "x"]);
        assert_eq!(graph[found["sum"]].as_call().unwrap().1, [found["x"], found["w"]]);
    }
}

#[test]
fn a_pattern_matches_calls_that_take_and_give_tuples() {
    let model = program("x: 4, 3", "concatenate(split(%x, indices_or_sections=2), axis=1)");
    let pattern =
        DataflowPattern::parse("concatenate(split(%x, ..), axis=1)", &Registry::new()).unwrap();
    let graph = &model.module().graph;
    let found: Vec<_> = graph.iter().filter_map(|(id, _)| pattern.matches(graph, id)).collect();
    assert_eq!(
        found.iter().map(|own| graph[own["x"]].variable_name()).collect::<Vec<_>>(),
        [Some("x")]
    );
}
