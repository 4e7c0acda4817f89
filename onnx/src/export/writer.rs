//! Writes the nodes of an ONNX graph.
//!
//! As with [`Value`](tenon_relay::Value)s, a step gives its result and not a `Result`: the first
//! fault is kept, and reported at the end.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Dim, Error, Origin, TypeError};
use tenon_te::{Array, DType, Scalar};

use crate::proto::{AttributeProto, GraphProto, NodeProto, TensorProto, attribute_type};
use crate::storage::type_code;
use crate::tensor;

/// The operators that are younger than the first opset that can be written.
const SINCE: [(&str, i64); 4] =
    [("BitwiseAnd", 18), ("BitwiseOr", 18), ("BitwiseXor", 18), ("BitCast", 26)];

/// Other operators lack some of the narrow types, and are given their values in a wider one.
const TAKE_ANY_TYPE: [&str; 5] = ["BitCast", "Cast", "Identity", "If", "Loop"];

/// Constants up to this size are told apart by their bytes, and larger ones by their address.
const SMALL_BYTES: usize = 256;

/// A tensor of the graph that is being written.
#[derive(Clone, Copy)]
pub(super) struct Wire<'w> {
    pub writer: &'w Writer,
    number: usize,
    pub dtype: DType,
    /// Its one element, if it is a constant.
    pub known: Option<Scalar>,
}

pub(super) enum Attribute {
    Int(i64),
    Float(f32),
    Text(&'static str),
    Ints(Vec<i64>),
    Graph(GraphProto),
}

/// The main graph, or a subgraph that is unfinished.
#[derive(Default)]
struct Level {
    nodes: Vec<NodeProto>,
    /// The `int64` scalars that hold symbols and formulas.
    dims: FxHashMap<Dim, usize>,
}

/// A constant's type and shape, with its bytes or else their address.
type Identity = (DType, Vec<usize>, Vec<u8>);

#[derive(Default)]
struct State {
    names: Vec<String>,
    taken: FxHashSet<String>,
    levels: Vec<Level>,
    initializers: Vec<TensorProto>,
    constants: FxHashMap<Identity, (usize, Array)>,
    /// That of the call that is being written.
    origin: Origin,
    operator: Option<&'static str>,
    fault: Option<Error>,
}

pub(super) struct Writer {
    pub opset: i64,
    state: RefCell<State>,
}

impl State {
    fn named(&mut self, name: String) -> usize {
        self.names.push(name);
        self.names.len() - 1
    }

    /// A new tensor, which is named after its origin if that has a name, and else after `stem`.
    fn fresh(&mut self, stem: &str) -> usize {
        let stem = match &self.origin {
            Origin::Name(name) if !name.is_empty() => name,
            _ => stem,
        };
        let mut name = stem.to_owned();
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.names.len());
        }
        self.named(name)
    }

    fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("the main graph is never closed")
    }
}

/// The type that stands for one of tenon's. Strings are their numbers until they leave the graph.
pub(super) fn written_type(dtype: DType) -> DType {
    if dtype == DType::Str { DType::I32 } else { dtype }
}

pub(super) fn attribute((name, value): (&str, Attribute)) -> AttributeProto {
    let named =
        |r#type| AttributeProto { name: name.to_owned(), r#type, ..AttributeProto::default() };
    match value {
        Attribute::Int(i) => AttributeProto { i, ..named(attribute_type::INT) },
        Attribute::Float(f) => AttributeProto { f, ..named(attribute_type::FLOAT) },
        Attribute::Text(text) => AttributeProto { s: text.into(), ..named(attribute_type::STRING) },
        Attribute::Ints(ints) => AttributeProto { ints, ..named(attribute_type::INTS) },
        Attribute::Graph(graph) => {
            AttributeProto { g: Some(graph.into()), ..named(attribute_type::GRAPH) }
        }
    }
}

impl Writer {
    /// A writer that makes up none of the `reserved` names.
    pub fn new(opset: i64, reserved: impl Iterator<Item = String>) -> Self {
        let state =
            State { taken: reserved.collect(), levels: vec![Level::default()], ..State::default() };
        Self { opset, state: state.into() }
    }

    /// The nodes of the main graph, and the initializers.
    pub fn finish(&self) -> Result<(Vec<NodeProto>, Vec<TensorProto>), Error> {
        let mut state = self.state.take();
        let nodes = std::mem::take(&mut state.level().nodes);
        state.fault.map_or(Ok((nodes, state.initializers)), Err)
    }

    pub fn set_place(&self, origin: &Origin, operator: Option<&'static str>) {
        let state = &mut *self.state.borrow_mut();
        (state.origin, state.operator) = (origin.clone(), operator);
    }

    pub fn fail(&self, cause: impl std::fmt::Display) {
        let state = &mut *self.state.borrow_mut();
        let mut fault = Error::new(TypeError::Invalid(cause.to_string()), state.origin.clone());
        fault.operator = state.operator.map(str::to_owned);
        state.fault.get_or_insert(fault);
    }

    /// Whether `what` is in the opset, which it has been since `first`. It is a fault if not.
    pub fn require_opset(&self, first: i64, what: &str) {
        if self.opset < first {
            self.fail(format!(
                "it needs {what}, and so opset {first} or later, not {}",
                self.opset
            ));
        }
    }

    fn require_type(&self, dtype: DType) {
        let first = match dtype {
            DType::F8E4M3FN | DType::F8E4M3FNUZ | DType::F8E5M2 | DType::F8E5M2FNUZ => 19,
            DType::I4 | DType::U4 => 21,
            DType::F4E2M1 => 23,
            DType::F8E8M0 => 24,
            DType::I2 | DType::U2 => 25,
            DType::F6E2M3 | DType::F6E3M2 => 28,
            _ => return,
        };
        self.require_opset(first, dtype.name());
    }

    fn wire(&self, number: usize, dtype: DType) -> Wire<'_> {
        Wire { writer: self, number, dtype: written_type(dtype), known: None }
    }

    /// An input of the main graph with its reserved name, or else one of a subgraph.
    pub fn input(&self, name: Option<&str>, dtype: DType) -> Wire<'_> {
        self.require_type(dtype);
        let state = &mut *self.state.borrow_mut();
        self.wire(
            match name {
                Some(name) => state.named(name.to_owned()),
                None => state.fresh("input"),
            },
            dtype,
        )
    }

    pub fn constant(&self, array: &Array) -> Wire<'_> {
        self.require_type(array.dtype());
        let (state, bytes) = (&mut *self.state.borrow_mut(), array.bytes());
        let identity = if bytes.len() <= SMALL_BYTES {
            bytes.to_vec()
        } else {
            bytes.as_ptr().addr().to_le_bytes().into()
        };
        let key = (array.dtype(), array.shape().to_vec(), identity);
        let number = state.constants.get(&key).map(|own| own.0).unwrap_or_else(|| {
            let number = state.fresh("constant");
            // While the array is kept, no other can have its address.
            state.constants.insert(key, (number, array.clone()));
            let data_type = type_code(written_type(array.dtype()));
            state.initializers.push(TensorProto {
                data_type,
                ..tensor::encode(state.names[number].clone(), array)
            });
            number
        });
        Wire {
            known: (array.len() == 1).then(|| array.get(0).cast(written_type(array.dtype()))),
            ..self.wire(number, array.dtype())
        }
    }

    pub fn scalar(&self, value: impl Into<Scalar>) -> Wire<'_> {
        self.constant(&Array::scalar(value))
    }

    pub fn ints(&self, values: impl IntoIterator<Item = i64>) -> Wire<'_> {
        self.constant(&Array::vector(values.into_iter().collect()))
    }

    /// A node whose absent inputs are `None`, and whose outputs have these types.
    pub fn node<'a>(
        &self,
        operator: &str,
        inputs: &[Option<Wire>],
        outputs: &[DType],
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
    ) -> Vec<Wire<'_>> {
        let is_stored_only = |dtype: DType| dtype.is_coded() && dtype != DType::F16;
        let types = inputs.iter().flatten().map(|own| own.dtype).chain(outputs.iter().copied());
        if types.into_iter().any(is_stored_only) && !TAKE_ANY_TYPE.contains(&operator) {
            let wide =
                |dtype: DType| if is_stored_only(dtype) { dtype.arithmetic() } else { dtype };
            let inputs: Vec<_> =
                inputs.iter().map(|own| own.map(|own| own.cast(wide(own.dtype)))).collect();
            let results = self.node(
                operator,
                &inputs,
                &outputs.iter().copied().map(wide).collect::<Vec<_>>(),
                attributes,
            );
            return results
                .into_iter()
                .zip(outputs)
                .map(|(result, &dtype)| result.cast(dtype))
                .collect();
        }
        SINCE
            .iter()
            .filter(|(own, _)| *own == operator)
            .for_each(|&(_, first)| self.require_opset(first, operator));
        let input = inputs.iter().map(|own| own.map(Wire::name).unwrap_or_default()).collect();
        let attribute = attributes.into_iter().map(attribute).collect();
        let state = &mut *self.state.borrow_mut();
        let wires: Vec<_> =
            outputs.iter().map(|&dtype| self.wire(state.fresh(operator), dtype)).collect();
        let output: Vec<_> = wires.iter().map(|wire| state.names[wire.number].clone()).collect();
        let (name, op_type) = (output.first().cloned().unwrap_or_default(), operator.to_owned());
        state.level().nodes.push(NodeProto {
            name,
            op_type,
            input,
            output,
            attribute,
            ..NodeProto::default()
        });
        wires
    }

    /// The nodes that `write` adds, for a subgraph, and what it gives.
    pub fn nested<T>(&self, write: impl FnOnce() -> T) -> (Vec<NodeProto>, T) {
        self.state.borrow_mut().levels.push(Level::default());
        let given = write();
        (self.state.borrow_mut().levels.pop().unwrap_or_default().nodes, given)
    }

    /// The tensor that holds `dim` in this graph or one around it, if there is one yet.
    pub fn holder_of(&self, dim: &Dim) -> Option<Wire<'_>> {
        let number =
            self.state.borrow().levels.iter().rev().find_map(|level| level.dims.get(dim).copied());
        Some(self.wire(number?, DType::I64))
    }

    pub fn hold(&self, dim: Dim, holder: Wire) {
        self.state.borrow_mut().level().dims.insert(dim, holder.number);
    }
}

impl<'w> Wire<'w> {
    pub fn name(self) -> String {
        self.writer.state.borrow().names[self.number].clone()
    }

    /// Has an output of the model with its reserved name be this tensor.
    pub fn output_as(self, name: &str) {
        let (input, output) = (vec![self.name()], vec![name.to_owned()]);
        let node =
            NodeProto { op_type: "Identity".to_owned(), input, output, ..NodeProto::default() };
        self.writer.state.borrow_mut().level().nodes.push(node);
    }

    /// The result, of type `dtype`, of an operator on this and `others`.
    pub fn to<'a>(
        self,
        dtype: DType,
        operator: &str,
        others: &[Wire],
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
    ) -> Self {
        let inputs: Vec<_> = [&[self][..], others].concat().into_iter().map(Some).collect();
        self.writer.node(operator, &inputs, &[dtype], attributes)[0]
    }

    /// The same for a result of its own type.
    pub fn with<'a>(
        self,
        operator: &str,
        others: &[Wire],
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
    ) -> Self {
        self.to(self.dtype, operator, others, attributes)
    }

    /// The same with no attributes.
    pub fn op(self, operator: &str, others: &[Wire]) -> Self {
        self.with(operator, others, [])
    }

    /// The same for an operator along an axis.
    pub fn along(self, axis: usize, operator: &str, others: &[Wire]) -> Self {
        self.with(operator, others, [("axis", Attribute::Int(axis as i64))])
    }

    /// ONNX's own `Cast`, which is undefined for a float that no integer of the type holds.
    pub fn cast(self, dtype: DType) -> Self {
        let dtype = written_type(dtype);
        if dtype == self.dtype {
            return self;
        }
        self.writer.require_type(dtype);
        let mut attributes = vec![("to", Attribute::Int(type_code(dtype).into()))];
        if dtype.is_float() && dtype.bits() == 8 {
            attributes.push(("saturate", Attribute::Int(0)));
        }
        let mut source = self;
        if dtype == DType::F8E8M0 {
            attributes.push(("round_mode", Attribute::Text("nearest")));
            source = self.cast(DType::F32).within_powers_of_two();
        }
        let cast = source.to(dtype, "Cast", &[], attributes);
        Self { known: self.known.map(|own| own.cast(dtype)), ..cast }
    }

    /// A scalar of its type.
    pub fn like(self, value: f64) -> Self {
        self.writer.scalar(Scalar::from_f64(self.dtype, value))
    }
}
