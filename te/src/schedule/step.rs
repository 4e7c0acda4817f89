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
    Tile { axes: [String; 2], factors: [i64; 2] },
    Reorder { axes: Vec<String> },
    Fuse { outer: String, inner: String },
    Unroll { axis: String },
    Vectorize { axis: String },
    Parallel { axis: String },
    Inline,
    ComputeAt { consumer: String, axis: String },
    StoreAt { consumer: String, axis: String },
    StoreRoot,
    CacheRead { source: String, order: Vec<usize> },
    CacheWrite,
    Rfactor { axis: String, factor: i64, position: Option<usize> },
    Prefetch { axis: String, source: String, ahead: String },
    Specialize { axis: String },
    Bind { axis: String, to: Binding },
    Share,
    AsProduct { multiples: [i64; 3] },
}

/// What runs the iterations of a loop on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binding {
    /// A workgroup for each.
    Workgroups,
    /// The threads of a workgroup.
    Threads,
}

impl Binding {
    fn name(self) -> &'static str {
        match self {
            Binding::Workgroups => "workgroups",
            Binding::Threads => "threads",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = &self.stage;
        match &self.action {
            Action::Split { axis, factor } => write!(f, "split {stage} {axis} {factor}"),
            Action::Tile { axes: [first, second], factors: [down, across] } => {
                write!(f, "tile {stage} {first} {second} {down} {across}")
            }
            Action::Reorder { axes } => {
                write!(f, "reorder {stage}")?;
                axes.iter().try_for_each(|axis| write!(f, " {axis}"))
            }
            Action::Fuse { outer, inner } => write!(f, "fuse {stage} {outer} {inner}"),
            Action::Unroll { axis } => write!(f, "unroll {stage} {axis}"),
            Action::Vectorize { axis } => write!(f, "vectorize {stage} {axis}"),
            Action::Parallel { axis } => write!(f, "parallel {stage} {axis}"),
            Action::Specialize { axis } => write!(f, "specialize {stage} {axis}"),
            Action::Bind { axis, to } => write!(f, "bind {stage} {axis} {}", to.name()),
            Action::Share => write!(f, "share {stage}"),
            Action::AsProduct { multiples: [rows, columns, depth] } => {
                write!(f, "as_product {stage} {rows} {columns} {depth}")
            }
            Action::Inline => write!(f, "inline {stage}"),
            Action::ComputeAt { consumer, axis } => {
                write!(f, "compute_at {stage} {consumer} {axis}")
            }
            Action::StoreAt { consumer, axis } => write!(f, "store_at {stage} {consumer} {axis}"),
            Action::StoreRoot => write!(f, "store_root {stage}"),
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
            let usages = Step::FORMS.map(|(usage, _)| usage);
            let reason =
                match usages.into_iter().find(|usage| verb(usage) == words.first().copied()) {
                    Some(usage) => format!("it is written `{usage}`"),
                    None => format!(
                        "the steps are {}",
                        crate::print::list(usages.into_iter().flat_map(verb))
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
        ("tile", 4) => Action::Tile {
            axes: [word(0), word(1)],
            factors: [arguments[2].parse().ok()?, arguments[3].parse().ok()?],
        },
        ("reorder", count) => Action::Reorder { axes: (0..count).map(word).collect() },
        ("fuse", 2) => Action::Fuse { outer: word(0), inner: word(1) },
        ("unroll", 1) => Action::Unroll { axis: word(0) },
        ("vectorize", 1) => Action::Vectorize { axis: word(0) },
        ("parallel", 1) => Action::Parallel { axis: word(0) },
        ("specialize", 1) => Action::Specialize { axis: word(0) },
        ("bind", 2) => {
            let mut all = [Binding::Workgroups, Binding::Threads].into_iter();
            Action::Bind { axis: word(0), to: all.find(|own| own.name() == arguments[1])? }
        }
        ("share", 0) => Action::Share,
        ("as_product", 3) => {
            let [rows, columns, depth] = [0, 1, 2].map(|own| arguments[own].parse().ok());
            Action::AsProduct { multiples: [rows?, columns?, depth?] }
        }
        ("inline", 0) => Action::Inline,
        ("compute_at", 2) => Action::ComputeAt { consumer: word(0), axis: word(1) },
        ("store_at", 2) => Action::StoreAt { consumer: word(0), axis: word(1) },
        ("store_root", 0) => Action::StoreRoot,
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
    /// How each kind of step is written, and what it does.
    pub const FORMS: [(&'static str, &'static str); 19] = [
        ("split STAGE LOOP FACTOR", "makes two loops of one"),
        (
            "tile STAGE LOOP LOOP FACTOR FACTOR",
            "splits two loops, and puts the inner halves inside",
        ),
        ("reorder STAGE LOOP...", "puts loops in this order"),
        ("fuse STAGE OUTER INNER", "makes one loop of two"),
        ("unroll STAGE LOOP", "writes out its iterations"),
        ("vectorize STAGE LOOP", "runs its iterations in the lanes of vectors"),
        ("parallel STAGE LOOP", "shares its iterations among threads"),
        ("inline STAGE", "computes it wherever it is read"),
        ("compute_at STAGE CONSUMER LOOP", "computes there the part that is read"),
        ("store_at STAGE CONSUMER LOOP", "keeps it there, so only what is new is computed"),
        ("store_root STAGE", "as store_at, outside all the loops"),
        ("cache_read STAGE SOURCE [AXIS_NUMBER...]", "reads a copy of the source"),
        ("cache_write STAGE", "moves its work to a new stage"),
        ("rfactor STAGE LOOP FACTOR [AXIS_NUMBER]", "reduces in parts, in a new stage"),
        ("prefetch STAGE LOOP SOURCE OUTER_LOOP", "fetches what the outer loop needs next"),
        ("specialize STAGE LOOP", "drops guards and clamps where they do nothing"),
        ("bind STAGE LOOP workgroups|threads", "runs its iterations side by side on a GPU"),
        ("share STAGE", "keeps it in memory that a workgroup's threads share"),
        ("as_product STAGE ROWS COLUMNS DEPTH", "makes it a product of padded matrices"),
    ];

    /// Reads steps that are separated by semicolons or line breaks. `//` starts a comment.
    pub fn parse_all(text: &str) -> Result<Vec<Step>, ScheduleError> {
        let code = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
        code.flat_map(|line| line.split(';'))
            .filter(|step| !step.trim().is_empty())
            .map(str::parse)
            .collect()
    }
}
