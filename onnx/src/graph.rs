//! Walks graphs, subgraphs and function bodies, and hands each node to its converter.

use std::cell::{Cell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::limits::MAX_NODES;
use tenon_relay::ops::{Measure, MeasureKind, ReadDimension};
use tenon_relay::{Builder, Condition, Dim, Formula, NodeId, Origin, TensorType, Value};
use tenon_te::{Array, DType, Var};

use crate::error::Fault;
use crate::node::Node;
use crate::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
};
use crate::{
    Demand, Host, ImportError, Imported, Input, Model, Specialization, TensorError, convert,
    custom, order, tensor,
};

/// How deeply function calls and subgraphs may nest.
const MAX_DEPTH: usize = 64;

/// What a name in a graph stands for.
#[derive(Clone, Debug)]
pub(crate) enum Item {
    Tensor(NodeId),
    /// A sequence, whose length is known when importing.
    Sequence(Vec<NodeId>),
    /// An absent operand, or an optional with no element. One with an element is that element.
    Nothing,
}

impl From<Value<'_>> for Item {
    fn from(value: Value) -> Self {
        Self::Tensor(with_named_extents(value).id())
    }
}

/// `x` with a name for each extent that is known only when it has been computed. Later attributes
/// may mention such an extent, and only a named one can be printed and read back.
pub(crate) fn with_named_extents(x: Value<'_>) -> Value<'_> {
    let named = |(axis, extent): (usize, Dim)| {
        if extent.vars().iter().all(Var::is_named) {
            return extent;
        }
        let measured =
            x.apply(Measure { kind: MeasureKind::Shape, dtype: DType::I64 }).pick(0, axis);
        let dimension = Dim::from(Var::named(&format!("extent_of_{}", measured.id().index())));
        measured.apply(ReadDimension { dimension: dimension.clone() });
        dimension
    };
    x.reshape(&x.shape().into_iter().enumerate().map(named).collect::<Vec<_>>())
}

/// The standard's own domain has two names.
pub(crate) fn domain_of(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// The version of a domain: a function's own if it states one, or else the model's.
pub(crate) fn opset_of(
    domain: &str,
    own: &[OperatorSetIdProto],
    defaults: &[OperatorSetIdProto],
) -> i64 {
    own.iter()
        .chain(defaults)
        .find(|opset| domain_of(&opset.domain) == domain)
        .map_or(1, |opset| opset.version)
}

/// What messages call a node: its name or, as many have none, that of its result.
pub(crate) fn label(node: &NodeProto) -> &str {
    [&node.name]
        .into_iter()
        .chain(&node.output)
        .find(|name| !name.is_empty())
        .unwrap_or(&node.op_type)
}

/// A model's own operators.
#[derive(Default)]
pub(crate) struct Functions<'m>(FxHashMap<[&'m str; 3], &'m FunctionProto>);

impl<'m> Functions<'m> {
    pub fn of(model: &'m ModelProto) -> Self {
        let entry = |function: &'m FunctionProto| {
            ([domain_of(&function.domain), &function.name, &function.overload], function)
        };
        Self(model.functions.iter().map(entry).collect())
    }

    pub fn called_by(&self, node: &'m NodeProto) -> Option<&'m FunctionProto> {
        self.0.get(&[domain_of(&node.domain), &node.op_type, &node.overload]).copied()
    }
}

/// What all the scopes of one import share.
pub(crate) struct Importer<'a> {
    pub formula: &'a Formula,
    pub host: &'a dyn Host,
    pub model: &'a Model,

    /// One for each of the model's inputs.
    pub parameters: Vec<NodeId>,
    functions: Functions<'a>,
    /// Large tensors by their length and a sample of their bytes.
    weights: RefCell<FxHashMap<Vec<u8>, Vec<Array>>>,
    /// The initializers that the file stores as 4-bit integers.
    pub widened: RefCell<FxHashSet<NodeId>>,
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
        functions: Functions::of(&model.proto),
        weights: RefCell::default(),
        widened: RefCell::default(),
        converted: Cell::new(0),
    };
    let mut scope = Scope::new(&importer, &model.proto.opset_import);
    for (input, &parameter) in model.inputs().iter().zip(&parameters) {
        let value = given
            .values
            .get(&input.name)
            .map_or(parameter, |value| formula.constant(value.clone()).id());
        scope.names.insert(&input.name, Item::Tensor(value));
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

/// The names that are visible in one graph or function body.
pub(crate) struct Scope<'a> {
    pub importer: &'a Importer<'a>,
    /// The scope around a subgraph.
    outer: Option<&'a Scope<'a>>,
    names: FxHashMap<&'a str, Item>,
    opsets: &'a [OperatorSetIdProto],
    /// In a function's body, the attributes of its call.
    arguments: Vec<(&'a str, &'a AttributeProto)>,
    depth: usize,
    /// In a loop's body, an `int64` that differs from one iteration to the next.
    pub iteration: Option<NodeId>,
}

impl<'a> Scope<'a> {
    fn new(importer: &'a Importer<'a>, opsets: &'a [OperatorSetIdProto]) -> Self {
        Self {
            importer,
            outer: None,
            names: FxHashMap::default(),
            opsets,
            arguments: Vec::new(),
            depth: 0,
            iteration: None,
        }
    }

    fn lookup(&self, name: &str) -> Option<Item> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        if name.is_empty() {
            Some(Item::Nothing)
        } else {
            scopes.find_map(|scope| scope.names.get(name).cloned())
        }
    }

    fn nested(&self) -> Result<Scope<'_>, Fault> {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::Here(format!(
                "functions and subgraphs nest past the limit of {MAX_DEPTH}"
            )));
        }
        Ok(Scope {
            depth: self.depth + 1,
            iteration: self.iteration,
            ..Scope::new(self.importer, self.opsets)
        })
    }

    /// The outputs of a subgraph on these inputs. `iteration` counts the passes of a loop over it.
    pub fn subgraph(
        &self,
        graph: &GraphProto,
        inputs: Vec<Item>,
        iteration: Option<Value>,
    ) -> Result<Vec<Item>, Fault> {
        if graph.input.len() != inputs.len() {
            return Err(Fault::Here(format!(
                "its body has {} inputs, but needs {}",
                graph.input.len(),
                inputs.len()
            )));
        }
        let mut inner =
            Scope { outer: Some(self), arguments: self.arguments.clone(), ..self.nested()? };
        if let Some(iteration) = iteration {
            let outer = self.iteration.map(|outer| self.importer.formula.value(outer));
            inner.iteration =
                Some(outer.map_or(iteration, |outer| outer * (1 << 24) + iteration).id());
        }
        inner.names.extend(graph.input.iter().map(|input| input.name.as_str()).zip(inputs));
        Ok(inner.graph(graph)?)
    }

    fn graph(&mut self, graph: &'a GraphProto) -> Result<Vec<Item>, ImportError> {
        let host = self.importer.host;
        for dense in &graph.initializer {
            let id = self.define_weight(&dense.name, tensor::decode(dense, host))?;
            if tensor::is_four_bit(dense.data_type.into()) {
                self.importer.widened.borrow_mut().insert(id);
            }
        }
        for sparse in &graph.sparse_initializer {
            let name = sparse.values.as_ref().map_or("", |values| &values.name);
            self.define_weight(name, tensor::decode_sparse(sparse, host))?;
        }
        self.body(&graph.node, graph.output.iter().map(|output| &output.name))
    }

    fn define_weight(
        &mut self,
        name: &'a str,
        value: Result<Array, TensorError>,
    ) -> Result<NodeId, ImportError> {
        let array = value.map_err(|cause| ImportError::Tensor { name: name.to_owned(), cause })?;
        TensorType::of(&array)
            .check_limits()
            .map_err(|fault| ImportError::Graph(format!("tensor {name:?}: {fault}")))?;
        self.importer.set_origin(name);
        let id = self.importer.constant(array).id();
        self.names.insert(name, Item::Tensor(id));
        Ok(id)
    }

    fn body(
        &mut self,
        nodes: &'a [NodeProto],
        outputs: impl Iterator<Item = &'a String>,
    ) -> Result<Vec<Item>, ImportError> {
        for node in order::sorted(nodes)? {
            let results = self.node(node).map_err(|fault| match fault {
                Fault::Here(cause) => ImportError::Node {
                    node: label(node).to_owned(),
                    operator: node.op_type.clone(),
                    cause,
                },
                Fault::Located(error) => error,
            })?;
            self.names.extend(node.output.iter().map(String::as_str).zip(results));
        }
        let undefined = |name| ImportError::Graph(format!("nothing defines the output {name:?}"));
        outputs.map(|name| self.lookup(name).ok_or_else(|| undefined(name))).collect()
    }

    fn node(&self, proto: &NodeProto) -> Result<Vec<Item>, Fault> {
        let Importer { formula, model, functions, converted, .. } = self.importer;
        converted.set(converted.get() + 1);
        if converted.get() > MAX_NODES {
            return Err(Fault::Here(format!(
                "the number of nodes is past the limit of {MAX_NODES}"
            )));
        }
        let undefined = |name| Fault::Here(format!("nothing defines its input {name:?}"));
        let inputs =
            proto.input.iter().map(|name| self.lookup(name).ok_or_else(|| undefined(name)));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let attributes = proto.attribute.iter().filter_map(|attribute| {
            let argument =
                || self.arguments.iter().find(|(name, _)| *name == attribute.ref_attr_name);
            Some((
                attribute.name.as_str(),
                if attribute.ref_attr_name.is_empty() { attribute } else { argument()?.1 },
            ))
        });
        let mut attributes: Vec<_> = attributes.collect();

        let results = if let Some(function) = functions.called_by(proto) {
            attributes.extend(
                function.attribute_proto.iter().map(|default| (default.name.as_str(), default)),
            );
            let mut inner =
                Scope { opsets: &function.opset_import, arguments: attributes, ..self.nested()? };
            let inputs = inputs.into_iter().chain(std::iter::repeat(Item::Nothing));
            inner.names.extend(function.input.iter().map(String::as_str).zip(inputs));
            inner.body(&function.node, function.output.iter())?
        } else {
            let domain = domain_of(&proto.domain);
            let node = Node::new(
                self,
                proto,
                opset_of(domain, self.opsets, &model.proto.opset_import),
                inputs,
                attributes,
            );
            self.importer.set_origin(label(proto));
            let results = match custom::find(&model.registry, proto) {
                Some(definition) => custom::convert(definition, &node),
                None => convert::find(domain, &proto.op_type)
                    .expect("the survey found it")
                    .convert(&node),
            };
            if !matches!(results, Err(Fault::Located(_))) {
                formula.check()?;
            }
            results.and_then(|results| node.require_all_inputs_read().map(|()| results))?
        };
        match proto.output.iter().rposition(|name| !name.is_empty()) {
            Some(last) if last >= results.len() => {
                Err(Fault::Here(format!("its output {last} is not supported")))
            }
            _ => Ok(results),
        }
    }
}
