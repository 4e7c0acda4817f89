//! `tenon tune`, and the files that it writes.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tenon::{Isa, Options, Tuning};

use crate::support::{Finished, parse, tenon};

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
        &tenon_runtime::processor::processor_name(),
        &["split exp i0 3", "vectorize exp i1"],
    );
    let shown = tuned(folder.path(), "show", SHOW);
    assert!(shown.out.contains("split exp i0 3"), "{}{}", shown.out, shown.err);
    let plain = tenon(folder.path(), &[&["run", "m.relay"], &run[..]].concat(), "");
    assert_eq!(tuned(folder.path(), "run", &run).out, plain.out);
}

const THREE_KERNELS: &str = "def @main(%x: Tensor[(4, 6), float32], %y: Tensor[(5), float32]) {
    (exp(%x), log(%y), tanh(%x))
}";

/// Stores an illegal step for `log`, a legal one for `exp`, and one that is no step for `tanh`.
fn store_stale_entries(folder: &Path) {
    fs::write(folder.join("m.relay"), THREE_KERNELS).unwrap();
    let entries = [
        ("(Tensor[(5), float32]) log(x0)", "split log nowhere 3"),
        ("(Tensor[(4, 6), float32]) exp(x0)", "split exp i0 3"),
        ("(Tensor[(4, 6), float32]) tanh(x0)", "levitate tanh"),
    ]
    .map(|(kernel, step)| {
        let processor = tenon_runtime::processor::processor_name();
        json!({"processor": processor, "isa": "portable", "kernel": kernel, "steps": [step]})
    });
    let file = json!({"format": "tenon-tuning", "version": 1, "entries": entries});
    fs::write(folder.join("t.json"), file.to_string()).unwrap();
}

#[test]
fn stale_entries_are_named_and_kept_while_the_rest_apply() {
    let folder = folder();
    store_stale_entries(folder.path());
    let Finished { code, out, err } = tuned(folder.path(), "show", SHOW);
    assert!(code == Some(0) && out.contains("split exp i0 3"), "{out}{err}");
    let notes: Vec<_> = err.lines().collect();
    assert_eq!(notes.len(), 2, "{err}");
    assert!(notes[0].contains("t.json, entry 1") && notes[0].contains("nowhere"), "{err}");
    assert!(notes[1].contains("entry 3") && notes[1].contains("levitate"), "{err}");

    // With another program, so that no winner takes a stale entry's place.
    fs::write(folder.path().join("m.relay"), PROGRAM).unwrap();
    assert_eq!(tuned(folder.path(), "tune", &["--budget", "1", "--isa", "portable"]).code, Some(0));
    let file = fs::read_to_string(folder.path().join("t.json")).unwrap();
    assert!(file.contains("nowhere") && file.contains("levitate"), "{file}");
}

#[test]
fn the_library_tells_of_each_stale_entry_once() {
    let (folder, (sender, told)) = (folder(), std::sync::mpsc::channel());
    store_stale_entries(folder.path());
    let tuning = Tuning::load(folder.path().join("t.json")).unwrap();
    let tuning = tuning.on_stale(move |entry| sender.send(entry.number).unwrap());
    let options = Options::new().isa(Isa::Portable).threads(1).tuning(tuning);
    for _ in 0..2 {
        parse(THREE_KERNELS).compile(&options).unwrap();
    }
    assert_eq!(told.try_iter().collect::<Vec<_>>(), [1, 3]);
}

#[test]
fn a_stale_choice_leaves_the_default_implementation() {
    let (folder, stored) =
        (folder(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored/0.1"));
    let mut file: Value =
        serde_json::from_slice(&fs::read(stored.join("layer.tuning.json")).unwrap()).unwrap();
    let entries = file["entries"].as_array_mut().unwrap();
    entries.retain(|entry| entry.get("choices").is_some());
    entries[0]["processor"] = tenon_runtime::processor::processor_name().into();
    entries[0]["choices"]["tile"] = "99x99".into();
    fs::write(folder.path().join("t.json"), file.to_string()).unwrap();
    fs::copy(stored.join("layer.relay"), folder.path().join("m.relay")).unwrap();
    let weights = stored.join("layer.safetensors");
    // With no rules, the product is the one that the entry names.
    let flags = ["--opt", "0", "--isa", "portable", "--params", weights.to_str().unwrap()];
    let Finished { code, err, .. } = tuned(folder.path(), "verify", &flags);
    assert!(code == Some(0) && err.contains("entry 1") && err.contains("99x99"), "{err}");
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
