//! Schedule steps as data, and their text form: a verb, a stage, then the arguments.

use std::fmt;
use std::str::FromStr;

use super::ScheduleError;

/// One step of a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// The stage that it applies to.
    pub stage: String,
    /// What it does.
    pub action: Action,
}

/// What a [`Step`] does. [`StageSchedule`](super::StageSchedule) describes each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the arguments of the methods of the same names")]
pub enum Action {
    Split { axis: String, factor: i64 },
    Reorder { axes: Vec<String> },
    Fuse { outer: String, inner: String },
    Unroll { axis: String },
    Vectorize { axis: String },
    Parallel { axis: String },
    Inline,
    ComputeAt { consumer: String, axis: String },
    CacheRead { source: String, order: Vec<usize> },
    CacheWrite,
    Rfactor { axis: String, factor: i64, position: Option<usize> },
    Prefetch { axis: String, source: String, ahead: String },
    Specialize { axis: String },
}

const USAGES: [&str; 13] = [
    "split STAGE LOOP FACTOR",
    "reorder STAGE LOOP...",
    "fuse STAGE OUTER INNER",
    "unroll STAGE LOOP",
    "vectorize STAGE LOOP",
    "parallel STAGE LOOP",
    "inline STAGE",
    "compute_at STAGE CONSUMER LOOP",
    "cache_read STAGE SOURCE [AXIS_NUMBER...]",
    "cache_write STAGE",
    "rfactor STAGE LOOP FACTOR [AXIS_NUMBER]",
    "prefetch STAGE LOOP SOURCE OUTER_LOOP",
    "specialize STAGE LOOP",
];

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = &self.stage;
        match &self.action {
            Action::Split { axis, factor } => write!(f, "split {stage} {axis} {factor}"),
            Action::Reorder { axes } => {
                write!(f, "reorder {stage}")?;
                axes.iter().try_for_each(|axis| write!(f, " {axis}"))
            }
            Action::Fuse { outer, inner } => write!(f, "fuse {stage} {outer} {inner}"),
            Action::Unroll { axis } => write!(f, "unroll {stage} {axis}"),
            Action::Vectorize { axis } => write!(f, "vectorize {stage} {axis}"),
            Action::Parallel { axis } => write!(f, "parallel {stage} {axis}"),
            Action::Specialize { axis } => write!(f, "specialize {stage} {axis}"),
            Action::Inline => write!(f, "inline {stage}"),
            Action::ComputeAt { consumer, axis } => {
                write!(f, "compute_at {stage} {consumer} {axis}")
            }
            Action::CacheRead { source, order } => {
                write!(f, "cache_read {stage} {source}")?;
                order.iter().try_for_each(|axis| write!(f, " {axis}"))
            }
            Action::CacheWrite => write!(f, "cache_write {stage}"),
            Action::Rfactor { axis, factor, position } => {
                write!(f, "rfactor {stage} {axis} {factor}")?;
                position.iter().try_for_each(|position| write!(f, " {position}"))
            }
            Action::Prefetch { axis, source, ahead } => {
                write!(f, "prefetch {stage} {axis} {source} {ahead}")
            }
        }
    }
}

impl FromStr for Step {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Step, ScheduleError> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let parsed = match words[..] {
            [verb, stage, ref arguments @ ..] => {
                parse_action(verb, arguments).map(|action| Step { stage: stage.to_owned(), action })
            }
            _ => None,
        };
        parsed.ok_or_else(|| {
            let verb = |usage: &'static str| usage.split(' ').next();
            let reason =
                match USAGES.into_iter().find(|usage| verb(usage) == words.first().copied()) {
                    Some(usage) => format!("it is written `{usage}`"),
                    None => format!(
                        "the steps are {}",
                        crate::print::list(USAGES.into_iter().flat_map(verb))
                    ),
                };
            ScheduleError::Step { step: words.join(" "), reason }
        })
    }
}

fn parse_action(verb: &str, arguments: &[&str]) -> Option<Action> {
    let word = |position: usize| arguments[position].to_owned();
    Some(match (verb, arguments.len()) {
        ("split", 2) => Action::Split { axis: word(0), factor: arguments[1].parse().ok()? },
        ("reorder", count) => Action::Reorder { axes: (0..count).map(word).collect() },
        ("fuse", 2) => Action::Fuse { outer: word(0), inner: word(1) },
        ("unroll", 1) => Action::Unroll { axis: word(0) },
        ("vectorize", 1) => Action::Vectorize { axis: word(0) },
        ("parallel", 1) => Action::Parallel { axis: word(0) },
        ("specialize", 1) => Action::Specialize { axis: word(0) },
        ("inline", 0) => Action::Inline,
        ("compute_at", 2) => Action::ComputeAt { consumer: word(0), axis: word(1) },
        ("cache_read", 1..) => {
            let order =
                arguments[1..].iter().map(|axis| axis.parse().ok()).collect::<Option<_>>()?;
            Action::CacheRead { source: word(0), order }
        }
        ("cache_write", 0) => Action::CacheWrite,
        ("rfactor", 2 | 3) => Action::Rfactor {
            axis: word(0),
            factor: arguments[1].parse().ok()?,
            position: arguments.get(2).map(|number| number.parse()).transpose().ok()?,
        },
        ("prefetch", 3) => Action::Prefetch { axis: word(0), source: word(1), ahead: word(2) },
        _ => return None,
    })
}

impl Step {
    /// Reads steps that are separated by semicolons or line breaks. `//` starts a comment.
    pub fn parse_all(text: &str) -> Result<Vec<Step>, ScheduleError> {
        let code = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
        code.flat_map(|line| line.split(';'))
            .filter(|step| !step.trim().is_empty())
            .map(str::parse)
            .collect()
    }
}
