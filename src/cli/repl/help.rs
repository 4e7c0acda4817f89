//! `:help`: the list of commands, one command in full, or an operator's reference.

use std::io::Write;

use tenon_te::Step;

use super::commands::{COMMANDS, Command, find_command, unknown};
use super::session::Session;
use crate::cli::Outcome;

pub(super) fn help(session: &mut Session, name: &str, out: &mut dyn Write) -> Outcome {
    if name.is_empty() {
        return list(out);
    }
    if let Some(definition) = session.registry.get(name) {
        return Ok(write!(out, "{definition}")?);
    }
    if name.starts_with(':') {
        return describe(find_command(name)?, out);
    }
    let operators = session.registry.iter().map(|definition| &*definition.name);
    describe(
        find_command(&format!(":{name}")).map_err(|_| unknown("operator", name, operators))?,
        out,
    )
}

fn list(out: &mut dyn Write) -> Outcome {
    writeln!(
        out,
        "Enter a `def`, a `type`, a `let %name = ...;` or an expression, or one of these:"
    )?;
    for command in COMMANDS {
        writeln!(out, "  {:28}{}", command.usage(), command.summary)?;
    }
    Ok(())
}

fn describe(command: &Command, out: &mut dyn Write) -> Outcome {
    writeln!(out, "{}", command.usage())?;
    command.details.lines().try_for_each(|line| writeln!(out, "  {line}"))?;
    if command.name == ":rule" {
        write!(out, "{}", tenon_relay::optimizer::vocabulary())?;
    }
    if command.name == ":schedule" {
        writeln!(out, "The steps:")?;
        for (usage, effect) in Step::FORMS {
            writeln!(out, "  {usage:42}{effect}")?;
        }
    }
    Ok(())
}
