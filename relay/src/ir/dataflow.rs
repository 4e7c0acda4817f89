//! A straight-line piece of a program, which is what the optimiser and the back ends take.

use rustc_hash::FxHashSet;

use crate::{Copies, Function, Graph, Module, NodeId, NodeKind, Origin, Type};

/// A graph with no control flow: only tensor parameters, constants, calls of primitives on
/// tensors, and fields of the calls that have several results.
///
/// Every dimension symbol in it has a value before it runs.
#[derive(Clone, Debug, Default)]
pub struct Dataflow {
    /// The nodes, operands first.
    pub graph: Graph,
    /// The variables that the caller supplies, in order.
    pub parameters: Vec<NodeId>,
    /// The tensors that it gives back, in order. One may be a parameter, a constant or a repeat.
    pub results: Vec<NodeId>,
}

impl Dataflow {
    /// The part of `graph` that leads from `inputs` to `results`. Each input becomes a parameter,
    /// whatever computed it before.
    pub fn extract(graph: &Graph, inputs: &[NodeId], results: &[NodeId]) -> Self {
        let mut flow = Self::default();
        let mut copies = Copies::default();
        for (position, &input) in inputs.iter().enumerate() {
            let node = &graph[input];
            let name = node.variable_name().map_or_else(|| format!("p{position}"), str::to_owned);
            let kind = NodeKind::Variable(name.into());
            let parameter = flow.graph.push(kind, node.ty.clone(), node.origin.clone());
            flow.parameters.push(parameter);
            copies.insert(input, parameter);
        }
        let mut seen: FxHashSet<NodeId> = inputs.iter().copied().collect();
        let mut needed = Vec::new();
        let mut pending = results.to_vec();
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                needed.push(id);
                pending.extend(graph[id].kind.operands());
            }
        }
        needed.sort_unstable();
        for id in needed {
            copies.copy(graph, id, &mut flow.graph);
        }
        flow.results = copies.all(results);
        flow
    }

    /// How many times each node is used as an operand or a result, by [`NodeId::index`].
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.graph.len()];
        let operands = self.graph.iter().flat_map(|(_, node)| node.kind.operands());
        for id in operands.chain(self.results.iter().copied()) {
            counts[id.index()] += 1;
        }
        counts
    }

    /// A module whose `@main` is this program.
    pub fn to_module(&self) -> Module {
        // Its symbols have values from the start, so no call waits for another to define one.
        let mut graph = self.graph.clone().without_symbol_edges();
        let types = |ids: &[NodeId]| ids.iter().map(|&id| self.graph[id].ty.clone()).collect();
        let body = match self.results[..] {
            [only] => only,
            _ => {
                let fields: Vec<Type> = types(&self.results);
                graph.push(
                    NodeKind::Tuple(self.results.clone()),
                    Type::tuple(fields),
                    Origin::Unknown,
                )
            }
        };
        let ty = Type::function(types(&self.parameters), graph[body].ty.clone());
        let function =
            Function { parameters: self.parameters.clone(), body, attributes: Vec::new() };
        let main = graph.push(NodeKind::Function(Box::new(function)), ty, Origin::Unknown);
        Module { graph, functions: [("main".into(), main)].into(), ..Module::default() }
    }
}
