//! The command, on nets.

use tenon::files::{read_npy, write_npy, write_safetensors};

use super::build::Files;
use super::nets::layer;
use crate::onnx::build::array;
use crate::support::{Finished, attempt, succeeds, tenon};

const BATCHES: &str = "x=Tensor[(batch,2),float32]";

fn with_input() -> Files {
    let files = layer();
    write_npy(files.path("x.npy"), &array("[[1f, 1f]]")).unwrap();
    write_npy(files.path("two.npy"), &array("[[1f, 1f], [0f, 0f]]")).unwrap();
    files
}

#[track_caller]
fn assert_runs(files: &Files, flags: &str, expected: &str) -> Finished {
    let done = succeeds(files, &format!("run {flags} --output out"));
    assert_eq!(read_npy(files.path("out/out0.npy")).unwrap(), array(expected));
    done
}

#[test]
fn every_command_takes_types_from_inputs_or_from_a_flag() {
    let files = with_input();
    assert_runs(&files, "predict_net.pbtxt --input x=x.npy", "[[3.5f, 0f]]");
    for (flags, ty) in [
        ("--input x=x.npy".to_owned(), "Tensor[(1, 2), float32]"),
        (format!("--type {BATCHES}"), "Tensor[(batch, 2), float32]"),
        (format!("--type {BATCHES} --dim batch=5"), "Tensor[(5, 2), float32]"),
    ] {
        for command in ["check", "info", "show --stage optimized"] {
            assert!(
                succeeds(&files, &format!("{command} predict_net.pbtxt {flags}")).out.contains(ty)
            );
        }
        assert!(
            succeeds(&files, &format!("verify predict_net.pbtxt {flags}")).out.contains("agrees")
        );
    }
    assert!(succeeds(&files, "info predict_net.pbtxt").out.contains("x: no type yet"));
    assert!(succeeds(&files, "ops --caffe2").out.contains("\nSpatialBN\n"));
}

#[test]
fn a_net_converts_to_text_and_compiles_to_a_file() {
    let files = with_input();
    succeeds(&files, "convert predict_net.pbtxt net.relay --input x=x.npy");
    succeeds(&files, "compile predict_net.pbtxt one.tenon --input x=x.npy");
    succeeds(&files, &format!("compile predict_net.pbtxt any.tenon --type {BATCHES}"));
    assert!(
        succeeds(&files, "compile predict_net.pbtxt open.tenon")
            .err
            .contains("will compile when run")
    );
    std::fs::remove_file(files.path("init_net.pb")).unwrap();
    assert_runs(&files, "net.relay --input x=x.npy", "[[3.5f, 0f]]");
    assert_eq!(assert_runs(&files, "one.tenon --input x=x.npy", "[[3.5f, 0f]]").err, "");
    assert_eq!(
        assert_runs(&files, "any.tenon --input x=two.npy", "[[3.5f, 0f], [0.5f, 0.5f]]").err,
        ""
    );
    assert_runs(&files, "open.tenon --input x=two.npy", "[[3.5f, 0f], [0.5f, 0.5f]]");
}

#[test]
fn params_names_the_init_net_or_other_weights() {
    let files = with_input();
    std::fs::rename(files.path("init_net.pb"), files.path("weights.pb")).unwrap();
    let bias = ("b".to_owned(), array("[0f, 9f]"));
    write_safetensors(files.path("b.safetensors"), std::slice::from_ref(&bias)).unwrap();
    write_safetensors(
        files.path("all.safetensors"),
        &[bias, ("w".into(), array("[[1f, 0f], [0f, 2f]]"))],
    )
    .unwrap();
    let with = |flags: &str| format!("predict_net.pbtxt --input x=x.npy {flags}");
    assert_runs(&files, &with("--params weights.pb"), "[[3.5f, 0f]]");
    assert_runs(&files, &with("--params weights.pb --params b.safetensors"), "[[3f, 8f]]");
    assert_runs(&files, &with("--params all.safetensors"), "[[1f, 11f]]");
    assert_runs(&files, &with("--params weights.pb --input b=x.npy"), "[[4f, 0f]]");
}

#[test]
fn what_is_lacking_or_out_of_place_is_named() {
    let files = with_input();
    files.write("one.relay", "fn (%x: float32) { %x }");
    for (line, code, words) in [
        ("run predict_net.pbtxt --random-inputs", 1, "none was given for \"x\""),
        ("convert predict_net.pbtxt net.relay", 1, "--type"),
        ("run predict_net.pbtxt --input z=x.npy", 1, "there is no input \"z\""),
        ("run predict_net.pbtxt --input x=x.npy --input x=x.npy", 1, "given twice"),
        ("run predict_net.pbtxt --params init_net.pb --params b.pb", 1, "more than one init net"),
        ("run predict_net.pbtxt --type x=2x2", 2, "expected a type"),
        ("run one.relay --type x=float32", 1, "--type is only for"),
        ("convert one.relay net.pb", 1, "not a name for Relay text"),
    ] {
        let done = attempt(&files, line);
        assert!(done.code == Some(code) && done.err.contains(words), "{line}: {}", done.err);
    }
}

#[test]
fn the_repl_types_a_net_by_its_bindings() {
    let files = with_input();
    succeeds(&files, "run predict_net.pbtxt --input x=x.npy --output expected");
    let lines = ":load %x x.npy\n:load predict_net.pbtxt\nlet %y = @main(%x);\n:save %y y.npy\n";
    let done = tenon(files.0.path(), &["repl"], lines);
    assert_eq!(done.err, "");
    assert_eq!(
        read_npy(files.path("y.npy")).unwrap(),
        read_npy(files.path("expected/out0.npy")).unwrap()
    );
}
