//! Extraction by the cost of the DAG.
//!
//! egg's own extractor prices a tree, so it would count a residual network's blocks exponentially
//! often. This one starts from the input graph and visits each class once, oldest first. It counts
//! the references to every class, so it knows what a change of e-node adds and what it frees, and
//! makes only changes that pay. A class may take only e-nodes over settled classes, so no cycle forms.

use egg::Id;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cost::OF_CONSTANT;
use super::graph::{ENode, Graph, Head, canonical};
use crate::{Dataflow, NodeId, NodeKind, Op, TensorType};

/// A change that reaches more classes than this is not considered, which keeps the time linear.
const MOST_CLASSES_CHANGED: usize = 512;
/// How far ahead of its turn a class may be settled for the sake of another.
const MOST_DEPTH: usize = 24;

pub(super) type Price<'a> = &'a dyn Fn(&Op, &[TensorType], &[TensorType]) -> f64;

pub(super) struct Extractor<'a> {
    graph: &'a Graph,
    price: Price<'a>,
    prices: FxHashMap<(usize, Vec<TensorType>), f64>,
    /// The e-node of each class, and its cost.
    chosen: FxHashMap<Id, (ENode, f64)>,
    references: FxHashMap<Id, i64>,
    settled: FxHashSet<Id>,
    /// Being settled, or found in this turn to depend on one that is.
    blocked: FxHashSet<Id>,
}

/// Changes to the reference counts, so that they can be undone.
type Journal = Vec<(Id, i64)>;

impl<'a> Extractor<'a> {
    /// Starts with the oldest e-node of each class. Also gives the cost of `roots` with those.
    pub fn new(graph: &'a Graph, roots: &[Id], price: Price<'a>) -> (Self, f64) {
        let (prices, chosen, references, settled, blocked) = Default::default();
        let mut this = Extractor { graph, price, prices, chosen, references, settled, blocked };
        let cost = this.refer(roots, 1, &mut Journal::new(), usize::MAX).unwrap_or_default();
        (this, cost)
    }

    pub fn cost_of(&mut self, class: Id, node: &ENode) -> f64 {
        let (Head::Call(op), facts) = (node.head, &self.graph[class].data) else { return 0.0 };
        if node.children.iter().all(|&child| self.graph[child].data.is_constant)
            && facts.is_constant
        {
            return OF_CONSTANT;
        }
        let tensors = |class: Id| self.graph[class].data.ty.tensors().into_iter().cloned();
        let operands: Vec<TensorType> =
            node.children.iter().flat_map(|&child| tensors(child)).collect();
        let price = |(_, operands): &(usize, Vec<TensorType>)| {
            (self.price)(
                &self.graph.analysis.operators[op],
                operands,
                &tensors(class).collect::<Vec<_>>(),
            )
        };
        *self.prices.entry((op, operands)).or_insert_with_key(price)
    }

    fn choice(&mut self, class: Id) -> (ENode, f64) {
        if !self.chosen.contains_key(&class) {
            let node = canonical(self.graph, &self.graph[class].data.oldest.1);
            let cost = self.cost_of(class, &node);
            self.chosen.insert(class, (node, cost));
        }
        self.chosen[&class].clone()
    }

    /// Adds (`step` 1) or removes (-1) a reference to each class, and gives the change in cost.
    fn refer(
        &mut self,
        classes: &[Id],
        step: i64,
        journal: &mut Journal,
        most: usize,
    ) -> Option<f64> {
        let (mut pending, mut change) = (classes.to_vec(), 0.0);
        while let Some(class) = pending.pop() {
            if journal.len() >= most {
                return None;
            }
            let class = self.graph.find(class);
            let count = self.references.entry(class).or_default();
            *count += step;
            journal.push((class, step));
            if *count == step.max(0) {
                let (node, cost) = self.choice(class);
                change += cost * step as f64;
                pending.extend(node.children);
            }
        }
        Some(change)
    }

    fn undo(&mut self, journal: Journal) {
        journal
            .into_iter()
            .for_each(|(class, step)| *self.references.entry(class).or_default() -= step);
    }

    /// Improves the choices, and gives the change in cost.
    pub fn improve(&mut self) -> f64 {
        let mut classes: Vec<Id> = self.graph.classes().map(|class| class.id).collect();
        classes.sort_by_key(|&class| self.graph[class].data.oldest.0);
        let mut change = 0.0;
        for class in classes {
            self.blocked.clear();
            self.settle(class, 0, &mut change);
        }
        change
    }

    fn settle(&mut self, class: Id, depth: usize, change: &mut f64) -> bool {
        if self.settled.contains(&class) {
            return true;
        }
        if depth > MOST_DEPTH || !self.blocked.insert(class) {
            return false;
        }
        let graph = self.graph;
        let mut candidates: Vec<ENode> =
            graph[class].nodes.iter().map(|node| canonical(graph, node)).collect();
        candidates.retain(|node| {
            node.children.iter().all(|&child| self.settle(child, depth + 1, change))
        });
        // A class in use must keep an e-node that is safe, so it waits if its own is not yet.
        let in_use = self.references.get(&class).is_some_and(|&count| count > 0);
        let (current, current_cost) = self.choice(class);
        if candidates.is_empty() || (in_use && !candidates.contains(&current)) {
            return false;
        }
        let replaced: &[Id] = if in_use { &current.children } else { &[] };
        let mut best = candidates[0].clone();
        if candidates.len() > 1 {
            let mut least = f64::INFINITY;
            // The present e-node wins ties.
            candidates.sort_by_key(|node| *node != current);
            for node in candidates {
                let mut journal = Journal::new();
                let cost = self
                    .exchange(&node.children, replaced, &mut journal)
                    .map_or(f64::MAX, |cost| cost + self.cost_of(class, &node));
                self.undo(journal);
                if cost < least - OF_CONSTANT / 2.0 {
                    (least, best) = (cost, node);
                }
            }
        }
        let cost = self.cost_of(class, &best);
        if in_use && best != current {
            *change +=
                self.exchange(&best.children, replaced, &mut Journal::new()).unwrap_or_default()
                    + cost
                    - current_cost;
        }
        self.chosen.insert(class, (best, cost));
        self.settled.insert(class)
    }

    /// New references come first, so that what both need is never freed.
    fn exchange(&mut self, added: &[Id], removed: &[Id], journal: &mut Journal) -> Option<f64> {
        let most = MOST_CLASSES_CHANGED + added.len() + removed.len();
        Some(self.refer(added, 1, journal, most)? + self.refer(removed, -1, journal, most)?)
    }

    /// The e-node of a class that the result uses.
    pub fn used(&self, class: Id) -> Option<&ENode> {
        self.references.get(&class).filter(|&&count| count > 0).map(|_| &self.chosen[&class].0)
    }

    /// The program of the chosen e-nodes. Older classes come first where they can, which keeps the
    /// order of the input, and with it the number of tensors that are alive at once.
    pub fn dataflow(&mut self, parameters: &[Id], results: &[Id]) -> Dataflow {
        let graph = self.graph;
        let mut used: Vec<Id> = self
            .references
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(&class, _)| class)
            .collect();
        used.sort_by_key(|&class| graph[class].data.oldest.0);
        let (mut flow, mut nodes): (Dataflow, FxHashMap<Id, NodeId>) = Default::default();
        let mut pending: Vec<Id> =
            parameters.iter().chain(&used).rev().map(|&class| graph.find(class)).collect();
        while let Some(class) = pending.pop() {
            if nodes.contains_key(&class) {
                continue;
            }
            let (node, _) = self.choice(class);
            let Some(operands) = node
                .children
                .iter()
                .map(|child| nodes.get(child).copied())
                .collect::<Option<Vec<_>>>()
            else {
                pending.push(class);
                pending.extend(node.children.iter().rev());
                continue;
            };
            let kind = match node.head {
                Head::Leaf(leaf) => graph.analysis.leaves[leaf].clone(),
                Head::Call(op) => NodeKind::Call(graph.analysis.operators[op].clone(), operands),
                Head::Field(index) => NodeKind::Field(operands[0], index),
            };
            let facts = &graph[class].data;
            nodes.insert(class, flow.graph.push(kind, facts.ty.clone(), facts.origin.clone()));
        }
        let node_of =
            |classes: &[Id]| classes.iter().map(|&class| nodes[&graph.find(class)]).collect();
        Dataflow { parameters: node_of(parameters), results: node_of(results), ..flow }
    }
}
