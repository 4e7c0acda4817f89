//! Makes the weights of a module parameters of its `@main`.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Graph, Module, NodeId, NodeKind, Origin};
use tenon_te::Array;

/// Short constants stay in the text, because shapes are computed from them. So do those of fewer than
/// 8 bits, which the weights' format cannot hold.
fn is_weight(array: &Array) -> bool {
    array.dtype().bits() >= 8 && array.len() > if array.dtype().is_float() { 8 } else { 64 }
}

/// The module in which `@main` takes its weights after its inputs, and those weights by name.
pub(super) fn with_weights_as_parameters(module: &Module) -> (Module, Vec<(String, Array)>) {
    let old = &module.graph;
    let main = module.functions.get("main").copied();
    let others: Vec<NodeId> =
        module.functions.values().copied().filter(|&root| Some(root) != main).collect();
    let used_elsewhere: FxHashSet<NodeId> = old.reachable(&others).into_iter().collect();
    let used: FxHashSet<NodeId> = old.reachable(main.as_slice()).into_iter().collect();
    let mut taken: FxHashSet<String> =
        old.iter().filter_map(|(_, node)| node.variable_name()).map(str::to_owned).collect();
    // The format keeps this key for its own use.
    taken.insert("__metadata__".to_owned());

    let (mut graph, mut copies) = (Graph::default(), Vec::<NodeId>::new());
    let (mut weights, mut parameters, mut by_storage) =
        (Vec::new(), Vec::new(), FxHashMap::default());
    for (id, node) in old.iter() {
        let mut push = |kind, ty| graph.push(kind, ty, node.origin.clone());
        let weight = node.as_constant().filter(|array| {
            is_weight(array) && used.contains(&id) && !used_elsewhere.contains(&id)
        });
        let copy = match (weight, node.kind.map(&mut |operand| copies[operand.index()])) {
            (Some(array), _) => {
                *by_storage.entry((array.bytes().as_ptr(), &node.ty)).or_insert_with(|| {
                    let mut name = if let Origin::Name(name) = &node.origin {
                        name.to_string()
                    } else {
                        "weight".to_owned()
                    };
                    while !taken.insert(name.clone()) {
                        name = format!("{name}_{}", weights.len());
                    }
                    let parameter = push(NodeKind::Variable(name.as_str().into()), node.ty.clone());
                    weights.push((name, array.clone()));
                    parameters.push(parameter);
                    parameter
                })
            }
            (None, NodeKind::Function(mut function)) if Some(id) == main => {
                function.parameters.append(&mut parameters);
                let types = function
                    .parameters
                    .iter()
                    .map(|&parameter| graph[parameter].ty.clone())
                    .collect();
                let ty = tenon_relay::Type::function(types, graph[function.body].ty.clone());
                graph.push(NodeKind::Function(function), ty, node.origin.clone())
            }
            (None, kind) => push(kind, node.ty.clone()),
        };
        copies.push(copy);
    }
    let mut converted = module.clone();
    converted.graph = graph;
    converted.functions.values_mut().for_each(|root| *root = copies[root.index()]);
    (converted, weights)
}
