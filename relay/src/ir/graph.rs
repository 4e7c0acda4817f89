//! The arena of nodes.
//!
//! A node refers only to earlier nodes, so the arena's order is a topological one and every pass
//! is a loop, however deep the program is.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_te::{Array, Var};

use crate::operator::ReadDimension;
use crate::{AttributeValue, Op, Origin, TensorType, Type};

/// A node's place in its [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    /// The position in the graph, for tables that hold something for each node.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A function or closure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// The [`NodeKind::Variable`] nodes that a call binds.
    pub parameters: Vec<NodeId>,
    /// The result.
    pub body: NodeId,
    /// Notes such as `Primitive=1`, none of which changes the value.
    pub attributes: Vec<(String, AttributeValue)>,
}

impl Function {
    /// The function from `parameters` to `body`, with these notes.
    #[doc(hidden)]
    pub fn new(
        parameters: Vec<NodeId>,
        body: NodeId,
        attributes: Vec<(String, AttributeValue)>,
    ) -> Self {
        Self { parameters, body, attributes }
    }
}

/// A body that runs once for each pass, on tensors that each pass hands to the next.
///
/// Its value is the tuple of the last carried tensors, and then of a *stack* for each further field
/// of the body: that field of every pass, along a new first axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loop {
    /// The `int64` variable that counts the passes from 0. The nodes before it are evaluated outside the loop.
    pub pass: NodeId,
    /// The most passes, as an integer scalar.
    pub limit: Option<NodeId>,
    /// The variables of the carried tensors.
    pub variables: Vec<NodeId>,
    /// Their values in the first pass.
    pub initial: Vec<NodeId>,
    /// The position of a carried `bool` that must hold for a pass to run.
    pub condition: Option<usize>,
    /// A tuple of the next value of each variable, and then a slice for each stack.
    pub body: NodeId,
}

/// What a `match` arm accepts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Pattern {
    /// Anything.
    Wildcard,
    /// Anything, which is bound to this variable.
    Variable(NodeId),
    /// A value made by the named constructor.
    Constructor(Arc<str>, Vec<Pattern>),
    /// A tuple.
    Tuple(Vec<Pattern>),
}

impl Pattern {
    /// The variables that the pattern binds, from left to right.
    pub fn variables(&self) -> Vec<NodeId> {
        match self {
            Self::Wildcard => Vec::new(),
            Self::Variable(variable) => vec![*variable],
            Self::Constructor(_, fields) | Self::Tuple(fields) => {
                fields.iter().flat_map(Self::variables).collect()
            }
        }
    }

    fn map(&self, change: &mut dyn FnMut(NodeId) -> NodeId) -> Self {
        let mut all = |fields: &[Self]| fields.iter().map(|field| field.map(change)).collect();
        match self {
            Self::Wildcard => Self::Wildcard,
            Self::Constructor(name, fields) => Self::Constructor(name.clone(), all(fields)),
            Self::Tuple(fields) => Self::Tuple(all(fields)),
            Self::Variable(variable) => Self::Variable(change(*variable)),
        }
    }
}

/// One case of a `match`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arm {
    /// What the case accepts.
    pub pattern: Pattern,
    /// Its result.
    pub body: NodeId,
}

/// What a node computes.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum NodeKind {
    /// A parameter, or a name bound by `let` or a pattern. Every use refers to this one node.
    Variable(Arc<str>),
    /// A tensor that is known when compiling.
    Constant(Array),
    /// `meta[relay.Constant][n]` in a file that has lost its metadata section.
    MissingConstant(usize),
    /// An operator applied to operands.
    Call(Op, Vec<NodeId>),
    /// A tuple of these fields.
    Tuple(Vec<NodeId>),
    /// One field of a tuple.
    Field(NodeId, usize),
    /// The module's function of this name.
    Global(Arc<str>),
    /// A function, which may use the variables around it.
    Function(Box<Function>),
    /// A function or constructor applied to arguments.
    Apply(NodeId, Vec<NodeId>),
    /// Evaluates `value`, binds it to `variable`, and gives `body`. A function that is the value
    /// may call itself through the variable.
    Let { variable: NodeId, value: NodeId, body: NodeId },
    /// Evaluates one of two arms.
    If { condition: NodeId, then: NodeId, otherwise: NodeId },
    /// Evaluates a body many times.
    Loop(Box<Loop>),
    /// A constructor of a data type: a function, or a value if it has no fields.
    Constructor(Arc<str>),
    /// Evaluates the first arm that accepts `subject`. A `complete` match must cover every value.
    Match { subject: NodeId, arms: Vec<Arm>, complete: bool },
    /// A new cell that holds this value.
    NewRef(NodeId),
    /// What a cell holds now.
    ReadRef(NodeId),
    /// Stores the second node in the first, and gives `()`.
    WriteRef(NodeId, NodeId),
}

impl NodeKind {
    /// The nodes whose values this one uses, in order. Variables that it binds are not included.
    pub fn operands(&self) -> SmallVec<[NodeId; 4]> {
        match self {
            Self::Variable(_)
            | Self::Constant(_)
            | Self::MissingConstant(_)
            | Self::Global(_)
            | Self::Constructor(_) => SmallVec::new(),
            Self::Call(_, operands) | Self::Tuple(operands) => operands[..].into(),
            Self::Field(one, _) | Self::NewRef(one) | Self::ReadRef(one) => [*one][..].into(),
            Self::Function(function) => [function.body][..].into(),
            Self::Apply(callee, arguments) => {
                [callee].into_iter().chain(arguments).copied().collect()
            }
            Self::Let { value, body, .. } => [*value, *body][..].into(),
            Self::If { condition, then, otherwise } => [*condition, *then, *otherwise][..].into(),
            Self::Loop(own) => {
                own.limit.iter().chain(&own.initial).chain([&own.body]).copied().collect()
            }
            Self::Match { subject, arms, .. } => {
                [*subject].into_iter().chain(arms.iter().map(|arm| arm.body)).collect()
            }
            Self::WriteRef(cell, value) => [*cell, *value][..].into(),
        }
    }

    /// The variables that this node binds.
    pub fn binders(&self) -> Vec<NodeId> {
        match self {
            Self::Function(function) => function.parameters.clone(),
            Self::Let { variable, .. } => vec![*variable],
            Self::Loop(own) => [&[own.pass], &own.variables[..]].concat(),
            Self::Match { arms, .. } => {
                arms.iter().flat_map(|arm| arm.pattern.variables()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The same node with every operand and binder replaced.
    #[doc(hidden)]
    pub fn map(&self, change: &mut dyn FnMut(NodeId) -> NodeId) -> Self {
        let mut all = |ids: &[NodeId]| ids.iter().map(|&id| change(id)).collect::<Vec<_>>();
        match self {
            Self::Call(op, operands) => Self::Call(op.clone(), all(operands)),
            Self::Tuple(fields) => Self::Tuple(all(fields)),
            Self::Apply(callee, arguments) => {
                let arguments = all(arguments);
                Self::Apply(change(*callee), arguments)
            }
            Self::Function(function) => Self::Function(Box::new(Function {
                parameters: all(&function.parameters),
                body: change(function.body),
                attributes: function.attributes.clone(),
            })),
            Self::Loop(own) => Self::Loop(Box::new(Loop {
                variables: all(&own.variables),
                initial: all(&own.initial),
                pass: change(own.pass),
                limit: own.limit.map(&mut *change),
                condition: own.condition,
                body: change(own.body),
            })),
            Self::Field(tuple, index) => Self::Field(change(*tuple), *index),
            Self::Let { variable, value, body } => Self::Let {
                variable: change(*variable),
                value: change(*value),
                body: change(*body),
            },
            Self::If { condition, then, otherwise } => Self::If {
                condition: change(*condition),
                then: change(*then),
                otherwise: change(*otherwise),
            },
            Self::Match { subject, arms, complete } => Self::Match {
                subject: change(*subject),
                arms: arms
                    .iter()
                    .map(|arm| Arm { pattern: arm.pattern.map(change), body: change(arm.body) })
                    .collect(),
                complete: *complete,
            },
            Self::NewRef(value) => Self::NewRef(change(*value)),
            Self::ReadRef(cell) => Self::ReadRef(change(*cell)),
            Self::WriteRef(cell, value) => Self::WriteRef(change(*cell), change(*value)),
            _ => self.clone(),
        }
    }
}

/// A value in a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub kind: NodeKind,
    /// Its type.
    pub ty: Type,
    /// Where it came from.
    pub origin: Origin,
}

impl Node {
    /// The operator and operands, if this is a call.
    pub fn as_call(&self) -> Option<(&Op, &[NodeId])> {
        match &self.kind {
            NodeKind::Call(op, operands) => Some((op, operands)),
            _ => None,
        }
    }

    /// The tensor, if this is a constant.
    pub fn as_constant(&self) -> Option<&Array> {
        match &self.kind {
            NodeKind::Constant(array) => Some(array),
            _ => None,
        }
    }

    /// The function, if this is one.
    pub fn as_function(&self) -> Option<&Function> {
        match &self.kind {
            NodeKind::Function(function) => Some(function),
            _ => None,
        }
    }

    /// The loop, if this is one.
    pub fn as_loop(&self) -> Option<&Loop> {
        match &self.kind {
            NodeKind::Loop(own) => Some(own),
            _ => None,
        }
    }

    /// The name, if this is a variable.
    pub fn variable_name(&self) -> Option<&str> {
        match &self.kind {
            NodeKind::Variable(name) => Some(name),
            _ => None,
        }
    }
}

/// Nodes in an order where each comes after those it uses.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// The node whose evaluation gives each symbol its value.
    definitions: FxHashMap<Var, NodeId>,
    /// For a call, the nodes that define the symbols in its attributes.
    symbol_edges: FxHashMap<NodeId, Vec<NodeId>>,
}

impl Graph {
    /// Appends a node whose type is already known. [`Builder`](crate::Builder) works types out.
    #[doc(hidden)]
    pub fn push(&mut self, kind: NodeKind, ty: Type, origin: Origin) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        let mut used: &[Var] = &[];
        match &kind {
            NodeKind::Call(op, _) if op.is::<ReadDimension>() => {
                self.definitions.extend(op.symbols().iter().map(|symbol| (symbol.clone(), id)));
            }
            NodeKind::Call(op, _) => used = op.symbols(),
            _ => {}
        }
        let definers = used.iter().filter_map(|symbol| self.definitions.get(symbol).copied());
        let computed: Vec<_> = definers.filter(|&at| self[at].variable_name().is_none()).collect();
        if !computed.is_empty() {
            self.symbol_edges.insert(id, computed);
        }
        for symbol in ty.symbols().into_iter().filter(|symbol| !used.contains(symbol)) {
            self.definitions.entry(symbol).or_insert(id);
        }
        self.nodes.push(Node { kind, ty, origin });
        id
    }

    /// Has the first `count` nodes refer to the function `to` wherever they referred to `from`.
    pub(super) fn rename_global(&mut self, from: &str, to: &Arc<str>, count: usize) {
        for node in self.nodes.iter_mut().take(count) {
            if matches!(&node.kind, NodeKind::Global(name) if &**name == from) {
                node.kind = NodeKind::Global(to.clone());
            }
        }
    }

    pub(super) fn without_symbol_edges(self) -> Self {
        Self { symbol_edges: FxHashMap::default(), ..self }
    }

    /// The number of nodes, used or not.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there is no node.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Every node's id, operands first.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// Every node with its id, operands first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.ids().zip(&self.nodes)
    }

    /// The type of a node that is known to be a tensor.
    ///
    /// # Panics
    /// If it is not one.
    pub fn tensor_type(&self, id: NodeId) -> &TensorType {
        self[id].ty.as_tensor().expect("the node's type was checked to be a tensor")
    }

    /// The node that gives `symbol` its value: the first to mention it.
    #[doc(hidden)]
    pub fn definition(&self, symbol: &Var) -> Option<NodeId> {
        self.definitions.get(symbol).copied()
    }

    /// What must be evaluated before `id`: its operands, then the nodes that give a value to the
    /// symbols in its attributes.
    #[doc(hidden)]
    pub fn dependencies(&self, id: NodeId) -> SmallVec<[NodeId; 4]> {
        let mut all = self[id].kind.operands();
        all.extend(self.symbol_edges.get(&id).into_iter().flatten().copied());
        all
    }

    /// The nodes that `roots` need, themselves and bound variables included, operands first.
    pub fn reachable(&self, roots: &[NodeId]) -> Vec<NodeId> {
        let mut seen: rustc_hash::FxHashSet<NodeId> = roots.iter().copied().collect();
        let mut found: Vec<NodeId> = seen.iter().copied().collect();
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            let neighbours = self.dependencies(id).into_iter().chain(self[id].kind.binders());
            found.extend(neighbours.filter(|&neighbour| seen.insert(neighbour)));
            next += 1;
        }
        found.sort_unstable();
        found
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
