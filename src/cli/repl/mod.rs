//! `tenon repl`: reads entries from a terminal or a pipe, and hands them to a [`Session`].

mod commands;
mod completion;
mod help;
mod rules;
mod schedule;
mod session;

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::PathBuf;

use completion::Names;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};
use session::Session;
use tenon_relay::text;

use super::{Failure, Outcome, report};
use crate::Options;

const PROMPT: &str = "tenon> ";
const CONTINUATION: &str = "  ...> ";

pub(super) fn repl(options: Options, out: &mut dyn Write) -> Outcome {
    let mut session = Session::new(options);
    if io::stdin().is_terminal() {
        interactive(&mut session, out)
    } else {
        piped(&mut session, out)
    }
}

fn is_whole(entry: &str) -> bool {
    match entry.split_whitespace().next() {
        // The brackets in a path need not match.
        Some(":load" | ":save") => true,
        Some(command) if command.starts_with(':') => !text::is_unfinished(entry),
        _ => !text::expects_more(entry),
    }
}

/// Evaluates one entry, and says whether it succeeded. Only a failure to write ends the REPL.
fn attempt(session: &mut Session, entry: &str, out: &mut dyn Write) -> Result<bool, Failure> {
    let outcome = session.enter(entry, out);
    out.flush()?;
    match outcome {
        Err(Failure::Output(fault)) => Err(fault.into()),
        other => Ok(other.inspect_err(report::failure).is_ok()),
    }
}

fn piped(session: &mut Session, out: &mut dyn Write) -> Outcome {
    let (mut entry, mut failures) = (String::new(), 0);
    let mut lines = io::stdin().lock().lines().peekable();
    while let Some(line) = lines.next().filter(|_| !session.has_quit) {
        entry += line
            .map_err(|fault| Failure::Other(format!("cannot read standard input: {fault}")))?
            .trim_start_matches('\u{feff}');
        entry.push('\n');
        if is_whole(&entry) || lines.peek().is_none() {
            failures += usize::from(!attempt(session, &std::mem::take(&mut entry), out)?);
        }
        if session.has_quit {
            break;
        }
    }
    if failures == 0 {
        Ok(())
    } else {
        Err(Failure::Other(format!("{failures} of the entries failed")))
    }
}

fn history_file() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".tenon_history"))
}

fn interactive(session: &mut Session, out: &mut dyn Write) -> Outcome {
    let terminal =
        |fault: ReadlineError| Failure::Other(format!("cannot use the terminal: {fault}"));
    let config = Config::builder().completion_type(CompletionType::List).build();
    let mut editor: Editor<Names, DefaultHistory> =
        Editor::with_config(config).map_err(terminal)?;
    // A REPL is still of use without its history, or without a way to interrupt it.
    let _ = history_file().map(|path| editor.load_history(&path));
    let _ = signal_hook::flag::register(signal_hook::consts::SIGINT, session.cancel.flag().clone());
    writeln!(out, "Enter Relay text, or :help for the commands.")?;
    out.flush()?;
    let mut entry = String::new();
    while !session.has_quit {
        editor.set_helper(Some(Names(session.names())));
        match editor.readline(if entry.is_empty() { PROMPT } else { CONTINUATION }) {
            Ok(line) => entry += &(line + "\n"),
            Err(ReadlineError::Interrupted) => entry.clear(),
            Err(ReadlineError::Eof) => break,
            Err(fault) => return Err(terminal(fault)),
        }
        if is_whole(&entry) {
            editor.add_history_entry(entry.trim_end()).map_err(terminal)?;
            let _ = history_file().map(|path| editor.append_history(&path));
            session.cancel.reset();
            attempt(session, &std::mem::take(&mut entry), out)?;
        }
    }
    Ok(())
}
