//! Fused groups as a module that can be printed.

use rustc_hash::FxHashMap;
use tenon_relay::{
    AttributeValue, Copies, Dataflow, Function, Graph, Module, NodeId, NodeKind, Origin, Type,
};

use super::Group;

/// The program with each group as a call of a function marked `Primitive=1`, as Relay prints it.
pub fn fused_module(flow: &Dataflow, groups: &[Group]) -> Module {
    let (mut graph, mut copies) = (Graph::default(), Copies::default());
    let group_of: FxHashMap<NodeId, &Group> = groups
        .iter()
        .flat_map(|group| group.members.iter().map(move |&member| (member, group)))
        .collect();
    for (id, node) in flow.graph.iter() {
        match group_of.get(&id) {
            None => _ = copies.copy(&flow.graph, id, &mut graph),
            Some(group) if group.root() != id => {}
            Some(group) => {
                let inputs = group.inputs(&flow.graph);
                let function = function_of(group, &inputs, &flow.graph, &mut graph);
                let call = NodeKind::Apply(function, copies.all(&inputs));
                copies.insert(id, graph.push(call, node.ty.clone(), node.origin.clone()));
            }
        }
    }
    Dataflow { graph, parameters: copies.all(&flow.parameters), results: copies.all(&flow.results) }
        .to_module()
}

fn function_of(group: &Group, inputs: &[NodeId], from: &Graph, to: &mut Graph) -> NodeId {
    let types: Vec<Type> = inputs.iter().map(|&input| from[input].ty.clone()).collect();
    let parameter = |(position, ty): (usize, &Type)| {
        to.push(NodeKind::Variable(format!("p{position}").into()), ty.clone(), Origin::Unknown)
    };
    let parameters: Vec<NodeId> = types.iter().enumerate().map(parameter).collect();
    let mut copies: Copies = inputs.iter().copied().zip(parameters.iter().copied()).collect();
    for &member in &group.members {
        copies.copy(from, member, to);
    }
    let attributes = vec![("Primitive".to_owned(), AttributeValue::Int(1))];
    let function = Function::new(parameters, copies[group.root()], attributes);
    let ty = Type::function(types, from[group.root()].ty.clone());
    to.push(NodeKind::Function(Box::new(function)), ty, Origin::Unknown)
}
