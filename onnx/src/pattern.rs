//! Regular expressions in the syntax of RE2.

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input, MatchKind};

/// A compiled expression. No search backtracks.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    /// Finds where the first match starts.
    first: Regex,
    /// Finds where the longest match from a place ends.
    longest: Regex,
}

impl Pattern {
    pub fn new(written: &str) -> Result<Self, String> {
        let pattern = translated(written);
        let build = |kind| {
            Regex::builder().configure(Regex::config().match_kind(kind)).build(&pattern).map_err(
                |fault| {
                    let cause = fault.syntax_error().map_or(fault.to_string(), ToString::to_string);
                    let cause =
                        cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    format!("the pattern {written:?} is invalid: {cause}")
                },
            )
        };
        Ok(Self { first: build(MatchKind::LeftmostFirst)?, longest: build(MatchKind::All)? })
    }

    fn longest_from(&self, text: &str, start: usize) -> Option<usize> {
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        self.longest.search_half(&input).map(|end| end.offset())
    }

    pub fn matches_all_of(&self, text: &str) -> bool {
        self.longest_from(text, 0) == Some(text.len())
    }

    /// The leftmost longest matches that do not overlap. One of fewer than `shortest` characters does
    /// not count, and the search goes on from its second.
    pub fn matches(&self, text: &str, shortest: usize) -> Vec<Range<usize>> {
        let (mut found, mut from) = (Vec::new(), 0);
        while from < text.len()
            && let Some(first) = self.first.search(&Input::new(text).range(from..))
        {
            let span = first.start()..self.longest_from(text, first.start()).unwrap_or(first.end());
            if text
                .get(span.clone())
                .is_some_and(|own| own.chars().nth(shortest.max(1) - 1).is_some())
            {
                from = span.end;
                found.push(span);
            } else {
                from = text.ceil_char_boundary((span.start + 1).min(text.len()));
            }
        }
        found
    }
}

/// The same expression as the `regex` crates read it. In RE2 the short classes are of ASCII alone, and
/// a class has no operators.
fn translated(written: &str) -> String {
    let (mut out, mut rest) = (String::new(), written);
    // Where the members of the class that is open begin in `out`.
    let mut class: Option<usize> = None;
    let literal = |letter: char| format!("\\x{{{:x}}}", u32::from(letter));
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        match (letter, class) {
            ('\\', _) if let Some(quoted) = rest.strip_prefix('Q') => {
                let text;
                (text, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
                out.extend(text.chars().map(literal));
            }
            ('\\', _) if let Some(next) = rest.chars().next() => {
                rest = &rest[next.len_utf8()..];
                out += &match next {
                    'd' => "[0-9]".to_owned(),
                    'D' => "[^0-9]".to_owned(),
                    'w' => "[0-9A-Za-z_]".to_owned(),
                    'W' => "[^0-9A-Za-z_]".to_owned(),
                    's' => r"[\t\n\f\r ]".to_owned(),
                    'S' => r"[^\t\n\f\r ]".to_owned(),
                    'b' | 'B' => format!("(?-u:\\{next})"),
                    _ if next.is_ascii_punctuation() => literal(next),
                    _ => format!("\\{next}"),
                };
            }
            ('[', None) => {
                out.push('[');
                if let Some(members) = rest.strip_prefix('^') {
                    out.push('^');
                    rest = members;
                }
                class = Some(out.len());
            }
            ('[', Some(_))
                if rest.starts_with(':')
                    && let Some((name, after)) = rest.split_once(":]") =>
            {
                out += &format!("[{name}:]");
                rest = after;
            }
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out += &literal(letter),
            ('-', Some(start)) if out.len() == start || out.ends_with('-') => {
                out += &literal(letter)
            }
            _ => out.push(letter),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    fn found<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
        Pattern::new(pattern)
            .unwrap()
            .matches(text, 1)
            .into_iter()
            .map(|span| &text[span])
            .collect()
    }

    #[test]
    fn expressions_mean_what_they_do_in_re2() {
        assert_eq!(found(r"\b\w\w+\b", "abab épée x1"), ["abab", "x1"]);
        assert_eq!(found("a|ab", "abab"), ["ab", "ab"]);
        assert_eq!(found("b*", "éabbc"), ["bb"]);
        assert_eq!(found(r"[a&&b[]+|\<\Q.*\E", "a&[b <.*"), ["a&[b", "<.*"]);
        assert_eq!(found(r"[][:digit:]\s]+", "x]1 y"), ["]1 "]);
        assert!(Pattern::new("a|ab").unwrap().matches_all_of("ab"));
        assert!(Pattern::new("(a").unwrap_err().contains("unclosed group"));
    }
}
