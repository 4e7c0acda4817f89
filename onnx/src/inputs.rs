//! A model's inputs, with a symbol for each dimension that is not a number.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Dim, TensorType};
use tenon_te::{Array, DType, Var};

use crate::ImportError;
use crate::proto::{DimensionValue, GraphProto, ValueInfoProto};
use crate::storage::element_type;

/// An input as the file declares it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// Its name.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its extents, unless even the rank is left open. One that has no name is given one.
    pub shape: Option<Vec<Dim>>,
    /// For each axis, a symbol that no other axis of any input has.
    pub(crate) own_symbols: Vec<Dim>,
}

impl Input {
    /// Refuses a value that the declaration does not allow.
    pub(crate) fn admit(&self, value: &Array) -> Result<(), ImportError> {
        let found = TensorType::of(value);
        let expected = TensorType::new(self.shape.as_ref().unwrap_or(&found.shape), self.dtype);
        let agrees = |(own, given): (&Dim, &Dim)| own.as_const().is_none() || own == given;
        if (expected.dtype, expected.rank()) == (found.dtype, found.rank())
            && expected.shape.iter().zip(&found.shape).all(agrees)
        {
            return Ok(());
        }
        Err(ImportError::Replacement { name: self.name.clone(), expected, found })
    }
}

/// The names of a graph's initializers.
pub(crate) fn weight_names(graph: &GraphProto) -> FxHashSet<&str> {
    let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    graph.initializer.iter().chain(sparse).map(|tensor| &*tensor.name).collect()
}

/// The inputs that a caller must give, and those that have an initializer as their default.
pub(crate) fn declared_inputs(graph: &GraphProto) -> Result<[Vec<Input>; 2], ImportError> {
    let weights = weight_names(graph);
    let (optional, required): (Vec<_>, Vec<_>) =
        graph.input.iter().partition(|info| weights.contains(&*info.name));
    let (mut symbols, mut seen) = (Symbols::default(), FxHashSet::default());
    let mut inputs = Vec::new();
    for info in required {
        if !seen.insert(&info.name) {
            return Err(ImportError::Graph(format!("input {:?} is declared twice", info.name)));
        }
        inputs.push(declared(info, &mut symbols)?);
    }
    // A weight whose declaration has no type of tenon's still serves, but cannot be replaced.
    let mut defaults: Vec<Input> =
        optional.into_iter().filter_map(|info| declared(info, &mut symbols).ok()).collect();
    for Input { name, shape, own_symbols, .. } in inputs.iter_mut().chain(&mut defaults) {
        let extents = shape.iter().flatten();
        own_symbols.extend(extents.map(|extent| symbols.fresh(&format!("{extent}_of_{name}"))));
    }
    Ok([inputs, defaults])
}

fn declared(info: &ValueInfoProto, symbols: &mut Symbols) -> Result<Input, ImportError> {
    let fault = |reason: &str| ImportError::Graph(format!("input {:?} {reason}", info.name));
    let declared = info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let declared = declared.ok_or_else(|| fault("has no type"))?;
    let dtype =
        element_type(declared.elem_type.into()).map_err(|_| fault("has no element type"))?;
    let mut extent = |axis: usize, value: &Option<DimensionValue>| match value {
        Some(DimensionValue::Number(extent @ 0..)) => Dim::from(*extent),
        Some(DimensionValue::Name(name)) if !UNNAMED.contains(&name.as_str()) => {
            symbols.named(name)
        }
        _ => symbols.fresh(&format!("{}_{axis}", info.name)),
    };
    let shape = declared.shape.as_ref().map(|shape| {
        shape.dim.iter().enumerate().map(|(axis, dim)| extent(axis, &dim.value)).collect()
    });
    Ok(Input { name: info.name.clone(), dtype, shape, own_symbols: Vec::new() })
}

/// What exporters write for an extent that they know nothing about. Two of them need not be equal.
const UNNAMED: [&str; 6] = ["", "?", "*", "-1", "None", "unk"];

/// Gives each dimension name a symbol whose own name can be written in Relay text.
#[derive(Default)]
struct Symbols {
    by_name: FxHashMap<String, Dim>,
    taken: FxHashSet<String>,
}

impl Symbols {
    fn named(&mut self, name: &str) -> Dim {
        if let Some(symbol) = self.by_name.get(name) {
            return symbol.clone();
        }
        let symbol = self.fresh(name);
        self.by_name.insert(name.to_owned(), symbol.clone());
        symbol
    }

    fn fresh(&mut self, hint: &str) -> Dim {
        let words = hint.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
        if !name.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
            name.insert(0, 'd');
        }
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.taken.len());
        }
        Var::named(&name).into()
    }
}
