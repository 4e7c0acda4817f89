//! The optimiser: equality saturation with `egg`, then extraction of the cheapest program.
//!
//! The graph enters the e-graph operands first, and the rules run on each e-node as it appears. A
//! long chain of rewrites therefore needs one pass, not a round for each link. Further rounds pick
//! up what merging classes has made possible. All limits are counts, so the result is deterministic.

mod cost;
mod extract;
mod graph;
mod pattern;
mod rules;
mod soundness;
mod term;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use cost::{CostFunction, estimated_time};
use egg::Id;
use extract::Extractor;
use graph::{Added, ENode, Graph};
pub use pattern::{Call, Class};
pub use rules::built_in_rules;
use rustc_hash::{FxHashMap, FxHashSet};
pub use soundness::{RuleFault, check_rule, check_rule_spares};
use tenon_te::Target;
pub use term::Term;

use crate::{Dataflow, Op, TensorType};

/// How many rules may follow one another from one node of the input.
const MOST_DEPTH: usize = 6;
const MOST_EXTRA_ROUNDS: usize = 2;
/// The e-graph may hold this many e-nodes for each node so far, and [`SPARE_NODES`] more.
const NODES_PER_INPUT: usize = 8;
const SPARE_NODES: usize = 2000;

type Apply = dyn Fn(&Call) -> Option<Term> + Send + Sync;

/// A fact about programs: a call that it matches equals the term that it gives.
#[derive(Clone)]
pub struct Rule {
    name: Arc<str>,
    keeps_rounding: bool,
    apply: Arc<Apply>,
}

impl Rule {
    /// A rule that keeps every bit of every value, NaN's aside. A term of another type than the
    /// call's is ignored.
    pub fn exact(
        name: &str,
        apply: impl Fn(&Call) -> Option<Term> + Send + Sync + 'static,
    ) -> Rule {
        Rule { name: name.into(), keeps_rounding: true, apply: Arc::new(apply) }
    }

    /// A rule that may change rounding, and so runs only at the highest level of optimisation.
    pub fn rounding(
        name: &str,
        apply: impl Fn(&Call) -> Option<Term> + Send + Sync + 'static,
    ) -> Rule {
        Rule { keeps_rounding: false, ..Rule::exact(name, apply) }
    }

    /// The rule whose terms may call composites. Built-in rules give canonical primitives themselves.
    #[doc(hidden)]
    pub fn expanding(self) -> Rule {
        let apply = self.apply;
        let expand = move |call: &Call| apply(call)?.expanded(call.result.graph);
        Rule { apply: Arc::new(expand), ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it was made by [`exact`](Self::exact).
    pub fn keeps_rounding(&self) -> bool {
        self.keeps_rounding
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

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

/// One use of a rule.
struct Application {
    rule: usize,
    class: Id,
    from: ENode,
    /// Absent if the term was a class that existed.
    to: Option<ENode>,
}

struct Saturation<'a> {
    graph: Graph,
    rules: &'a [Rule],
    applications: Vec<Application>,
    most_nodes: usize,
}

impl<'a> Saturation<'a> {
    /// Also gives the class and the e-node of each node.
    fn of(flow: &Dataflow, rules: &'a [Rule]) -> (Self, Vec<Added>) {
        let mut this = Saturation {
            graph: Graph::default(),
            rules,
            applications: Vec::new(),
            most_nodes: SPARE_NODES,
        };
        let mut inputs: Vec<Added> = Vec::with_capacity(flow.graph.len());
        for (_, node) in flow.graph.iter() {
            let children =
                node.kind.operands().iter().map(|operand| inputs[operand.index()].class).collect();
            let added = graph::add_node(&mut this.graph, node, children);
            this.most_nodes += NODES_PER_INPUT;
            if added.is_new {
                this.rewrite(added.class, &added.node, 0);
            }
            inputs.push(added);
        }
        this.graph.rebuild();
        for _ in 0..MOST_EXTRA_ROUNDS {
            let before = this.applications.len();
            let mut nodes: Vec<(Id, ENode)> = this
                .graph
                .classes()
                .flat_map(|class| class.nodes.iter().map(|node| (class.id, node.clone())))
                .collect();
            nodes.sort_unstable();
            for (class, node) in nodes {
                let reordered = graph::canonical(&this.graph, &node);
                let twin = this.graph.lookup(reordered).unwrap_or(class);
                this.graph.union(class, twin);
                this.rewrite(class, &node, 0);
            }
            this.graph.rebuild();
            if this.applications.len() == before {
                break;
            }
        }
        (this, inputs)
    }

    /// Runs the rules on an e-node, and then on the e-nodes that they add.
    fn rewrite(&mut self, class: Id, node: &ENode, depth: usize) {
        let may_grow = depth <= MOST_DEPTH && self.graph.total_size() < self.most_nodes;
        let Some(call) = Call::new(&self.graph, class, node)
            .filter(|call| may_grow && !call.operands.contains(&call.result))
        else {
            return;
        };
        let terms: Vec<(usize, Term)> = self
            .rules
            .iter()
            .enumerate()
            .filter_map(|(number, rule)| Some((number, (rule.apply)(&call)?)))
            .collect();
        drop(call);
        for (rule, term) in terms {
            let (origin, mut added) = (self.graph[class].data.origin.clone(), Vec::new());
            let Some(equal) = graph::add_term(&mut self.graph, &term, &origin, &mut added) else {
                continue;
            };
            if self.graph[equal].data.ty != self.graph[class].data.ty {
                continue;
            }
            if self.graph.union(class, equal) {
                let to = added.last().filter(|root| root.is_new).map(|root| root.node.clone());
                self.applications.push(Application { rule, class, from: node.clone(), to });
            }
            added
                .iter()
                .filter(|added| added.is_new)
                .for_each(|added| self.rewrite(added.class, &added.node, depth + 1));
        }
    }

    /// The rules that led to the e-nodes of the result, or that merged its classes.
    fn decisive_rules(&self, extractor: &Extractor) -> BTreeMap<String, usize> {
        let mut wanted: FxHashMap<Id, ENode> = FxHashMap::default();
        // The operands of what the counted rules replaced, where other rules may have cleared the way.
        let (mut counts, mut passed) = (BTreeMap::new(), FxHashSet::default());
        for Application { rule, class, from, to } in self.applications.iter().rev() {
            let class = self.graph.find(*class);
            let from = graph::canonical(&self.graph, from);
            match (extractor.used(class), to) {
                (None, None) if passed.contains(&class) => {}
                (Some(chosen), None) if from != *chosen => {}
                (Some(chosen), Some(to))
                    if graph::canonical(&self.graph, to)
                        == *wanted.get(&class).unwrap_or(chosen) =>
                {
                    wanted.insert(class, from.clone());
                }
                _ => continue,
            }
            passed.extend(from.children);
            *counts.entry(self.rules[*rule].name().to_owned()).or_default() += 1;
        }
        counts
    }
}

/// The cheapest program that the rules show to be equal to `flow`.
pub fn optimize(
    flow: &Dataflow,
    rules: &[Rule],
    cost: &CostFunction,
    target: &Target,
) -> (Dataflow, Explanation) {
    let (saturation, inputs) = Saturation::of(flow, rules);
    let classes =
        |ids: &[crate::NodeId]| ids.iter().map(|id| inputs[id.index()].class).collect::<Vec<_>>();
    let price = |op: &Op, operands: &[TensorType], results: &[TensorType]| {
        cost(op, operands, results, target)
    };
    let (mut extractor, merged_cost) =
        Extractor::new(&saturation.graph, &classes(&flow.results), &price);
    let cost_before = inputs.iter().map(|input| extractor.cost_of(input.class, &input.node)).sum();
    let cost_after = merged_cost + extractor.improve();
    // Merging can, rarely, leave a class with an oldest e-node that is dearer than its own was.
    if cost_after > cost_before + 1e-9 * cost_before {
        return (
            flow.clone(),
            Explanation { rules: BTreeMap::new(), cost_before, cost_after: cost_before },
        );
    }
    let explanation = Explanation {
        rules: saturation.decisive_rules(&extractor),
        cost_before,
        cost_after: cost_after.min(cost_before),
    };
    (extractor.dataflow(&classes(&flow.parameters), &classes(&flow.results)), explanation)
}
