//! From an e-graph to its cheapest program.
//!
//! egg's own extractor prices a tree, so it would count a residual network's blocks exponentially
//! often. Here the classes are put in an order, each with its e-nodes over earlier classes, so that
//! no choice closes a cycle. [`search`] then chooses among those.

use egg::Id;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Added, ENode, Graph, Head, canonical};
use super::pricing::{Pricing, Source};
use super::search::{self, Problem};
use crate::{Dataflow, NodeId, NodeKind};

/// How far ahead of its turn a class may be placed for the sake of another.
const MOST_DEPTH: usize = 160;
/// What an e-node costs more than the oldest of its class, so that the input wins ties.
const NOVELTY: f64 = 1e-3;

/// Classes in an order, each with its e-nodes over earlier ones, the oldest first.
struct Order<'a> {
    graph: &'a Graph,
    classes: Vec<(Id, Vec<ENode>)>,
    placed: FxHashSet<Id>,
    /// The classes of the program of oldest e-nodes, which must remain one of the choices.
    written: FxHashSet<Id>,
    /// Being placed, or found in this turn to depend on one that is.
    blocked: FxHashSet<Id>,
}

fn oldest(graph: &Graph, class: Id) -> ENode {
    canonical(graph, &graph[class].data.oldest.1)
}

/// The classes that `roots` need, each with the e-node that `choice` gives it.
fn needed(roots: &[Id], choice: impl Fn(Id) -> ENode) -> FxHashMap<Id, ENode> {
    let (mut used, mut pending) = (FxHashMap::default(), roots.to_vec());
    while let Some(class) = pending.pop() {
        used.entry(class).or_insert_with(|| {
            let node = choice(class);
            pending.extend(&node.children);
            node
        });
    }
    used
}

/// The program of oldest e-nodes, which is the input but for the classes that rules have merged.
pub(super) fn as_written(graph: &Graph, roots: &[Id]) -> FxHashMap<Id, ENode> {
    needed(roots, |class| oldest(graph, class))
}

fn by_age(graph: &Graph, classes: impl Iterator<Item = Id>) -> Vec<Id> {
    let mut classes: Vec<Id> = classes.collect();
    classes.sort_by_cached_key(|&class| graph[class].data.oldest.0);
    classes
}

impl<'a> Order<'a> {
    fn of(graph: &'a Graph, roots: &[Id]) -> Vec<(Id, Vec<ENode>)> {
        let written: FxHashSet<Id> = as_written(graph, roots).into_keys().collect();
        let turns = by_age(graph, written.iter().copied());
        let (classes, placed, blocked) = Default::default();
        let mut order = Order { graph, classes, placed, written, blocked };
        for class in turns {
            order.blocked.clear();
            order.place(class, 0);
        }
        order.classes
    }

    fn place(&mut self, class: Id, depth: usize) -> bool {
        if self.placed.contains(&class) {
            return true;
        }
        if depth > MOST_DEPTH || !self.blocked.insert(class) {
            return false;
        }
        let (graph, first) = (self.graph, oldest(self.graph, class));
        let mut can_follow =
            |node: &ENode| node.children.iter().all(|&own| self.place(own, depth + 1));
        let has_first = can_follow(&first);
        let others = graph[class].nodes.iter().map(|node| canonical(graph, node));
        let mut nodes: Vec<ENode> =
            others.filter(|node| *node != first && can_follow(node)).collect();
        nodes.splice(..0, has_first.then_some(first));
        if nodes.is_empty() || (!has_first && self.written.contains(&class)) {
            return false;
        }
        self.classes.push((class, nodes));
        self.placed.insert(class)
    }
}

/// The e-node of each class that the cheapest program for `roots` uses, and its cost.
pub(super) fn cheapest(
    graph: &Graph,
    roots: &[Id],
    pricing: &mut Pricing,
) -> (FxHashMap<Id, ENode>, f64) {
    let (mut problem, mut contested) = (Problem::default(), Vec::new());
    let (mut sources, mut chosen) = (FxHashMap::<Id, Source>::default(), FxHashMap::default());
    for (class, nodes) in Order::of(graph, roots) {
        let of =
            |node: &ENode| node.children.iter().map(|child| sources[child]).collect::<Vec<_>>();
        let operands: Vec<Vec<Source>> = nodes.iter().map(of).collect();
        let given = nodes.iter().zip(&operands);
        let given = given.filter_map(|(node, own)| Some((node, pricing.given(class, node, own)?)));
        if let Some((node, source)) = given.min_by(|a, b| a.1.folding.total_cmp(&b.1.folding)) {
            chosen.insert(class, node.clone());
            sources.insert(class, source);
            continue;
        }
        let ways = nodes.iter().zip(&operands).map(|(node, own)| pricing.way(class, node, own));
        let mut ways: Vec<_> = ways.collect();
        ways[1..].iter_mut().for_each(|way| way.work += NOVELTY);
        let source =
            pricing.computed(class, &nodes[0], &operands[0], &ways[0], problem.items.len());
        sources.insert(class, source);
        problem.items.push(ways);
        contested.push((class, nodes));
    }
    problem.results = roots.iter().filter_map(|root| sources[root].item).collect();
    let (ways, cost) = search::solve(&problem);
    let taken = contested.into_iter().zip(ways);
    chosen.extend(taken.map(|((class, mut nodes), way)| (class, nodes.swap_remove(way))));
    (needed(roots, |class| chosen[&class].clone()), cost)
}

/// The cost of the input, whose nodes have these classes and e-nodes.
pub(super) fn cost_as_written(flow: &Dataflow, inputs: &[Added], pricing: &mut Pricing) -> f64 {
    let (mut problem, mut sources) = (Problem::default(), Vec::<Source>::new());
    for ((_, written), Added { class, node, .. }) in flow.graph.iter().zip(inputs) {
        let ids = written.kind.operands();
        let node =
            ENode { children: ids.iter().map(|id| inputs[id.index()].class).collect(), ..*node };
        let operands: Vec<Source> = ids.iter().map(|id| sources[id.index()]).collect();
        sources.push(pricing.given(*class, &node, &operands).unwrap_or_else(|| {
            let way = pricing.way(*class, &node, &operands);
            let source = pricing.computed(*class, &node, &operands, &way, problem.items.len());
            problem.items.push(vec![way]);
            source
        }));
    }
    problem.results = flow.results.iter().filter_map(|id| sources[id.index()].item).collect();
    search::solve(&problem).1
}

/// The program of these e-nodes. Older classes come first where they can, which keeps the order of
/// the input, and with it the number of tensors that are alive at once.
pub(super) fn dataflow(
    graph: &Graph,
    used: &FxHashMap<Id, ENode>,
    parameters: &[Id],
    results: &[Id],
) -> Dataflow {
    let (mut flow, mut nodes): (Dataflow, FxHashMap<Id, NodeId>) = Default::default();
    let mut pending = [parameters, &by_age(graph, used.keys().copied())].concat();
    pending.reverse();
    while let Some(class) = pending.pop() {
        if nodes.contains_key(&class) {
            continue;
        }
        let facts = &graph[class].data;
        let node = used.get(&class).unwrap_or(&facts.oldest.1);
        let operands = node.children.iter().map(|child| nodes.get(child).copied());
        let Some(operands) = operands.collect::<Option<Vec<_>>>() else {
            pending.push(class);
            pending.extend(node.children.iter().rev());
            continue;
        };
        let kind = match node.head {
            Head::Leaf(leaf) => graph.analysis.leaves[leaf].clone(),
            Head::Call(op, _) => NodeKind::Call(graph.analysis.operators[op].clone(), operands),
            Head::Field(index) => NodeKind::Field(operands[0], index),
            Head::Wanted(_) => unreachable!("a pattern is never added to an e-graph"),
        };
        nodes.insert(class, flow.graph.push(kind, (*facts.ty).clone(), facts.origin.clone()));
    }
    let node_of = |classes: &[Id]| classes.iter().map(|class| nodes[class]).collect();
    Dataflow { parameters: node_of(parameters), results: node_of(results), ..flow }
}
