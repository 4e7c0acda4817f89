//! A model's inputs, with a symbol for each dimension that is not a number.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Dim, TensorType};
use tenon_te::{Array, DType, Var};

use crate::proto::{DimensionValue, GraphProto, ValueInfoProto};
use crate::{ImportError, ValueType};

/// The name of the last input of a model with strings, which says where that run keeps them.
const STRINGS_OF_THE_RUN: &str = "strings of the run";

/// What tensors carry the value of an input. A model is imported for each form that its inputs take.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// The tensor itself.
    Tensor,
    /// None, for an optional with no element.
    Absent,
    /// Two for a sequence whose tensors all have this rank: their elements, and a row for each with
    /// where it starts and its extents.
    Packed(usize),
    /// The tensors of any other sequence, which have these ranks.
    List(Vec<usize>),
    /// The keys of a map and its values, as vectors.
    Map,
}

/// The inputs and outputs of a graph.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interface {
    /// The inputs that a caller must give.
    pub declared_inputs: Vec<(String, ValueType)>,
    /// One for each of those.
    pub forms: Vec<Form>,
    /// The tensors that carry them.
    pub inputs: Vec<Input>,
    /// The inputs that have an initializer as their default.
    pub defaults: Vec<Input>,
    pub declared_outputs: Vec<(String, ValueType)>,
}

/// A tensor that the model takes.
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
    fn new(name: String, dtype: DType, shape: Option<Vec<Dim>>) -> Self {
        Self { name, dtype, shape, own_symbols: Vec::new() }
    }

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

impl Interface {
    /// That of a graph whose inputs have these forms, or the plainest if none is given.
    pub fn of(graph: &GraphProto, forms: &[Form], has_strings: bool) -> Result<Self, ImportError> {
        let weights = weight_names(graph);
        let (optional, required): (Vec<_>, Vec<_>) =
            graph.input.iter().partition(|info| weights.contains(&*info.name));
        let (mut symbols, mut seen, mut own) =
            (Symbols::default(), FxHashSet::default(), Self::default());
        for (position, info) in required.into_iter().enumerate() {
            let fault =
                |reason: &str| ImportError::Graph(format!("input {:?} {reason}", info.name));
            if !seen.insert(&info.name) {
                return Err(fault("is declared twice"));
            }
            let ty = symbols.declared(info);
            let form = forms.get(position).cloned().unwrap_or(match ty.present() {
                ValueType::Sequence(_) => Form::List(Vec::new()),
                ValueType::Map { .. } => Form::Map,
                _ => Form::Tensor,
            });
            own.inputs.extend(carriers(&info.name, &ty, &form, &mut symbols).map_err(fault)?);
            own.declared_inputs.push((info.name.clone(), ty));
            own.forms.push(form);
        }
        if has_strings {
            own.inputs.push(Input::new(
                STRINGS_OF_THE_RUN.to_owned(),
                DType::I64,
                Some(Vec::new()),
            ));
        }
        // A weight that is not declared as a tensor of numbers still serves, but cannot be replaced.
        own.defaults.extend(optional.into_iter().filter_map(|info| match symbols.declared(info) {
            ValueType::Tensor { dtype, shape } if dtype != DType::Str => {
                Some(Input::new(info.name.clone(), dtype, shape))
            }
            _ => None,
        }));
        for Input { name, shape, own_symbols, .. } in own.inputs.iter_mut().chain(&mut own.defaults)
        {
            let extents = shape.iter().flatten();
            own_symbols.extend(extents.map(|extent| symbols.fresh(&format!("{extent}_of_{name}"))));
        }
        let output = |info: &ValueInfoProto| (info.name.clone(), symbols.declared(info));
        own.declared_outputs = graph.output.iter().map(output).collect();
        Ok(own)
    }
}

/// The tensors that carry an input in one of its forms. An error completes "the input ...".
fn carriers(
    name: &str,
    ty: &ValueType,
    form: &Form,
    symbols: &mut Symbols,
) -> Result<Vec<Input>, &'static str> {
    let part = |part: &str, dtype, shape| Input::new(format!("{name}.{part}"), dtype, Some(shape));
    let mut extent = |hint: &str| symbols.fresh(&format!("{name}_{hint}"));
    let element = match ty.present() {
        ValueType::Sequence(element) => match **element {
            ValueType::Tensor { dtype, .. } => Some(dtype),
            _ => return Err("is a sequence of something other than tensors"),
        },
        _ => None,
    };
    Ok(match (ty.present(), form, element) {
        (ValueType::Unknown, ..) => return Err("has no type"),
        (_, Form::Absent, _) => Vec::new(),
        (ValueType::Tensor { dtype, shape }, Form::Tensor, _) => {
            vec![Input::new(name.to_owned(), *dtype, shape.clone())]
        }
        (ValueType::Map { key, value }, Form::Map, _) => {
            let length = extent("length");
            vec![part("keys", *key, vec![length.clone()]), part("values", *value, vec![length])]
        }
        (_, Form::Packed(rank), Some(dtype)) => vec![
            part("values", dtype, vec![extent("size")]),
            part("table", DType::I64, vec![extent("length"), (rank + 1).into()]),
        ],
        (_, Form::List(ranks), Some(dtype)) => {
            let listed = |(position, &rank): (usize, &usize)| {
                let shape = (0..rank).map(|axis| extent(&format!("{position}_{axis}")));
                part(&position.to_string(), dtype, shape.collect())
            };
            ranks.iter().enumerate().map(listed).collect()
        }
        _ => return Err("is given a value of another kind"),
    })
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
    /// A type that is not supported counts as unknown.
    fn declared(&mut self, info: &ValueInfoProto) -> ValueType {
        let mut extent = |axis: usize, value: &Option<DimensionValue>| match value {
            Some(DimensionValue::Number(extent @ 0..)) => Dim::from(*extent),
            Some(DimensionValue::Name(name)) if !UNNAMED.contains(&name.as_str()) => {
                self.named(name)
            }
            _ => self.fresh(&format!("{}_{axis}", info.name)),
        };
        ValueType::of(info.r#type.as_ref(), &mut extent).unwrap_or(ValueType::Unknown)
    }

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
