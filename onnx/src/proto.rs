//! The messages of `onnx.proto` that tenon reads and writes.
//!
//! Field numbers are those of the standard. Fields that cannot change a model's results (training
//! information, documentation of nodes, device annotations) are left out, and `prost` skips them.
//! Tensor contents are [`Bytes`], so decoding a mapped file copies no weights.

use bytes::Bytes;
use prost::{Message, Oneof};

/// A whole file.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct ModelProto {
    /// The version of the container format.
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    /// The tool that wrote the file.
    #[prost(string, tag = "2")]
    pub producer_name: String,
    /// That tool's version.
    #[prost(string, tag = "3")]
    pub producer_version: String,
    /// The computation.
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
    /// The version of each operator domain in use.
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSetIdProto>,
    /// Free-form facts about the model.
    #[prost(message, repeated, tag = "14")]
    pub metadata_props: Vec<StringStringEntryProto>,
    /// Operators that the file defines itself.
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<FunctionProto>,
}

/// An operator domain and its version.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct OperatorSetIdProto {
    /// Empty, or `ai.onnx`, for the standard's own operators.
    #[prost(string, tag = "1")]
    pub domain: String,
    /// The opset.
    #[prost(int64, tag = "2")]
    pub version: i64,
}

/// One entry of a dictionary of text.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct StringStringEntryProto {
    /// The key.
    #[prost(string, tag = "1")]
    pub key: String,
    /// Its value.
    #[prost(string, tag = "2")]
    pub value: String,
}

/// A model's computation, or the body of a control-flow operator.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct GraphProto {
    /// The operator calls.
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    /// The graph's name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The weights.
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    /// The parameters. Older files list the weights here too.
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfoProto>,
    /// The results.
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfoProto>,
    /// Weights stored by their non-zero elements.
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializer: Vec<SparseTensorProto>,
}

/// An operator defined by other operators.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct FunctionProto {
    /// The `op_type` that calls it.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The names of its parameters.
    #[prost(string, repeated, tag = "4")]
    pub input: Vec<String>,
    /// The names of its results.
    #[prost(string, repeated, tag = "5")]
    pub output: Vec<String>,
    /// Its attributes that have no default.
    #[prost(string, repeated, tag = "6")]
    pub attribute: Vec<String>,
    /// Its body.
    #[prost(message, repeated, tag = "7")]
    pub node: Vec<NodeProto>,
    /// The opsets that the body is written in.
    #[prost(message, repeated, tag = "9")]
    pub opset_import: Vec<OperatorSetIdProto>,
    /// The domain that it belongs to.
    #[prost(string, tag = "10")]
    pub domain: String,
    /// Its attributes that have a default.
    #[prost(message, repeated, tag = "11")]
    pub attribute_proto: Vec<AttributeProto>,
    /// Tells apart functions of one name.
    #[prost(string, tag = "13")]
    pub overload: String,
}

/// One operator call.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct NodeProto {
    /// The names of the operands. An empty name is an absent operand.
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    /// The names given to the results. An empty name is a result that nothing uses.
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    /// The node's name, which may be empty.
    #[prost(string, tag = "3")]
    pub name: String,
    /// The operator.
    #[prost(string, tag = "4")]
    pub op_type: String,
    /// Its attributes.
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<AttributeProto>,
    /// The operator's domain.
    #[prost(string, tag = "7")]
    pub domain: String,
    /// Which of the functions named `op_type` is meant.
    #[prost(string, tag = "8")]
    pub overload: String,
}

/// A named attribute. One of the value fields is in use.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct AttributeProto {
    /// The attribute's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// A float.
    #[prost(float, tag = "2")]
    pub f: f32,
    /// An integer.
    #[prost(int64, tag = "3")]
    pub i: i64,
    /// A string.
    #[prost(bytes = "bytes", tag = "4")]
    pub s: Bytes,
    /// A tensor.
    #[prost(message, optional, boxed, tag = "5")]
    pub t: Option<Box<TensorProto>>,
    /// A graph.
    #[prost(message, optional, boxed, tag = "6")]
    pub g: Option<Box<GraphProto>>,
    /// A list of floats.
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    /// A list of integers.
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    /// A list of strings.
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub strings: Vec<Bytes>,
    /// Which field holds the value: one of the constants in [`attribute_type`].
    #[prost(int32, tag = "20")]
    pub r#type: i32,
    /// In a function's body, the attribute of the call that supplies the value.
    #[prost(string, tag = "21")]
    pub ref_attr_name: String,
    /// A sparse tensor.
    #[prost(message, optional, boxed, tag = "22")]
    pub sparse_tensor: Option<Box<SparseTensorProto>>,
}

/// The values of [`AttributeProto::type`].
#[allow(missing_docs)]
pub mod attribute_type {
    pub const UNDEFINED: i32 = 0;
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
    pub const SPARSE_TENSOR: i32 = 11;
}

/// A tensor with its contents: in `raw_data`, in the typed list for its type, or in another file.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct TensorProto {
    /// The shape.
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    /// The element type's code.
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    /// The elements of a float32 tensor.
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    /// The elements of an int32 or narrower tensor, and the bits of a 16-bit float.
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    /// The elements of a tensor of strings.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub string_data: Vec<Bytes>,
    /// The elements of an int64 tensor.
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    /// The name, for an initializer.
    #[prost(string, tag = "8")]
    pub name: String,
    /// The elements as little-endian bytes, with no promise of alignment.
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub raw_data: Option<Bytes>,
    /// The elements of a float64 tensor.
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    /// The elements of a uint32 or uint64 tensor.
    #[prost(uint64, repeated, tag = "11")]
    pub uint64_data: Vec<u64>,
    /// The `location`, `offset` and `length` of contents that are in another file.
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<StringStringEntryProto>,
    /// 1 when the contents are in another file.
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

/// A tensor given by its non-zero elements.
#[derive(Clone, PartialEq, Message)]
pub struct SparseTensorProto {
    /// The non-zero elements. Its name is the tensor's.
    #[prost(message, optional, tag = "1")]
    pub values: Option<TensorProto>,
    /// Their positions: flat, or one row of coordinates each.
    #[prost(message, optional, tag = "2")]
    pub indices: Option<TensorProto>,
    /// The shape of the whole tensor.
    #[prost(int64, repeated, tag = "3")]
    pub dims: Vec<i64>,
}

/// A name with its declared type.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::any_text")]
pub struct ValueInfoProto {
    /// The name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The type.
    #[prost(message, optional, tag = "2")]
    pub r#type: Option<TypeProto>,
}

/// A declared type. At most one of its fields is present.
#[derive(Clone, PartialEq, Message)]
pub struct TypeProto {
    /// The type of a tensor.
    #[prost(message, optional, tag = "1")]
    pub tensor_type: Option<TensorTypeProto>,
    /// That of a sequence.
    #[prost(message, optional, boxed, tag = "4")]
    pub sequence_type: Option<Box<ContainerTypeProto>>,
    /// That of a map.
    #[prost(message, optional, boxed, tag = "5")]
    pub map_type: Option<Box<MapTypeProto>>,
    /// That of an optional.
    #[prost(message, optional, boxed, tag = "9")]
    pub optional_type: Option<Box<ContainerTypeProto>>,
}

/// The declared type of a sequence or an optional.
#[derive(Clone, PartialEq, Message)]
pub struct ContainerTypeProto {
    /// The type of what it holds.
    #[prost(message, optional, tag = "1")]
    pub elem_type: Option<TypeProto>,
}

/// The declared type of a map.
#[derive(Clone, PartialEq, Message)]
pub struct MapTypeProto {
    /// The code of the keys' element type.
    #[prost(int32, tag = "1")]
    pub key_type: i32,
    /// The type of the values.
    #[prost(message, optional, tag = "2")]
    pub value_type: Option<TypeProto>,
}

/// The declared type of a tensor.
#[derive(Clone, PartialEq, Message)]
pub struct TensorTypeProto {
    /// The element type's code.
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    /// Absent when even the rank is unknown.
    #[prost(message, optional, tag = "2")]
    pub shape: Option<TensorShapeProto>,
}

/// A declared shape.
#[derive(Clone, PartialEq, Message)]
pub struct TensorShapeProto {
    /// The extents.
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<DimensionProto>,
}

/// A declared extent.
#[derive(Clone, PartialEq, Message)]
pub struct DimensionProto {
    /// Absent for an extent that is unknown and has no name.
    #[prost(oneof = "DimensionValue", tags = "1, 2")]
    pub value: Option<DimensionValue>,
}

/// What is known of a declared extent.
#[derive(Clone, PartialEq, Oneof)]
#[prost(prost_path = "crate::any_text")]
pub enum DimensionValue {
    /// A number.
    #[prost(int64, tag = "1")]
    Number(i64),
    /// A name. Equal names are equal extents.
    #[prost(string, tag = "2")]
    Name(String),
}

impl ModelProto {
    /// The length of its file.
    pub fn encoded_bytes(&self) -> usize {
        self.encoded_len()
    }

    /// Its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }
}

impl NodeProto {
    /// What messages call a node: its name or, as many have none, that of its result.
    pub(crate) fn label(&self) -> &str {
        [&self.name]
            .into_iter()
            .chain(&self.output)
            .find(|name| !name.is_empty())
            .unwrap_or(&self.op_type)
    }
}
