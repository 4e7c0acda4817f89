//! `Gradient`, by tenon's own differentiation.

use rustc_hash::FxHashMap;
use tenon_relay::{Builder, Copies, Module, NodeId, SharedBuilder, Substitution, specialize};
use tenon_te::Var;

use crate::converter::prelude::*;
use crate::item::Item;

/// The node's [body](crate::differentiated) as a module of its own, and the operands that it takes.
/// The first `varied` are among those, and a later one that is a constant stays one.
fn body<'f>(n: &Node<'f>, varied: usize) -> Result<(Module, Vec<Value<'f>>), Fault> {
    let (graph, operands) = (n.required("body", Node::graph)?, n.inputs_from(0));
    require!(graph.input.len() == operands.len(), "it must have an input for each of xs and zs");
    let builder = SharedBuilder::new(Builder::new());
    let importer = n.scope.importer.apart(&builder);
    let (mut scope, mut parameters, mut arguments) =
        (n.scope.apart(&importer)?, Vec::new(), Vec::new());
    for (position, (input, &operand)) in graph.input.iter().zip(&operands).enumerate() {
        let (known, ty) = (operand.to_array().filter(|_| position >= varied), operand.ty());
        let id = known.map_or_else(
            || {
                let parameter = builder.with(|b| b.variable(&input.name, ty));
                parameters.push(parameter);
                arguments.push(operand);
                parameter
            },
            |known| builder.constant(known).id(),
        );
        scope.define(&input.name, id);
    }
    let [Item::Tensor(result)] = scope.graph(graph)?[..] else {
        return Err(Fault::Here("its y must name one tensor".into()));
    };
    Ok((builder.with(|b| b.clone().finish(&parameters, result)), arguments))
}

/// The result of a module's `@main`, whose nodes join the node's graph.
fn inlined<'f>(n: &Node<'f>, module: &Module, arguments: &[Value<'f>]) -> One<'f> {
    let outer: Vec<Var> =
        arguments.iter().flat_map(|own| own.shape()).flat_map(|extent| extent.vars()).collect();
    let (mut renaming, place) = (Substitution::default(), n.builder.with(|b| b.graph().len()));
    for (_, node) in module.graph.iter() {
        let stated = node.as_call().into_iter().flat_map(|(op, _)| op.symbols().to_vec());
        for symbol in node
            .ty
            .symbols()
            .into_iter()
            .chain(stated)
            .filter(|own| own.is_named() && !outer.contains(own))
        {
            renaming.insert(
                symbol.clone(),
                Var::named(&format!("{}_in_{place}", symbol.name())).into(),
            );
        }
    }
    let module = specialize(module, &FxHashMap::default(), &renaming).module;
    let main = module.main().filter(|_| module.functions.len() == 1);
    let main = main.ok_or(TypeError::invalid("its gradient needs a function of its own"))?;
    let mut copies = Copies::default();
    main.parameters
        .iter()
        .zip(arguments)
        .for_each(|(&parameter, own)| copies.insert(parameter, own.id()));
    let mut inner: Vec<NodeId> = module.graph.reachable(&[main.body]);
    inner.retain(|id| !main.parameters.contains(id));
    inner.sort();
    for id in inner {
        let node = &module.graph[id];
        let copy = n.builder.with(|b| b.push(copies.kind(node), node.ty.clone()));
        copies.insert(id, copy);
    }
    Ok(n.builder.value(copies[main.body]))
}

fn gradient<'f>(n: &Node<'f>) -> Many<'f> {
    let varied = n.required("xs", Node::texts)?.len();
    let (module, arguments) = body(n, varied)?;
    let inputs = n.required("body", Node::graph)?.input.iter().take(varied);
    let names: Vec<&str> = inputs.map(|input| input.name.as_str()).collect();
    let module = tenon_relay::gradient(&module, &names)?;
    let results = inlined(n, &module, &arguments)?;
    Ok((1..=names.len()).map(|position| results.field(position)).collect())
}

pub(super) const CONVERTERS: &[Converter] = &[many("Gradient", 1, "body xs y zs", gradient)];
