//! Merges equal calls, so that a weight which several calls use is packed and kept once.

use rustc_hash::FxHashMap;
use tenon_relay::{Dataflow, Graph, NodeId, NodeKind, Op};
use tenon_te::Scalar;

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Number(Scalar),
    Call(&'a Op, Vec<NodeId>),
}

pub(super) fn share_equal_calls(flow: &Dataflow) -> Dataflow {
    let (mut graph, mut copies, mut seen) = (Graph::default(), Vec::new(), FxHashMap::default());
    for (_, node) in flow.graph.iter() {
        let kind = node.kind.map(&mut |operand| copies[operand.index()]);
        let key = match &node.kind {
            NodeKind::Constant(array) if array.shape().is_empty() => {
                Some(Key::Number(array.get(0)))
            }
            NodeKind::Call(op, _) if !op.is_random() => {
                Some(Key::Call(op, kind.operands().to_vec()))
            }
            _ => None,
        };
        let copy = || graph.push(kind, node.ty.clone(), node.origin.clone());
        copies.push(match key {
            Some(key) => *seen.entry((key, &node.ty)).or_insert_with(copy),
            None => copy(),
        });
    }
    let copied = |ids: &[NodeId]| ids.iter().map(|id| copies[id.index()]).collect();
    Dataflow { graph, parameters: copied(&flow.parameters), results: copied(&flow.results) }
}
