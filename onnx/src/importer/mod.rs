//! The state of one import.

mod broadcast;
mod cases;
mod guesses;
mod sources;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use guesses::Guesses;
use rustc_hash::FxHashMap;
use tenon_relay::{Dim, NodeId, Origin, SharedBuilder, Value};
use tenon_te::{Array, Var};

use crate::domain::Functions;
use crate::proto::{ModelProto, OperatorSetIdProto, TensorProto};
use crate::strings::Numbering;
use crate::{Environment, Input, Specialization};

/// What all the scopes of one import share.
pub(crate) struct Importer<'a> {
    pub builder: &'a SharedBuilder,
    pub environment: &'a dyn Environment,
    /// The model's own opsets.
    pub opsets: &'a [OperatorSetIdProto],
    inputs: &'a [Input],
    /// One for each of the inputs.
    parameters: &'a [NodeId],
    /// The parameters whose values are given.
    pub given: FxHashMap<NodeId, Array>,
    pub functions: Functions<'a>,
    /// Large tensors by their length and a sample of their bytes.
    weights: RefCell<FxHashMap<Vec<u8>, Vec<Array>>>,
    /// The node of each initializer so far. A body may be converted many times.
    pub initializers: RefCell<FxHashMap<*const TensorProto, NodeId>>,
    /// The strings of the file, and the parameter that says where a run keeps its own.
    pub strings: Option<(&'a Numbering, NodeId)>,
    /// What each set of extents from data has broadcast to.
    broadcasts: RefCell<BTreeMap<BTreeSet<Dim>, Dim>>,
    /// Those of the graphs that are open, if the module is to check them.
    guesses: Option<RefCell<Guesses>>,
    /// How many nodes have been converted.
    pub converted: Cell<usize>,
}

impl<'a> Importer<'a> {
    pub fn new(
        builder: &'a SharedBuilder,
        environment: &'a dyn Environment,
        model: &'a ModelProto,
        inputs: &'a [Input],
        parameters: &'a [NodeId],
        given: &Specialization,
    ) -> Self {
        Self {
            builder,
            environment,
            opsets: &model.opset_import,
            inputs,
            parameters,
            given: (inputs.iter().zip(parameters))
                .filter_map(|(input, &id)| Some((id, given.values.get(&input.name)?.clone())))
                .collect(),
            functions: Functions::of(model),
            guesses: given.checks_guesses.then(RefCell::default),
            weights: RefCell::default(),
            initializers: RefCell::default(),
            strings: None,
            broadcasts: RefCell::default(),
            converted: Cell::new(0),
        }
    }

    /// The state of an import of a part of the same model, into a graph of its own.
    pub fn apart<'b>(&'b self, builder: &'b SharedBuilder) -> Importer<'b> {
        Importer {
            builder,
            environment: self.environment,
            opsets: self.opsets,
            inputs: &[],
            parameters: &[],
            given: FxHashMap::default(),
            functions: self.functions.clone(),
            guesses: None,
            weights: RefCell::default(),
            initializers: RefCell::default(),
            strings: None,
            broadcasts: RefCell::default(),
            converted: self.converted.clone(),
        }
    }

    /// A constant that shares its storage with any earlier one of the same contents.
    pub fn constant(&self, array: Array) -> Value<'_> {
        const WORTH_SHARING: usize = 1 << 12;
        const MOST_COMPARED: usize = 8;
        let bytes = array.bytes();
        if bytes.len() < WORTH_SHARING {
            return self.builder.constant(array);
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
        self.builder.constant(shared.unwrap_or(array))
    }

    /// Whether the shapes of the model's inputs decide `dim`.
    pub fn follows_from_inputs(&self, dim: &Dim) -> bool {
        let definer = |symbol: &Var| self.builder.with(|b| b.graph().definition(symbol));
        dim.vars()
            .iter()
            .all(|symbol| definer(symbol).is_some_and(|id| self.parameters.contains(&id)))
    }

    pub fn set_origin(&self, name: &str) {
        self.builder.with(|b| b.set_origin(Origin::Name(name.into())));
    }
}
