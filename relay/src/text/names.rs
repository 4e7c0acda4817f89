//! Names that are not identifiers.

use rustc_hash::FxHashMap;

use crate::types::quote;

/// What follows the `%` or `@` of this name.
pub(super) fn spelled(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_./:".contains(c))
        && name.split(':').skip(1).all(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    if plain { name.to_owned() } else { quote(name) }
}

/// Hands out names that differ, by adding a counter to one that is taken.
#[derive(Default)]
pub(super) struct UniqueNames {
    /// For each name that is taken, the last counter added to it.
    taken: FxHashMap<String, usize>,
}

impl UniqueNames {
    pub(super) fn take(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.taken.contains_key(&name) {
            let counter = self.taken.entry(wanted.to_owned()).or_default();
            *counter += 1;
            name = format!("{wanted}{counter}");
        }
        self.taken.insert(name.clone(), 0);
        name
    }
}
