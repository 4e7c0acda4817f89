//! The `tenon` command.

fn main() -> std::process::ExitCode {
    tenon::cli::main()
}
