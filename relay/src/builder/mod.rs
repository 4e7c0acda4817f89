//! Builds a graph one typed node at a time.

mod control;
mod known;
mod loops;
mod own_rule;

use std::sync::Arc;

pub use known::{Element, Known};
pub(crate) use loops::loop_type;
pub use loops::{OpenLoop, Pass, Repeated};
use own_rule::has_own_rule;
use tenon_te::{Array, DType, Scalar, Var};

use crate::limits::{MAX_DIMENSION_SIZE, MAX_NODES};
use crate::operator::{Assume, Dimensions, Inferred, ReadDimension, check_kept};
use crate::types::{has_unwieldy_size, is_unwieldy};
use crate::{
    Assumption, Condition, Dataflow, Dim, Error, Fusion, Graph, Module, Node, NodeId, NodeKind, Op,
    Origin, Solver, TensorType, Type, TypeError, require,
};

/// What a [`Builder`] does with a call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mode {
    /// Records it as it is.
    #[default]
    Record,
    /// Replaces a composite by its expansion, unless it has a gradient rule of its own.
    Decompose,
    /// Also folds small values and settles how dimensions are written, for the back ends.
    Expand,
}

/// Makes a [`Graph`]. Each call is type-checked as it is added, and small tensors are evaluated as
/// far as their operands are known, so that a shape computed by operators becomes a symbolic shape.
///
/// ```
/// # use tenon_relay::{Builder, TensorType, ops::Squeeze, te::DType};
/// let mut b = Builder::new();
/// let x = b.variable("x", TensorType::new([1, 3], DType::F32));
/// let y = b.call(Squeeze { axis: (-2).into() }, &[x])?;
/// assert_eq!(b.ty(y).to_string(), "Tensor[(3), float32]");
/// let module = b.finish(&[x], y);
/// # Ok::<(), tenon_relay::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Builder {
    graph: Graph,
    /// For each node, what is known of each of its tensors. Empty if nothing is.
    known: Vec<Vec<Option<Known>>>,
    origin: Origin,
    mode: Mode,
    /// Whether an element-wise call takes its operands as they are, and not to have equal extents.
    broadcasts: bool,
    /// The name of the call whose expansion is being built.
    outermost: Option<&'static str>,
    assumptions: Vec<Assumption>,
}

impl Builder {
    /// A builder that records calls as they are made.
    pub fn new() -> Self {
        Self::default()
    }

    /// A builder that records only primitives, in canonical form. Operands whose dimensions are
    /// merely assumed equal are reshaped so that they are written the same.
    #[doc(hidden)]
    pub fn expanding() -> Self {
        Self { mode: Mode::Expand, ..Self::default() }
    }

    /// As [`expanding`](Self::expanding), for a graph that will not be compiled again if an extent turns
    /// out to be 1. Where two symbols meet in an element-wise call, its result has a new one.
    pub(crate) fn broadcasting() -> Self {
        Self { broadcasts: true, ..Self::expanding() }
    }

    /// A builder that starts with the nodes of `graph`, under the same ids.
    #[doc(hidden)]
    pub fn continuing(graph: &Graph) -> Self {
        let mut b = Self::new();
        for (_, node) in graph.iter() {
            b.origin = node.origin.clone();
            b.push(node.kind.clone(), node.ty.clone());
        }
        b.origin = Origin::Unknown;
        b
    }

    /// Whether what it builds is for the back ends, and so will not be differentiated.
    pub(crate) fn is_expanding(&self) -> bool {
        self.mode == Mode::Expand
    }

    /// The nodes so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// One node.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.graph[id]
    }

    /// A node's type.
    pub fn ty(&self, id: NodeId) -> &Type {
        &self.graph[id].ty
    }

    /// The type of a node that must be a tensor.
    pub fn tensor(&self, id: NodeId) -> Result<TensorType, TypeError> {
        let ty = self.ty(id);
        let wrong = || TypeError::invalid(format!("expected a tensor, but found {ty}"));
        ty.as_tensor().cloned().ok_or_else(wrong)
    }

    /// Records `origin` on the nodes and errors that follow.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
    }

    /// What the calls so far have assumed about symbolic dimensions.
    #[doc(hidden)]
    pub fn assumptions(&self) -> &[Assumption] {
        &self.assumptions
    }

    /// Appends a node of a given type, unchecked. This is for passes that copy a typed graph.
    #[doc(hidden)]
    pub fn push(&mut self, kind: NodeKind, ty: Type) -> NodeId {
        let known = match &kind {
            NodeKind::Constant(array) => Known::of(array).into_iter().map(Some).collect(),
            _ => Vec::new(),
        };
        self.known.push(known);
        self.graph.push(kind, ty, self.origin.clone())
    }

    /// A new variable, to be bound as a parameter or by a `let`. Any text may be its name.
    pub fn variable(&mut self, name: &str, ty: impl Into<Type>) -> NodeId {
        self.push(NodeKind::Variable(Arc::from(name)), ty.into())
    }

    /// A constant tensor. Its elements are shared, not copied.
    pub fn constant(&mut self, array: Array) -> NodeId {
        let ty = TensorType::of(&array).into();
        self.push(NodeKind::Constant(array), ty)
    }

    pub(crate) fn anonymous_constant(&mut self, array: Array) -> NodeId {
        let origin = std::mem::take(&mut self.origin);
        let id = self.constant(array);
        self.origin = origin;
        id
    }

    /// A constant of rank 0.
    pub fn scalar(&mut self, value: impl Into<Scalar>) -> NodeId {
        self.constant(Array::scalar(value))
    }

    /// A tuple of these fields.
    pub fn tuple(&mut self, fields: &[NodeId]) -> NodeId {
        let ty = Type::tuple(fields.iter().map(|&field| self.ty(field).clone()));
        self.push(NodeKind::Tuple(fields.to_vec()), ty)
    }

    /// One field of a tuple.
    pub fn field(&mut self, tuple: NodeId, index: usize) -> Result<NodeId, Error> {
        let fields = match self.ty(tuple) {
            Type::Tuple(fields) if index < fields.len() => fields.clone(),
            other => return Err(self.fault(format!("{other} has no field {index}"))),
        };
        if let NodeKind::Tuple(nodes) = &self.graph[tuple].kind {
            return Ok(nodes[index]);
        }
        let id = self.push(NodeKind::Field(tuple, index), fields[index].clone());
        let of_tuple = &self.known[tuple.index()];
        if of_tuple.len() == fields.len() && fields[index].as_tensor().is_some() {
            self.known[id.index()] = vec![of_tuple[index].clone()];
        }
        Ok(id)
    }

    /// The tensors of a node in order, with tuples flattened.
    pub fn flatten(&mut self, nodes: &[NodeId]) -> Result<Vec<NodeId>, Error> {
        let mut tensors = Vec::new();
        for &node in nodes {
            let Type::Tuple(fields) = self.ty(node) else {
                tensors.push(node);
                continue;
            };
            for index in 0..fields.len() {
                let field = self.field(node, index)?;
                tensors.extend(self.flatten(&[field])?);
            }
        }
        Ok(tensors)
    }

    /// Calls an operator.
    pub fn call(&mut self, op: impl Into<Op>, operands: &[NodeId]) -> Result<NodeId, Error> {
        let op = op.into();
        let enclosing = self.outermost;
        self.outermost.get_or_insert(op.name());
        let result = self.add_call(&op, operands.to_vec());
        self.outermost = enclosing;
        result.map_err(|error| error.in_call(op.name(), &self.origin))
    }

    /// Records a call as primitives, followed by a check of whatever their relations assumed.
    pub(crate) fn decompose(&mut self, op: Op, operands: &[NodeId]) -> Result<NodeId, Error> {
        let (mode, earlier) =
            (std::mem::replace(&mut self.mode, Mode::Decompose), self.assumptions.len());
        let result = self.call(op, operands);
        self.mode = mode;
        // A composite's relation may speak of a `?` of its own, which its expansion does not have.
        let is_defined = |symbol: &Var| self.graph.definition(symbol).is_some();
        let conditions = self.assumptions[earlier..].iter().map(|assumed| &assumed.condition);
        let check = Assume::that(conditions.filter(|one| one.symbols().iter().all(is_defined)));
        if check == Assume::new() { result } else { self.call(check, &[result?]) }
    }

    fn add_call(&mut self, op: &Op, mut operands: Vec<NodeId>) -> Result<NodeId, Error> {
        if self.graph.len() >= MAX_NODES {
            return Err(TypeError::limit("the number of nodes", MAX_NODES).into());
        }
        let mut inferred = self.relate(op, &operands)?;
        let is_elementwise = op.fusion() == Fusion::Elementwise && !op.is_view();
        let broadcasts = self.broadcasts && (is_elementwise || op.states_shape());
        if broadcasts && !op.states_shape() {
            let is_assumed = |dim: &Dim| {
                inferred
                    .conditions
                    .iter()
                    .any(|own| matches!(own, Condition::Equal(kept, _) if kept == dim))
            };
            inferred.result =
                inferred.result.reopened(|dim| dim.as_const().is_none() && is_assumed(dim));
        }
        if self.mode != Mode::Record {
            // Each round settles at least one operand's spelling of a dimension.
            for _ in 0..operands.len() {
                if self.mode != Mode::Expand
                    || op.is_view()
                    || broadcasts
                    || !self.respell(op, &mut operands, &inferred.conditions)?
                {
                    break;
                }
                inferred = self.relate(op, &operands)?;
            }
            let (first_new, assumed) = (self.graph.len(), self.assumptions.len());
            if let Some(expansion) = op.expand(self, &operands)? {
                check_kept("its expansion", &inferred.result, self.ty(expansion))?;
                if self.mode == Mode::Decompose
                    && has_own_rule(op, &operands, &inferred.result, &self.graph, first_new)
                {
                    self.assumptions.truncate(assumed);
                    return Ok(self.push(NodeKind::Call(op.clone(), operands), inferred.result));
                }
                return Ok(expansion);
            }
        }
        let tensors = inferred.result.tensors();
        let has_long_formula = tensors.iter().flat_map(|x| &x.shape).any(is_unwieldy);
        if self.mode == Mode::Expand
            && (has_long_formula || tensors.into_iter().any(has_unwieldy_size))
        {
            return Err(
                TypeError::limit("the size of a dimension's formula", MAX_DIMENSION_SIZE).into()
            );
        }
        if has_long_formula {
            inferred.result = inferred.result.reopened(is_unwieldy);
        }
        let known = self.evaluate(op, &operands, &inferred.result);
        if let (Mode::Expand, Type::Tensor(_), [Some(value)]) =
            (self.mode, &inferred.result, &known[..])
            && !op.is::<ReadDimension>()
            && let Some(literal) = self.literal(value)
        {
            return Ok(literal);
        }
        let id = self.push(NodeKind::Call(op.clone(), operands), inferred.result);
        self.known[id.index()] = known;
        Ok(id)
    }

    /// Runs the relation and records what it assumes.
    fn relate(&mut self, op: &Op, operands: &[NodeId]) -> Result<Inferred, TypeError> {
        let types: Vec<Type> = operands.iter().map(|&id| self.ty(id).clone()).collect();
        let values: Vec<_> = operands.iter().map(|&id| self.known(id)).collect();
        let inferred = Solver::run(op, &types, &values, None)?;
        inferred.conditions.iter().for_each(|condition| self.assume(condition.clone()));
        Ok(inferred)
    }

    /// Records something that the call being built relies on, to be checked when it runs.
    #[doc(hidden)]
    pub fn assume(&mut self, condition: Condition) {
        let operator = self.outermost.unwrap_or("assumption");
        self.assumptions.push(Assumption { condition, operator, origin: self.origin.clone() });
    }

    /// Reshapes operands to use the dimension that each equality kept. Says whether any changed.
    fn respell(
        &mut self,
        op: &Op,
        operands: &mut [NodeId],
        conditions: &[Condition],
    ) -> Result<bool, Error> {
        // A composite's relation may speak of a `?` of its own, which has no value.
        let is_given = |symbol: &Var| {
            operands.iter().any(|&own| self.ty(own).symbols().contains(symbol))
                || op.symbols().contains(symbol)
        };
        let has_value = |symbol: &Var| {
            self.graph.definition(symbol).is_some() || is_given(symbol) || symbol.is_named()
        };
        let conditions: Vec<_> =
            conditions.iter().filter(|own| own.symbols().iter().all(has_value)).collect();
        let kept_for = |dim: &Dim| {
            conditions.iter().find_map(|condition| match condition {
                Condition::Equal(kept, other) if other == dim => Some(kept.clone()),
                _ => None,
            })
        };
        let mut changed = false;
        for operand in operands.iter_mut().filter(|_| !conditions.is_empty()) {
            let Some(x) = self.ty(*operand).as_tensor() else { continue };
            let shape: Vec<_> = x.shape.iter().map(|d| kept_for(d).unwrap_or(d.clone())).collect();
            if shape != x.shape {
                *operand = self.reshape(*operand, &shape)?;
                changed = true;
            }
        }
        Ok(changed)
    }

    /// A node with no operands that has this value, if every element of it is known.
    fn literal(&mut self, value: &Known) -> Option<NodeId> {
        if let Some(array) = value.to_array() {
            return Some(self.constant(array));
        }
        let (shape, dtype) = (value.shape().to_vec(), value.dtype());
        let ty = TensorType::new(shape.iter().copied(), dtype);
        let op = Dimensions { values: value.dims()?, shape, dtype };
        let id = self.push(NodeKind::Call(op.into(), Vec::new()), ty.into());
        self.known[id.index()] = vec![Some(value.clone())];
        Some(id)
    }

    /// What is known of the elements of a small tensor.
    #[doc(hidden)]
    pub fn known(&self, id: NodeId) -> Option<&Known> {
        self.ty(id).as_tensor()?;
        self.known[id.index()].first()?.as_ref()
    }

    /// States what is known of a tensor that is computed elsewhere, and gives the node to use for it.
    #[doc(hidden)]
    pub fn with_known(&mut self, id: NodeId, value: Known) -> NodeId {
        self.literal(&value).unwrap_or_else(|| {
            self.known[id.index()] = vec![Some(value)];
            id
        })
    }

    /// A node's value, if it is a constant or is small and computed from constants.
    pub fn value(&self, id: NodeId) -> Option<Array> {
        self.graph[id].as_constant().cloned().or_else(|| self.known(id)?.to_array())
    }

    /// The integers in an operand that [`Operator::demands`](crate::Operator::demands) lists.
    #[doc(hidden)]
    pub fn demanded(&self, operands: &[NodeId], operand: usize) -> Result<Vec<i64>, TypeError> {
        let array = self.value(operands[operand]).ok_or(TypeError::ValueNeeded { operand })?;
        Ok(array.scalars().map(Scalar::to_i64).collect())
    }

    /// An `int64` vector of these dimensions.
    pub fn dimensions(&mut self, values: &[Dim]) -> Result<NodeId, Error> {
        self.dimension_tensor(values, vec![values.len()])
    }

    /// An `int64` scalar with the value of a dimension.
    pub fn dimension(&mut self, value: &Dim) -> Result<NodeId, Error> {
        self.dimension_tensor(std::slice::from_ref(value), Vec::new())
    }

    fn dimension_tensor(&mut self, values: &[Dim], shape: Vec<usize>) -> Result<NodeId, Error> {
        let numbers: Option<Vec<i64>> = values.iter().map(Dim::as_const).collect();
        match numbers.and_then(|numbers| Array::from_vec(&shape, numbers).ok()) {
            Some(array) => Ok(self.constant(array)),
            None => {
                self.call(Dimensions { values: values.to_vec(), shape, dtype: DType::I64 }, &[])
            }
        }
    }

    /// The value of a one-element integer tensor as a dimension. Unless it is known already, this
    /// is a new symbol, which gets its value when the program runs. A negative one is an error.
    #[doc(hidden)]
    pub fn read_dimension(&mut self, value: NodeId) -> Result<Dim, Error> {
        if let Some([known]) = self.known(value).and_then(Known::dims).as_deref() {
            require!(known.as_const().is_none_or(|n| n >= 0), "an extent cannot be {known}");
            if !known.is_nonnegative() {
                self.assume(Condition::NonNegative(known.clone()));
            }
            return Ok(known.clone());
        }
        // A symbol needs a name to be printed and read back, and an expansion is not read back.
        let symbol =
            if self.mode == Mode::Expand { Var::fresh() } else { self.unused_symbol("extent") };
        let dimension = Dim::from(symbol);
        self.call(ReadDimension { dimension: dimension.clone() }, &[value])?;
        Ok(dimension)
    }

    /// A name that starts with `stem`, and that no node so far mentions.
    pub(crate) fn unused_symbol(&self, stem: &str) -> Var {
        let mut named = (self.graph.len()..).map(|number| Var::named(&format!("{stem}_{number}")));
        named.find(|symbol| self.graph.definition(symbol).is_none()).unwrap_or_else(Var::fresh)
    }

    fn fault(&self, message: String) -> Error {
        Error::new(TypeError::Invalid(message), self.origin.clone())
    }

    /// The module whose `@main` takes `parameters` and gives `result`.
    pub fn finish(mut self, parameters: &[NodeId], result: NodeId) -> Module {
        self.origin = Origin::Unknown;
        let main = self.function(parameters, result);
        Module { graph: self.graph, functions: [("main".into(), main)].into(), ..Module::default() }
    }

    /// `module` with a new `@main`. The builder must be [continuing](Self::continuing) its graph.
    #[doc(hidden)]
    pub fn finish_in(self, module: &Module, parameters: &[NodeId], result: NodeId) -> Module {
        let mut finished = self.finish(parameters, result);
        finished.functions =
            module.functions.clone().into_iter().chain(finished.functions).collect();
        Module { data_types: module.data_types.clone(), ..finished }
    }

    /// The straight-line program from `parameters` to `results`, without the nodes it does not use.
    #[doc(hidden)]
    pub fn finish_dataflow(&self, parameters: &[NodeId], results: &[NodeId]) -> Dataflow {
        Dataflow::extract(&self.graph, parameters, results)
    }

    /// Every node that was built.
    pub(crate) fn into_graph(self) -> Graph {
        self.graph
    }
}
