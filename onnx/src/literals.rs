//! Finds and numbers the strings in a file.

use tenon_te::DType;

use crate::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto};
use crate::strings::{Numbering, string_tensor};
use crate::{ValueType, type_code};

/// The operators that need a run's table even if they are given no string.
const ON_THE_HOST: [&str; 1] = ["MurmurHash3"];

/// Gives each string tensor of a model the numbers of its strings as its contents. There is no
/// numbering if no value of the model can be a string.
pub(crate) fn number(model: &mut ModelProto, graph: &mut GraphProto) -> Option<Numbering> {
    let mut types =
        graph.input.iter().chain(&graph.output).map(|own| ValueType::outline(own.r#type.as_ref()));
    let mut walk =
        Walk { numbering: None, has_strings: types.any(|ty| ty.is_ok_and(|ty| ty.has_strings())) };
    walk.model(model, graph);
    if walk.has_strings {
        walk.numbering = Some(Numbering::of_a_file());
        walk.model(model, graph);
    }
    walk.numbering
}

/// Without a numbering, it only looks.
struct Walk {
    numbering: Option<Numbering>,
    has_strings: bool,
}

/// Whether an attribute makes strings a node's data, and not just a word that chooses what it does.
fn brings_strings(attribute: &AttributeProto) -> bool {
    let is_given = !attribute.strings.is_empty() || !attribute.ref_attr_name.is_empty();
    match attribute.name.as_str() {
        "value_string" => true,
        "to" => attribute.i == i64::from(type_code(DType::Str)) || attribute.s == "STRING",
        "cast_to" => attribute.s == "TO_STRING",
        name => is_given && name.ends_with("_strings"),
    }
}

impl Walk {
    fn model(&mut self, model: &mut ModelProto, graph: &mut GraphProto) {
        self.graph(graph);
        for function in &mut model.functions {
            self.nodes(&mut function.node);
            function.attribute_proto.iter_mut().for_each(|own| self.attribute(own));
        }
    }

    fn graph(&mut self, graph: &mut GraphProto) {
        let sparse = graph.sparse_initializer.iter_mut().flat_map(|own| &mut own.values);
        graph.initializer.iter_mut().chain(sparse).for_each(|tensor| self.tensor(tensor));
        self.nodes(&mut graph.node);
    }

    fn nodes(&mut self, nodes: &mut [NodeProto]) {
        for node in nodes {
            self.has_strings |= ON_THE_HOST.contains(&&*node.op_type);
            node.attribute.iter_mut().for_each(|own| self.attribute(own));
        }
    }

    fn attribute(&mut self, attribute: &mut AttributeProto) {
        self.has_strings |= brings_strings(attribute);
        attribute.g.iter_mut().for_each(|graph| self.graph(graph));
        attribute.t.iter_mut().for_each(|tensor| self.tensor(tensor));
        let sparse = attribute.sparse_tensor.iter_mut().flat_map(|own| &mut own.values);
        sparse.for_each(|tensor| self.tensor(tensor));
        if let Some(numbering) = &mut self.numbering {
            // The classic operators have this as a default.
            numbering.add("_Unused");
            for text in attribute.strings.iter().chain([&attribute.s]) {
                numbering.add(String::from_utf8_lossy(text));
            }
        }
    }

    fn tensor(&mut self, tensor: &mut TensorProto) {
        if tensor.data_type != type_code(DType::Str) {
            return;
        }
        self.has_strings = true;
        if let Some(numbering) = &mut self.numbering {
            let numbers =
                tensor.string_data.iter().map(|text| numbering.add(String::from_utf8_lossy(text)));
            let contents = string_tensor(&[tensor.string_data.len()], numbers.collect());
            (tensor.raw_data, tensor.data_location) = (Some(contents.bytes().clone()), 0);
        }
    }
}
