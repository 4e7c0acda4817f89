//! What a file may hold beside its computation, and what a caller may give the importer.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon::{Array, DType::*, Model, Options};
use tenon_onnx::proto::*;
use tenon_onnx::{Environment, ImportError, Specialization, decode_tensor};
use tenon_relay::{Module, Registry};

use super::build::*;

/// Every external file holds the bytes 0, 1, 2 and so on.
struct Counting;

impl Environment for Counting {
    fn external_data(&self, _: &Path, range: Range<u64>) -> Result<Bytes, String> {
        Ok(range.map(|position| position as u8).collect())
    }

    fn evaluate(&self, module: Module) -> Result<Array, String> {
        Ok(Model::from(module).compile(&interpreter()).unwrap().run(&[]).unwrap().remove(0))
    }
}

fn decoded(model: &ModelProto) -> tenon_onnx::Model {
    tenon_onnx::Model::decode(model.encode_to_vec().into(), &Registry::new()).unwrap()
}

fn imported(model: &ModelProto, values: &[(&str, &str)]) -> Result<Model, ImportError> {
    let mut given = Specialization::default();
    given.values.extend(values.iter().map(|(name, literal)| (name.to_string(), array(literal))));
    Ok(decoded(model).import(&given, &Counting)?.module.into())
}

#[test]
fn an_initializer_that_is_an_input_can_be_replaced() {
    let model = model(
        vec![input("x", F32, "2 2"), input("axes", I64, "count")],
        &[("axes", "[0i64]")],
        nodes("y = ReduceSum(x axes) keepdims=0"),
        "y",
    );
    for (values, sums) in [(&[][..], "[4f, 6f]"), (&[("axes", "[0i64, 1i64]")], "10f")] {
        let compiled = imported(&model, values).unwrap().compile(&Options::new()).unwrap();
        assert_gives(&compiled, "[[1f, 2f], [3f, 4f]]", sums);
    }
    for wrong in ["[1]", "1i64"] {
        let message = imported(&model, &[("axes", wrong)]).unwrap_err().to_string();
        assert!(message.contains("\"axes\" must be Tensor[(count), int64]"), "{message}");
    }
}

#[test]
fn an_input_that_decides_a_rank_keeps_its_gradient() {
    let branches = [
        ("then_branch", graph("", nodes("a = Mul(x x)"), "a")),
        ("else_branch", graph("", nodes("b = Flatten(x) axis=0"), "b")),
    ];
    let body = vec![node("c = Cast(x) to=9"), node_with("y = If(c)", branches)];
    let model = imported(&model(vec![input("x", F32, "1")], &[], body, "y"), &[("x", "[3f]")]);
    let compiled = model.unwrap().gradient(&["x"]).unwrap().compile(&Options::new()).unwrap();
    assert_gives(&compiled, "[3f]", "[9f]; [6f]");
}

#[test]
fn one_name_is_separated_for_two_lengths() {
    let inputs = vec![input("a", I32, "batch length"), input("b", I32, "batch length")];
    let model = decoded(&model(inputs, &[], nodes("y = Concat(a b) axis=1"), "y"));
    let mut given = Specialization::default();
    let inputs = model.inputs(&given).unwrap();
    assert!(model.shares_dimensions());
    assert!(!given.separate_conflicts(inputs.iter().zip([&[1, 2][..], &[1, 2]])));
    assert!(given.separate_conflicts(inputs.iter().zip([&[1, 2][..], &[1, 1]])));
    let separate = Model::from(model.import(&given, &Counting).unwrap().module);
    assert_eq!(separate.dimensions(), ["batch", "length_of_a", "length_of_b"]);
    assert_gives(&separate.compile(&Options::new()).unwrap(), "[[1, 2]]; [[3]]", "[[1, 2, 3]]");
}

#[test]
fn a_tensor_is_read_by_itself() {
    let (value, read) =
        (array("[[1i16, -2i16]]"), |bytes: Vec<u8>| decode_tensor(bytes.into(), &Counting));
    assert_eq!(read(tensor("x", &value).encode_to_vec()), Ok(("x".to_owned(), value)));
    assert!(read(Vec::new()).unwrap_err().to_string().contains("not an ONNX tensor"));
    let complex = TensorProto { data_type: 14, float_data: vec![1.0, 2.0], ..Default::default() };
    assert!(read(complex.encode_to_vec()).unwrap_err().to_string().contains("complex64"));
}

#[test]
fn an_external_length_of_zero_states_none() {
    let entry = |(key, value): (&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    let weight = TensorProto {
        data_location: 1,
        external_data: [("location", "w.bin"), ("offset", "3"), ("length", "0")].map(entry).into(),
        ..tensor("w", &array("[0u8, 0u8]"))
    };
    let branch = GraphProto { initializer: vec![weight], ..graph("", Vec::new(), "w") };
    let body = vec![node_with("y = If(yes)", [("then_branch", branch)])];
    let model = model(Vec::new(), &[("yes", "True")], body, "y");
    assert_eq!(decoded(&model).external_data(), [("w.bin".into(), 3..5)]);
    assert_gives(
        &imported(&model, &[]).unwrap().compile(&Options::new()).unwrap(),
        "",
        "[3u8, 4u8]",
    );
}

#[test]
fn text_need_not_be_utf8() {
    let body = nodes("t~ = Neg(x); t^ = Abs(x); y = Sub(t~ t^)");
    let mut model = model(vec![input("x", I32, "n~")], &[], body, "y");
    model.metadata_props.push(StringStringEntryProto { key: "by".into(), value: "Ren~".into() });
    let mut bytes = model.encode_to_vec();
    for [before, marker, byte] in [*b"t~\xe9", *b"t^\xe8", *b"n~\xe9"] {
        while let Some(at) = bytes.windows(2).position(|pair| pair == [before, marker]) {
            bytes[at + 1] = byte;
        }
    }
    let model = Model::from_onnx(bytes).unwrap();
    assert_eq!(model.metadata().last().unwrap().1, r"Ren\xe9");
    assert_gives(&model.compile(&Options::new()).unwrap(), "[2]", "[-4]");
}

#[test]
fn a_gradient_finds_a_name_that_is_not_utf8() {
    let body = nodes(
        "t~ = Neg(x); s = Mul(t~ t~); y = ai.onnx.preview.training.Gradient(t~) xs=['t~'] y=s",
    );
    let mut bytes = model(vec![input("x", F32, "1")], &[], body, "y").encode_to_vec();
    while let Some(at) = bytes.windows(2).position(|pair| pair == b"t~") {
        bytes[at + 1] = 0xe9;
    }
    assert_gives(
        &Model::from_onnx(bytes).unwrap().compile(&Options::new()).unwrap(),
        "[3f]",
        "[-6f]",
    );
}

#[test]
fn what_no_output_needs_may_be_unsupported() {
    let mut words = input("words", F32, "1");
    words.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().elem_type = 14;
    let body = nodes(
        "a = ImageDecoder(words); b = Constant() value_string=cat; c = Cast(x) to=14; y = Neg(x)",
    );
    let mut model = model(vec![words, input("x", F32, "")], &[], body, "y");
    let labels = TensorProto { name: "labels".into(), data_type: 8, ..Default::default() };
    graph_of(&mut model).initializer.push(labels);
    assert_gives(&compile(&model), "2f", "-2f");
}

#[test]
fn the_highest_of_two_opsets_counts() {
    for versions in [[11, 13], [13, 11]] {
        let mut model = model(vec![input("x", F32, "1 2 1")], &[], nodes("y = Softmax(x)"), "y");
        model.opset_import =
            versions.map(|version| OperatorSetIdProto { domain: String::new(), version }).into();
        assert_gives(&compile(&model), "[[[0f], [0f]]]", "[[[1f], [1f]]]");
    }
}

#[test]
fn a_branch_may_list_its_initializer_as_an_input() {
    let branch = |line| GraphProto {
        initializer: vec![tensor("w", &array("10"))],
        ..graph("w", nodes(line), "z")
    };
    let branches =
        [("then_branch", branch("z = Add(x w)")), ("else_branch", branch("z = Sub(x w)"))];
    let inputs = vec![input("c", Bool, ""), input("x", I32, "")];
    let compiled = compile(&model(inputs, &[], vec![node_with("y = If(c)", branches)], "y"));
    assert_gives(&compiled, "True; 1", "11");
    assert_gives(&compiled, "False; 1", "-9");
}
