//! The ONNX graph that is being written, with the type of each value.
//!
//! The first fault is kept, and every step after it gives a stand-in, so that a translation reads as
//! the operator's definition and not as a list of checks.

use std::cell::RefCell;

use rustc_hash::FxHashSet;
use tenon_onnx::proto::{
    AttributeProto, DimensionProto, DimensionValue, GraphProto, ModelProto, NodeProto,
    OperatorSetIdProto, StringStringEntryProto, TensorProto, TensorShapeProto, TensorTypeProto,
    TypeProto, ValueInfoProto,
};
use tenon_onnx::{Environment, ImportError, Inference, OWN_DOMAIN, type_code};
use tenon_relay::{Dim, TensorType};
use tenon_tensor::{Array, DType};

use crate::Error;

/// The opset that the translations are written in.
const OPSET: i64 = 26;

/// A value of the graph.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Id(usize);

const STAND_IN: Id = Id(usize::MAX);

pub(crate) struct Graph<'e> {
    environment: &'e dyn Environment,
    state: RefCell<State>,
}

struct State {
    inference: Inference,
    proto: GraphProto,
    /// The name of each value.
    values: Vec<String>,
    taken: FxHashSet<String>,
    node_name: String,
    fault: Option<String>,
}

fn model(graph: GraphProto) -> ModelProto {
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: OPSET }];
    ModelProto {
        producer_name: "Caffe2".into(),
        graph: Some(graph),
        opset_import,
        ..Default::default()
    }
}

fn declaration((name, ty): (&str, &TensorType)) -> Result<ValueInfoProto, Error> {
    let extent = |dim: &Dim| match (dim.as_const(), dim.as_var()) {
        (Some(number @ 0..), _) => Ok(Some(DimensionValue::Number(number))),
        (_, Some(symbol)) => {
            Ok(symbol.is_named().then(|| DimensionValue::Name(symbol.name().into())))
        }
        _ => Err(Error::Interface(format!(
            "each extent of input {name:?} must be a number or a name, but one is {dim}"
        ))),
    };
    let dim = ty.shape.iter().map(|dim| Ok(DimensionProto { value: extent(dim)? }));
    let shape = Some(TensorShapeProto { dim: dim.collect::<Result<_, _>>()? });
    let tensor_type = Some(TensorTypeProto { elem_type: type_code(ty.dtype), shape });
    Ok(ValueInfoProto {
        name: name.to_owned(),
        r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }),
    })
}

impl State {
    fn add(&mut self, name: String) -> Id {
        self.values.push(name);
        Id(self.values.len() - 1)
    }

    /// `hint`, or a name like it, which nothing else has.
    fn unused(&mut self, hint: &str) -> String {
        let (mut name, mut count) = (hint.to_owned(), self.taken.len());
        while !self.taken.insert(name.clone()) {
            (name, count) = (format!("{hint}_{count}"), count + 1);
        }
        name
    }
}

impl<'e> Graph<'e> {
    /// The names of the `outputs` are kept for them.
    pub fn new<'n>(
        inputs: impl Iterator<Item = (&'n str, &'n TensorType)>,
        outputs: &[String],
        environment: &'e dyn Environment,
    ) -> Result<Self, Error> {
        let input: Vec<_> = inputs.map(declaration).collect::<Result<_, _>>()?;
        let mut taken: FxHashSet<_> =
            input.iter().map(|own| &own.name).chain(outputs).cloned().collect();
        // To ONNX, the empty name is that of an absent operand.
        if !taken.insert(String::new()) {
            return Err(Error::Interface("an external input or output has no name".into()));
        }
        let proto = GraphProto { input, ..GraphProto::default() };
        let inference = Inference::new(model(proto.clone()))
            .map_err(|fault| Error::Interface(fault.to_string()))?;
        let (values, node_name) = Default::default();
        let state = State { inference, proto, values, taken, node_name, fault: None };
        Ok(Self { environment, state: RefCell::new(state) })
    }

    pub fn fail(&self, cause: String) {
        self.state.borrow_mut().fault.get_or_insert(cause);
    }

    pub fn check(&self) -> Result<(), String> {
        self.state.borrow().fault.clone().map_or(Ok(()), Err)
    }

    /// What the nodes from now on are called.
    pub fn name_nodes(&self, name: String) {
        self.state.borrow_mut().node_name = name;
    }

    pub fn input(&self, name: &str) -> Id {
        self.state.borrow_mut().add(name.to_owned())
    }

    /// An operand that is left out.
    pub fn absent(&self) -> Id {
        STAND_IN
    }

    pub fn constant(&self, hint: &str, value: Array) -> Id {
        if let Err(fault) = TensorType::of(&value).check_limits() {
            self.fail(fault.to_string());
            return STAND_IN;
        }
        let mut state = self.state.borrow_mut();
        let name = state.unused(hint);
        state.proto.initializer.push(TensorProto {
            name: name.clone(),
            dims: value.shape().iter().map(|&extent| extent as i64).collect(),
            data_type: type_code(value.dtype()),
            raw_data: Some(value.bytes().clone()),
            ..TensorProto::default()
        });
        state.inference.add_constant(&name, value);
        state.add(name)
    }

    /// The results of a node. An `operator` that starts with a dot is one of the importer's own.
    pub fn node(
        &self,
        operator: &str,
        inputs: impl Iterator<Item = Id>,
        attribute: Vec<AttributeProto>,
        results: usize,
    ) -> Vec<Id> {
        let state = &mut *self.state.borrow_mut();
        if state.fault.is_some() {
            return vec![STAND_IN; results];
        }
        let (domain, op_type) =
            operator.strip_prefix('.').map_or(("", operator), |own| (OWN_DOMAIN, own));
        let node = NodeProto {
            input: inputs.map(|id| state.values.get(id.0).cloned().unwrap_or_default()).collect(),
            output: (0..results).map(|_| state.unused("#")).collect(),
            name: state.node_name.clone(),
            op_type: op_type.to_owned(),
            domain: domain.to_owned(),
            attribute,
            ..NodeProto::default()
        };
        if let Err(fault) = state.inference.add_node(&node, self.environment) {
            state.fault = Some(match fault {
                ImportError::Node { cause, .. } => cause,
                ImportError::Demand(_) => "the rank of its result depends on the inputs".into(),
                other => other.to_string(),
            });
            return vec![STAND_IN; results];
        }
        let ids = node.output.iter().map(|name| state.add(name.clone())).collect();
        state.proto.node.push(node);
        ids
    }

    pub fn type_of(&self, id: Id) -> TensorType {
        let state = self.state.borrow();
        let ty = state.values.get(id.0).and_then(|name| state.inference.type_of(name));
        ty.unwrap_or(TensorType::scalar(DType::F32))
    }

    /// Its value, if it is a constant or is small and computed from constants.
    pub fn known(&self, id: Id) -> Option<Array> {
        let state = self.state.borrow();
        state.inference.known(state.values.get(id.0)?)
    }

    /// Computes a value that depends on no input.
    pub fn evaluate(&self, id: Id) -> Option<Array> {
        self.check().ok()?;
        let state = self.state.borrow();
        let value = state.inference.evaluate(state.values.get(id.0)?, self.environment);
        drop(state);
        value.map_err(|cause| self.fail(cause)).ok()
    }

    /// An output keeps its blob's name, unless that is an input's and has been overwritten.
    pub fn add_output(&self, blob: &str, id: Id) {
        let state = &mut *self.state.borrow_mut();
        let (source, mut name) = (state.values[id.0].clone(), blob.to_owned());
        let is_named = |list: &[ValueInfoProto]| list.iter().any(|own| own.name == blob);
        if source != blob && !is_named(&state.proto.output) {
            if is_named(&state.proto.input) {
                name = state.unused(&format!("{blob}_out"));
            }
            let (input, output, op_type) = (vec![source], vec![name.clone()], "Identity".into());
            state.proto.node.push(NodeProto { input, output, op_type, ..NodeProto::default() });
        }
        state.proto.output.push(ValueInfoProto { name, r#type: None });
    }

    pub fn finish(&self, name: &str) -> ModelProto {
        let entry = StringStringEntryProto { key: "name".into(), value: name.to_owned() };
        let metadata_props = [entry].into_iter().filter(|_| !name.is_empty()).collect();
        ModelProto { metadata_props, ..model(std::mem::take(&mut self.state.borrow_mut().proto)) }
    }
}
