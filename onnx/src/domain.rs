//! What a node's operator name refers to: a domain, its opset, and the model's own functions.

use rustc_hash::FxHashMap;

use crate::proto::{FunctionProto, ModelProto, NodeProto, OperatorSetIdProto};

/// The standard's own domain has two names.
pub(crate) fn domain_of(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// The version of a domain: a function's own if it states one, or else the model's.
pub(crate) fn opset_of(
    domain: &str,
    own: &[OperatorSetIdProto],
    defaults: &[OperatorSetIdProto],
) -> i64 {
    own.iter()
        .chain(defaults)
        .find(|opset| domain_of(&opset.domain) == domain)
        .map_or(1, |opset| opset.version)
}

/// A model's own operators.
#[derive(Default)]
pub(crate) struct Functions<'m>(FxHashMap<[&'m str; 3], &'m FunctionProto>);

impl<'m> Functions<'m> {
    pub fn of(model: &'m ModelProto) -> Self {
        let entry = |function: &'m FunctionProto| {
            ([domain_of(&function.domain), &function.name, &function.overload], function)
        };
        Self(model.functions.iter().map(entry).collect())
    }

    pub fn called_by(&self, node: &'m NodeProto) -> Option<&'m FunctionProto> {
        self.0.get(&[domain_of(&node.domain), &node.op_type, &node.overload]).copied()
    }
}
