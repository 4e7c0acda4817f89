//! Puts a graph's nodes in an order that can run. The standard asks for one, but some tools do not
//! keep to it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ImportError;
use crate::proto::NodeProto;

/// The names that a node reads, those that its subgraphs take from outside included.
pub(crate) fn names_read(node: &NodeProto) -> Vec<&str> {
    let mut names: Vec<&str> = node.input.iter().map(String::as_str).collect();
    for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_deref()) {
        let results = graph.node.iter().flat_map(|node| &node.output);
        let own = graph
            .input
            .iter()
            .map(|input| &input.name)
            .chain(graph.initializer.iter().map(|tensor| &tensor.name));
        let own: FxHashSet<&str> = own.chain(results).map(String::as_str).collect();
        let read = graph
            .node
            .iter()
            .flat_map(names_read)
            .chain(graph.output.iter().map(|output| &*output.name));
        names.extend(read.filter(|name| !own.contains(name)));
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The positions of the nodes that give each name. In a valid graph there is just one.
pub(crate) fn producers(nodes: &[NodeProto]) -> FxHashMap<&str, Vec<usize>> {
    let mut producers = FxHashMap::<_, Vec<_>>::default();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            producers.entry(name.as_str()).or_default().push(position);
        }
    }
    producers
}

/// The nodes, each after those that it reads, and otherwise as the file has them.
pub(crate) fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>, ImportError> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Waiting,
        Open,
        Placed,
    }
    let producers = producers(nodes);
    if let Some((name, _)) = producers.iter().find(|(_, positions)| positions.len() > 1) {
        return Err(ImportError::Graph(format!("two nodes give a result the name {name:?}")));
    }
    let mut states = vec![State::Waiting; nodes.len()];
    let mut order = Vec::with_capacity(nodes.len());
    let mut pending: Vec<(usize, bool)> =
        (0..nodes.len()).rev().map(|position| (position, false)).collect();
    while let Some((position, operands_placed)) = pending.pop() {
        let node = &nodes[position];
        match states[position] {
            _ if operands_placed => {
                states[position] = State::Placed;
                order.push(node);
            }
            State::Placed => {}
            State::Open => {
                return Err(ImportError::Graph(format!(
                    "node {:?} depends on itself",
                    node.label()
                )));
            }
            State::Waiting => {
                states[position] = State::Open;
                pending.push((position, true));
                pending.extend(
                    names_read(node)
                        .into_iter()
                        .filter_map(|name| Some((producers.get(name)?[0], false))),
                );
            }
        }
    }
    Ok(order)
}
