//! `tenon tune`, and the files that it writes.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Finished, tenon};

const PROGRAM: &str = "def @main(%x: Tensor[(4, 6), float32]) { exp(%x) }";

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.relay"), PROGRAM).unwrap();
    folder
}

fn tuned(folder: &Path, command: &str, flags: &[&str]) -> Finished {
    tenon(folder, &[&[command, "m.relay", "--tuning", "t.json"], flags].concat(), "")
}

/// Stores steps for the program's one kernel, as version 1 of the format has them.
fn store(folder: &Path, processor: &str, steps: &[&str]) {
    let kernel = "(Tensor[(4, 6), float32]) exp(x0)";
    let entry =
        json!({"processor": processor, "isa": "portable", "kernel": kernel, "steps": steps});
    let file = json!({"format": "tenon-tuning", "version": 1, "entries": [entry]});
    fs::write(folder.join("t.json"), file.to_string()).unwrap();
}

const SHOW: &[&str] = &["--stage", "schedule", "--isa", "portable"];

#[test]
fn stored_steps_are_used_and_change_no_result() {
    let (folder, run) = (folder(), ["--random-inputs", "--isa", "portable"]);
    store(
        folder.path(),
        &tenon_codegen::host::processor_name(),
        &["split exp i0 3", "vectorize exp i1"],
    );
    let shown = tuned(folder.path(), "show", SHOW);
    assert!(shown.out.contains("split exp i0 3"), "{}{}", shown.out, shown.err);
    let plain = tenon(folder.path(), &[&["run", "m.relay"], &run[..]].concat(), "");
    assert_eq!(tuned(folder.path(), "run", &run).out, plain.out);
}

#[test]
fn an_illegal_stored_step_is_named() {
    let folder = folder();
    store(folder.path(), &tenon_codegen::host::processor_name(), &["split exp nowhere 3"]);
    let Finished { code, err, .. } = tuned(folder.path(), "show", SHOW);
    assert_eq!(code, Some(1));
    assert!(err.contains("tuning file") && err.contains("nowhere"), "{err}");
}

#[test]
fn entries_for_another_processor_are_ignored_with_a_note_and_kept() {
    let folder = folder();
    store(folder.path(), "Abacus", &["split exp i0 3"]);
    let Finished { code, out, err } = tuned(folder.path(), "show", SHOW);
    assert_eq!(code, Some(0));
    assert!(!out.contains("split exp i0 3") && err.contains("another processor"), "{out}{err}");
    assert_eq!(tuned(folder.path(), "tune", &["--budget", "1"]).code, Some(0));
    let file: Value =
        serde_json::from_slice(&fs::read(folder.path().join("t.json")).unwrap()).unwrap();
    assert_eq!(file["entries"][0]["processor"], "Abacus");
}

#[test]
fn a_search_starts_a_file_that_can_be_used() {
    let folder = folder();
    let Finished { code, out, err } = tuned(folder.path(), "tune", &["--budget", "1"]);
    assert!(code == Some(0) && out.contains("candidates"), "{out}{err}");
    assert_eq!(tuned(folder.path(), "verify", &[]).code, Some(0));
}

#[test]
fn a_damaged_or_newer_file_is_refused_and_left_alone() {
    let folder = folder();
    for (text, cause) in [
        (r#"{"format": "tenon-tuning", "version": 1, "entries": [{"#, "line 1"),
        (r#"{"format": "tenon-tuning", "version": 2, "kernels": {}}"#, "version 2"),
    ] {
        fs::write(folder.path().join("t.json"), text).unwrap();
        let Finished { code, err, .. } = tuned(folder.path(), "tune", &["--budget", "1"]);
        assert!(code == Some(1) && err.contains("t.json") && err.contains(cause), "{err}");
        assert_eq!(fs::read_to_string(folder.path().join("t.json")).unwrap(), text);
    }
}
