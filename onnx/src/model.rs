//! A decoded file, and its interface.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use tenon_relay::{Dim, Registry};

use crate::inputs::Interface;
use crate::proto::{GraphProto, ModelProto};
use crate::strings::Numbering;
use crate::{
    ImportError, Input, Specialization, ValueType, differentiated, external, literals, prune,
    survey,
};

/// An ONNX model. Its weights are still slices of the bytes that it was decoded from.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) proto: ModelProto,
    pub(crate) graph: GraphProto,
    pub(crate) registry: Registry,
    interface: Interface,
    strings: Option<Arc<Numbering>>,
}

impl Model {
    /// Reads a file's contents, and refuses a model that uses anything unsupported. Operator `Op` of
    /// another domain `acme` is supported if `registry` has `acme.Op`.
    pub fn decode(bytes: Bytes, registry: &Registry) -> Result<Self, ImportError> {
        let proto =
            ModelProto::decode(bytes.clone()).map_err(|error| match ends_early(&bytes) {
                true => ImportError::Truncated,
                false => ImportError::NotOnnx(error.to_string()),
            })?;
        Self::new(proto, registry)
    }

    /// As [`decode`](Self::decode), for a model that is in memory.
    pub fn new(mut proto: ModelProto, registry: &Registry) -> Result<Self, ImportError> {
        let mut graph =
            proto.graph.take().ok_or_else(|| ImportError::NotOnnx("it has no graph".into()))?;
        if proto.opset_import.is_empty() && proto.ir_version >= 3 {
            // The opsets are written after the graph.
            return Err(ImportError::NotOnnx("it names no opset, so it may be truncated".into()));
        }
        differentiated::attach(&mut graph.node)?;
        prune::model_graph(&mut graph);
        for function in &mut proto.functions {
            differentiated::attach(&mut function.node)?;
            prune::nodes(&mut function.node, function.output.iter());
        }
        survey::check(&proto, &graph, registry)?;
        let strings = literals::number(&mut proto, &mut graph).map(Arc::new);
        let interface = Interface::of(&graph, &[], strings.is_some())?;
        Ok(Self { proto, graph, registry: registry.clone(), interface, strings })
    }

    /// The contents of a file with the same meaning.
    pub fn encode(&self) -> Bytes {
        ModelProto { graph: Some(self.graph.clone()), ..self.proto.clone() }.encode_to_vec().into()
    }

    pub(crate) fn interface(
        &self,
        given: &Specialization,
    ) -> Result<Cow<'_, Interface>, ImportError> {
        if given.forms.is_empty() {
            return Ok(Cow::Borrowed(&self.interface));
        }
        Interface::of(&self.graph, &given.forms, self.strings.is_some()).map(Cow::Owned)
    }

    /// The tensors that a caller must give, for inputs in the given forms.
    pub fn inputs(&self, given: &Specialization) -> Result<Vec<Input>, ImportError> {
        Ok(self.interface(given)?.inputs.clone())
    }

    /// The names and types of the inputs that have no initializer, and then of the outputs.
    pub fn declared(&self) -> [&[(String, ValueType)]; 2] {
        [&self.interface.declared_inputs, &self.interface.declared_outputs]
    }

    /// The strings of the file, if any value of the model can be one. Its last input is then the
    /// [key](crate::RunStrings::key) of a run's table.
    pub fn strings(&self) -> Option<&Arc<Numbering>> {
        self.strings.as_ref()
    }

    /// The inputs that have an initializer. Each is a weight, which [`Specialization::values`](crate::Specialization::values) may
    /// replace.
    pub fn defaults(&self) -> &[Input] {
        &self.interface.defaults
    }

    /// Whether two axes of the inputs have one name, so that a run may need
    /// [`Specialization::separate_conflicts`](crate::Specialization::separate_conflicts).
    pub fn shares_dimensions(&self) -> bool {
        let extents = self.interface.inputs.iter().flat_map(|input| input.shape.iter().flatten());
        let mut seen = BTreeSet::new();
        extents.filter_map(Dim::as_var).any(|symbol| !seen.insert(symbol))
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

    /// Everything that an import may ask of
    /// [`Environment::external_data`](crate::Environment::external_data).
    pub fn external_data(&self) -> Vec<(PathBuf, Range<u64>)> {
        external::all_places(&self.proto, &self.graph)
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
