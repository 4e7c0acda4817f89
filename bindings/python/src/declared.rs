//! What an ONNX file says of itself, in its own words. `tenon.onnxruntime` reports that.

use prost::Message;
use pyo3::prelude::*;
use tenon_onnx::proto::{DimensionValue, StringStringEntryProto, TypeProto, ValueInfoProto};

use crate::ports::Extent;

#[derive(Message)]
#[prost(prost_path = "tenon_onnx::any_text")]
struct File {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(string, tag = "2")]
    producer_name: String,
    #[prost(string, tag = "4")]
    domain: String,
    #[prost(int64, optional, tag = "5")]
    model_version: Option<i64>,
    #[prost(string, tag = "6")]
    doc_string: String,
    #[prost(message, required, tag = "7")]
    graph: Graph,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<StringStringEntryProto>,
}

#[derive(Message)]
#[prost(prost_path = "tenon_onnx::any_text")]
struct Graph {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "10")]
    doc_string: String,
    #[prost(message, repeated, tag = "11")]
    input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    output: Vec<ValueInfoProto>,
}

/// Such as `seq(tensor(1))`, with the codes of the element types.
fn text(ty: &Option<TypeProto>) -> String {
    match ty {
        Some(TypeProto { tensor_type: Some(own), .. }) => format!("tensor({})", own.elem_type),
        Some(TypeProto { sequence_type: Some(own), .. }) => {
            format!("seq({})", text(&own.elem_type))
        }
        Some(TypeProto { map_type: Some(own), .. }) => {
            format!("map({},{})", own.key_type, text(&own.value_type))
        }
        Some(TypeProto { optional_type: Some(own), .. }) => {
            format!("optional({})", text(&own.elem_type))
        }
        _ => String::new(),
    }
}

fn shape(ty: &TypeProto) -> Option<Vec<Option<Extent>>> {
    if let Some(optional) = &ty.optional_type {
        return shape(optional.elem_type.as_ref()?);
    }
    let extent = |value: &Option<DimensionValue>| match value {
        Some(DimensionValue::Number(number @ 0..)) => Some(Extent::Number(*number)),
        Some(DimensionValue::Name(name)) if !name.is_empty() => Some(Extent::Name(name.clone())),
        _ => None,
    };
    let shape = ty.tensor_type.as_ref()?.shape.as_ref()?;
    Some(shape.dim.iter().map(|dim| extent(&dim.value)).collect())
}

/// A name, a type, and a shape if there is one.
type Argument = (String, String, Option<Vec<Option<Extent>>>);

/// It reaches Python as a dictionary.
#[derive(IntoPyObject)]
pub struct Declared {
    ir_version: i64,
    producer_name: String,
    domain: String,
    version: Option<i64>,
    description: String,
    graph_name: String,
    graph_description: String,
    metadata: Vec<(String, String)>,
    /// With those that have an initializer.
    inputs: Vec<Argument>,
    outputs: Vec<Argument>,
}

impl Declared {
    /// Reads the contents of a file, passing over its nodes and weights.
    pub fn read(contents: &[u8]) -> Result<Self, prost::DecodeError> {
        let file = File::decode(contents)?;
        let argument =
            |ValueInfoProto { name, r#type: ty }| (name, text(&ty), ty.as_ref().and_then(shape));
        Ok(Self {
            ir_version: file.ir_version,
            producer_name: file.producer_name,
            domain: file.domain,
            version: file.model_version,
            description: file.doc_string,
            graph_name: file.graph.name,
            graph_description: file.graph.doc_string,
            metadata: file.metadata_props.into_iter().map(|own| (own.key, own.value)).collect(),
            inputs: file.graph.input.into_iter().map(argument).collect(),
            outputs: file.graph.output.into_iter().map(argument).collect(),
        })
    }
}
