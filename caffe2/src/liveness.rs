//! Which operators and blobs the outputs depend on, given that blobs are overwritten.

use rustc_hash::FxHashSet;

use crate::net::Operator;

/// An operator that has to run.
pub(crate) struct Needed<'n> {
    pub operator: &'n Operator,
    /// For each output, whether it is used.
    pub wanted: Vec<bool>,
}

/// The operators that the blobs in `live` depend on, in order. `live` is left with the blobs that
/// must be there before they run.
pub(crate) fn needed<'n>(
    operators: &'n [Operator],
    live: &mut FxHashSet<&'n str>,
) -> Vec<Needed<'n>> {
    let mut found = Vec::new();
    for operator in operators.iter().rev() {
        let mut wanted: Vec<bool> =
            operator.outputs.iter().rev().map(|name| live.remove(name.as_str())).collect();
        wanted.reverse();
        if wanted.contains(&true) {
            live.extend(operator.inputs.iter().map(String::as_str));
            found.push(Needed { operator, wanted });
        }
    }
    found.reverse();
    found
}

/// The first output of each operator whose results are neither read nor overwritten.
pub(crate) fn unread(operators: &[Operator]) -> Vec<String> {
    let (mut found, mut later) = (Vec::new(), FxHashSet::default());
    for Operator { inputs, outputs, .. } in operators.iter().rev() {
        if !outputs.iter().any(|name| later.contains(name)) {
            found.extend(outputs.first().cloned());
        }
        later.extend(inputs.iter().chain(outputs));
    }
    found.reverse();
    found
}
