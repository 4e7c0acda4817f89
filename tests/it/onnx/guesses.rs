//! What the importer cannot know of a dimension must not lead later nodes astray.

use tenon::{Array, DType::*, Options};

use super::build::*;

/// `Split` takes its extents from the slice's type, which must not rest on a guess of the bound's sign.
#[test]
fn a_computed_bound_of_a_slice_may_have_either_sign() {
    type Bound = fn(i64, i64) -> i64;
    // Each with whether one form serves all lengths.
    let bounds: [(&str, Bound, bool); 5] = [
        ("b = Sub(t four)", |t, _| t - 4, true),
        ("d = Sub(t four); a = Abs(d); b = Neg(a)", |t, _| -(t - 4).abs(), true),
        ("p = NonZero(y); k = Shape(p) start=1; b = Sub(k four)", |_, u| u - 4, true),
        ("b = Sub(t u)", |t, u| t - u, false),
        ("b = Neg(u)", |_, u| -u, false),
    ];
    let slices = [("b far", "one", 1), ("zero b", "one", 1), ("last b", "last", -1)];
    let weights = [
        ("zero", "[0i64]"),
        ("one", "[1i64]"),
        ("four", "[4i64]"),
        ("last", "[-1i64]"),
        ("far", "[9223372036854775807i64]"),
    ];
    for ((lines, bound, is_exact), (ends, step, sign)) in
        bounds.into_iter().flat_map(|bound| slices.map(|slice| (bound, slice)))
    {
        let body = nodes(&format!(
            "t = Shape(x); u = Shape(y); {lines}; part = Slice(x {ends} zero {step});
             twice = Concat(part part) axis=0; first second = Split(twice) num_outputs=2"
        ));
        let inputs = vec![input("x", I64, "t"), input("y", F32, "u")];
        let imported = load(&model(inputs, &weights, body, "second")).unwrap();
        let converted = tenon::Model::parse(&imported.to_text()).unwrap();
        let [direct, converted] =
            [imported, converted].map(|own| own.compile(&Options::new()).unwrap());
        let at_first = direct.compilations();
        for (t, u) in [(7, 2), (3, 5), (3, 3), (4, 0), (1, 6), (6, 4)] {
            let at = if bound(t, u) < 0 { bound(t, u) + t } else { bound(t, u) };
            let expected: Vec<i64> = match (ends, sign) {
                (_, -1) => (0..t).rev().filter(|&own| own > at).collect(),
                ("b far", _) => (0..t).filter(|&own| own >= at).collect(),
                _ => (0..t).filter(|&own| own < at).collect(),
            };
            let (expected, place) =
                ([Array::vector(expected)], format!("{lines}; {ends}; {t} and {u}"));
            let inputs = [Array::vector((0..t).collect()), Array::vector(vec![1f32; u as usize])];
            assert_eq!(direct.run(&inputs).unwrap(), expected, "{place}");
            match converted.run(&inputs) {
                Ok(found) => assert_eq!(found, expected, "{place}"),
                Err(fault) => assert!(!is_exact, "{place}: {fault}"),
            }
        }
        assert!(!is_exact || direct.compilations() == at_first, "{lines}; {ends}");
    }
}

/// The model of `x[t]` and `y[u]` that gives the second half of `whole`, whose extent `Split` copies.
fn second_half(lines: &str) -> tenon::Model {
    let weights = [
        ("zero", "[0i64]"),
        ("one", "[1i64]"),
        ("last", "[-1i64]"),
        ("far", "[9223372036854775807i64]"),
        ("batches", "[-1i64, 1i64, 1i64]"),
    ];
    let body = nodes(&format!("{lines}; first second = Split(whole) num_outputs=2"));
    load(&model(vec![input("x", F32, "t"), input("y", F32, "u")], &weights, body, "second"))
        .unwrap()
}

#[test]
fn a_code_or_a_batch_that_data_decides_is_not_guessed() {
    const COUNT: &str = "p = NonZero(y); k = Shape(p) start=1";
    let product = "c = Cast(y) to=9; kept = Compress(y c); bytes = Cast(kept) to=2; a = Reshape(bytes batches);
        others = Cast(x) to=2; b = Reshape(others batches); sums = MatMulInteger(a b); whole = Reshape(sums last)";
    let einsum = "c = Cast(y) to=9; kept = Compress(y c); whole = Einsum(kept x) equation=i,i->i";
    for (lines, y, expected) in [
        (einsum.to_owned(), "[0f, 10f]", "[30f, 40f]"),
        (format!("{COUNT}; whole = Reshape(x k)"), "[0f, 0f]", "[3f, 4f]"),
        (format!("{COUNT}; code = Sub(k one); whole = Reshape(x code)"), "[0f]", "[3f, 4f]"),
        (format!("{COUNT}; code = Sub(k one); whole = Reshape(x code)"), "[1f]", "[3f, 4f]"),
        (product.to_owned(), "[0f, 10f]", "[30, 40]"),
    ] {
        let compiled = second_half(&lines).compile(&Options::new()).unwrap();
        assert_gives(&compiled, &format!("[1f, 2f, 3f, 4f]; {y}"), expected);
    }
}

#[test]
fn a_wrong_guess_is_an_error_where_the_model_is_not_imported_again() {
    let as_floats = "s = Shape(part); f = Cast(s) to=1; whole = Concat(x f) axis=0";
    let minus = "t = Shape(x); u = Shape(y); b = Sub(t u)";
    // Inputs for which the guess holds, or does no harm, and then for which it is wrong.
    for (lines, right, wrong) in [
        (
            "whole = Add(x y)".to_owned(),
            ["[1f, 2f]; [10f]", "[12f]"],
            ["[1f]; [10f, 20f]", "[21f]"],
        ),
        (
            format!("{minus}; part = Slice(x zero b); {as_floats}"),
            ["[7f, 8f, 9f]; [1f]", "[9f, 2f]"],
            ["[7f, 8f, 9f]; [1f, 1f, 1f, 1f]", "[9f, 2f]"],
        ),
        (
            format!("{minus}; part = Reshape(x b); {as_floats}"),
            ["[7f]; zeros(shape=[0], dtype=\"float32\")", "[1f]"],
            ["[7f]; [1f, 1f]", "[1f]"],
        ),
        (
            format!("part = Slice(y last far); {as_floats}"),
            ["[7f]; [1f, 1f]", "[1f]"],
            ["[7f]; zeros(shape=[0], dtype=\"float32\")", "[0f]"],
        ),
    ] {
        let (imported, folder) = (second_half(&lines), tempfile::tempdir().unwrap());
        let direct = imported.compile(&Options::new()).unwrap();
        [right, wrong]
            .iter()
            .for_each(|[inputs, expected]| assert_gives(&direct, inputs, expected));
        imported.export_onnx(folder.path().join("m.onnx"), &tenon::Export::new()).unwrap();
        let exported = tenon::Model::load(folder.path().join("m.onnx")).unwrap();
        for converted in [exported, tenon::Model::parse(&imported.to_text()).unwrap()] {
            let compiled = converted.compile(&Options::new()).unwrap();
            assert_gives(&compiled, right[0], right[1]);
            assert!(compiled.run(&arrays(wrong[0])).is_err(), "{lines}");
        }
        let gradient = imported.gradient(&["x"]).unwrap().compile(&Options::new()).unwrap();
        assert!(gradient.run(&arrays(wrong[0])).is_err(), "{lines}");
    }
}

#[test]
fn a_guess_in_a_branch_is_checked_only_there() {
    let branches = [
        ("then_branch", graph("", nodes("a = Add(x y)"), "a")),
        ("else_branch", graph("", nodes("b = Neg(x)"), "b")),
    ];
    let body = [
        vec![node_with("whole = If(c)", branches)],
        nodes("first second = Split(whole) num_outputs=2"),
    ];
    let inputs = vec![input("c", Bool, ""), input("x", F32, "t"), input("y", F32, "u")];
    let text = load(&model(inputs, &[], body.concat(), "first")).unwrap().to_text();
    let compiled = tenon::Model::parse(&text).unwrap().compile(&Options::new()).unwrap();
    assert_gives(&compiled, "True; [1f, 2f]; [10f]", "[11f]");
    assert_gives(&compiled, "False; [1f]; [10f, 20f, 30f]", "[-1f]");
    assert!(compiled.run(&arrays("True; [1f]; [10f, 20f, 30f]")).is_err());
}
