//! `--device` on the commands.

use crate::support::tenon;

const LAYER: &str = "fn (%x: Tensor[(20, 40), float32], %w: Tensor[(24, 40), float32]) { sort(nn.relu(nn.dense(%x, %w))) }";

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.relay"), LAYER).unwrap();
    folder
}

#[track_caller]
fn succeeds(folder: &tempfile::TempDir, line: &str, input: &str) -> String {
    let finished = tenon(folder.path(), &line.split(' ').collect::<Vec<_>>(), input);
    assert_eq!(finished.code, Some(0), "{line}: {}", finished.err);
    finished.out
}

#[test]
fn bench_says_which_kernels_stay_on_the_processor_and_why() {
    let report = succeeds(&folder(), "bench m.relay --device gpu --seconds 0 --profile --json", "");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let rows = report["profile"].as_array().unwrap();
    let noted: Vec<_> = rows.iter().filter_map(|row| row["notes"][0].as_str()).collect();
    assert_eq!(noted, ["on the processor: it is a serial procedure"]);
    assert_eq!(report["kernels"], rows.len());
    assert_eq!(report["device_kernels"], rows.len() - 1);
}

#[test]
fn every_command_that_compiles_takes_a_device() {
    let folder = folder();
    assert!(succeeds(&folder, "devices", "").starts_with("gpu:0  "));
    assert!(succeeds(&folder, "verify m.relay --device gpu:0", "").contains("agrees"));
    assert!(
        succeeds(&folder, "show m.relay --device gpu --stage schedule", "").contains("workgroups")
    );
    let expected = succeeds(&folder, "run m.relay --random-inputs --device gpu", "");
    for device in ["cpu", "gpu"] {
        succeeds(&folder, &format!("compile m.relay m.tenon --device {device}"), "");
        assert_eq!(succeeds(&folder, "run m.tenon --random-inputs --device gpu", ""), expected);
    }
    let entries = "let %x = [1f, 2f, 3f];\n:schedule %x + %x split add i0 2; bind add i0o workgroups; bind add i0i threads\n%x + %x\n";
    assert!(succeeds(&folder, "repl --device gpu", entries).contains("[2f, 4f, 6f]"));
    let refused = tenon(folder.path(), &["run", "m.relay", "--device", "gpu:99"], "");
    assert!(
        refused.code == Some(1) && refused.err.contains("`tenon devices` lists"),
        "{}",
        refused.err
    );
}

#[test]
#[cfg(target_os = "linux")]
fn without_an_adapter_the_error_says_what_to_install() {
    let folder = folder();
    let mut command =
        crate::support::command(folder.path(), &["run", "m.relay", "--device", "gpu"], "");
    let output = command
        .env("VK_ICD_FILENAMES", "none.json")
        .env("VK_DRIVER_FILES", "none.json")
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains("install a driver"), "{message}");
}

#[test]
fn a_search_tries_other_sizes_and_its_steps_are_used() {
    let folder = folder();
    let summary = succeeds(&folder, "tune m.relay --device gpu --budget 10 --tuning t.json", "");
    assert!(summary.contains("candidates") && !summary.contains(" of 0 "), "{summary}");

    let with_steps = |steps: &[&str]| {
        let entry = serde_json::json!({
            "processor": tenon::adapters().unwrap()[0].name, "isa": "wgsl", "steps": steps,
            "kernel": "(Tensor[(4, 6), float32]) exp(x0)",
        });
        let file =
            serde_json::json!({ "format": "tenon-tuning", "version": 1, "entries": [entry] });
        std::fs::write(folder.path().join("t.json"), file.to_string()).unwrap();
        std::fs::write(
            folder.path().join("e.relay"),
            "fn (%x: Tensor[(4, 6), float32]) { exp(%x) }",
        )
        .unwrap();
        tenon(
            folder.path(),
            &["show", "e.relay", "--device", "gpu", "--stage", "schedule", "--tuning", "t.json"],
            "",
        )
    };
    assert!(with_steps(&["bind exp i0 workgroups"]).out.ends_with("exp\nbind exp i0 workgroups\n"));
    assert!(with_steps(&["parallel exp i0"]).err.contains("is stale"));
}
