//! Reverse-mode differentiation, from a module to a module.
//!
//! Calls are inlined, and composites that depend on a chosen input and have no rule are expanded, so
//! that only primitives need one.

mod backward;
mod forward;
mod loops;

use backward::{Adjoints, BackwardSweep, Values};
use forward::Forward;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::{Array, Var};

use crate::specialize::{Inlining, specialize_with};
use crate::{Error, Graph, Module, NodeId, NodeKind, Origin, Substitution, TypeError, specialize};

/// The names that [`gradient`] accepts: the parameters of `@main`, then its named constants.
pub fn gradient_targets(module: &Module) -> Vec<String> {
    let Some(&main) = module.functions.get("main") else { return Vec::new() };
    targets(&module.graph, main).into_iter().map(|(name, _)| name.to_owned()).collect()
}

fn targets(graph: &Graph, main: NodeId) -> Vec<(&str, NodeId)> {
    let parameters = graph[main]
        .kind
        .binders()
        .into_iter()
        .filter_map(|id| Some((graph[id].variable_name()?, id)));
    let constants = graph.iter().filter_map(|(id, node)| match (&node.kind, &node.origin) {
        (NodeKind::Constant(_), Origin::Name(name)) => Some((&**name, id)),
        _ => None,
    });
    let mut seen = FxHashSet::default();
    parameters.chain(constants).filter(|(name, _)| seen.insert(*name)).collect()
}

/// The module whose `@main` gives the tensors of the old result, and then the gradient of the sum of
/// all their float elements with respect to each of `names`.
pub fn gradient(module: &Module, names: &[&str]) -> Result<Module, Error> {
    let (lifted, constants) = with_constants_as_parameters(module, names)?;
    let (none, dimensions) = (FxHashMap::default(), named_dimensions(&lifted));
    let source = specialize_with(&lifted, &none, &dimensions, Inlining::HigherOrder).module;
    let main = source.functions["main"];
    let by_name: FxHashMap<&str, NodeId> = targets(&source.graph, main).into_iter().collect();
    let chosen: Vec<NodeId> = names.iter().map(|name| by_name[name]).collect();

    let roots: Vec<NodeId> = source.functions.values().copied().collect();
    let mut forward = Forward::new(&source.graph, &roots, &chosen)?;
    let (graph, copies) = (forward.b.graph().clone(), std::mem::take(&mut forward.copies));
    let function = graph[copies[main]].as_function().expect("@main is a function");
    let mut reverse = BackwardSweep::new(forward, &graph, copies[main])?;
    let mut results = reverse.b.flatten(&[function.body])?;
    let seed = results.iter().map(|&result| reverse.ones_like(result)).collect::<Result<_, _>>()?;
    let mut adjoints = reverse.scope(1, seed, Adjoints::default(), &Values::default(), 0)?;
    let mut result_names = source.result_names.clone();
    result_names
        .extend((result_names.len()..results.len()).map(|position| format!("out{position}")));
    for (name, input) in names.iter().zip(chosen.iter().map(|input| copies[*input])) {
        let adjoint = adjoints.entry(input).or_default().clone();
        let gradients = reverse.or_zeros(input, &adjoint)?;
        let field = |index| if gradients.len() == 1 { String::new() } else { format!(".{index}") };
        result_names
            .extend((0..gradients.len()).map(|index| format!("grad_{name}{}", field(index))));
        results.extend(gradients);
    }

    let result = reverse.b.tuple(&results);
    let built = reverse.b.finish(&function.parameters, result);
    let others = source.functions.iter().map(|(name, id)| (name.clone(), copies[*id]));
    let functions = others.chain(built.functions).collect();
    let module =
        Module { graph: built.graph, functions, data_types: source.data_types, result_names };
    let lifted_back =
        function.parameters.iter().rev().copied().zip(constants.into_iter().rev()).collect();
    Ok(specialize(&module, &lifted_back, &Substitution::default()).module)
}

/// Makes the chosen constants the last parameters of `@main`, so that nothing looks at their values.
fn with_constants_as_parameters(
    module: &Module,
    names: &[&str],
) -> Result<(Module, Vec<Array>), Error> {
    let main = *module.functions.get("main").ok_or(TypeError::invalid("there is no @main"))?;
    let by_name: FxHashMap<&str, NodeId> = targets(&module.graph, main).into_iter().collect();
    let mut lifted = std::collections::BTreeMap::new();
    for &name in names {
        let &id = by_name
            .get(name)
            .ok_or_else(|| TypeError::Invalid(format!("there is no input {name:?}")))?;
        let node = &module.graph[id];
        if !node.ty.is_first_order() || !node.ty.has_floats() {
            let message =
                format!("{name:?} has no gradient: its type is {}, which holds no floats", node.ty);
            return Err(Error::new(TypeError::Invalid(message), node.origin.clone()));
        }
        lifted.extend(node.as_constant().map(|array| (id, (name, array.clone()))));
    }
    let mut graph = Graph::default();
    for (id, node) in module.graph.iter() {
        let mut kind = lifted
            .get(&id)
            .map_or_else(|| node.kind.clone(), |(name, _)| NodeKind::Variable((*name).into()));
        if let (NodeKind::Function(function), true) = (&mut kind, id == main) {
            function.parameters.extend(lifted.keys());
        }
        graph.push(kind, node.ty.clone(), node.origin.clone());
    }
    Ok((Module { graph, ..module.clone() }, lifted.into_values().map(|(_, array)| array).collect()))
}

/// Names each `?` of the parameters, since the gradient's attributes will have to refer to it.
fn named_dimensions(module: &Module) -> Substitution {
    let parameters = module.main().into_iter().flat_map(|main| &main.parameters);
    let unnamed = parameters
        .flat_map(|&id| module.graph[id].ty.symbols())
        .filter(|symbol| !symbol.is_named());
    let names = (0..).map(|number| Var::named(&format!("dim_{number}")));
    let mut substitution = Substitution::default();
    for (symbol, name) in unnamed.zip(names.filter(|name| module.graph.definition(name).is_none()))
    {
        substitution.insert(symbol, name.into());
    }
    substitution
}
