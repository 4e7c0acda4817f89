//! Nodes of other domains. `Op` of domain `acme` is the registered operator `acme.Op`.

use tenon_relay::{AttributeValue, Definition, Registry, Type, TypeError};

use crate::domain::domain_of;
use crate::error::Fault;
use crate::item::Item;
use crate::node::Node;
use crate::proto::{AttributeProto, NodeProto, attribute_type};

pub(crate) fn find<'r>(registry: &'r Registry, node: &NodeProto) -> Option<&'r Definition> {
    let domain = Some(domain_of(&node.domain)).filter(|domain| !domain.is_empty())?;
    registry.get(&format!("{domain}.{}", node.op_type))
}

/// Calls the operator on the node's inputs, with its attributes. A tuple becomes several outputs.
pub(crate) fn convert(definition: &Definition, n: &Node) -> Result<Vec<Item>, Fault> {
    let attribute = |&(name, proto): &(&str, &AttributeProto)| {
        let fault = || {
            TypeError::invalid(format!(
                "its attribute {name:?} is not a number, a string or a list of them"
            ))
        };
        Ok((name.to_owned(), value_of(proto).ok_or_else(fault)?))
    };
    let attributes = n.attributes.iter().map(attribute).collect::<Result<Vec<_>, TypeError>>()?;
    let op = definition.instantiate(&attributes).map_err(|fault| Fault::Here(fault.to_string()))?;
    let result = n.builder.call(op, &n.inputs_from(0));
    Ok(match n.builder.with(|b| b.ty(result.id()).clone()) {
        Type::Tuple(fields) => (0..fields.len()).map(|field| result.field(field).into()).collect(),
        _ => vec![result.into()],
    })
}

fn value_of(proto: &AttributeProto) -> Option<AttributeValue> {
    use AttributeValue::{Float, Int, List, Text};
    let text = |bytes: &[u8]| Text(String::from_utf8_lossy(bytes).into_owned());
    Some(match proto.r#type {
        attribute_type::INT => Int(proto.i),
        attribute_type::FLOAT => Float(proto.f.into()),
        attribute_type::STRING => text(&proto.s),
        attribute_type::INTS => List(proto.ints.iter().map(|&item| Int(item)).collect()),
        attribute_type::FLOATS => {
            List(proto.floats.iter().map(|&item| Float(item.into())).collect())
        }
        attribute_type::STRINGS => List(proto.strings.iter().map(|item| text(item)).collect()),
        _ => return None,
    })
}
