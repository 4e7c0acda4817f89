//! Grows the e-graph.
//!
//! The graph enters operands first, and the rules run on each e-node as it appears, and again when
//! one of its operands gains a form. A long chain of rewrites therefore needs one pass, not a round
//! for each link. All limits are counts, so the result is deterministic.

use std::collections::{BTreeMap, VecDeque};

use egg::Id;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::schedules::estimate;

use super::graph::{self, Added, ENode, Graph, Head, Insertion, Name};
use super::{Call, Rule, Term};
use crate::Dataflow;
use crate::ops::{Slice, Take};

/// How many rules may follow one another from one node of the input.
const MOST_DEPTH: usize = 6;
/// How often the rules run on one e-node.
const MOST_VISITS: u8 = 4;
/// How many e-nodes may come of one node of the input.
const MOST_NODES_AT_ONCE: usize = 600;
/// The e-graph may hold this many e-nodes for each node so far, and [`SPARE_NODES`] more.
const NODES_PER_INPUT: usize = 8;
const SPARE_NODES: usize = 2000;
/// Each node may add this many in any case, so that a part that has used up the room costs the
/// later ones nothing but their longest searches.
const LEAST_NODES_AT_ONCE: usize = 16;
/// A tensor with more users than this is not worth a second look at each.
const MOST_USERS_REVISITED: usize = 16;

/// One use of a rule.
struct Application {
    rule: usize,
    class: Id,
    from: ENode,
    /// Absent if the term was a class that existed.
    to: Option<ENode>,
}

pub(super) struct Saturation<'a> {
    pub graph: Graph,
    /// The class and the e-node of each node of the input.
    pub inputs: Vec<Added>,
    rules: &'a [Rule],
    /// The numbers of the rules that can start at each operator.
    candidates: FxHashMap<Name, Vec<usize>>,
    applications: Vec<Application>,
    /// E-nodes that wait for the rules, by the ids that they were added under, with their depths.
    waiting: VecDeque<(Id, usize)>,
    is_waiting: FxHashSet<Id>,
    visits: FxHashMap<Id, u8>,
}

/// For each node, whether its slices and gathers read as much as all of it between them.
fn divided(flow: &Dataflow) -> Vec<bool> {
    let size = |id| flow.graph[id].ty.as_tensor().map_or(0, |ty| estimate(&ty.size()));
    let mut read = vec![0i64; flow.graph.len()];
    for (id, node) in flow.graph.iter() {
        if let Some((_, operands)) =
            node.as_call().filter(|(op, _)| op.is::<Slice>() || op.is::<Take>())
        {
            read[operands[0].index()] = read[operands[0].index()].saturating_add(size(id));
        }
    }
    flow.graph.iter().map(|(id, _)| read[id.index()] > 0 && read[id.index()] >= size(id)).collect()
}

impl<'a> Saturation<'a> {
    pub fn of(flow: &Dataflow, rules: &'a [Rule]) -> Self {
        let (graph, inputs, candidates, applications, waiting, is_waiting, visits) =
            Default::default();
        let mut this = Saturation {
            graph,
            inputs,
            rules,
            candidates,
            applications,
            waiting,
            is_waiting,
            visits,
        };
        for ((id, node), is_divided) in flow.graph.iter().zip(divided(flow)) {
            let operands = node.kind.operands();
            let children = operands.iter().map(|own| this.inputs[own.index()].class).collect();
            let added =
                graph::add_node(&mut this.graph, &node.kind, &node.ty, &node.origin, children);
            this.graph[added.class].data.is_divided |= is_divided;
            if added.is_new {
                let size = this.graph.nodes().len();
                let room = (SPARE_NODES + NODES_PER_INPUT * id.index()).saturating_sub(size);
                this.wait(added.class, 0);
                this.work(size + room.clamp(LEAST_NODES_AT_ONCE, MOST_NODES_AT_ONCE));
            }
            this.inputs.push(added);
        }
        graph::rebuild(&mut this.graph);
        this.merge_commuted();
        this
    }

    fn wait(&mut self, node: Id, depth: usize) {
        let visits = self.visits.entry(node).or_default();
        if depth <= MOST_DEPTH && *visits < MOST_VISITS && self.is_waiting.insert(node) {
            *visits += 1;
            self.waiting.push_back((node, depth));
        }
    }

    /// Runs the rules on what waits, until the e-graph has this many e-nodes.
    fn work(&mut self, most_nodes: usize) {
        while let Some((id, depth)) = self.waiting.pop_front() {
            self.is_waiting.remove(&id);
            // What rules compute from constants is folded, however it is written.
            let is_folded = depth > 0 && self.graph[id].data.is_constant;
            if !is_folded && self.graph.nodes().len() < most_nodes {
                self.rewrite(id, depth);
            }
        }
    }

    fn rewrite(&mut self, class: Id, depth: usize) {
        let node = graph::canonical(&self.graph, self.graph.id_to_node(class));
        graph::allow_matching(&mut self.graph);
        let (Head::Call(_, name), Some(call)) = (node.head, Call::new(&self.graph, class, &node))
        else {
            return;
        };
        if call.operands.contains(&call.result) {
            return;
        }
        let rules = self.rules;
        let candidates = self.candidates.entry(name).or_insert_with(|| {
            (0..rules.len()).filter(|&rule| rules[rule].may_start_at(name)).collect()
        });
        let of_rule =
            |&rule: &usize| rules[rule].terms(&call).into_iter().map(move |own| (rule, own));
        let terms: Vec<(usize, Term)> = candidates.iter().flat_map(of_rule).collect();
        drop(call);
        terms.iter().for_each(|(rule, term)| self.apply(*rule, term, class, &node, depth));
    }

    fn apply(&mut self, rule: usize, term: &Term, class: Id, from: &ENode, depth: usize) {
        let origin = &self.graph[class].data.origin.clone();
        let mut insertion = Insertion { graph: &mut self.graph, origin, added: Vec::new() };
        let equal = insertion.term(term, self.rules[rule].spelling());
        let added = insertion.added;
        let Some(equal) = equal.filter(|&own| self.graph[own].data.ty == self.graph[class].data.ty)
        else {
            return;
        };
        let depth = if self.rules[rule].is_finite { depth.max(1) } else { depth + 1 };
        added.iter().filter(|own| own.is_new).for_each(|own| self.wait(own.class, depth));
        if graph::unite(&mut self.graph, class, equal) {
            let to = added.last().filter(|root| root.is_new && root.class == equal);
            let to = to.map(|root| root.node.clone());
            self.applications.push(Application { rule, class, from: from.clone(), to });
            if self.graph[class].parents().len() <= MOST_USERS_REVISITED {
                let users: Vec<Id> = self.graph[class].parents().collect();
                users.into_iter().for_each(|user| self.wait(user, depth));
            }
        }
    }

    /// Merging can change the order of commutative operands, which shows more calls to be equal.
    fn merge_commuted(&mut self) {
        let mut twins = Vec::new();
        for class in self.graph.classes() {
            for node in &class.nodes {
                let reordered = Some(graph::canonical(&self.graph, node)).filter(|own| own != node);
                twins.extend(reordered.and_then(|own| Some((class.id, self.graph.lookup(own)?))));
            }
        }
        twins.sort_unstable();
        twins.retain(|&(class, twin)| self.graph.union(class, twin));
        if !twins.is_empty() {
            graph::rebuild(&mut self.graph);
        }
    }

    /// The rules that led to the e-nodes of the result, or that merged its classes.
    pub fn decisive_rules(&self, used: &FxHashMap<Id, ENode>) -> BTreeMap<String, usize> {
        // The e-nodes of the result, and those that the counted rules started from.
        let mut wanted: FxHashSet<ENode> = used.values().cloned().collect();
        // The operands of the latter, where other rules may have cleared the way.
        let (mut counts, mut passed) = (BTreeMap::new(), FxHashSet::default());
        for Application { rule, class, from, to } in self.applications.iter().rev() {
            let class = self.graph.find(*class);
            let from = graph::canonical(&self.graph, from);
            match (used.get(&class), to) {
                (_, Some(to)) if wanted.remove(&graph::canonical(&self.graph, to)) => {}
                (Some(chosen), None) if from != *chosen => {}
                (None, _) if passed.remove(&class) => {}
                _ => continue,
            }
            wanted.insert(from.clone());
            passed.extend(from.children);
            *counts.entry(self.rules[*rule].name().to_owned()).or_default() += 1;
        }
        counts
    }
}
