//! Converts the graphs in a node's attributes.

use crate::converter::prelude::*;
use crate::item::Item;

/// The outputs of the subgraph in attribute `name`.
pub(crate) fn subgraph(
    n: &Node,
    name: &str,
    inputs: Vec<Item>,
    iteration: Option<Value>,
) -> Result<Vec<Item>, Fault> {
    n.builder.check()?;
    let outputs = n.scope.subgraph(n.required(name, Node::graph)?, inputs, iteration);
    n.scope.importer.set_origin(n.label());
    outputs
}

pub(crate) fn tensors<'f>(n: &Node<'f>, items: Vec<Item>) -> Many<'f> {
    let tensor = |item| match item {
        Item::Tensor(id) => Ok(n.builder.value(id)),
        _ => Err(Fault::Here("what it stacks, scans or tests must be a tensor of one rank".into())),
    };
    items.into_iter().map(tensor).collect()
}

pub(crate) fn body<'f>(n: &Node<'f>, inputs: &[Value<'f>], iteration: Option<Value>) -> Many<'f> {
    tensors(n, subgraph(n, "body", inputs.iter().map(|&input| input.into()).collect(), iteration)?)
}
