//! Tab completion.

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::{Context, Helper};

/// The commands, operators, functions and bindings, each as it is typed.
pub(super) struct Names(pub Vec<String>);

impl Completer for Names {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        context: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let before =
            line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || "_.".contains(c));
        let before = before
            .strip_suffix(['%', '@'])
            .or(before.strip_suffix(':').filter(|rest| rest.is_empty() || *rest == ":help "))
            .unwrap_or(before);
        let word = &line[before.len()..cursor];
        if (before.starts_with(":load ") || before.starts_with(":save ")) && !word.starts_with('%')
        {
            return FilenameCompleter::new().complete(line, cursor, context);
        }
        let candidates = self.0.iter().filter(|name| name.starts_with(word));
        Ok((
            before.len(),
            candidates
                .map(|name| Pair { display: name.clone(), replacement: name.clone() })
                .collect(),
        ))
    }
}

impl rustyline::hint::Hinter for Names {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Names {}

impl rustyline::validate::Validator for Names {}

impl Helper for Names {}
