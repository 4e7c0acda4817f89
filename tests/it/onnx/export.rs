//! Whole programs as ONNX files. Each operator is checked with its examples, in `src/export.rs`.

use tenon::{Error, Export, Model, Options};

use crate::support::{assert_model_gives, parse, tenon, tensors};

fn exported(model: &Model, export: &Export) -> Result<Model, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    model.export_onnx(&path, export)?;
    Model::load(&path)
}

#[test]
fn programs_give_the_same_as_loaded_and_optimised() {
    for (program, inputs, expected) in [
        (
            "fn (%x: Tensor[(n, 2), int32]) { for (%t < n, %s = [0, 100]) { (%s + take(%x, %t, axis=0), %s) } }",
            "[[1, 2], [3, 4]]",
            "([4, 106], [[0, 100], [1, 102]])",
        ),
        (
            "def @f(%all: Tensor[(?), int32]) -> Tensor[(?), int32] { if (sum(%all) > 9) { %all } else { @f(concatenate((%all, %all))) } }
             def @main(%x: Tensor[(n), int32]) { @f(%x) }",
            "[1, 2]",
            "[1, 2, 1, 2, 1, 2, 1, 2]",
        ),
        (
            "fn (%t: (Tensor[(n), float32], bool)) { let %twice = fn (%f: fn (float32) -> float32, %v: float32) { %f(%f(%v)) };
              if (%t.1) { argwhere(%t.0) } else { reshape(cast(%twice(fn (%v: float32) { %v * 3f }, 1f), dtype=\"int32\"), newshape=[1, 1]) } }",
            "([0f, 5f, 7f], True)",
            "[[1], [2]]",
        ),
        ("fn (%a: Tensor[(n), float32], %b: Tensor[(m), float32]) { mean(%a * %b * 1f) }", "([2f], [1f, 5f])", "6f"),
        ("fn (%x: Tensor[(3), float32]) { cast(%x, dtype=\"int8\") / [1i8, 0i8, -1i8] }", "[nanf, 5f, -300f]", "[0i8, 0i8, -128i8]"),
        (
            "fn (%q: Tensor[(1, 2, 2), float32]) { matmul(nn.softmax(matmul(%q, transpose(%q, axes=[0, 2, 1])) * 0.5f), %q) }",
            "[[[1f, 0f], [1f, 0f]]]",
            "[[[1f, 0f], [1f, 0f]]]",
        ),
    ] {
        for export in [Export::new().opset(14), Export::new().optimized(&Options::new())] {
            assert_model_gives(&exported(&parse(program), &export).unwrap(), inputs, expected);
        }
    }
}

#[test]
fn a_gradient_keeps_the_names_of_its_inputs_outputs_and_extents() {
    let model = parse("fn (%\"the x\": Tensor[(batch, 2), float32]) { %\"the x\" * %\"the x\" }")
        .gradient(&["the x"])
        .unwrap();
    let again = exported(&model, &Export::new()).unwrap();
    assert_eq!((again.inputs(), again.outputs()), (model.inputs(), model.outputs()));
    assert_model_gives(&again, "[[1f, 3f]]", "([[1f, 9f]], [[2f, 6f]])");
}

#[test]
fn only_an_input_that_decides_an_axis_is_fixed() {
    let model = parse(
        "fn (%x: Tensor[(1, 2, 1), int32], %axes: Tensor[(1), int32]) { dyn.squeeze(%x, %axes) }",
    );
    let message = exported(&model, &Export::new()).unwrap_err().to_string();
    assert!(message.contains("\"axes\" decides an axis"), "{message}");
    let [x, axes] = ["[[[0], [0]]]", "[2]"].map(|text| tensors(text).remove(0));
    let again = exported(&model, &Export::new().input("x", x).input("axes", axes)).unwrap();
    assert_model_gives(&again, "[[[4], [5]]]", "[[4, 5]]");
}

#[test]
fn what_a_file_cannot_say_is_refused_with_its_place() {
    for (program, opset, words) in [
        ("fn (%x: int32) {\n ref_read(ref(%x)) }", 18, &["2:11", "a reference"][..]),
        (
            "type T { A(int32) } def @main(%x: int32) {\n match (A(%x)) { A(%v) => %v } }",
            18,
            &["2:9", "a data type"],
        ),
        (
            "def @main(%x: int32) -> int32 {\n if (%x > 0) { @main(%x - 1) + 1 } else { 0 } }",
            18,
            &["2:16", "recursive"],
        ),
        ("fn (%x: int32) {\n bitwise_and(%x, 3) }", 17, &["2:2", "bitwise_and", "opset 18"]),
        ("fn (%x: int32) { %x }", 9, &["from 14 to 26"]),
    ] {
        let message =
            exported(&parse(program), &Export::new().opset(opset)).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn an_index_out_of_range_is_still_an_error() {
    let model = parse("fn (%x: Tensor[(2), int32], %i: int32) { take(%x, %i, mode=\"fast\") }");
    let compiled = exported(&model, &Export::new()).unwrap().compile(&Options::new()).unwrap();
    assert!(compiled.run(&tensors("([4, 5], -1)")).is_err());
}

#[test]
fn the_command_writes_a_file_and_keeps_the_old_one_if_it_cannot() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    std::fs::write(at("good.relay"), "fn (%x: int32) { %x + 1 }").unwrap();
    std::fs::write(at("bad.relay"), "fn (%x: int32) { ref_read(ref(%x)) }").unwrap();
    let convert = |flags: &[&str]| tenon(folder.path(), &[&["convert"], flags].concat(), "");
    assert_eq!(convert(&["good.relay", "out.onnx", "--opset", "21", "--optimized"]).code, Some(0));
    assert_eq!(convert(&["bad.relay", "out.onnx"]).code, Some(1));
    let model = Model::load(at("out.onnx")).unwrap();
    assert!(model.metadata().contains(&("opset".to_owned(), "21".to_owned())));
    assert_model_gives(&model, "1", "2");
    assert!(
        convert(&["good.relay", "out.relay", "--opset", "21"])
            .err
            .contains("only for an .onnx file")
    );
}

#[test]
fn a_gradient_refuses_the_broadcast_that_it_did_not_expect() {
    let model = parse(
        "fn (%x: Tensor[(n), float32], %z: Tensor[(m), float32]) { reverse(%x + %z, axis=0) }",
    );
    let again = exported(&model.gradient(&["x"]).unwrap(), &Export::new()).unwrap();
    assert_model_gives(&again, "([1f, 2f], [10f, 20f])", "([22f, 11f], [1f, 1f])");
    assert!(again.compile(&Options::new()).unwrap().run(&tensors("([1f], [10f, 20f])")).is_err());
}

#[test]
fn a_named_extent_of_one_broadcasts_to_a_shape() {
    for call in [
        "broadcast_to(%x, shape=[2, 2])",
        "dyn.broadcast_to(%x, [2, 2])",
        "broadcast_to_like(%x, [[0, 0], [0, 0]])",
    ] {
        let model = parse(&format!("fn (%x: Tensor[(n, 2), int32]) {{ {call} }}"));
        let again = exported(&model, &Export::new()).unwrap();
        assert_model_gives(&again, "[[1, 2]]", "[[1, 2], [1, 2]]");
        assert_model_gives(&again, "[[1, 2], [3, 4]]", "[[1, 2], [3, 4]]");
    }
}

#[test]
fn a_guess_is_checked_where_only_a_shape_rests_on_it() {
    let batches = "shape_of(matmul(%x, %y))";
    let copied = "shape_of(dyn.reshape(%x, shape_of(%y)))";
    let ones = |extent| format!(r#"ones(shape=[{extent}, 1, 1], dtype="float32")"#);
    for (body, right, wrong) in [
        (batches.to_owned(), [(2, 2), (2, 1)], (1, 2)),
        (format!("if (%c) {{ {batches} }} else {{ [0, 0, 0] }}"), [(2, 2), (2, 1)], (1, 2)),
        (format!("for (%t < 2, %s = [0, 0, 0]) {{ ({batches},) }}.0"), [(2, 2), (2, 1)], (1, 2)),
        (copied.to_owned(), [(2, 2), (2, 2)], (2, 0)),
    ] {
        let model = parse(&format!(
            "fn (%x: Tensor[(n, 1, 1), float32], %y: Tensor[(m, 1, 1), float32], %c: bool) {{ {body} }}"
        ));
        let inputs = |(n, m)| format!("({}, {}, True)", ones(n), ones(m));
        let again = exported(&model, &Export::new()).unwrap();
        right.into_iter().for_each(|own| assert_model_gives(&again, &inputs(own), "[2, 1, 1]"));
        assert_model_gives(&model, &inputs(wrong), "[2, 1, 1]");
        let outcome = again.compile(&Options::new()).unwrap().run(&tensors(&inputs(wrong)));
        assert!(outcome.is_err(), "{body}: {outcome:?}");
    }
}

#[test]
fn a_cast_to_powers_of_two_keeps_its_meaning_at_the_ends() {
    let model = parse(
        r#"fn (%x: Tensor[(7), float32]) { cast(cast(%x, dtype="float8_e8m0fnu"), dtype="float32") * 0.5f }"#,
    );
    let inputs = "[-4f, 0f, 5f, 7f, 1e-44f, 2e38f, 3e38f]";
    let expected = "[nanf, nanf, 2f, 4f, 2.938736e-39f, 8.507059e37f, nanf]";
    for model in [&model, &exported(&model, &Export::new().opset(24)).unwrap()] {
        assert_model_gives(model, inputs, expected);
    }
}

#[test]
fn a_clip_at_minus_zero_is_no_relu() {
    let model = parse("fn (%x: float32) { 1f / clip(%x, a_min=-0f, a_max=inff) }");
    assert_model_gives(&exported(&model, &Export::new()).unwrap(), "-2f", "-inff");
}
