//! The `tenon` command.

use std::fs;

use tempfile::TempDir;
use tenon::files;

use crate::support::{attempt, command, tenon, tensors};

const SCALE: &str =
    "def @main(%x: Tensor[(n), float32], %v0.w: float32) {\n  (%x * %v0.w, argmax(%x))\n}\n";

/// A folder with `scale é.relay`, its input in `x.npy` and its weight in `w.safetensors`.
pub fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("scale é.relay"), SCALE).unwrap();
    files::write_npy(folder.path().join("x.npy"), &tensors("[1f, 3f]")[0]).unwrap();
    files::write_npy(folder.path().join("double.npy"), &tensors("[1f64]")[0]).unwrap();
    files::write_safetensors(
        folder.path().join("w.safetensors"),
        &[("0.w".into(), tensors("2f").remove(0))],
    )
    .unwrap();
    folder
}

fn on_scale(folder: &TempDir, verb: &str, flags: &str) -> crate::support::Finished {
    let arguments: Vec<_> =
        [verb, "scale é.relay"].into_iter().chain(flags.split_whitespace()).collect();
    tenon(folder.path(), &arguments, "")
}

#[test]
fn run_prints_and_writes_results_and_gradients() {
    let folder = folder();
    let run = on_scale(
        &folder,
        "run",
        "--input x=x.npy --params w.safetensors --grad x --output results",
    );
    let expected = "out0: Tensor[(2), float32] = [2f, 6f]\nout1: int32 = 1\ngrad_x: Tensor[(2), float32] = [2f, 2f]\n";
    assert_eq!((run.code, &*run.out, &*run.err), (Some(0), expected, ""));
    assert_eq!(
        files::read_npy(folder.path().join("results/out2.npy")).unwrap(),
        tensors("[2f, 2f]")[0]
    );
}

#[test]
fn a_weight_has_a_gradient() {
    let run = on_scale(&folder(), "run", "--input x=x.npy --params w.safetensors --grad v0.w");
    assert!(run.out.ends_with("grad_v0.w: float32 = 4f\n"), "{}{}", run.out, run.err);
}

#[test]
fn random_inputs_follow_the_seed_and_the_dimension() {
    let folder = folder();
    let [first, again, other] = ["1", "1", "2"].map(|seed| {
        on_scale(&folder, "run", &format!("--random-inputs --dim n=900 --seed {seed}")).out
    });
    assert!(first == again && first != other);
    assert!(
        first.starts_with("out0: Tensor[(900), float32] = [")
            && first.contains(", ..., ")
            && first.len() < 200
    );
}

#[test]
fn faults_exit_with_1_and_wrong_command_lines_with_2() {
    let folder = folder();
    for (flags, code, words) in [
        ("", 1, r#"no value was given for "x", "v0.w""#),
        ("--input y=x.npy", 1, r#"there is no input "y""#),
        ("--input x=absent.npy", 1, "cannot read absent.npy"),
        ("--input x=double.npy --random-inputs", 1, r#".astype("float32")"#),
        ("--random-inputs --dim m=2", 1, r#"there is no dimension "m"; the model has "n""#),
        ("--random-inputs --output x.npy", 1, "cannot write x.npy"),
        ("--input x", 2, "expected NAME=VALUE"),
        ("--opt 3", 2, "--opt"),
        ("--threads 0", 2, "--threads"),
    ] {
        let run = on_scale(&folder, "run", flags);
        assert_eq!((run.code, &*run.out), (Some(code), ""), "{flags}");
        assert!(run.err.contains(words), "{flags}: {}", run.err);
    }
}

#[test]
fn a_type_error_underlines_the_call() {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("m.relay"),
        "fn (%x: Tensor[(2, 3), int8]) {\n  abs(squeeze(%x, axis=-1))\n}",
    )
    .unwrap();
    insta::assert_snapshot!(tenon(folder.path(), &["check", "m.relay"], "").err);
}

#[test]
fn info_verify_and_ops() {
    let folder = folder();
    insta::assert_snapshot!(on_scale(&folder, "info", "--params w.safetensors").out);
    let verified = on_scale(&folder, "verify", "");
    assert_eq!(verified.code, Some(0));
    assert!(verified.out.contains("agrees") && verified.err.contains("random"));
    assert!(tenon(folder.path(), &["ops"], "").out.lines().any(|line| line == "nn.conv2d"));
    assert!(
        tenon(folder.path(), &["ops", "--onnx"], "")
            .out
            .lines()
            .any(|line| line.starts_with("Conv 1-"))
    );
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let folder = folder();
    let lines = [
        "ops",
        "check scale.relay",
        "show scale.relay --stage asm",
        "run scale.relay --random-inputs",
        "repl",
    ];
    fs::write(folder.path().join("scale.relay"), SCALE).unwrap();
    for line in lines {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let arguments: Vec<_> = line.split(' ').collect();
        let output =
            command(folder.path(), &arguments, "1 + 1\n:help\n").stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
    }
}

#[test]
fn a_failed_write_leaves_no_part_of_the_output() {
    let folder = folder();
    let listing = |name: &str| fs::read_dir(folder.path().join(name)).unwrap().count();
    // A folder stands where the second result, and then the text, should go.
    fs::create_dir_all(folder.path().join("results/out1.npy")).unwrap();
    let run = on_scale(&folder, "run", "--random-inputs --output results");
    assert_eq!((run.code, listing("results")), (Some(1), 1), "{}", run.err);
    fs::create_dir_all(folder.path().join("converted/m.relay")).unwrap();
    let convert = on_scale(&folder, "convert", "converted/m.relay");
    assert_eq!((convert.code, listing("converted")), (Some(1), 1), "{}", convert.err);
}

#[cfg(unix)]
#[test]
fn a_write_that_runs_out_of_room_keeps_the_old_result() {
    let folder = folder();
    let old = folder.path().join("results/out0.npy");
    fs::create_dir(folder.path().join("results")).unwrap();
    fs::write(&old, "old").unwrap();
    // Room for the file that QEMU writes as it starts, but not for the result.
    let script = r#"ulimit -f 32; "$@" run scale* --random-inputs --dim n=9999 --output results"#;
    let mut shell = std::process::Command::new("sh");
    shell.current_dir(folder.path()).args(["-c", script, "sh"]);
    shell.args(crate::process::words_to_start(env!("CARGO_BIN_EXE_tenon")));
    let output = shell.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write results/out0.npy"));
    assert_eq!(fs::read_dir(folder.path().join("results")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(old).unwrap(), "old");
}

#[test]
fn names_stay_text_in_dot_json_and_info() {
    let folder = TempDir::new().unwrap();
    let program = r#"fn (%"a\"]; b\\\n\u001b[2J": Tensor[(?"\u001b"), float32]) { exp(%"a\"]; b\\\n\u001b[2J") }"#;
    fs::write(folder.path().join("m.relay"), program).unwrap();
    let printed = |line: &str| attempt(&folder, line).out;
    let dot = printed("show m.relay --stage dot");
    assert!(dot.contains(r#"[label="%a\"]; b\\"#), "{dot}");
    for line in [
        "check m.relay",
        "info m.relay",
        "run m.relay --random-inputs",
        "show m.relay --stage dot",
        "show m.relay --stage loops",
    ] {
        assert!(!printed(line).is_empty() && !printed(line).contains('\u{1b}'), "{line}");
    }
    let json = printed("bench m.relay --seconds 0 --json --profile");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["kernels"], 1);
}

#[test]
fn the_caller_works_alone_if_the_system_refuses_threads() {
    let folder = TempDir::new().unwrap();
    let program =
        "fn (%x: Tensor[(600, 600), float32]) { sum(exp(%x * 0f)) + sum(ones(shape=[9, 9])) }";
    fs::write(folder.path().join("m.relay"), program).unwrap();
    for flags in
        ["", "--threads 1", "--threads 3", "--backend interp", "--backend interp --threads 3"]
    {
        let line = format!("run m.relay --random-inputs {flags}");
        let arguments: Vec<_> = line.split_whitespace().collect();
        let mut run = command(folder.path(), &arguments, "");
        let output = run.env("RUST_MIN_STACK", "1000000000000000").output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(printed, "out0: float32 = 360081f\n", "{flags}");
    }
}
