//! The two forms of a net, where the init net is, and damaged files.

use std::fs;

use tenon::{Array, Error, Model};

use super::build::{Files, binary, net};
use super::nets::{WEIGHTS, layer};
use crate::onnx::build::{arrays, interpreter};
use crate::support::assert_fails;

fn run(model: Result<Model, Error>) -> Result<Vec<Array>, Error> {
    model?.compile(&interpreter())?.run(&arrays("[[1f, 1f]]"))
}

fn text_of(files: &Files) -> String {
    fs::read_to_string(files.path("predict_net.pbtxt")).unwrap()
}

#[test]
fn the_binary_form_has_caffe2s_field_numbers() {
    // What Caffe2 writes for `Scale(["x"], ["y"], scale=2.0)`, with both blobs external.
    let bytes = b"\x12\x1b\n\x01x\x12\x01y\"\x05Scale*\x0c\n\x05scale\x15\0\0\0@:\x01xB\x01y";
    assert_eq!(run(Model::load(layer().write("scale.pb", bytes))).unwrap(), arrays("[[2f, 2f]]"));
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let (files, text) = (layer(), text_of(&layer()));
    let devices = "device_option { device_type: CUDA cuda_gpu_id: 1 } engine: 'CUDNN' type:";
    for (name, contents) in [
        ("windows.pbtxt", format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        (
            "SHOUTED.PBTXT",
            format!("# A comment\n{}# and one with no end", text.replace("  ", "\t")),
        ),
        ("one line é.pbtxt", text.replace('\n', " ").replace('"', "'")),
        ("old.pbtxt", text.replace("type:", devices)),
        ("new.pbtxt", format!("device_option {{ device_type: 1 device_id: 0 }} {text}")),
        ("latin1.pbtxt", text.replace("\"y\"", "\"\\351\"")),
    ] {
        assert_eq!(
            run(Model::load(files.write(name, contents))).unwrap(),
            arrays("[[3.5f, 0f]]"),
            "{name}"
        );
    }
}

#[test]
fn the_init_net_is_the_named_one_or_the_one_beside() {
    let files = layer();
    let predict = files.write("big_predict_net.pb", binary(&text_of(&files)));
    assert_eq!(run(Model::load(&predict)).unwrap(), arrays("[[3.5f, 0f]]"));
    files.write("big_init_net.pbtxt", net("", &WEIGHTS.replace("0.5", "2.0"), ""));
    assert_eq!(run(Model::load(&predict)).unwrap(), arrays("[[5f, 1f]]"));
    let named = Model::load_caffe2(&predict, Some(&files.path("init_net.pb")), &[]);
    assert_eq!(run(named).unwrap(), arrays("[[3.5f, 0f]]"));
    assert_fails(Model::load_caffe2(&predict, Some(&files.path("none.pb")), &[]), "none.pb");
}

#[test]
fn faults_in_text_have_their_places() {
    let files = layer();
    let load = |contents: &[u8]| Model::load(files.write("net.pbtxt", contents));
    assert_fails(
        load(b"op {\n  inptu: 'x' }"),
        "net.pbtxt: line 2, column 3: field 'inptu' not found",
    );
    assert_fails(load(b"op {\n"), "line 2, column 1: expected '}'");
    assert_fails(load(b"\xff\xfeo\0p\0"), "line 1, column 1: this is not UTF-8");
    assert_fails(load("op { arg { n { ".repeat(100_000).as_bytes()), "'n' not found");
    assert_fails(load("[a/NetDef] { ".repeat(100_000).as_bytes()), "'NetDef' not found");
    let branch =
        "op { output: 'y' type: 'If' arg { name: 'then_net' n { op {} } } } external_output: 'y'";
    assert_fails(load(branch.as_bytes()), "operator If");
}

#[test]
fn a_net_that_is_cut_short_is_refused_or_has_lost_nothing() {
    let (files, expected) = (layer(), arrays("[[3.5f, 0f]]"));
    let predict = files.write("predict_net.pb", binary(&text_of(&files)));
    for name in ["predict_net.pb", "init_net.pb"] {
        let whole = fs::read(files.path(name)).unwrap();
        for length in (0..whole.len()).chain([whole.len()]) {
            files.write(name, &whole[..length]);
            match run(Model::load(&predict)) {
                Ok(results) => assert_eq!(results, expected),
                Err(_) => assert!(length < whole.len()),
            }
        }
    }
    assert_fails(Model::load(files.path("init_net.pb")), "is not a predict net");
    assert_fails(Model::load(files.write("onnx.pb", b"\x08\x07")), "is not a Caffe2 net");
}
