//! Gives each `Gradient` node the function that it differentiates.
//!
//! The node names values of its graph, and may be given others in their place. With a copy of the
//! nodes between those as its body, it is like any other node that holds a graph.

use prost::Message;
use rustc_hash::FxHashSet;

use crate::ImportError;
use crate::order::{names_read, producers};
use crate::proto::{AttributeProto, GraphProto, NodeProto, ValueInfoProto, attribute_type};

/// A body holds those of the gradients before it, so a short file could ask for any amount.
const MOST_BYTES: usize = 1 << 28;

/// A body takes `xs`, `zs` and then all else that it reads, which the node is given as further inputs.
pub(crate) fn attach(nodes: &mut [NodeProto]) -> Result<(), ImportError> {
    let mut bytes = 0;
    for position in 0..nodes.len() {
        for graph in nodes[position].attribute.iter_mut().flat_map(|own| &mut own.g) {
            attach(&mut graph.node)?;
        }
        let node = &nodes[position];
        if (&*node.domain, &*node.op_type) != ("ai.onnx.preview.training", "Gradient")
            || node.attribute.iter().any(|own| own.g.is_some())
        {
            continue;
        }
        let (body, further) = body_of(node, nodes);
        bytes += body.encoded_len();
        if bytes > MOST_BYTES {
            let message = format!(
                "node {:?}: what gradients are taken of is past the limit of {MOST_BYTES} bytes",
                node.label()
            );
            return Err(ImportError::Graph(message));
        }
        nodes[position].input.extend(further);
        nodes[position].attribute.push(AttributeProto {
            name: "body".to_owned(),
            r#type: attribute_type::GRAPH,
            g: Some(body.into()),
            ..AttributeProto::default()
        });
    }
    Ok(())
}

/// The body, and the names of its further inputs.
fn body_of(gradient: &NodeProto, nodes: &[NodeProto]) -> (GraphProto, Vec<String>) {
    let named = |name: &'static str| gradient.attribute.iter().filter(move |own| own.name == name);
    let text = |bytes: &bytes::Bytes| crate::any_text::escaped(bytes);
    let cut: Vec<String> =
        named("xs").chain(named("zs")).flat_map(|own| &own.strings).map(text).collect();
    let results: Vec<String> = named("y").map(|own| text(&own.s)).collect();

    let (producers, mut is_used) = (producers(nodes), vec![false; nodes.len()]);
    let mut seen: FxHashSet<&str> = cut.iter().map(String::as_str).collect();
    let (mut pending, mut further): (Vec<&str>, Vec<String>) =
        (results.iter().map(String::as_str).collect(), Vec::new());
    while let Some(name) = pending.pop() {
        match producers.get(name) {
            _ if !seen.insert(name) => {}
            None => further.push(name.to_owned()),
            Some(positions) => {
                is_used[positions[0]] = true;
                pending.extend(names_read(&nodes[positions[0]]));
            }
        }
    }
    let mut node: Vec<NodeProto> = nodes
        .iter()
        .zip(is_used)
        .filter(|(_, is_used)| *is_used)
        .map(|(own, _)| own.clone())
        .collect();
    // A node that is needed for one result must not define another that the body takes.
    node.iter_mut()
        .flat_map(|own| &mut own.output)
        .filter(|name| cut.contains(name))
        .for_each(String::clear);
    let untyped = |name: &String| ValueInfoProto { name: name.clone(), r#type: None };
    let (input, output) =
        (cut.iter().chain(&further).map(untyped).collect(), results.iter().map(untyped).collect());
    (GraphProto { node, input, output, ..GraphProto::default() }, further)
}
