//! Constant folding: sets aside the part of a graph that can be computed once.

use tenon_relay::{Copies, Dataflow, Fusion, Graph, Node, NodeId, NodeKind};
use tenon_te::Array;

use crate::constness::is_constant;

/// A constant that is larger than what it is made from by more than this factor is not worth keeping.
const MOST_GROWTH: i64 = 4;
/// Below this many bytes, any constant is.
const SMALL_BYTES: i64 = 64 << 10;

/// The part of a graph that depends on its parameters. It takes those, then the folded constants.
pub struct Unfolded(Dataflow);

impl Unfolded {
    /// The whole graph again, given the results of its constant part.
    pub fn with_constants(self, values: Vec<Array>) -> Dataflow {
        let flow = self.0;
        let (own, folded) = flow.parameters.split_at(flow.parameters.len() - values.len());
        let mut values = folded.iter().zip(values).peekable();
        let mut graph = Graph::default();
        for (id, node) in flow.graph.iter() {
            let value = values.next_if(|(parameter, _)| **parameter == id);
            let kind =
                value.map_or_else(|| node.kind.clone(), |(_, value)| NodeKind::Constant(value));
            graph.push(kind, node.ty.clone(), node.origin.clone());
        }
        Dataflow { graph, parameters: own.to_vec(), results: flow.results }
    }
}

/// Sets aside, as a graph with no parameters, the calls on constants whose results have at most `most_bytes`. One that only blows a
/// constant up, as a broadcast does, stays with the calls that it can be fused into.
pub fn split_constants(flow: &Dataflow, most_bytes: i64) -> (Dataflow, Unfolded) {
    let graph = &flow.graph;
    let bytes = |node: &Node| {
        let sizes = node
            .ty
            .tensors()
            .into_iter()
            .map(|ty| (ty.size() * ty.dtype.size()).as_const().unwrap_or(i64::MAX));
        sizes.fold(0, i64::saturating_add)
    };
    // For each constant node, the bytes that it is made from.
    let mut sources: Vec<Option<i64>> = Vec::with_capacity(graph.len());
    for (_, node) in graph.iter() {
        let operands =
            node.kind.operands().into_iter().filter_map(|operand| sources[operand.index()]);
        let made_from = if node.as_constant().is_some() {
            bytes(node)
        } else {
            operands.fold(0, i64::saturating_add)
        };
        let fits = node.as_call().is_none() || bytes(node) <= most_bytes;
        let constant = fits && is_constant(node, &|operand| sources[operand.index()].is_some());
        sources.push(constant.then_some(made_from));
    }

    let mut needed = vec![false; graph.len()];
    flow.results.iter().for_each(|result| needed[result.index()] = true);
    // What a contraction reads must be in memory anyway.
    let mut stored = needed.clone();
    let mut folded = Vec::new();
    for (id, node) in graph.iter().rev().filter(|(_, node)| node.as_constant().is_none()) {
        if !needed[id.index()] {
            continue;
        }
        let fusion = node.as_call().map_or(Fusion::Opaque, |(op, _)| op.fusion());
        let is_compact =
            |made_from: i64| bytes(node) <= SMALL_BYTES.max(made_from.saturating_mul(MOST_GROWTH));
        let is_worth =
            |made_from| stored[id.index()] || fusion > Fusion::Injective || is_compact(made_from);
        if sources[id.index()].is_some_and(is_worth) && node.ty.as_tensor().is_some() {
            folded.push(id);
            continue;
        }
        for operand in node.kind.operands() {
            needed[operand.index()] = true;
            stored[operand.index()] |= fusion >= Fusion::Contraction;
        }
    }
    folded.reverse();
    let rest = Dataflow::extract(graph, &[&flow.parameters[..], &folded].concat(), &flow.results);
    (Dataflow::extract(graph, &[], &folded), Unfolded(rest))
}

/// Gives each user of a rearranged constant, such as a transposed weight, its own copy of that call.
/// The call is then fused into its users, and the rearranged weight is never in memory.
pub fn unshare_rearrangements(flow: Dataflow) -> Dataflow {
    let old = &flow.graph;
    let rearranges = |id: &NodeId| {
        old[*id].ty.as_tensor().is_some()
            && old[*id].as_call().is_some_and(|(op, operands)| {
                op.fusion() == Fusion::Injective
                    && operands.iter().all(|&x| old[x].as_constant().is_some())
            })
    };
    let (mut graph, mut copies) = (Graph::default(), Copies::default());
    for (id, node) in old.iter() {
        for operand in node.kind.operands().into_iter().filter(rearranges) {
            copies.copy(old, operand, &mut graph);
        }
        copies.copy(old, id, &mut graph);
    }
    Dataflow::extract(&graph, &copies.all(&flow.parameters), &copies.all(&flow.results))
}
