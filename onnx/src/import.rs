//! One import, from the model's inputs to a module.

use rustc_hash::FxHashSet;
use tenon_relay::{Builder, Condition, Dim, Module, NodeId, Origin, SharedBuilder, TensorType};
use tenon_te::Var;

use crate::domain::domain_of;
use crate::error::Fault;
use crate::importer::Importer;
use crate::item::Item;
use crate::node::Node;
use crate::packed::{Likeness, Packed};
use crate::proto::ValueInfoProto;
use crate::scope::Scope;
use crate::{
    Assembly, Demand, Environment, Form, ImportError, Input, Model, Specialization, ValueType,
    convert, custom,
};

/// The result of an import.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// Its `@main` takes the model's [`inputs`](Model::inputs) and gives the tensors of the outputs.
    pub module: Module,
    /// How each output is made of those.
    pub outputs: Vec<Assembly>,
    /// Expressions over the inputs' dimensions that the module takes to be equal. Where two are not,
    /// as when one broadcasts by being 1, the model must be imported again with their values given.
    pub assumed_equal: Vec<[Dim; 2]>,
}

impl Model {
    /// Converts the graph.
    pub fn import(
        &self,
        given: &Specialization,
        environment: &dyn Environment,
    ) -> Result<Imported, ImportError> {
        import(self, given, environment)
    }
}

fn import(
    model: &Model,
    given: &Specialization,
    environment: &dyn Environment,
) -> Result<Imported, ImportError> {
    let interface = model.interface(given)?;
    let (inputs, declared) = (&interface.inputs[..], &interface.declared_inputs);
    let is_open = |ty: &ValueType| matches!(ty, ValueType::Sequence(_) | ValueType::Optional(_));
    if given.forms.is_empty() && declared.iter().any(|(_, ty)| is_open(ty)) {
        let shapes = declared.iter().filter(|(_, ty)| is_open(ty)).map(|(name, _)| name.clone());
        return Err(ImportError::Demand(Demand { shapes: shapes.collect(), ..Demand::default() }));
    }
    let mut builder = Builder::new();
    let mut parameters = Vec::new();
    for input in inputs {
        builder.set_origin(Origin::Name(input.name.as_str().into()));
        parameters.push(builder.variable(&input.name, input_type(inputs, input, given)?));
    }
    let builder = SharedBuilder::new(builder);
    let mut importer =
        Importer::new(&builder, environment, &model.proto, inputs, &parameters, given);
    importer.strings = model.strings().map(|own| &**own).zip(parameters.last().copied());
    let convert = |node: &Node| match custom::find(&model.registry, node.proto) {
        Some(definition) => custom::convert(definition, node),
        None => {
            convert::check_strings(node)?;
            convert::find(domain_of(&node.proto.domain), &node.proto.op_type)
                .expect("the survey found it")
                .convert(node)
        }
    };
    let mut scope = Scope::new(&importer, &convert, &model.proto.opset_import);
    let mut carriers = parameters.iter().map(|&parameter| {
        // Floats are still read from their parameters, or their gradients would be lost.
        let value = importer.given.get(&parameter).filter(|value| !value.dtype().is_float());
        value.map_or(builder.value(parameter), |value| builder.constant(value.clone()))
    });
    let mut next = || carriers.next().expect("the interface has the tensors of its forms");
    for ((name, _), form) in declared.iter().zip(&interface.forms) {
        let item = match form {
            Form::Tensor => Item::Tensor(next().id()),
            Form::Absent => Item::Nothing,
            Form::Map => Item::Map(next().id(), next().id()),
            Form::List(ranks) => Item::Sequence(ranks.iter().map(|_| next().id()).collect()),
            Form::Packed(rank) => {
                let parts = [next(), next()];
                let likeness = Likeness { dtype: parts[0].dtype(), extents: vec![None; *rank] };
                Item::Packed(Packed::new(parts, likeness))
            }
        };
        scope.define_item(name, item);
    }
    for input in model.defaults() {
        if let Some(value) = given.values.get(&input.name) {
            input.admit(value)?;
            scope.define_weight(&input.name, Ok(value.clone()))?;
        }
    }
    let mut results = Vec::new();
    let assembly = |(item, output): (Item, &ValueInfoProto)| {
        let name = &output.name;
        let is_tensor = output.r#type.as_ref().is_some_and(|ty| ty.tensor_type.is_some());
        match of_one_rank(&importer, item, output) {
            Ok(item) if is_tensor && !matches!(item, Item::Tensor(_)) => {
                Err(ImportError::Graph(format!("output {name:?} is not a tensor")))
            }
            Ok(item) => Ok(Assembly::of(item, name, &mut results)),
            Err(Fault::Located(error)) => Err(error),
            Err(cause) => Err(ImportError::Graph(format!("output {name:?}: {cause}"))),
        }
    };
    let outputs = scope.graph(&model.graph)?.into_iter().zip(&model.graph.output).map(assembly);
    let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    let (result_names, results): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    let mut builder = builder.into_inner();
    let result = if let [only] = results[..] { only } else { builder.tuple(&results) };
    let assumed_equal = assumed_equal(&builder, &parameters);
    let mut module = builder.finish(&parameters, result);
    module.result_names = result_names;
    Ok(Imported { module, outputs, assumed_equal })
}

/// An output has one rank. Of several, that is the declared one, or else the one that the inputs lead to.
fn of_one_rank(importer: &Importer, item: Item, output: &ValueInfoProto) -> Result<Item, Fault> {
    let Item::Cases(picked, cases) = &item else { return Ok(item) };
    if !cases.iter().any(|case| matches!(case, Item::Tensor(_)))
        || output.r#type.as_ref().is_some_and(|ty| ty.tensor_type.is_none())
    {
        return Ok(item);
    }
    let (builder, picked) = (importer.builder, importer.builder.value(*picked));
    let declared = || Some(output.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim.len());
    let is_declared = |case: &Item| matches!(case, Item::Tensor(id) if Some(builder.value(*id).rank()) == declared());
    if !cases.iter().any(is_declared) {
        return Ok(cases[importer.demand(picked, &output.name)?.get(0).to_i64() as usize].clone());
    }
    let only =
        importer.by_cases(&output.name, (picked, cases.len()), |case| {
            match is_declared(&cases[case]) {
                true => Ok(vec![cases[case].clone()]),
                false => {
                    Err(Fault::Here("the output has another rank than the file declares".into()))
                }
            }
        })?;
    Ok(only[0].clone())
}

/// The distinct equalities that the calls rely on, of those that the inputs' shapes decide.
fn assumed_equal(builder: &Builder, parameters: &[NodeId]) -> Vec<[Dim; 2]> {
    let of_inputs: FxHashSet<Var> =
        parameters.iter().flat_map(|&id| builder.ty(id).symbols()).collect();
    let sides = builder
        .assumptions()
        .iter()
        .map(|assumption| match &assumption.condition {
            Condition::Equal(a, b) => [a.clone(), b.clone()],
            Condition::NonNegative(dim) => [dim.minimum(0), Dim::ZERO],
        })
        .filter(|[a, b]| a != b);
    let mut pairs: Vec<_> = sides
        .filter(|sides| sides.iter().flat_map(Dim::vars).all(|symbol| of_inputs.contains(&symbol)))
        .collect();
    pairs.sort();
    pairs.dedup();
    pairs
}

fn input_type(
    inputs: &[Input],
    input: &Input,
    given: &Specialization,
) -> Result<TensorType, ImportError> {
    let Some(shape) = given.shape_of(input) else {
        let open = inputs.iter().filter(|input| given.shape_of(input).is_none());
        let shapes = open.map(|input| input.name.clone()).collect();
        return Err(ImportError::Demand(Demand { shapes, ..Demand::default() }));
    };
    let ty = TensorType::new(shape, input.dtype);
    ty.check_limits()
        .map_err(|fault| ImportError::Graph(format!("input {:?}: {fault}", input.name)))?;
    Ok(ty)
}
