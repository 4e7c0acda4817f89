//! Suggestions for a misspelt name.

/// The candidate most like `name`, if one is close enough to be worth suggesting.
pub fn nearest_name<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    // Comparing takes the product of the lengths, and nobody types a name that is this long.
    const LONGEST: usize = 256;
    if name.len() > LONGEST {
        return None;
    }
    let likeness = |candidate: &str| {
        let last_part = candidate.rsplit('.').next().unwrap_or(candidate);
        let whole = strsim::normalized_damerau_levenshtein(name, candidate);
        whole.max(0.95 * strsim::normalized_damerau_levenshtein(name, last_part))
    };
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    let (score, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.4).then(|| best.to_owned())
}

/// What a message ends with, if there is a `nearest` name.
pub(crate) fn suggestion(nearest: Option<String>, sigil: &str) -> String {
    nearest.map(|name| format!("; did you mean `{sigil}{name}`?")).unwrap_or_default()
}
