//! The types in a graph that is being written.

use rustc_hash::FxHashMap;
use tenon_relay::{Builder, NodeId, SharedBuilder, TensorType, Value};
use tenon_te::Array;

use crate::domain::domain_of;
use crate::error::Fault;
use crate::importer::Importer;
use crate::inputs::Interface;
use crate::item::Item;
use crate::node::Node;
use crate::proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::scope::Scope;
use crate::{Environment, ImportError, Input, Specialization, convert};

/// Converts nodes one at a time, as an import would. It tells the translator of another format the
/// type of each result, and which node is at fault, with no second set of rules.
pub struct Inference {
    builder: SharedBuilder,
    model: ModelProto,
    inputs: Vec<Input>,
    parameters: Vec<NodeId>,
    names: FxHashMap<String, NodeId>,
}

impl Inference {
    /// Starts with the opsets and the inputs of `model`.
    pub fn new(model: ModelProto) -> Result<Self, ImportError> {
        let interface = model.graph.as_ref().map(|graph| Interface::of(graph, &[], false));
        let inputs = interface.transpose()?.unwrap_or_default().inputs;
        let mut builder = Builder::new();
        let mut parameter = |input: &Input| {
            let ty = TensorType::new(input.shape.iter().flatten(), input.dtype);
            ty.check_limits()
                .map_err(|fault| ImportError::Graph(format!("input {:?}: {fault}", input.name)))?;
            Ok(builder.variable(&input.name, ty))
        };
        let parameters: Vec<_> = inputs.iter().map(&mut parameter).collect::<Result<_, _>>()?;
        let names = inputs.iter().map(|input| input.name.clone()).zip(parameters.clone()).collect();
        Ok(Self { builder: SharedBuilder::new(builder), model, inputs, parameters, names })
    }

    /// Adds an initializer.
    pub fn add_constant(&mut self, name: &str, value: Array) {
        self.names.insert(name.to_owned(), self.builder.constant(value).id());
    }

    /// Adds a node whose results are tensors. Nothing more can be added after an error.
    pub fn add_node(
        &mut self,
        node: &NodeProto,
        environment: &dyn Environment,
    ) -> Result<(), ImportError> {
        let untyped = |name: &String| ValueInfoProto { name: name.clone(), r#type: None };
        let output = node.output.iter().map(untyped).collect();
        let graph = GraphProto { node: vec![node.clone()], output, ..GraphProto::default() };
        let convert = |node: &Node| {
            let converter = convert::find(domain_of(&node.proto.domain), &node.proto.op_type);
            converter.ok_or_else(|| Fault::Here("there is no such operator".into()))?.convert(node)
        };
        let results = {
            let importer = self.importer(environment);
            let mut scope = Scope::new(&importer, &convert, &self.model.opset_import);
            for name in &node.input {
                self.names.get(name).into_iter().for_each(|&id| scope.define(name, id));
            }
            scope.graph(&graph)?
        };
        for (name, result) in node.output.iter().zip(results) {
            if let Item::Tensor(id) = result {
                self.names.insert(name.clone(), id);
            }
        }
        Ok(())
    }

    fn importer<'a>(&'a self, environment: &'a dyn Environment) -> Importer<'a> {
        let Self { builder, model, inputs, parameters, .. } = self;
        Importer::new(builder, environment, model, inputs, parameters, &Specialization::default())
    }

    fn named(&self, name: &str) -> Option<Value<'_>> {
        Some(self.builder.value(*self.names.get(name)?))
    }

    /// The type of a tensor.
    pub fn type_of(&self, name: &str) -> Option<TensorType> {
        Some(self.named(name)?.ty())
    }

    /// The value of a tensor that is a constant, or is small and computed from constants.
    pub fn known(&self, name: &str) -> Option<Array> {
        self.named(name)?.to_array()
    }

    /// Computes a tensor that depends on no input.
    pub fn evaluate(&self, name: &str, environment: &dyn Environment) -> Result<Array, String> {
        let value = self.named(name).ok_or_else(|| format!("nothing defines {name:?}"))?;
        self.importer(environment).demand(value, name).map_err(|fault| fault.to_string())
    }
}
