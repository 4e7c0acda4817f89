//! Tests that need a process of their own.

use std::ffi::{OsStr, OsString};
use std::process::Command;

/// The words that start a program of this build: its path, after the emulator that runs the tests, if one does.
pub fn words_to_start(program: impl AsRef<OsStr>) -> Vec<OsString> {
    let emulator = std::env::var_os("TENON_TEST_EMULATOR");
    emulator.into_iter().chain([program.as_ref().to_owned()]).collect()
}

pub fn start(program: impl AsRef<OsStr>) -> Command {
    let words = words_to_start(program);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Runs the tests of this program whose names contain `filter`, with one more environment variable.
pub fn rerun(filter: &str, variable: &str) {
    let mut command = start(std::env::current_exe().unwrap());
    let output = command.arg(filter).env(variable, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{}\n{report}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(!report.contains(" 0 passed"), "no test is named {filter}");
}

/// Runs the body of the current test with no other beside it.
#[cfg(target_os = "linux")]
pub fn alone(body: impl FnOnce()) {
    const MARK: &str = "TENON_TEST_IS_ALONE";
    match std::env::var_os(MARK) {
        Some(_) => body(),
        None => rerun(std::thread::current().name().expect("a test's thread has its name"), MARK),
    }
}
