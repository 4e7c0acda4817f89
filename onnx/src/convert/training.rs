//! Gradients, and the steps of optimisers.

use rustc_hash::FxHashMap;
use tenon_relay::{Builder, Copies, Module, NodeId, SharedBuilder, Substitution, specialize};
use tenon_te::Var;

use crate::converter::prelude::*;
use crate::item::Item;

/// Applies `step` to each tensor with its `N - 1` companions, the first of which is its gradient. It is
/// given the rate and the count of earlier steps too, and gives the next tensor and its next states.
fn optimize<'f, const N: usize>(
    n: &Node<'f>,
    step: impl Fn([Value<'f>; 2], [Value<'f>; N]) -> Vec<Value<'f>>,
) -> Many<'f> {
    let operands = n.inputs_from(2);
    let count = operands.len() / N;
    require!(
        count > 0 && operands.len() == count * N,
        "it needs {N} inputs for each tensor that it changes"
    );
    let stepped = |tensor: usize| {
        let mut own: [Value; N] = std::array::from_fn(|role| operands[role * count + tensor]);
        own[1] = own[0] * n.float_or("norm_coefficient", 0.0) + own[1];
        step([0, 1].map(|input| n.input(input).reshape(&[]).cast(own[0].dtype())), own)
    };
    let results: Vec<_> = (0..count).map(stepped).collect();
    Ok((0..N - 1).flat_map(|role| results.iter().map(move |own| own[role])).collect())
}

fn adagrad<'f>(n: &Node<'f>) -> Many<'f> {
    optimize(n, |[rate, steps], [x, gradient, squares]| {
        let rate = rate / (steps * n.float_or("decay_factor", 0.0) + 1.0);
        let squares = squares + gradient * gradient;
        vec![x - rate * gradient / (squares.sqrt() + n.float_or("epsilon", 1e-6)), squares]
    })
}

fn adam<'f>(n: &Node<'f>) -> Many<'f> {
    let (alpha, beta) = (n.float_or("alpha", 0.9), n.float_or("beta", 0.999));
    optimize(n, |[rate, steps], [x, gradient, mean, squares]| {
        let mean = mean * alpha + gradient * (1.0 - alpha);
        let squares = squares * beta + gradient * gradient * (1.0 - beta);
        // A power near 1 would lose its digits in `float32`.
        let [first, second] = [alpha, beta].map(|decay| {
            let steps = steps.cast(DType::F64);
            (1.0 - steps.like(decay).pow(steps)).cast(x.dtype())
        });
        let rate = steps.gt(0.0).select(rate * second.sqrt() / first, rate);
        let next = x - rate * mean / (squares.sqrt() + n.float_or("epsilon", 1e-6));
        vec![next * (1.0 - n.float_or("norm_coefficient_post", 0.0)), mean, squares]
    })
}

fn momentum<'f>(n: &Node<'f>) -> Many<'f> {
    let (alpha, beta) = (n.required("alpha", Node::float)?, n.required("beta", Node::float)?);
    let looks_ahead = n.choice("mode", &[("standard", false), ("nesterov", true)]);
    optimize(n, |[rate, steps], [x, gradient, velocity]| {
        let velocity = velocity * alpha + steps.gt(0.0).select(x.like(beta), 1.0) * gradient;
        vec![x - rate * if looks_ahead { gradient + velocity * alpha } else { velocity }, velocity]
    })
}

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
    let names = n.required("xs", Node::texts)?;
    let (module, arguments) = body(n, names.len())?;
    let module =
        tenon_relay::gradient(&module, &names.iter().map(String::as_str).collect::<Vec<_>>())?;
    let results = inlined(n, &module, &arguments)?;
    Ok((1..=names.len()).map(|position| results.field(position)).collect())
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("Adagrad", 1, "decay_factor epsilon norm_coefficient", adagrad),
    many("Adam", 1, "alpha beta epsilon norm_coefficient norm_coefficient_post", adam),
    many("Gradient", 1, "body xs y zs", gradient),
    many("Momentum", 1, "alpha beta mode norm_coefficient", momentum),
];
