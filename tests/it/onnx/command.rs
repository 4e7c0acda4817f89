//! The command, on ONNX files.

use prost::Message;
use tenon::DType::{F32, I64};
use tenon::{Model, Options};

use super::build::*;
use crate::support::{attempt, succeeds};

#[test]
fn a_converted_model_gives_the_same_results() {
    let folder = tempfile::tempdir().unwrap();
    let weights = [("layer/0:w", "[[1f, 2f, 3f], [4f, 5f, 6f], [7f, 8f, 10f]]"), ("limit", "12f")];
    let body = nodes(
        "p = MatMul(x:0 layer/0:w); big = Greater(p limit); found = NonZero(big); y = Flatten(found) axis=0",
    );
    let original = model(vec![input("x:0", F32, "batch 3")], &weights, body, "p y");
    std::fs::write(folder.path().join("m.onnx"), original.encode_to_vec()).unwrap();
    succeeds(&folder, "convert m.onnx m.relay");
    let text = Model::load(folder.path().join("m.relay")).unwrap();
    assert_eq!(
        text.inputs().iter().map(|port| &port.name).collect::<Vec<_>>(),
        ["x:0", "layer/0:w"]
    );
    let weights = tenon::files::read_weights(folder.path().join("m.safetensors")).unwrap();
    let compiled = text.with_weights(&weights).unwrap().compile(&Options::new()).unwrap();
    assert_gives(&compiled, "[[1f, 1f, 1f]]", "[[12f, 15f, 19f]]; [[0i64, 0i64, 1i64, 2i64]]");
}

#[test]
fn commands_name_the_input_that_they_would_need() {
    let folder = tempfile::tempdir().unwrap();
    let deferred = model(
        vec![input("x", F32, "2"), input("where", I64, "1")],
        &[],
        nodes("y = Unsqueeze(x where)"),
        "y",
    );
    std::fs::write(folder.path().join("m.onnx"), deferred.encode_to_vec()).unwrap();
    for command in ["check m.onnx", "convert m.onnx m.relay"] {
        let output = attempt(&folder, command);
        assert_eq!(output.code, Some(1));
        assert!(output.err.contains("value of input \"where\""));
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
