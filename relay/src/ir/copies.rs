//! Copying nodes from one graph to another.

use std::ops::Index;

use rustc_hash::FxHashMap;
use tenon_te::Var;

use crate::{Graph, Node, NodeId, NodeKind, Substitution, Type};

/// For each node that a pass has dealt with, the node that stands for it in the graph being made.
#[derive(Clone, Debug, Default)]
pub struct Copies(FxHashMap<NodeId, NodeId>);

impl Copies {
    /// Has `copy` stand for `id`.
    pub fn insert(&mut self, id: NodeId, copy: NodeId) {
        self.0.insert(id, copy);
    }

    /// What stands for `id`, if anything does yet.
    pub fn get(&self, id: NodeId) -> Option<NodeId> {
        self.0.get(&id).copied()
    }

    /// What stands for each of `ids`.
    pub fn all(&self, ids: &[NodeId]) -> Vec<NodeId> {
        ids.iter().map(|&id| self[id]).collect()
    }

    /// What `node` computes, from the copies of its operands and binders, which must all have one.
    pub fn kind(&self, node: &Node) -> NodeKind {
        node.kind.map(&mut |operand| self[operand])
    }

    /// As [`kind`](Self::kind) within one graph, where a node that has no copy stands for itself.
    pub(crate) fn kind_in_place(&self, node: &Node) -> NodeKind {
        node.kind.map(&mut |operand| self.get(operand).unwrap_or(operand))
    }

    /// Appends the node `id` of `from` to `to`, with its type and its origin.
    pub fn copy(&mut self, from: &Graph, id: NodeId, to: &mut Graph) -> NodeId {
        let node = &from[id];
        let copy = to.push(self.kind(node), node.ty.clone(), node.origin.clone());
        self.insert(id, copy);
        copy
    }
}

impl Index<NodeId> for Copies {
    type Output = NodeId;

    fn index(&self, id: NodeId) -> &NodeId {
        &self.0[&id]
    }
}

impl FromIterator<(NodeId, NodeId)> for Copies {
    fn from_iter<I: IntoIterator<Item = (NodeId, NodeId)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl Substitution {
    /// Replaces the symbols that the node `id` defines by the dimensions of `retyped`. A node that
    /// is typed again has new symbols, which later attributes must follow.
    pub fn follow(&mut self, graph: &Graph, id: NodeId, retyped: &Type) {
        let tensors = graph[id].ty.tensors().into_iter().zip(retyped.tensors());
        for (old, new) in tensors.flat_map(|(old, new)| old.shape.iter().zip(&new.shape)) {
            let is_own = |symbol: &&Var| old != new && graph.definition(symbol) == Some(id);
            if let Some(symbol) = old.as_var().filter(is_own) {
                self.insert(symbol.clone(), new.clone());
            }
        }
    }
}
