//! The e-graph: its language, and what its analysis knows of each class.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::sync::Arc;

use egg::{Analysis, DidMerge, EGraph, Id, Language};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenon_te::{Array, DType, Scalar};

use super::Term;
use super::term::Form;
use crate::ops::{Attention, BroadcastTo, ReshapeLike, Transpose};
use crate::{Condition, NodeKind, Op, Origin, Solver, TensorType, Type};

/// An operator's name as a number, which is the same in every e-graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Name(u64);

impl Name {
    pub fn of(name: &str) -> Name {
        Name(FxBuildHasher.hash_one(name))
    }
}

/// What an e-node is, apart from its children. Operators, with their attributes, and leaves are
/// interned, so a weight is a handle that is never compared or hashed by its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Head {
    Leaf(usize),
    Call(usize, Name),
    Field(usize),
    /// Only in a pattern: a call of this operator, or of any, whatever its attributes.
    Wanted(Option<Name>),
}

pub(super) type Children = SmallVec<[Id; 3]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ENode {
    pub head: Head,
    pub children: Children,
}

/// egg finds the matches in a large class by bisection, so the discriminant comes first.
impl Ord for ENode {
    fn cmp(&self, other: &Self) -> Ordering {
        let own = (self.discriminant(), self.head, &self.children);
        own.cmp(&(other.discriminant(), other.head, &other.children))
    }
}

impl PartialOrd for ENode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Language for ENode {
    type Discriminant = usize;

    fn discriminant(&self) -> usize {
        self.children.len()
    }

    fn matches(&self, other: &Self) -> bool {
        self.children.len() == other.children.len()
            && match (self.head, other.head) {
                (Head::Wanted(wanted), Head::Call(_, name)) => wanted.is_none_or(|own| own == name),
                (own, other) => own == other,
            }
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
    /// Interned, so equal types have one address.
    pub ty: Arc<Type>,
    pub origin: Origin,
    /// The class's oldest e-node and its age. Its children are older still, so it closes no cycle.
    pub oldest: (usize, ENode),
    /// The length of the shortest way down to leaves.
    pub height: usize,
    pub is_constant: bool,
    /// Whether the input's slices and gathers of it read as much as all of it between them.
    pub is_divided: bool,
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

/// An operator's number, and the addresses of its operands' types.
pub(super) type Signature = (usize, SmallVec<[usize; 3]>);

/// What a well-typed call is, for operands of some types.
#[derive(Clone)]
enum Resolution {
    Primitive(Arc<Type>),
    /// A term over the positions of the operands.
    Template(Arc<Term>),
}

/// Whether the calls of a term are known to be primitives of canonical form.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Spelling {
    Canonical,
    Free,
}

#[derive(Default)]
pub(super) struct Tables {
    pub operators: Vec<Op>,
    pub leaves: Vec<NodeKind>,
    operator_numbers: FxHashMap<Op, usize>,
    leaf_numbers: FxHashMap<(DType, Vec<usize>, Contents), usize>,
    types: FxHashSet<Arc<Type>>,
    /// The layers of a model repeat, and so do the calls that rules make.
    resolutions: FxHashMap<(Signature, Spelling), Option<Resolution>>,
    /// The type and origin of the e-node that is being added.
    adding: Option<(Arc<Type>, Origin)>,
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
            Head::Field(_) | Head::Wanted(_) => (of_constants, None),
            Head::Call(op, _) => {
                let op = &graph.analysis.operators[op];
                let rearranges = op.is_view() || op.is::<BroadcastTo>() || op.is::<Transpose>();
                let elements = children()
                    .next()
                    .filter(|_| rearranges)
                    .and_then(|operand| operand.elements.clone());
                (of_constants && !op.is_random() && op.symbols().is_empty(), elements)
            }
        };
        let height = children().map(|child| child.height + 1).max().unwrap_or(0);
        let oldest = (age, node.clone());
        Facts { ty, origin, oldest, height, is_constant, is_divided: false, elements }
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
        kept.is_divided |= other.is_divided;
        kept.elements = kept.elements.take().or(other.elements);
        changed
    }
}

impl Tables {
    /// The operator of an e-node that is a call.
    pub fn operator_of(&self, node: &ENode) -> Option<&Op> {
        let Head::Call(op, _) = node.head else { return None };
        Some(&self.operators[op])
    }

    fn operator(&mut self, op: &Op) -> usize {
        // Equal random calls give different values, so each is an operator of its own.
        let known = self.operator_numbers.get(op).copied().filter(|_| !op.is_random());
        known.unwrap_or_else(|| {
            self.operators.push(op.clone());
            self.operator_numbers.insert(op.clone(), self.operators.len() - 1);
            self.operators.len() - 1
        })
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

    fn interned(&mut self, ty: &Type) -> Arc<Type> {
        self.types.get(ty).cloned().unwrap_or_else(|| {
            let ty = Arc::new(ty.clone());
            self.types.insert(ty.clone());
            ty
        })
    }

    /// A call that is ill-typed, or that would need a new assumption about dimensions, gives `None`.
    fn resolve(&mut self, op: &Op, types: &[Type], spelling: Spelling) -> Option<Resolution> {
        let equates = |condition: &Condition| matches!(condition, Condition::Equal(..));
        let only_reshapes = op.is_view() || op.is::<ReshapeLike>();
        // Attention expands to the steps that a rule has just found it in.
        if spelling == Spelling::Canonical || op.is::<Attention>() {
            let inferred = Solver::run(op, types, &[], None).ok()?;
            let holds = only_reshapes || !inferred.conditions.iter().any(equates);
            return holds.then(|| Resolution::Primitive(self.interned(&inferred.result)));
        }
        let call = Term::call(op.clone(), (0..types.len()).map(|own| Term::class(own.into())));
        let expansion = call.expansion(&|position| &types[usize::from(position)])?;
        let is_operand = |(position, term): (usize, &Term)| matches!(term.form(), Form::Class(own) if usize::from(*own) == position);
        let is_itself = matches!(expansion.term.form(), Form::Call(own, operands)
            if own == op && operands.len() == types.len() && operands.iter().enumerate().all(is_operand));
        (only_reshapes || !expansion.assumed.iter().any(equates)).then(|| match is_itself {
            true => Resolution::Primitive(self.interned(&expansion.ty)),
            false => Resolution::Template(expansion.term.into()),
        })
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
    if graph.analysis.operator_of(&node).is_some_and(|op| op.is_commutative()) {
        node.children.sort_unstable();
    }
    node
}

pub(super) fn signature(graph: &Graph, op: usize, children: &[Id]) -> Signature {
    (op, children.iter().map(|&child| Arc::as_ptr(&graph[child].data.ty).addr()).collect())
}

fn add(graph: &mut Graph, node: &ENode, ty: Arc<Type>, origin: &Origin) -> Added {
    let node = canonical(graph, node);
    graph.analysis.adding = Some((ty, origin.clone()));
    let class = graph.add(node.clone());
    Added { class, node, is_new: graph.analysis.adding.take().is_none() }
}

/// Adds a node of a graph, given the classes of its operands. What is neither a call nor a field is a leaf.
pub(super) fn add_node(
    graph: &mut Graph,
    kind: &NodeKind,
    ty: &Type,
    origin: &Origin,
    children: Children,
) -> Added {
    let head = match kind {
        NodeKind::Call(op, _) => Head::Call(graph.analysis.operator(op), Name::of(op.name())),
        NodeKind::Field(_, index) => Head::Field(*index),
        leaf => graph.analysis.leaf(leaf),
    };
    let ty = graph.analysis.interned(ty);
    add(graph, &ENode { head, children }, ty, origin)
}

/// Adds terms to an e-graph.
pub(super) struct Insertion<'a> {
    pub graph: &'a mut Graph,
    pub origin: &'a Origin,
    /// Each constant and call so far, operands first.
    pub added: Vec<Added>,
}

impl Insertion<'_> {
    /// The class of a term, unless it is ill-typed or would need a new assumption about dimensions.
    pub fn term(&mut self, term: &Term, spelling: Spelling) -> Option<Id> {
        self.part(term, spelling, &|class| class)
    }

    fn part(&mut self, term: &Term, spelling: Spelling, class_of: &dyn Fn(Id) -> Id) -> Option<Id> {
        let added = match term.form() {
            Form::Class(class) => return Some(class_of(*class)),
            Form::Constant(array) => {
                let (kind, ty) = (NodeKind::Constant(array.clone()), TensorType::of(array).into());
                add_node(self.graph, &kind, &ty, self.origin, Children::new())
            }
            Form::Call(op, operands) => {
                let children = operands.iter().map(|own| self.part(own, spelling, class_of));
                let children = children.collect::<Option<Children>>()?;
                let number = self.graph.analysis.operator(op);
                match self.resolution(op, number, &children, spelling)? {
                    Resolution::Primitive(ty) => {
                        let head = Head::Call(number, Name::of(op.name()));
                        add(self.graph, &ENode { head, children }, ty, self.origin)
                    }
                    Resolution::Template(template) => {
                        let operand = |position: Id| children[usize::from(position)];
                        return self.part(&template, Spelling::Canonical, &operand);
                    }
                }
            }
        };
        self.added.push(added);
        self.added.last().map(|added| added.class)
    }

    fn resolution(
        &mut self,
        op: &Op,
        number: usize,
        children: &[Id],
        spelling: Spelling,
    ) -> Option<Resolution> {
        let key = (signature(self.graph, number, children), spelling);
        if let Some(known) = self.graph.analysis.resolutions.get(&key) {
            return known.clone();
        }
        let type_of = |&child: &Id| Type::clone(&self.graph[child].data.ty);
        let types: Vec<Type> = children.iter().map(type_of).collect();
        let resolution = self.graph.analysis.resolve(op, &types, spelling);
        self.graph.analysis.resolutions.insert(key, resolution.clone());
        resolution
    }
}

/// Merges two classes, and says whether they were two.
pub(super) fn unite(graph: &mut Graph, a: Id, b: Id) -> bool {
    let were_two = graph.union(a, b);
    let nodes = &mut graph[a].nodes;
    nodes.sort_unstable();
    nodes.dedup();
    were_two
}

/// Restores the e-graph's invariants. egg times this for a log, and its real clock would first be
/// calibrated, which takes from 1 to 200 ms.
pub(super) fn rebuild(graph: &mut Graph) {
    quanta::with_clock(&quanta::Clock::mock().0, || graph.rebuild());
}

/// Lets egg's matcher run without a rebuild, which takes time in proportion to the whole e-graph.
/// What it finds is still true, and the order that it needs in a class is kept by [`unite`].
pub(super) fn allow_matching(graph: &mut Graph) {
    graph.clean = true;
}

/// The value of every element, if they are all the same and few enough to look at.
pub(super) fn splat(elements: &Array) -> Option<Scalar> {
    const MOST_COMPARED: usize = 4096;
    let first = elements.scalars().next().filter(|_| elements.len() <= MOST_COMPARED)?;
    elements.scalars().all(|element| element == first).then_some(first)
}
