//! A model's inputs, with a symbol for each dimension that is not a number.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::Dim;
use tenon_te::{DType, Var};

use crate::ImportError;
use crate::proto::{DimensionValue, GraphProto, ValueInfoProto};
use crate::tensor::element_type;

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
}

pub(crate) fn declared_inputs(graph: &GraphProto) -> Result<Vec<Input>, ImportError> {
    let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    let weights: FxHashSet<&str> =
        graph.initializer.iter().chain(sparse).map(|tensor| &*tensor.name).collect();
    let (mut symbols, mut seen) = (Symbols::default(), FxHashSet::default());
    let input = |info: &ValueInfoProto| {
        let fault = |reason: &str| ImportError::Graph(format!("input {:?} {reason}", info.name));
        let declared = info.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
        let declared = declared.ok_or_else(|| fault("has no type"))?;
        let dtype =
            element_type(declared.elem_type.into()).map_err(|_| fault("has no element type"))?;
        if !seen.insert(info.name.clone()) {
            return Err(fault("is declared twice"));
        }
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
        Ok(Input { name: info.name.clone(), dtype, shape })
    };
    graph.input.iter().filter(|info| !weights.contains(&*info.name)).map(input).collect()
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
