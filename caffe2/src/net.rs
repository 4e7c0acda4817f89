//! One decoded net.

use bytes::Bytes;
use prost::Message;
use tenon_tensor::Array;

use crate::{Error, proto};

/// A list of operators that read and write named blobs.
#[derive(Debug, Default)]
pub struct Net {
    pub(crate) name: String,
    pub(crate) operators: Vec<Operator>,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Operator {
    pub kind: String,
    pub name: String,
    pub engine: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub arguments: Vec<(String, Argument)>,
    /// Its index in its net.
    pub position: usize,
    pub is_in_init_net: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Argument {
    Float(f32),
    Int(i64),
    Text(Bytes),
    /// A vector, which a weight shares.
    Floats(Array),
    Ints(Vec<i64>),
    Texts(Vec<Bytes>),
    EmptyList,
    /// Nets, tensors, or values of several kinds at once.
    Other,
}

impl Net {
    /// Reads protobuf's binary form.
    pub fn decode(binary: Bytes) -> Result<Self, Error> {
        let net =
            proto::NetDef::decode(binary).map_err(|fault| Error::Binary(fault.to_string()))?;
        let operator = |(position, own): (usize, proto::OperatorDef)| Operator {
            kind: own.r#type,
            name: own.name,
            engine: own.engine,
            inputs: own.input,
            outputs: own.output,
            arguments: own.arg.into_iter().map(argument).collect(),
            position,
            is_in_init_net: false,
        };
        Ok(Self {
            name: net.name,
            operators: net.op.into_iter().enumerate().map(operator).collect(),
            inputs: net.external_input,
            outputs: net.external_output,
        })
    }
}

fn argument(own: proto::Argument) -> (String, Argument) {
    let messages = [&own.n, &own.nets, &own.t, &own.tensors, &own.qtensors];
    let forms = [
        messages.iter().any(|list| !list.is_empty()).then_some(Argument::Other),
        own.f.map(Argument::Float),
        own.i.map(Argument::Int),
        own.s.map(Argument::Text),
        (!own.floats.is_empty()).then(|| Argument::Floats(Array::vector(own.floats))),
        (!own.ints.is_empty()).then_some(Argument::Ints(own.ints)),
        (!own.strings.is_empty()).then_some(Argument::Texts(own.strings)),
    ];
    let value = forms.into_iter().flatten().reduce(|_, _| Argument::Other);
    (own.name, value.unwrap_or(Argument::EmptyList))
}

impl Operator {
    pub fn argument(&self, name: &str) -> Option<&Argument> {
        self.arguments.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// Its name or, as most have none, that of its result.
    fn title(&self) -> &str {
        [&self.name]
            .into_iter()
            .chain(&self.outputs)
            .find(|own| !own.is_empty())
            .map_or("", |own| own)
    }

    fn index(&self) -> String {
        format!(
            "op[{}]{}",
            self.position,
            if self.is_in_init_net { " of the init net" } else { "" }
        )
    }

    /// What a message calls it.
    pub fn place(&self) -> String {
        format!("{} {:?} ({})", self.kind.escape_debug(), self.title(), self.index())
    }

    /// The name of its ONNX nodes, which later messages put in quotes.
    pub fn node_name(&self) -> String {
        format!("{} {} ({})", self.kind, self.title(), self.index())
    }

    pub fn fault(&self, cause: String) -> Error {
        Error::Operator { place: self.place(), cause }
    }
}
