//! Removes what no output depends on, so that it cannot keep a model from running.

use rustc_hash::FxHashSet;
use tenon_te::DType;

use crate::ValueType;
use crate::order::{names_read, producers};
use crate::proto::{GraphProto, NodeProto, TensorProto};
use crate::storage::element_type;

/// Drops unused nodes, and the unused inputs and initializers whose types tenon lacks. The others
/// stay, since a caller may name them.
pub(crate) fn model_graph(graph: &mut GraphProto) {
    let used = nodes_and_weights(graph);
    graph.input.retain(|input| {
        used.contains(&input.name) || ValueType::outline(input.r#type.as_ref()).is_ok()
    });
}

fn holds_numbers(tensor: &TensorProto) -> bool {
    element_type(tensor.data_type.into()).is_ok_and(|dtype| dtype != DType::Str)
}

/// Gives the names that are still used.
fn nodes_and_weights(graph: &mut GraphProto) -> FxHashSet<String> {
    let used = nodes(&mut graph.node, graph.output.iter().map(|output| &output.name));
    let mut dropped = FxHashSet::default();
    graph.initializer.retain(|tensor| {
        let stays = used.contains(&tensor.name) || holds_numbers(tensor);
        dropped.extend((!stays).then(|| tensor.name.clone()));
        stays
    });
    graph.input.retain(|input| !dropped.contains(&input.name));
    graph.sparse_initializer.retain(|sparse| {
        sparse
            .values
            .as_ref()
            .is_none_or(|values| used.contains(&values.name) || holds_numbers(values))
    });
    used
}

/// Keeps the nodes that `outputs` depend on, and gives the names that are used.
pub(crate) fn nodes<'a>(
    nodes: &mut Vec<NodeProto>,
    outputs: impl Iterator<Item = &'a String>,
) -> FxHashSet<String> {
    let attributes = nodes.iter_mut().flat_map(|node| &mut node.attribute);
    for subgraph in attributes.filter_map(|attribute| attribute.g.as_deref_mut()) {
        nodes_and_weights(subgraph);
    }
    let (producers, mut is_used) = (producers(nodes), vec![false; nodes.len()]);
    let (mut used, mut pending) = (FxHashSet::default(), Vec::new());
    pending.extend(outputs.map(|name| name.as_str()));
    while let Some(name) = pending.pop() {
        if !used.insert(name.to_owned()) {
            continue;
        }
        for &position in producers.get(name).into_iter().flatten() {
            if !std::mem::replace(&mut is_used[position], true) {
                pending.extend(names_read(&nodes[position]));
            }
        }
    }
    let mut is_used = is_used.into_iter();
    nodes.retain(|_| is_used.next() == Some(true));
    used
}
