//! One import, from the model's inputs to a module.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Builder, Condition, Dim, Formula, NodeId, Origin, TensorType, Value};
use tenon_te::{Array, Var};

use crate::domain::Functions;
use crate::proto::TensorProto;
use crate::scope::{Item, Scope};
use crate::{Demand, Host, ImportError, Imported, Input, Model, Specialization};

/// What all the scopes of one import share.
pub(crate) struct Importer<'a> {
    pub formula: &'a Formula,
    pub host: &'a dyn Host,
    pub model: &'a Model,
    /// One for each of the model's inputs.
    pub parameters: Vec<NodeId>,
    /// The parameters whose values are given.
    pub given: FxHashMap<NodeId, Array>,
    pub functions: Functions<'a>,
    /// Large tensors by their length and a sample of their bytes.
    weights: RefCell<FxHashMap<Vec<u8>, Vec<Array>>>,
    /// The node of each initializer so far. A body that is unrolled meets its own many times.
    pub initializers: RefCell<FxHashMap<*const TensorProto, NodeId>>,
    /// The initializers that the file stores as 4-bit integers.
    pub widened: RefCell<FxHashSet<NodeId>>,
    /// What each set of extents from data has broadcast to.
    pub broadcasts: RefCell<BTreeMap<BTreeSet<Dim>, Dim>>,
    /// How many nodes have been converted.
    pub converted: Cell<usize>,
}

impl Importer<'_> {
    /// A constant that shares its storage with any earlier one of the same contents.
    pub fn constant(&self, array: Array) -> Value<'_> {
        const WORTH_SHARING: usize = 1 << 12;
        const MOST_COMPARED: usize = 8;
        let bytes = array.bytes();
        if bytes.len() < WORTH_SHARING {
            return self.formula.constant(array);
        }
        let sample = [
            &bytes.len().to_le_bytes(),
            &bytes[..32],
            &bytes[bytes.len() / 2..][..32],
            &bytes[bytes.len() - 32..],
        ]
        .concat();
        let mut weights = self.weights.borrow_mut();
        let alike = weights.entry(sample).or_default();
        let equal = alike.iter().find(|earlier| earlier.bytes() == bytes);
        let shared = equal.and_then(|equal| {
            Array::from_bytes(array.dtype(), array.shape(), equal.bytes().clone()).ok()
        });
        if shared.is_none() && alike.len() < MOST_COMPARED {
            alike.push(array.clone());
        }
        self.formula.constant(shared.unwrap_or(array))
    }

    /// Whether the shapes of the model's inputs decide `dim`.
    pub fn follows_from_inputs(&self, dim: &Dim) -> bool {
        let definer = |symbol: &Var| self.formula.with_builder(|b| b.graph().definition(symbol));
        dim.vars()
            .iter()
            .all(|symbol| definer(symbol).is_some_and(|id| self.parameters.contains(&id)))
    }

    pub fn set_origin(&self, name: &str) {
        self.formula.with_builder(|b| b.set_origin(Origin::Name(name.into())));
    }
}

pub(crate) fn import(
    model: &Model,
    given: &Specialization,
    host: &dyn Host,
) -> Result<Imported, ImportError> {
    let mut builder = Builder::new();
    let mut parameters = Vec::new();
    for input in model.inputs() {
        builder.set_origin(Origin::Name(input.name.as_str().into()));
        parameters.push(builder.variable(&input.name, input_type(model, input, given)?));
    }
    let formula = Formula::new(builder);
    let importer = Importer {
        formula: &formula,
        host,
        model,
        parameters: parameters.clone(),
        given: (model.inputs().iter().zip(&parameters))
            .filter_map(|(input, &id)| Some((id, given.values.get(&input.name)?.clone())))
            .collect(),
        functions: Functions::of(&model.proto),
        weights: RefCell::default(),
        initializers: RefCell::default(),
        widened: RefCell::default(),
        broadcasts: RefCell::default(),
        converted: Cell::new(0),
    };
    let mut scope = Scope::new(&importer, &model.proto.opset_import);
    for (input, &parameter) in model.inputs().iter().zip(&parameters) {
        // Floats are still read from their parameters, or their gradients would be lost.
        let value = importer.given.get(&parameter).filter(|value| !value.dtype().is_float());
        let constant = value.map(|value| formula.constant(value.clone()).id());
        scope.define(&input.name, constant.unwrap_or(parameter));
    }
    for input in model.defaults() {
        if let Some(value) = given.values.get(&input.name) {
            input.admit(value)?;
            scope.define_weight(&input.name, Ok(value.clone()))?;
        }
    }
    let tensor = |(item, name): (Item, String)| match item {
        Item::Tensor(id) => Ok(id),
        _ => Err(ImportError::Graph(format!("output {name:?} is not a tensor"))),
    };
    let results = scope.graph(&model.graph)?.into_iter().zip(model.output_names()).map(tensor);
    let results = results.collect::<Result<Vec<_>, _>>()?;
    let mut builder = formula.into_builder();
    let result = if let [only] = results[..] { only } else { builder.tuple(&results) };
    let assumed_equal = assumed_equal(&builder, &parameters);
    let mut module = builder.finish(&parameters, result);
    module.result_names = model.output_names();
    Ok(Imported { module, assumed_equal })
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
    model: &Model,
    input: &Input,
    given: &Specialization,
) -> Result<TensorType, ImportError> {
    let Some(shape) = given.shape_of(input) else {
        let open = model.inputs().iter().filter(|input| given.shape_of(input).is_none());
        let shapes = open.map(|input| input.name.clone()).collect();
        return Err(ImportError::Demand(Demand { shapes, ..Demand::default() }));
    };
    let ty = TensorType::new(shape, input.dtype);
    ty.check_limits()
        .map_err(|fault| ImportError::Graph(format!("input {:?}: {fault}", input.name)))?;
    Ok(ty)
}
