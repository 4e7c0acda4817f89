//! Picks from `library.wgsl` what a shader needs.

use rustc_hash::FxHashSet;

fn words(code: &str) -> impl Iterator<Item = &str> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'))
}

/// The definitions that `code` uses, directly or not.
pub(super) fn needed_by(code: &str) -> Vec<&'static str> {
    let (mut used, mut needed): (FxHashSet<&str>, _) = (words(code).collect(), Vec::new());
    // Each is a paragraph, whose second word is its name.
    for definition in include_str!("library.wgsl").rsplit("\n\n") {
        if words(definition).nth(1).is_some_and(|name| used.contains(name)) {
            used.extend(words(definition));
            needed.push(definition.trim_end());
        }
    }
    needed.reverse();
    needed
}
