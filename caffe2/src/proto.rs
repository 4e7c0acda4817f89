//! The fields of Caffe2's messages that decide what a net computes. `prost` skips the others.

use bytes::Bytes;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "tenon_onnx::any_text")]
pub(crate) struct NetDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub op: Vec<OperatorDef>,
    #[prost(string, repeated, tag = "7")]
    pub external_input: Vec<String>,
    #[prost(string, repeated, tag = "8")]
    pub external_output: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "tenon_onnx::any_text")]
pub(crate) struct OperatorDef {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub r#type: String,
    #[prost(message, repeated, tag = "5")]
    pub arg: Vec<Argument>,
    #[prost(string, tag = "7")]
    pub engine: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "tenon_onnx::any_text")]
pub(crate) struct Argument {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub f: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub s: Option<Bytes>,
    #[prost(float, repeated, tag = "5")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "6")]
    pub ints: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub strings: Vec<Bytes>,
    // No supported operator takes nets or tensors, so these are only noticed.
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub n: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub nets: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "10")]
    pub t: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub tensors: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "12")]
    pub qtensors: Vec<Bytes>,
}
