//! No command loses a user's file, or a value in one, and a loaded model does not depend on its files.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use prost::Message;
use tempfile::TempDir;
use tenon::DType::{F32, I64};
use tenon::{Array, Model, Options, Registry, files};
use tenon_onnx::proto::{ModelProto, StringStringEntryProto};

use crate::onnx::build::{graph_of, input, model, nodes, tensor};
use crate::support::{Finished, attempt, succeeds, tensors};

fn filled(value: f32, length: usize) -> Array {
    Array::vector(vec![value; length])
}

fn write_weights(folder: &TempDir, name: &str, weights: &[(&str, Array)]) {
    let weights: Vec<_> = weights.iter().map(|(name, x)| (name.to_string(), x.clone())).collect();
    files::write_safetensors(folder.path().join(name), &weights).unwrap();
}

/// `y = sum(w * x)`, for a scalar `x`.
fn weighted_sum(weight: &Array) -> ModelProto {
    let body = nodes("p = Mul(w x); y = ReduceSum(p) keepdims=0");
    let mut model = model(vec![input("x", F32, "")], &[], body, "y");
    graph_of(&mut model).initializer.push(tensor("w", weight));
    model
}

/// A folder with `x.npy`, which holds 1, and an `m.onnx` that gives ten times `value` for it.
fn folder_with(value: f32) -> TempDir {
    let folder = TempDir::new().unwrap();
    files::write_npy(folder.path().join("x.npy"), &Array::scalar(1f32)).unwrap();
    fs::write(folder.path().join("m.onnx"), weighted_sum(&filled(value, 10)).encode_to_vec())
        .unwrap();
    folder
}

#[track_caller]
fn assert_converted_gives(folder: &TempDir, weights: &str, value: &str) {
    let run = succeeds(folder, &format!("run m.relay --params {weights} --input x=x.npy"));
    assert!(run.out.ends_with(&format!("= {value}\n")), "{}", run.out);
}

#[test]
fn convert_replaces_no_weights_but_its_own() {
    let folder = folder_with(1.0);
    let beside = folder.path().join("m.safetensors");
    let assert_spared = |arguments: &str| {
        let before = fs::read(&beside).unwrap();
        let Finished { code, err, .. } = attempt(&folder, arguments);
        assert!(
            code == Some(1) && err.contains("m.safetensors") && err.contains("--weights"),
            "{err}"
        );
        assert_eq!(fs::read(&beside).unwrap(), before);
    };
    fs::write(&beside, "not even a weights file").unwrap();
    assert_spared("convert m.onnx m.relay");
    write_weights(&folder, "m.safetensors", &[("w", filled(9.0, 10))]);
    assert_spared("convert m.onnx m.relay");
    assert!(!folder.path().join("m.relay").exists());
    succeeds(&folder, "convert m.onnx m.relay --weights other.safetensors");
    assert_converted_gives(&folder, "other.safetensors", "10f");

    fs::remove_file(&beside).unwrap();
    for (value, sum) in [(1.0, "10f"), (1.0, "10f"), (2.0, "20f")] {
        fs::copy(folder_with(value).path().join("m.onnx"), folder.path().join("m.onnx")).unwrap();
        succeeds(&folder, "convert m.onnx m.relay");
        assert_converted_gives(&folder, "m.safetensors", sum);
    }
    // Another text would take the weights of m.relay.
    fs::copy(folder_with(3.0).path().join("m.onnx"), folder.path().join("m.onnx")).unwrap();
    assert_spared("convert m.onnx m.txt");
    let mut edited = fs::read(&beside).unwrap();
    *edited.last_mut().unwrap() ^= 1;
    fs::write(&beside, edited).unwrap();
    assert_spared("convert m.onnx m.relay");
}

#[test]
fn converting_text_onto_itself_keeps_its_weights() {
    let folder = folder_with(1.0);
    succeeds(&folder, "convert m.onnx m.relay");
    succeeds(&folder, "convert m.relay m.relay");
    assert_converted_gives(&folder, "m.safetensors", "10f");

    let text = "fn (%x: float32, %w: Tensor[(10), float32]) {
        sum(%w * %x + [1f, 1f, 1f, 1f, 1f, 1f, 1f, 1f, 1f, 2f])
    }";
    fs::write(folder.path().join("m.relay"), text).unwrap();
    for flags in ["", " --params m.safetensors"] {
        succeeds(&folder, &format!("convert m.relay m.relay{flags}"));
        assert_converted_gives(&folder, "m.safetensors", "21f");
    }
}

#[test]
fn results_of_an_earlier_run_are_named_and_kept() {
    let folder = folder_with(1.0);
    fs::write(folder.path().join("three.relay"), "(1, 2, 3)").unwrap();
    assert_eq!(succeeds(&folder, "run three.relay --output results").err, "");
    let note = succeeds(&folder, "run m.onnx --input x=x.npy --output results").err;
    assert!(note.contains(r#""out1.npy", "out2.npy", which this run did not write"#), "{note}");
    assert_eq!(files::read_npy(folder.path().join("results/out2.npy")).unwrap(), Array::scalar(3));
}

#[test]
fn two_values_for_one_weight_are_refused() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("m.relay"), "fn (%v0: int32, %b: int32) { %v0 + %b }").unwrap();
    let [one, two] = [1, 2].map(Array::scalar);
    write_weights(&folder, "a.safetensors", &[("0", one.clone()), ("unused", one.clone())]);
    write_weights(
        &folder,
        "same.safetensors",
        &[("v0", one.clone()), ("b", two.clone()), ("unused", two.clone())],
    );
    write_weights(&folder, "other.safetensors", &[("v0", two.clone()), ("b", two.clone())]);
    let run = succeeds(&folder, "run m.relay --params a.safetensors --params same.safetensors");
    assert_eq!(run.out, "out0: int32 = 3\n");
    let run = attempt(&folder, "run m.relay --params a.safetensors --params other.safetensors");
    assert_eq!(run.code, Some(1));
    assert!(
        run.err.contains(r#"a.safetensors and other.safetensors give different values for "v0""#)
    );

    let model = Model::load(folder.path().join("m.relay")).unwrap();
    let fault = model.with_weights(&[("b".into(), one), ("b".into(), two)]).unwrap_err();
    assert!(fault.to_string().contains("given twice"));
}

#[test]
fn an_initializer_that_is_also_an_input_is_only_a_default() {
    let folder = folder_with(1.0);
    let mut model = weighted_sum(&filled(1.0, 10));
    graph_of(&mut model).input.push(input("w", F32, "10"));
    fs::write(folder.path().join("m.onnx"), model.encode_to_vec()).unwrap();
    write_weights(&folder, "w.safetensors", &[("w", filled(3.0, 10))]);
    write_weights(
        &folder,
        "all.safetensors",
        &[("w", filled(3.0, 10)), ("x", Array::scalar(2f32))],
    );
    fs::write(folder.path().join("w.pb"), tensor("w", &filled(4.0, 10)).encode_to_vec()).unwrap();
    for (flags, printed) in [
        ("--input x=x.npy", "y: float32 = 10f\n"),
        ("--input x=x.npy --params w.safetensors", "y: float32 = 30f\n"),
        ("--params all.safetensors", "y: float32 = 60f\n"),
        ("--input x=x.npy --input w=w.pb", "y: float32 = 40f\n"),
        ("--params all.safetensors --grad x", "y: float32 = 60f\ngrad_x: float32 = 30f\n"),
        (
            "--params all.safetensors --grad w",
            "y: float32 = 60f\ngrad_w: Tensor[(10), float32] = [2f, ",
        ),
    ] {
        let run = succeeds(&folder, &format!("run m.onnx {flags}"));
        assert!(run.out.starts_with(printed), "{flags}: {}", run.out);
    }
    for (flags, sum) in [("", "10f"), (" --params w.safetensors", "30f")] {
        succeeds(&folder, &format!("convert m.onnx m.relay{flags}"));
        assert_converted_gives(&folder, "m.safetensors", sum);
    }
}

#[test]
fn one_name_may_stand_for_two_lengths() {
    let inputs = vec![input("a", F32, "length"), input("b", F32, "length")];
    let joined = model(inputs, &[], nodes("y = Concat(a b) axis=0"), "y");
    let joined = Model::from_onnx(joined.encode_to_vec()).unwrap();
    let compiled = joined.compile(&Options::new()).unwrap();
    for inputs in ["([1f], [2f, 3f])", "([1f, 2f], [3f])"] {
        assert_eq!(compiled.run(&tensors(inputs)).unwrap(), tensors("[1f, 2f, 3f]"));
    }
    assert_eq!(compiled.compilations(), 2);
    let weights = [("a".into(), filled(1.0, 1)), ("b".into(), filled(2.0, 2))];
    let bound = joined.with_weights(&weights).unwrap().compile(&Options::new()).unwrap();
    assert_eq!(bound.run(&[]).unwrap(), tensors("[1f, 2f, 2f]"));
}

#[test]
fn an_input_may_be_an_onnx_tensor() {
    let folder = folder_with(1.0);
    fs::write(folder.path().join("x.PB"), tensor("", &Array::scalar(2f32)).encode_to_vec())
        .unwrap();
    assert_eq!(succeeds(&folder, "run m.onnx --input x=x.PB").out, "y: float32 = 20f\n");
    fs::write(folder.path().join("x.PB"), "text").unwrap();
    assert!(attempt(&folder, "run m.onnx --input x=x.PB").err.contains("x.PB as an ONNX tensor"));
}

/// Enough elements to be read into pages, or to be mapped.
const LARGE: usize = 1 << 20;

/// Moves the model's initializer to the file `data`, after a gap.
fn externalize(model: &mut ModelProto, folder: &Path) {
    let (weight, offset) = (&mut graph_of(model).initializer[0], 100_004);
    fs::write(
        folder.join("data"),
        [&vec![0; offset][..], &weight.raw_data.take().unwrap()].concat(),
    )
    .unwrap();
    let entry = |key: &str, value: String| StringStringEntryProto { key: key.into(), value };
    weight.external_data =
        vec![entry("location", "data".into()), entry("offset", offset.to_string())];
    weight.data_location = 1;
}

fn truncate_everything(folder: &TempDir) {
    for entry in fs::read_dir(folder.path()).unwrap() {
        fs::File::create(entry.unwrap().path()).unwrap();
    }
}

#[test]
fn a_loaded_model_does_not_depend_on_its_files() {
    let folder = TempDir::new().unwrap();
    let (at, ones) = (|name: &str| folder.path().join(name), filled(1.0, LARGE));
    let mut external = weighted_sum(&ones);
    fs::write(at("whole.onnx"), external.encode_to_vec()).unwrap();
    externalize(&mut external, folder.path());
    fs::write(at("external.onnx"), external.encode_to_vec()).unwrap();
    write_weights(&folder, "w.safetensors", &[("w", ones.clone())]);
    files::write_npy(at("w.npy"), &ones).unwrap();
    let text = Model::parse("fn (%x: float32, %w: Tensor[(n), float32]) { sum(%w * %x) }").unwrap();
    let models = [
        Model::load(at("whole.onnx")),
        Model::load(at("external.onnx")),
        text.with_weights_from(at("w.safetensors")),
        text.with_weights(&[("w".into(), files::read_npy(at("w.npy")).unwrap())]),
    ];
    truncate_everything(&folder);
    for model in models {
        let compiled = model.unwrap().into_compiled(&Options::new()).unwrap();
        assert_eq!(compiled.run(&tensors("2f")).unwrap(), [Array::scalar(2.0 * LARGE as f32)]);
    }
}

#[test]
fn a_model_of_fixed_shapes_lets_go_of_a_weight_that_it_has_packed() {
    let storage: Arc<[u8]> = 1f32.to_le_bytes().repeat(64 * 64).into();
    let weight =
        Array::from_bytes(F32, &[64, 64], bytes::Bytes::from_owner(storage.clone())).unwrap();
    let text =
        "fn (%x: Tensor[(8, 64), float32], %w: Tensor[(64, 64), float32]) { nn.dense(%x, %w) }";
    let model = Model::parse(text).unwrap().with_weights(&[("w".into(), weight)]).unwrap();
    let compiled = model.into_compiled(&Options::new()).unwrap();
    assert_eq!(Arc::strong_count(&storage), 1);
    let rows = |value: f32| filled(value, 8 * 64).reshaped(&[8, 64]).unwrap();
    assert_eq!(compiled.run(&[rows(1.0)]).unwrap(), [rows(64.0)]);
}

#[test]
fn a_model_that_is_imported_when_it_runs_has_its_external_data() {
    let folder = TempDir::new().unwrap();
    // An input of unknown rank stops the first import before it comes to the weights.
    let mut axes = input("axes", I64, "");
    axes.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape = None;
    let mut deferred = model(vec![axes], &[("w", "[5f, 6f]")], nodes("y = Unsqueeze(w axes)"), "y");
    externalize(&mut deferred, folder.path());
    fs::write(folder.path().join("m.onnx"), deferred.encode_to_vec()).unwrap();
    let compiled =
        Model::load(folder.path().join("m.onnx")).unwrap().compile(&Options::new()).unwrap();
    truncate_everything(&folder);
    assert_eq!(compiled.run(&tensors("[0i64]")).unwrap(), tensors("[[5f, 6f]]"));
}

#[test]
#[allow(unsafe_code)]
fn mapped_weights_give_the_same_results() {
    let (folder, ones) = (folder_with(1.0), filled(1.0, LARGE));
    let mut model = weighted_sum(&ones);
    externalize(&mut model, folder.path());
    fs::write(folder.path().join("m.onnx"), model.encode_to_vec()).unwrap();
    assert_eq!(
        succeeds(&folder, "run m.onnx --input x=x.npy --map").out,
        "y: float32 = 1048576f\n"
    );
    write_weights(&folder, "w.safetensors", &[("w", ones.clone())]);
    // SAFETY: the folder is this test's own, and nothing writes to it from here on.
    let (model, weights) = unsafe {
        let model = Model::load_mapped(folder.path().join("m.onnx"), &Registry::new());
        (model.unwrap(), files::map_weights(folder.path().join("w.safetensors")).unwrap())
    };
    let results = model.compile(&Options::new()).unwrap().run(&tensors("1f")).unwrap();
    assert_eq!((&results[0], &weights[0].1), (&Array::scalar(LARGE as f32), &ones));
}
