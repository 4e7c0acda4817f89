//! Tests that need a process of their own.

use std::process::Command;

/// Runs the tests of this program whose names contain `filter`, with one more environment variable.
pub fn rerun(filter: &str, variable: &str) {
    let mut command = Command::new(std::env::current_exe().unwrap());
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
pub fn alone(body: impl FnOnce()) {
    const MARK: &str = "TENON_TEST_IS_ALONE";
    match std::env::var_os(MARK) {
        Some(_) => body(),
        None => rerun(std::thread::current().name().expect("a test's thread has its name"), MARK),
    }
}
