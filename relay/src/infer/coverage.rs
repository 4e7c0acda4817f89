//! Whether the arms of a `match` accept every value.

use super::Untyped;
use crate::{Arm, Pattern, TypeError};

/// The most cases that are looked at. The question is exponential at worst.
const MOST_CASES: usize = 1 << 16;

/// Values that are still to be looked at.
struct Case<'a> {
    /// For each arm that may accept them, its patterns for the parts left, the next one last.
    rows: Vec<Vec<&'a Pattern>>,
    /// The constructors and their numbers of fields that were chosen on the way, in prefix order.
    chosen: Vec<(&'a str, usize)>,
}

/// A description of some value that no arm accepts, if there is one.
pub(super) fn uncovered(source: &Untyped, arms: &[Arm]) -> Result<Option<String>, TypeError> {
    let mut cases = vec![Case {
        rows: arms.iter().map(|arm| vec![&arm.pattern]).collect(),
        chosen: Vec::new(),
    }];
    for _ in 0..MOST_CASES {
        let Some(Case { rows, chosen }) = cases.pop() else { return Ok(None) };
        if rows.is_empty() {
            return Ok(Some(describe(&mut chosen.into_iter())));
        }
        let accepts_all = |row: &Vec<&Pattern>| row.iter().all(|pattern| head(pattern).is_none());
        if rows.iter().any(accepts_all) {
            continue;
        }
        let forms = match rows.iter().find_map(|row| head(row.last()?)) {
            None => vec![("_", 0)],
            Some(("", fields)) => vec![("", fields.len())],
            Some((name, _)) => {
                let siblings = &source.module.data_types[&source.constructors[name].0].constructors;
                siblings.iter().map(|sibling| (&*sibling.name, sibling.fields.len())).collect()
            }
        };
        for (name, count) in forms.into_iter().rev() {
            let narrowed = rows.iter().filter_map(|row| {
                let (next, rest) = row.split_last()?;
                let fields: Vec<&Pattern> = match head(next) {
                    None => vec![&Pattern::Wildcard; count],
                    Some((own, fields)) if own == name && fields.len() == count => {
                        fields.iter().rev().collect()
                    }
                    Some(_) => return None,
                };
                Some([rest, &fields].concat())
            });
            cases.push(Case {
                rows: narrowed.collect(),
                chosen: [&chosen[..], &[(name, count)]].concat(),
            });
        }
    }
    Err(TypeError::limit("the number of cases in a match", MOST_CASES))
}

/// The constructor that a pattern asks for, which is empty for a tuple, and its fields.
fn head(pattern: &Pattern) -> Option<(&str, &[Pattern])> {
    match pattern {
        Pattern::Constructor(name, fields) => Some((name, fields)),
        Pattern::Tuple(fields) => Some(("", fields)),
        Pattern::Wildcard | Pattern::Variable(_) => None,
    }
}

fn describe(chosen: &mut dyn Iterator<Item = (&str, usize)>) -> String {
    match chosen.next().unwrap_or(("_", 0)) {
        (name, 0) => name.to_owned(),
        (name, count) => format!(
            "{name}({})",
            (0..count).map(|_| describe(chosen)).collect::<Vec<_>>().join(", ")
        ),
    }
}
