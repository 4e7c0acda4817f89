//! From a module to an ONNX model.
//!
//! Composites are expanded, so only primitives are written. The common ones have rows in
//! [`operators`], and any other is written from its [`compute`].

mod adapt;
mod compute;
mod dims;
mod operators;
mod ordering;
mod scalar;
mod scopes;
mod values;
mod windows;
mod writer;

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use scopes::Walk;
use tenon_relay::{Dataflow, Dim, Error, Primitives, TensorType, TypeError, require};
use tenon_te::Var;
pub use values::OutputValues;
use writer::{Writer, written_type};

use crate::proto::{
    DimensionProto, DimensionValue, GraphProto, ModelProto, OperatorSetIdProto, TensorShapeProto,
    TensorTypeProto, TypeProto, ValueInfoProto,
};
use crate::prune;
use crate::storage::type_code;

/// The opsets that can be written.
pub const EXPORTED_OPSETS: RangeInclusive<i64> = 14..=26;

/// Rewrites a stretch of calls before it is written.
pub type Optimizer<'a> = &'a dyn Fn(Dataflow) -> Result<Dataflow, Error>;

/// What an exported model is to be.
pub struct Export<'a> {
    /// The version of the default domain.
    pub opset: i64,
    /// The name of each tensor that `@main` takes.
    pub inputs: Vec<String>,
    /// And of each that it gives.
    pub outputs: Vec<String>,
    /// What those make, if they are not the outputs themselves.
    pub values: Option<OutputValues<'a>>,
    /// Without one, the calls are written as they are.
    pub optimizer: Option<Optimizer<'a>>,
}

/// A tensor with its type. It names the symbols that `is_shown` picks.
fn value_info(name: String, ty: &TensorType, is_shown: &dyn Fn(&Var) -> bool) -> ValueInfoProto {
    let dimension = |extent: &Dim| {
        let name = || {
            extent
                .as_var()
                .filter(|own| own.is_named() && is_shown(own))
                .map(|own| DimensionValue::Name(own.name().to_owned()))
        };
        DimensionProto { value: extent.as_const().map(DimensionValue::Number).or_else(name) }
    };
    let shape = Some(TensorShapeProto { dim: ty.shape.iter().map(dimension).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: type_code(written_type(ty.dtype)), shape });
    ValueInfoProto { name, r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }) }
}

/// The first version of the file format that has an opset.
fn ir_version(opset: i64) -> i64 {
    match opset {
        ..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24 => 12,
        _ => 13,
    }
}

impl Export<'_> {
    /// The model that computes what `program` does.
    pub fn model(&self, program: &Primitives) -> Result<ModelProto, Error> {
        let (opset, (first, last)) = (self.opset, EXPORTED_OPSETS.into_inner());
        require!(
            EXPORTED_OPSETS.contains(&opset),
            "the opset must be from {first} to {last}, not {opset}"
        );
        let Primitives { graph, main } = &program.adapted(&adapt::adapt)?;
        let function =
            graph[*main].as_function().ok_or(TypeError::invalid("@main is no function"))?;
        let of_values =
            self.values.iter().flat_map(|own| &own.outputs).map(|(name, _)| (*name).to_owned());
        let writer =
            Writer::new(opset, self.inputs.iter().chain(&self.outputs).cloned().chain(of_values));
        let mut walk = Walk::new(&writer, graph, *main, self.optimizer)?;
        let (mut names, mut input) = (self.inputs.iter(), Vec::new());
        for &parameter in &function.parameters {
            let tensor = |(ty, name): (&TensorType, &String)| {
                input.push(value_info(name.clone(), ty, &|_| true));
                writer.input(Some(name), ty.dtype)
            };
            walk.define(
                parameter,
                graph[parameter].ty.tensors().into_iter().zip(&mut names).map(tensor).collect(),
            );
        }
        let results = walk.scope(1)?;
        require!(!results.is_empty(), "it gives no tensor, and an ONNX model must");

        let mut named: FxHashMap<&str, String> =
            self.inputs.iter().map(|name| (&**name, name.clone())).collect();
        let of_inputs: Vec<Var> =
            function.parameters.iter().flat_map(|&id| graph[id].ty.symbols()).collect();
        let mut output = Vec::new();
        for ((name, wire), ty) in
            self.outputs.iter().zip(results).zip(graph[function.body].ty.tensors())
        {
            match named.insert(name, wire.name()) {
                None => wire.output_as(name),
                Some(other) => {
                    require!(other == wire.name(), "{name:?} would name two different tensors");
                }
            }
            output.push(value_info(name.clone(), ty, &|symbol| of_inputs.contains(symbol)));
        }
        let (mut node, mut initializer) = writer.finish()?;
        let used = prune::nodes(&mut node, self.outputs.iter());
        initializer.retain(|tensor| used.contains(&tensor.name));
        let mut model = ModelProto {
            ir_version: ir_version(opset),
            producer_name: "tenon".to_owned(),
            producer_version: env!("CARGO_PKG_VERSION").to_owned(),
            graph: Some(GraphProto {
                name: "main".to_owned(),
                node,
                initializer,
                input,
                output,
                ..GraphProto::default()
            }),
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: opset }],
            ..ModelProto::default()
        };
        if let Some(values) = &self.values {
            values.add_to(&mut model, &graph[function.body].ty.tensors())?;
        }
        Ok(model)
    }
}
