//! What an import asks for when the file alone does not decide a type.

use std::collections::BTreeSet;
use std::fmt;

/// What an import must be given before it can go on.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Demand {
    /// The node that needs it, unless the graph's interface does.
    pub node: Option<String>,
    /// The inputs whose values are needed.
    pub values: BTreeSet<String>,
    /// The inputs whose shapes are needed.
    pub shapes: BTreeSet<String>,
    /// The named dimensions whose values are needed.
    pub dimensions: BTreeSet<String>,
}

impl Demand {
    /// Whether nothing is needed.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.shapes.is_empty() && self.dimensions.is_empty()
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kinds = [
            ("the value of input", &self.values),
            ("the shape of input", &self.shapes),
            ("the value of dimension", &self.dimensions),
        ];
        let needs = kinds
            .iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind} {name:?}")));
        let needs = needs.collect::<Vec<_>>().join(" and ");
        match &self.node {
            Some(node) => write!(f, "node {node:?} has no type until {needs} is known"),
            None => write!(f, "the model has no type until {needs} is known"),
        }
    }
}
