//! The text format: what TVM prints, old dumps, and mistakes.

use proptest::prelude::*;
use tenon::{Array, DType, Graph, Model, Scalar, named};

use crate::support::{assert_gives, assert_model_gives, assert_refused, parse, refusal, tensors};

#[test]
fn a_module_prints_as_tvm_prints_it() {
    let program = "type Maybe[A] { Just(A), Nothing }
        def @main(%x: Tensor[(?, 4), float32], %c: bool) {
          let %y = split(%x * 2f, indices_or_sections=2, axis=-1);
          %7 = fn (%x: Tensor[(?, 2), float32], Primitive=1) { nn.relu(%x) };
          match (if (%c) { Just(%y.0) } else { Nothing }) { Just(%z) => %7(%z), _ => %y.1 }
        }";
    insta::assert_snapshot!(parse(program));
    assert_gives(program, "([[-1f, 2f, 3f, 4f]], True)", "[[0f, 4f]]");
}

#[test]
fn raw_names_take_the_longest_one_in_scope() {
    let program = "fn (%a: (int32, int32), %a.0: int32, %in_1:0: int32, %b/c:int32) { (%a.0, (%a).0, %a.1, %in_1:0*%b/c) }";
    assert_gives(program, "(1, 2, 3, 4, 5)", "(3, 1, 2, 20)");
    let names: Vec<_> = parse(program).inputs().into_iter().map(|port| port.name).collect();
    assert_eq!(names[2..], ["a.0", "in_1:0", "b/c"]);
}

#[test]
fn any_name_stays_text() {
    let (name, dimension) = ("a \"b\"\n*/ %c, é)", "past + 1 */");
    let graph = Graph::new();
    let x = graph.input(name, [named(dimension)], DType::F32);
    let printed =
        graph.finish(&[x.reshape([named(dimension), 1.into()]).unwrap()]).unwrap().to_string();
    let model = parse(&printed);
    assert_eq!((&*model.inputs()[0].name, &*model.dimensions()[0]), (name, dimension));
    assert_eq!(model.to_string(), printed);
}

#[test]
fn files_are_read_as_people_save_them() {
    let program = "\u{feff}#[version=\"0.0.5\"]\r\n// café #[metadata]\r\ndef @main() {\r\n\t/* a /* nested */ 注 */ (1, 2f,)\r\n}\r\n";
    assert_gives(program, "()", "(1, 2f)");
    assert_gives(&program.replace('\n', ""), "()", "(1, 2f)");
}

#[test]
fn headers_attributes_and_free_variables_of_dumps_are_accepted() {
    let program = r#"def @main(%x {virtual_device=VirtualDevice(device_type=1, target=Target(kind='llvm'))}: int32,
        hash="a9", relay.reshape_only=1, param_device_types=[1], executor=meta[Executor][0], map={a=1, b='c'}) { %x }"#;
    assert_gives(program, "3", "3");
    assert_gives("v0.0.4\nfree_var %x: int32; %0 = %x + 1; %0 = %x + 2; %0", "1", "2");
    assert_gives("annotation.compiler_end(2, meta[relay.attrs.CompilerAttrs][0])", "()", "2");
    assert_gives("argmax([1f, 3f]) /* ty=int64 */", "()", "1i64");
    assert_gives("extern type Storage\ndef @main() { sum([[1, 2]], axis=[1i64]) }", "()", "[3]");
}

#[test]
fn a_bare_integer_is_int64_if_its_comment_or_its_use_says_so() {
    assert_gives(
        "fn (%x: int64) { (%x + 1, 3 /* ty=int64 */, 4000000000) }",
        "1i64",
        "(2i64, 3i64, 4000000000i64)",
    );
    assert_refused("fn (%x: int64) { %x + 1i32 }", "1i64", "int64 and int32");
}

#[test]
fn old_operators_keep_their_old_meaning() {
    const B: &str = "[[[1f, 2f], [3f, 4f]]]";
    assert_gives(&format!("nn.batch_matmul([[[1f, 0f]]], {B})"), "()", "[[[1f, 2f]]]");
    assert_gives(&format!("v0.0.4 nn.batch_matmul([[[1f, 0f]]], {B})"), "()", "[[[1f, 3f]]]");
    // The first call fits only the old meaning, which settles the second.
    let both = format!(
        "(nn.batch_matmul([[[1f, 0f]]], [[[5f, 6f]]]), nn.batch_matmul([[[1f, 0f]]], {B}))"
    );
    assert_gives(&both, "()", "([[[5f]]], [[[1f, 3f]]])");
    assert_gives("scatter([1, 2], [1], [9], axis=0)", "()", "[1, 9]");
    let resize = r#"image.resize([[[[1f, 2f]]]], size=[1, 4], method="nearest_neighbor", coordinate_transformation_mode="asymmetric")"#;
    assert_gives(resize, "()", "[[[[1f, 1f, 2f, 2f]]]]");
}

#[test]
fn an_old_form_of_another_operator_does_not_transpose_a_product() {
    let with_pad =
        |b: &str| format!("(nn.batch_matmul([[[1f, 0f]]], {b}), nn.pad([7], pad_width=[[1, 0]]))");
    let square = "[[[1f, 2f], [3f, 4f]]]";
    assert_refused(&with_pad(square), "()", "ambiguous");
    assert_gives(
        &with_pad(&format!("{square}, transpose_b=False")),
        "()",
        "([[[1f, 2f]]], [0, 7])",
    );
    assert_gives(&format!("v0.0.4 {}", with_pad(square)), "()", "([[[1f, 3f]]], [0, 7])");
    assert_gives(&with_pad("[[[5f], [6f]]]"), "()", "([[[5f]]], [0, 7])");
    assert_gives(&with_pad("[[[5f, 6f]]]"), "()", "([[[5f]]], [0, 7])");
}

#[test]
fn attributes_may_be_unset_or_boxed_as_tvm_prints_them() {
    assert_gives("cumsum([1, 2, 3], axis=0, exclusive=None)", "()", "[1, 3, 6]");
    let boxed = |call: &str| {
        format!(
            r#"{call} #[metadata] {{"root": 1, "nodes": [{{"type_key": ""}},
            {{"type_key": "Map", "keys": ["runtime.BoxInt", "runtime.BoxBool"], "data": [2, 4]}},
            {{"type_key": "Array", "data": [3]}}, {{"type_key": "runtime.BoxInt", "repr_str": "2"}},
            {{"type_key": "Array", "data": [5]}}, {{"type_key": "runtime.BoxBool", "repr_str": "true"}}]}}"#
        )
    };
    let split =
        |cuts: &str| boxed(&format!("split([1, 2, 3, 4, 5, 6], indices_or_sections={cuts})"));
    assert_gives(&split("meta[runtime.BoxInt][0]"), "()", "([1, 2, 3], [4, 5, 6])");
    assert_gives(&split("[meta[runtime.BoxInt][0]]"), "()", "([1, 2], [3, 4, 5, 6])");
    assert_refused(&split("meta[runtime.BoxInt][1]"), "()", "meta[runtime.BoxInt][1]");
    assert_gives(&boxed("cumsum([1, 2], exclusive=meta[runtime.BoxBool][0])"), "()", "[0, 1]");
}

#[test]
fn a_split_may_have_as_many_parts_as_the_limit() {
    let last_part = |parts: usize, cuts: &str| {
        let split = format!("split(%x, indices_or_sections={cuts})");
        tenon::Model::parse(&format!(
            "fn (%x: Tensor[({parts}), int8]) {{ {split}.{} }}",
            parts - 1
        ))
    };
    let positions = |parts: usize| format!("{:?}", (1..parts).collect::<Vec<_>>());
    for cuts in ["65536".to_owned(), positions(65536)] {
        assert_eq!(
            last_part(65536, &cuts).unwrap().outputs()[0].ty.to_string(),
            "Tensor[(1), int8]"
        );
    }
    for cuts in ["65537".to_owned(), positions(65537)] {
        assert!(last_part(65537, &cuts).unwrap_err().to_string().contains("limit of 65536"));
    }
}

#[test]
fn metadata_holds_constants_and_attributes() {
    // The record of the int32 vector [7, 8], laid out by hand from the format's description.
    let program = r#"scatter(meta[relay.Constant][0], [0], [1], meta[relay.attrs.ScatterAttrs][0])
        #[metadata]
        {"root": 1, "nodes": [{"type_key": ""},
          {"type_key": "Map", "keys": ["relay.Constant", "relay.attrs.ScatterAttrs"], "data": [2, 4]},
          {"type_key": "Array", "data": [3]}, {"type_key": "relay.Constant", "attrs": {"data": "0", "span": "0"}},
          {"type_key": "Array", "data": [5]}, {"type_key": "relay.attrs.ScatterAttrs", "attrs": {"axis": "6"}},
          {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": "-1"}}],
         "b64ndarrays": ["P6G0lvBAXt0AAAAAAAAAAAEAAAAAAAAAAQAAAAAgAQACAAAAAAAAAAgAAAAAAAAABwAAAAgAAAA="]}"#;
    assert_gives(program, "()", "[1, 8]");
    assert_refused(&program.replace("AAAABwAAAAgAAAA=", "AAAA"), "()", "cannot read this constant");
    assert_refused("1 #[metadata] {", "()", "the metadata section is malformed");
}

#[test]
fn large_constants_are_saved_in_the_metadata_section() {
    let graph = Graph::new();
    let squares = graph.constant(Array::vector((0..100).map(|i| (i * i) as f32).collect()));
    let model = graph.finish(&[squares.sum(..).unwrap()]).unwrap();
    assert!(model.to_string().contains("meta[relay.Constant][0] /* ty=Tensor[(100), float32] */"));
    assert_model_gives(&parse(&model.to_text()), "()", "328350f");
    assert_eq!(parse(&model.to_string()).outputs(), model.outputs());
    assert_refused(&model.to_string(), "()", "meta[relay.Constant][0] is missing");
}

#[test]
fn a_call_that_has_lost_its_attributes_is_typed_but_not_run() {
    let program = "broadcast_to(1, meta[relay.attrs.InitOpAttrs][0]) /* ty=Tensor[(3), int32] */";
    assert_eq!(
        parse(&parse(program).to_string()).outputs()[0].ty.to_string(),
        "Tensor[(3), int32]"
    );
    assert_refused(program, "()", "the attributes of broadcast_to are missing");
}

#[test]
fn several_faults_are_reported_with_their_places() {
    let program = "def @main(%input: float32) {\n  %0 = exp(1.5);\n  %1 = sqeeze(%0, axis=0);\n  %2 = sum(%imput, axes=0);\n  %3 = (1 2);\n  @mian(%3)\n}";
    insta::assert_snapshot!(refusal(program, "()"));
    let types = refusal("(exp(1),\n squeeze([1, 2], axis=0))", "()");
    assert!(types.contains("1:2: exp") && types.contains("2:2: squeeze"), "{types}");
}

#[test]
fn malformed_text_is_refused() {
    for (program, words) in [
        ("32768i16", "not a value of int16"),
        ("-1u8", "not a value of uint8"),
        ("1e39f", "not a value of float32"),
        ("70000f16", "not a value of float16"),
        ("1i7", "suffix `i7`"),
        ("[[1], [2, 3]]", "differ in shape"),
        ("[1, 2f]", "int32 and float32"),
        ("1 /* open", "never closed"),
        ("relu(1f)", "did you mean `nn.relu`?"),
        ("clip(1f, a_min=0f)", "`a_max` is required"),
        ("sum([1], axis=0, axis=0)", "given twice"),
        ("sum([1], keepdims=\"yes\")", "must be True or False"),
        ("fn (%x: flaot32) { %x }", "did you mean `float32`?"),
        ("fn (%x: Tensor[(2), string]) { %x }", "an element type that tenon supports"),
        ("fn (%x: Tensor[(-2), int8]) { %x }", "negative extent"),
        ("fn (%x: int8, %x: int8) { %x }", "%x is bound twice"),
        ("zeros(shape=[n])", "the dimension `n`"),
        ("def @main() { 1 } def @main() { 2 }", "defined twice"),
        ("#[version = \"0.0.6\"] 1", "version \"0.0.6\""),
        ("match ((1, 2)) { (%a, %a) => %a }", "%a is bound twice"),
        ("let %x = 1; -%x", "`negative(...)`"),
        ("(1,\n\n", "1:4: expected an expression"),
        ("", "there is no @main"),
    ] {
        assert_refused(program, "()", words);
    }
}

fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_number_reads_back_exactly(bits: u64, dtype in proptest::sample::select(&DType::ALL[1..])) {
        let value = Scalar::from_bits(dtype, bits);
        let graph = Graph::new();
        let printed = graph.finish(&[graph.constant(Array::scalar(value))]).unwrap().to_string();
        let read = tensors(&printed)[0].get(0);
        prop_assert!(read == value || (read.to_f64().is_nan() && value.to_f64().is_nan()), "{printed}");
    }

    #[test]
    fn damaged_text_is_refused_or_reads_back(cuts in proptest::collection::vec((0usize..400, 0usize..6, 0usize..400), 1..4)) {
        let mut text = include_str!("../../examples/models/newton.relay").to_owned();
        for (at, length, from) in cuts {
            let piece: String = text.chars().skip(from).take(5 - length).collect();
            text.replace_range(at.min(text.len())..(at + length).min(text.len()), &piece);
        }
        if let Ok(model) = Model::parse(&text) {
            prop_assert_eq!(parse(&model.to_string()).to_string(), model.to_string());
        }
    }
}
