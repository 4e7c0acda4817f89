//! The e-graph: its language, and what its analysis knows of each class.

use egg::{Analysis, DidMerge, EGraph, Id, Language};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_te::{Array, DType, Scalar};

use super::Term;
use crate::ops::BroadcastTo;
use crate::{Condition, Node, NodeKind, Op, Origin, Solver, TensorType, Type};

/// What an e-node is, apart from its children. Operators, with their attributes, and leaves are
/// interned, so a weight is a handle that is never compared or hashed by its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Head {
    Leaf(usize),
    Call(usize),
    Field(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct ENode {
    pub head: Head,
    pub children: SmallVec<[Id; 3]>,
}

impl Language for ENode {
    type Discriminant = Head;

    fn discriminant(&self) -> Head {
        self.head
    }

    fn matches(&self, other: &Self) -> bool {
        self.head == other.head && self.children.len() == other.children.len()
    }

    fn children(&self) -> &[Id] {
        &self.children
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.children
    }
}

#[derive(Clone, Debug)]
pub(super) struct Facts {
    pub ty: Type,
    pub origin: Origin,
    /// The class's oldest e-node and its age. Its children are older still, so it closes no cycle.
    pub oldest: (usize, ENode),
    /// The length of the shortest way down to leaves.
    pub height: usize,
    pub is_constant: bool,
    /// A constant whose elements are those of the class, perhaps rearranged or repeated.
    pub elements: Option<Array>,
}

/// A constant of up to this many bytes is one leaf with every equal one.
const SMALL_BYTES: usize = 64;

#[derive(PartialEq, Eq, Hash)]
enum Contents {
    Small(bytes::Bytes),
    At(usize),
}

#[derive(Default)]
pub(super) struct Tables {
    pub operators: Vec<Op>,
    pub leaves: Vec<NodeKind>,
    operator_numbers: FxHashMap<Op, usize>,
    leaf_numbers: FxHashMap<(DType, Vec<usize>, Contents), usize>,
    /// The type and origin of the e-node that is being added.
    adding: Option<(Type, Origin)>,
}

pub(super) type Graph = EGraph<ENode, Tables>;

impl Analysis<ENode> for Tables {
    type Data = Facts;

    fn make(graph: &mut Graph, node: &ENode, id: Id) -> Facts {
        // An e-node is looked at again when its children have learnt something.
        let (ty, origin, age) = match graph.analysis.adding.take() {
            Some((ty, origin)) => (ty, origin, usize::from(id)),
            None => (graph[id].data.ty.clone(), Origin::Unknown, usize::MAX),
        };
        let children = || node.children.iter().map(|&child| &graph[child].data);
        let of_constants = children().all(|child| child.is_constant) && ty.symbols().is_empty();
        let (is_constant, elements) = match node.head {
            Head::Leaf(leaf) => match &graph.analysis.leaves[leaf] {
                NodeKind::Constant(array) => (true, Some(array.clone())),
                _ => (false, None),
            },
            Head::Field(_) => (of_constants, None),
            Head::Call(op) => {
                let op = &graph.analysis.operators[op];
                let rearranges =
                    op.is_view() || op.is::<BroadcastTo>() || op.is::<crate::ops::Transpose>();
                let elements = children()
                    .next()
                    .filter(|_| rearranges)
                    .and_then(|operand| operand.elements.clone());
                (of_constants && !op.is_random() && op.symbols().is_empty(), elements)
            }
        };
        let height = children().map(|child| child.height + 1).max().unwrap_or(0);
        Facts { ty, origin, oldest: (age, node.clone()), height, is_constant, elements }
    }

    fn merge(&mut self, kept: &mut Facts, other: Facts) -> DidMerge {
        let knows_more = |a: &Facts, b: &Facts| {
            (a.is_constant && !b.is_constant) || (a.elements.is_some() && b.elements.is_none())
        };
        let changed = DidMerge(knows_more(&other, kept), knows_more(kept, &other));
        if other.oldest.0 < kept.oldest.0 {
            (kept.oldest, kept.origin) = (other.oldest, other.origin);
        }
        kept.height = kept.height.min(other.height);
        kept.is_constant |= other.is_constant;
        kept.elements = kept.elements.take().or(other.elements);
        changed
    }
}

impl Tables {
    fn operator(&mut self, op: &Op) -> Head {
        // Equal random calls give different values, so each is an operator of its own.
        let known = self.operator_numbers.get(op).copied().filter(|_| !op.is_random());
        Head::Call(known.unwrap_or_else(|| {
            self.operators.push(op.clone());
            self.operator_numbers.insert(op.clone(), self.operators.len() - 1);
            self.operators.len() - 1
        }))
    }

    fn leaf(&mut self, kind: &NodeKind) -> Head {
        let mut number = self.leaves.len();
        if let NodeKind::Constant(array) = kind {
            let bytes = array.bytes();
            let contents = if bytes.len() <= SMALL_BYTES {
                Contents::Small(bytes.clone())
            } else {
                Contents::At(bytes.as_ptr().addr())
            };
            number = *self
                .leaf_numbers
                .entry((array.dtype(), array.shape().to_vec(), contents))
                .or_insert(number);
        }
        if number == self.leaves.len() {
            self.leaves.push(kind.clone());
        }
        Head::Leaf(number)
    }
}

/// An e-node that has been added or found, and its class.
pub(super) struct Added {
    pub class: Id,
    pub node: ENode,
    pub is_new: bool,
}

/// Commutative operands are kept in the order of their classes.
pub(super) fn canonical(graph: &Graph, node: &ENode) -> ENode {
    let mut node = node.clone().map_children(|child| graph.find(child));
    if matches!(node.head, Head::Call(op) if graph.analysis.operators[op].is_commutative()) {
        node.children.sort_unstable();
    }
    node
}

pub(super) fn add(graph: &mut Graph, node: &ENode, ty: Type, origin: &Origin) -> Added {
    let node = canonical(graph, node);
    graph.analysis.adding = Some((ty, origin.clone()));
    let class = graph.add(node.clone());
    Added { class, node, is_new: graph.analysis.adding.take().is_none() }
}

/// Adds a node of the input graph, given the classes of its operands.
pub(super) fn add_node(graph: &mut Graph, node: &Node, children: SmallVec<[Id; 3]>) -> Added {
    let head = match &node.kind {
        NodeKind::Call(op, _) => graph.analysis.operator(op),
        NodeKind::Field(_, index) => Head::Field(*index),
        leaf => graph.analysis.leaf(leaf),
    };
    add(graph, &ENode { head, children }, node.ty.clone(), &node.origin)
}

/// Adds a term, and appends each of its calls to `added`, operands first. One that is ill-typed, or
/// that would need a new assumption about dimensions, gives `None`.
pub(super) fn add_term(
    graph: &mut Graph,
    term: &Term,
    origin: &Origin,
    added: &mut Vec<Added>,
) -> Option<Id> {
    let (head, children, ty) = match term.form() {
        super::term::Form::Class(class) => return Some(*class),
        super::term::Form::Constant(array) => (
            graph.analysis.leaf(&NodeKind::Constant(array.clone())),
            SmallVec::new(),
            TensorType::of(array).into(),
        ),
        super::term::Form::Call(op, operands) => {
            let children = operands
                .iter()
                .map(|operand| add_term(graph, operand, origin, added))
                .collect::<Option<SmallVec<_>>>()?;
            let types: Vec<Type> =
                children.iter().map(|&child| graph[child].data.ty.clone()).collect();
            let inferred = Solver::run(op, &types, &[], None).ok()?;
            let equates = inferred
                .conditions
                .iter()
                .any(|condition| matches!(condition, Condition::Equal(..)));
            if equates && !op.is_view() {
                return None;
            }
            (graph.analysis.operator(op), children, inferred.result)
        }
    };
    added.push(add(graph, &ENode { head, children }, ty, origin));
    added.last().map(|added| added.class)
}

/// The value of every element, if they are all the same and few enough to look at.
pub(super) fn splat(elements: &Array) -> Option<Scalar> {
    const MOST_COMPARED: usize = 4096;
    let first = elements.scalars().next().filter(|_| elements.len() <= MOST_COMPARED)?;
    elements.scalars().all(|element| element == first).then_some(first)
}
