//! A decoded file, its interface, and the start of an import.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use tenon_relay::{Dim, Module, Registry};
use tenon_te::{Array, Var};

use crate::inputs::declared_inputs;
use crate::proto::{GraphProto, ModelProto};
use crate::{ImportError, Input, import, survey};

/// What an import needs from the program around it.
pub trait Host {
    /// The whole of a file beside the model. `location` is relative and has no `..` in it. An
    /// error completes the sentence "the file ...".
    fn external_file(&self, location: &Path) -> Result<Bytes, String>;

    /// The result of a module whose `@main` takes nothing and gives one tensor.
    fn evaluate(&self, module: Module) -> Result<Array, String>;
}

/// What one import takes as given, beyond what the file says.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Specialization {
    /// The values of some inputs. They stay parameters of the result, but are not read.
    pub values: BTreeMap<String, Array>,
    /// The shapes of some inputs.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The values of some named dimensions.
    pub dimensions: BTreeMap<String, i64>,
}

impl Specialization {
    /// The extents of an input, unless even its rank is open.
    pub fn shape_of(&self, input: &Input) -> Option<Vec<Dim>> {
        let value = |symbol: &Var| self.dimensions.get(symbol.name()).map(|&value| value.into());
        let given = self.values.get(&input.name).map(Array::shape);
        match given.or(self.shapes.get(&input.name).map(Vec::as_slice)) {
            Some(shape) => Some(shape.iter().map(|&extent| extent.into()).collect()),
            None => Some(input.shape.as_ref()?.iter().map(|dim| dim.substitute(&value)).collect()),
        }
    }
}

/// The result of an import.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// Its `@main` takes the model's [`inputs`](Model::inputs) and gives the outputs.
    pub module: Module,
    /// Expressions over the inputs' dimensions that the module takes to be equal. Where two are not,
    /// as when one broadcasts by being 1, the model must be imported again with their values given.
    pub assumed_equal: Vec<[Dim; 2]>,
}

/// An ONNX model. Its weights are still slices of the bytes that it was decoded from.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) proto: ModelProto,
    pub(crate) graph: GraphProto,
    pub(crate) registry: Registry,
    inputs: Vec<Input>,
}

impl Model {
    /// Reads a file's contents, and refuses a model that uses anything unsupported. Operator `Op` of
    /// another domain `acme` is supported if `registry` has `acme.Op`.
    pub fn decode(bytes: Bytes, registry: &Registry) -> Result<Self, ImportError> {
        let mut proto =
            ModelProto::decode(bytes.clone()).map_err(|error| match ends_early(&bytes) {
                true => ImportError::Truncated,
                false => ImportError::NotOnnx(error.to_string()),
            })?;
        let graph =
            proto.graph.take().ok_or_else(|| ImportError::NotOnnx("it has no graph".into()))?;
        if proto.opset_import.is_empty() && proto.ir_version >= 3 {
            // The opsets are written after the graph.
            return Err(ImportError::NotOnnx("it names no opset, so it may be truncated".into()));
        }
        survey::check(&proto, &graph, registry)?;
        let inputs = declared_inputs(&graph)?;
        Ok(Self { proto, graph, registry: registry.clone(), inputs })
    }

    /// The inputs that a caller must give. Initializers are weights, even if listed as inputs.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The names of the outputs.
    pub fn output_names(&self) -> Vec<String> {
        self.graph.output.iter().map(|output| output.name.clone()).collect()
    }

    /// The producer, the opsets, and the file's own metadata, as keys and values.
    pub fn metadata(&self) -> Vec<(String, String)> {
        let ModelProto { producer_name, producer_version, opset_import, metadata_props, .. } =
            &self.proto;
        let producer = (
            "producer".to_owned(),
            format!("{producer_name} {producer_version}").trim().to_owned(),
        );
        let opsets = opset_import.iter().map(|opset| {
            (format!("opset {}", opset.domain).trim().to_owned(), opset.version.to_string())
        });
        let own = metadata_props.iter().map(|entry| (entry.key.clone(), entry.value.clone()));
        Some(producer)
            .filter(|(_, name)| !name.is_empty())
            .into_iter()
            .chain(opsets)
            .chain(own)
            .collect()
    }

    /// Converts the graph.
    pub fn import(&self, given: &Specialization, host: &dyn Host) -> Result<Imported, ImportError> {
        import::import(self, given, host)
    }
}

/// Whether the bytes start as a model does, and stop inside one of its fields.
fn ends_early(mut bytes: &[u8]) -> bool {
    let starts_with_ir_version = bytes.first() == Some(&0x08);
    while starts_with_ir_version && !bytes.is_empty() {
        let Ok((_, wire_type)) = decode_key(&mut bytes) else { return bytes.is_empty() };
        let Ok(number) = decode_varint(&mut bytes) else { return bytes.len() < 10 };
        match wire_type {
            WireType::Varint => {}
            WireType::LengthDelimited if number > bytes.len() as u64 => return true,
            WireType::LengthDelimited => bytes = &bytes[number as usize..],
            _ => return false,
        }
    }
    false
}
