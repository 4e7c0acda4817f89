//! Messages on standard error.

use std::io::{self, IsTerminal, Write};

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term::termcolor::{ColorChoice, StandardStream};
use codespan_reporting::term::{self, Config};
use tenon_relay::Origin;

use super::Failure;
use crate::{Error, InputError, Source};

/// A line longer than this is not quoted: a printed model may have all its parameters on one.
const LONGEST_QUOTED_LINE: usize = 400;

/// Says something that is not a result. There is nowhere to report it if this fails.
pub(super) fn note(message: &str) {
    let _ = writeln!(io::stderr(), "note: {message}");
}

/// Explains a failure, with the source underlined where there is one.
pub(super) fn failure(failure: &Failure) {
    let diagnostics = match failure {
        Failure::Library(error) => error.diagnostics(),
        _ => None,
    };
    let Some(diagnostics) = diagnostics else {
        let advice = match failure {
            Failure::Library(Error::Input(InputError::Missing { .. })) => {
                Some("use --input NAME=FILE.npy, --params FILE or --random-inputs")
            }
            Failure::Library(Error::Input(InputError::Untyped { .. })) => Some(
                "use --input NAME=FILE.npy or --type 'NAME=Tensor[(1, 784), float32]'; \
                 weights come from init_net.pb beside the net, or from --params FILE",
            ),
            _ => None,
        };
        return emit(
            None,
            &Diagnostic::error().with_message(failure).with_notes_iter(advice.map(String::from)),
        );
    };
    for fault in &diagnostics.faults {
        let mut diagnostic = Diagnostic::error().with_message(fault);
        if let (Some(source), Origin::Text(span)) = (&diagnostics.source, &fault.origin) {
            let (before, rest) = source.text.split_at_checked(span.start).unwrap_or_default();
            let rest_of_line = rest.lines().next().unwrap_or_default().len();
            if before.rsplit('\n').next().unwrap_or_default().len() + rest_of_line
                <= LONGEST_QUOTED_LINE
            {
                let end = span.end.min(span.start + rest_of_line);
                diagnostic.labels.push(Label::primary((), span.start..end));
            } else {
                let (line, column) = source.line_and_column(span.start);
                diagnostic.notes.push(format!("at {}:{line}:{column}", source.name));
            }
        }
        emit(diagnostics.source.as_deref(), &diagnostic);
    }
}

fn emit(source: Option<&Source>, diagnostic: &Diagnostic<()>) {
    let file = source.map_or(SimpleFile::new("", ""), |s| SimpleFile::new(&*s.name, &*s.text));
    let colour = if io::stderr().is_terminal() { ColorChoice::Auto } else { ColorChoice::Never };
    let stream = StandardStream::stderr(colour);
    let _ = term::emit_to_write_style(&mut stream.lock(), &Config::default(), &file, diagnostic);
}
