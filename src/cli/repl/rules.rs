//! `:rule` and `:forget`: rewrite rules that are typed in.

use std::io::Write;
use std::sync::Arc;

use tenon_relay::Origin;
use tenon_relay::optimizer::{RuleFault, built_in_rules, check_pattern};

use super::commands::unknown;
use super::session::Session;
use crate::cli::Outcome;
use crate::rules::Rule;
use crate::{Error, Source};

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

pub(super) fn rule(session: &mut Session, line: &str, out: &mut dyn Write) -> Outcome {
    if line.is_empty() {
        return session.options.rules.iter().try_for_each(|rule| describe(rule, out));
    }
    if is_name(line) {
        let rules = [built_in_rules(), session.options.rules.clone()].concat();
        let mut named = rules.iter().filter(|rule| rule.name() == line).peekable();
        return match named.peek() {
            Some(_) => named.try_for_each(|rule| describe(rule, out)),
            None => Err(unknown("rule", line, rules.iter().map(Rule::name))),
        };
    }
    let is_free = |name: &String| session.options.rules.iter().all(|rule| rule.name() != name);
    let (name, text) = match line.split_once(':').filter(|(name, _)| is_name(name.trim_end())) {
        Some((name, text)) => (name.trim_end().to_owned(), text.trim_start()),
        None => {
            ((1..).map(|number| format!("rule-{number}")).find(is_free).unwrap_or_default(), line)
        }
    };
    let rule = Rule::parse(&name, text, &session.registry).map_err(|fault| {
        let source = Arc::new(Source { name: ":rule".to_owned(), text: text.to_owned() });
        Error::program(&fault.message, &Origin::Text(fault.span)).in_source(Some(&source))
    })?;
    // A rule may hold for the values that its author has in mind, so a failure does not refuse it.
    match check_pattern(&rule) {
        Ok(count) => writeln!(out, "{name}: it holds on {count} random programs")?,
        Err(RuleFault::Differs { expected, found, .. }) => {
            writeln!(out, "{name}: warning: on a random program it changes {expected} to {found}")?;
        }
        Err(RuleFault::DoesNotApply) => {
            writeln!(out, "{name}: warning: it applied to no random program, and so is untested")?;
        }
        Err(fault) => writeln!(out, "{name}: warning: it is untested, since {fault}")?,
    }
    session.options.rules.retain(|own| own.name() != name);
    session.options.rules.push(rule);
    Ok(())
}

fn describe(rule: &Rule, out: &mut dyn Write) -> Outcome {
    Ok(writeln!(out, "{}: {}", rule.name(), rule.text().unwrap_or("a search, written in Rust"))?)
}

pub(super) fn forget(session: &mut Session, name: &str, _: &mut dyn Write) -> Outcome {
    let rules = &mut session.options.rules;
    match rules.iter().position(|rule| rule.name() == name) {
        Some(position) => drop(rules.remove(position)),
        None => return Err(unknown("rule of yours called", name, rules.iter().map(Rule::name))),
    }
    Ok(())
}
