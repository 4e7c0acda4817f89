//! What a node's operator name refers to: a domain, its opset, and the model's own functions.

use rustc_hash::FxHashMap;

use crate::proto::{FunctionProto, ModelProto, NodeProto, OperatorSetIdProto};

/// The standard's own domain has two names.
pub(crate) fn domain_of(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// The version of a domain: a function's own if it states one, or else the model's. Of several in
/// one list, the standard takes the highest.
pub(crate) fn opset_of(
    domain: &str,
    own: &[OperatorSetIdProto],
    defaults: &[OperatorSetIdProto],
) -> i64 {
    let highest = |opsets: &[OperatorSetIdProto]| {
        let of_domain = opsets.iter().filter(|opset| domain_of(&opset.domain) == domain);
        of_domain.map(|opset| opset.version).max()
    };
    highest(own).or_else(|| highest(defaults)).unwrap_or(1)
}

/// A model's own operators.
#[derive(Clone, Default)]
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
