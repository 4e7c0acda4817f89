//! Finds everything in a model that cannot be imported, before any of it is converted.

use rustc_hash::FxHashSet;
use tenon_relay::Registry;

use crate::convert::{self, newest_opset};
use crate::domain::{Functions, domain_of, opset_of};
use crate::inputs::weight_names;
use crate::proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto};
use crate::storage::element_type;
use crate::{ImportError, Unsupported, ValueType, custom};

/// The attributes whose value is the code of an element type, or 0 for none.
const TYPE_ATTRIBUTES: [&str; 5] =
    ["to", "dtype", "output_dtype", "output_datatype", "output_type"];

const FOR_ONE_PROCESSOR: &str = "com.microsoft.nchwc operators, whose layout ONNX Runtime chose for \
    one processor (use the original file, or save it again with `graph_optimization_level` set to \
    ORT_ENABLE_EXTENDED or lower)";

pub(crate) fn check(
    model: &ModelProto,
    graph: &GraphProto,
    registry: &Registry,
) -> Result<(), ImportError> {
    let mut survey = Survey { functions: Functions::of(model), ..Survey::default() };
    let weights = weight_names(graph);
    for (kind, values) in [("input", &graph.input), ("output", &graph.output)] {
        let is_weight = |name: &str| kind == "input" && weights.contains(name);
        for value in values.iter().filter(|value| value.r#type.is_some() && !is_weight(&value.name))
        {
            if let Err(what) = ValueType::outline(value.r#type.as_ref()) {
                survey.report(what, || format!("{kind} {:?}", value.name));
            }
        }
    }
    survey.graph(graph, &model.opset_import);
    while let Some((node, opsets)) = survey.pending.pop_front() {
        survey.node(node, opsets, &model.opset_import, registry);
    }
    if survey.found.is_empty() { Ok(()) } else { Err(ImportError::Unsupported(survey.found)) }
}

#[derive(Default)]
struct Survey<'m> {
    functions: Functions<'m>,
    pending: std::collections::VecDeque<(&'m NodeProto, &'m [OperatorSetIdProto])>,
    entered: FxHashSet<[&'m str; 3]>,
    found: Unsupported,
}

impl<'m> Survey<'m> {
    fn report(&mut self, what: String, place: impl FnOnce() -> String) {
        self.found.report(what, place);
    }

    fn element_type(&mut self, code: i64, place: impl FnOnce() -> String) {
        if let (Err(fault), true) = (element_type(code), code != 0) {
            self.report(fault.subject(), place);
        }
    }

    fn graph(&mut self, graph: &'m GraphProto, opsets: &'m [OperatorSetIdProto]) {
        for TensorProto { name, data_type, .. } in &graph.initializer {
            self.element_type((*data_type).into(), || format!("initializer {name:?}"));
        }
        self.pending.extend(graph.node.iter().map(|node| (node, opsets)));
    }

    fn node(
        &mut self,
        node: &'m NodeProto,
        opsets: &'m [OperatorSetIdProto],
        defaults: &[OperatorSetIdProto],
        registry: &Registry,
    ) {
        let place = || format!("node {:?}", node.label());
        let domain = domain_of(&node.domain);
        let operator =
            format!("{domain}{}{}", if domain.is_empty() { "" } else { "." }, node.op_type);
        let operator = operator.escape_debug().to_string();
        for attribute in &node.attribute {
            attribute.g.iter().for_each(|graph| self.graph(graph, opsets));
            attribute.t.iter().for_each(|tensor| self.element_type(tensor.data_type.into(), place));
        }
        if let Some(function) = self.functions.called_by(node) {
            if self.entered.insert([domain, &node.op_type, &node.overload]) {
                self.pending
                    .extend(function.node.iter().map(|node| (node, &function.opset_import[..])));
            }
            return;
        }
        if custom::find(registry, node).is_some() {
            return;
        }
        if domain == "com.microsoft.nchwc" {
            return self.report(FOR_ONE_PROCESSOR.to_owned(), place);
        }
        let Some(converter) = convert::find(domain, &node.op_type) else {
            return self.report(format!("operator {operator}"), place);
        };
        let opset = opset_of(domain, opsets, defaults);
        if let Some(newest) = newest_opset(domain).filter(|&newest| opset > newest) {
            let of_domain = if domain.is_empty() { String::new() } else { format!(" of {domain}") };
            return self.report(
                format!("opset {opset}{of_domain} (the newest supported is {newest})"),
                place,
            );
        }
        if opset < converter.since {
            return self.report(
                format!("operator {operator} in opset {opset} (it needs {})", converter.since),
                place,
            );
        }
        for attribute in &node.attribute {
            if !converter.accepts(&attribute.name) {
                self.report(format!("attribute {:?} of {operator}", attribute.name), place);
            } else if TYPE_ATTRIBUTES.contains(&&*attribute.name) {
                self.element_type(attribute.i, place);
            }
        }
    }
}
