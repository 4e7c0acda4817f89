//! Merges equal calls, so that a weight which several calls use is packed and kept once.

use rustc_hash::FxHashMap;
use tenon_relay::{Copies, Dataflow, Graph, NodeId, NodeKind, Op};
use tenon_te::Scalar;

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Number(Scalar),
    Call(&'a Op, Vec<NodeId>),
}

pub(super) fn share_equal_calls(flow: &Dataflow) -> Dataflow {
    let (mut graph, mut copies, mut seen) =
        (Graph::default(), Copies::default(), FxHashMap::default());
    for (id, node) in flow.graph.iter() {
        let key = match &node.kind {
            NodeKind::Constant(array) if array.shape().is_empty() => {
                Some(Key::Number(array.get(0)))
            }
            NodeKind::Call(op, operands) if !op.is_random() => {
                Some(Key::Call(op, copies.all(operands)))
            }
            _ => None,
        };
        let mut copy = || copies.copy(&flow.graph, id, &mut graph);
        let shared = match key {
            Some(key) => *seen.entry((key, &node.ty)).or_insert_with(copy),
            None => copy(),
        };
        copies.insert(id, shared);
    }
    Dataflow { graph, parameters: copies.all(&flow.parameters), results: copies.all(&flow.results) }
}
