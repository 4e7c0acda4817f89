//! The optimiser: equality saturation with `egg`, then extraction of the cheapest program.

mod axes;
mod class;
mod cost;
mod extract;
mod graph;
mod pattern;
mod pricing;
mod rule;
mod rules;
mod saturation;
mod search;
mod soundness;
mod term;
#[cfg(test)]
mod tests;
mod trial_values;

use std::collections::BTreeMap;
use std::fmt;

pub use class::{Call, Class};
pub use cost::{CostFunction, estimated_time};
pub use pattern::{Captures, DataflowPattern, PatternError, vocabulary};
use pricing::Pricing;
pub use rule::Rule;
pub use rules::built_in_rules;
use saturation::Saturation;
pub use soundness::{RuleFault, check_pattern, check_rule, check_rule_spares};
use tenon_te::Target;
pub use term::Term;

use crate::{Dataflow, NodeId};

/// What the optimiser did to a graph.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// The rules that shaped the result, each with the number of places where it did.
    pub rules: BTreeMap<String, usize>,
    /// The estimated time of the input, in nanoseconds.
    pub cost_before: f64,
    /// That of the result, which is never more.
    pub cost_after: f64,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (rule, count) in &self.rules {
            writeln!(f, "{count:6} x {rule}")?;
        }
        writeln!(
            f,
            "estimated time: {:.3} µs before, {:.3} µs after",
            self.cost_before / 1e3,
            self.cost_after / 1e3
        )
    }
}

/// The cheapest program that the rules show to be equal to `flow`, by `cost` or else by [`estimated_time`].
pub fn optimize(
    flow: &Dataflow,
    rules: &[Rule],
    cost: Option<&CostFunction>,
    target: &Target,
) -> (Dataflow, Explanation) {
    let saturation = Saturation::of(flow, rules);
    let Saturation { graph, inputs, .. } = &saturation;
    let classes = |ids: &[NodeId]| -> Vec<_> {
        ids.iter().map(|id| graph.find(inputs[id.index()].class)).collect()
    };
    let (results, mut pricing) = (classes(&flow.results), Pricing::new(graph, cost, target));
    let (used, cost_after) = extract::cheapest(graph, &results, &mut pricing);
    let cost_before = extract::cost_as_written(flow, inputs, &mut pricing);
    // A tensor that merging has made shared is no longer fused, which can, rarely, cost more.
    if cost_after > cost_before + 1e-9 * cost_before {
        let rules = BTreeMap::new();
        return (flow.clone(), Explanation { rules, cost_before, cost_after: cost_before });
    }
    let rules = saturation.decisive_rules(&used);
    let explanation = Explanation { rules, cost_before, cost_after: cost_after.min(cost_before) };
    (extract::dataflow(graph, &used, &classes(&flow.parameters), &results), explanation)
}
