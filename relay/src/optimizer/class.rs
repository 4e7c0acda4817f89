//! How a rule looks at the e-graph: its classes, and the calls that compute them.

use egg::Id;
use smallvec::SmallVec;
use tenon_te::{Array, DType, Scalar};

use super::graph::{self, ENode, Graph, Head};
use crate::ops::{Binary, BinaryKind, Unary, UnaryKind};
use crate::{Dim, Op, Operator, TensorType};

/// A tensor, with all the ways of computing it that are known so far.
#[derive(Clone, Copy)]
pub struct Class<'g> {
    pub(super) graph: &'g Graph,
    pub(super) id: Id,
    ty: &'g TensorType,
}

/// One way of computing a [`Class`].
#[derive(Clone)]
#[non_exhaustive]
pub struct Call<'g> {
    /// The operator.
    pub op: &'g Op,
    /// Its operands.
    pub operands: SmallVec<[Class<'g>; 3]>,
    /// What it computes.
    pub result: Class<'g>,
}

impl PartialEq for Class<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<'g> Call<'g> {
    pub(super) fn new(graph: &'g Graph, class: Id, node: &ENode) -> Option<Self> {
        let Head::Call(op, _) = node.head else { return None };
        let operands =
            node.children.iter().map(|&child| Class::new(graph, child)).collect::<Option<_>>()?;
        Some(Call {
            op: &graph.analysis.operators[op],
            operands,
            result: Class::new(graph, class)?,
        })
    }

    /// The operator, if it is a `T`.
    pub fn of<T: Operator>(&self) -> Option<&'g T> {
        self.op.downcast_ref()
    }

    /// The operand, if this is the element-wise function `kind`.
    pub fn unary(&self, kind: UnaryKind) -> Option<Class<'g>> {
        self.of::<Unary>().filter(|op| op.kind == kind).map(|_| self.operands[0])
    }

    /// The operands, if this is the element-wise function `kind`: in both orders if it commutes.
    pub fn binary(&self, kind: BinaryKind) -> impl Iterator<Item = [Class<'g>; 2]> + use<'g> {
        let pair = self
            .of::<Binary>()
            .filter(|op| op.kind == kind)
            .map(|_| [self.operands[0], self.operands[1]]);
        pair.into_iter().chain(pair.filter(|_| self.op.is_commutative()).map(|[a, b]| [b, a]))
    }

    /// The other operand and the number, if this is `kind` of a tensor and a number that does not
    /// enlarge it.
    pub fn with_number(&self, kind: BinaryKind) -> Option<(Class<'g>, f64)> {
        self.binary(kind).find_map(|[x, number]| {
            Some((x, number.number()?)).filter(|_| x.shape() == self.result.shape())
        })
    }
}

impl<'g> Class<'g> {
    pub(super) fn new(graph: &'g Graph, id: Id) -> Option<Self> {
        Some(Class { graph, id: graph.find(id), ty: graph[id].data.ty.as_tensor()? })
    }

    /// Its type.
    pub fn ty(self) -> &'g TensorType {
        self.ty
    }

    pub(super) fn is_single(self) -> bool {
        self.ty.size() == Dim::ONE
    }

    /// Its shape.
    pub fn shape(self) -> &'g [Dim] {
        &self.ty.shape
    }

    /// Its number of axes.
    pub fn rank(self) -> usize {
        self.ty.rank()
    }

    /// Its element type.
    pub fn dtype(self) -> DType {
        self.ty.dtype
    }

    /// Whether it is computed from constants alone, so that work on it costs nothing at run time.
    pub fn is_constant(self) -> bool {
        self.graph[self.id].data.is_constant
    }

    /// The length of the shortest way down to parameters and constants.
    pub(super) fn height(self) -> usize {
        self.graph[self.id].data.height
    }

    /// Whether the program's slices and gathers of it read as much as all of it between them.
    pub(super) fn is_divided(self) -> bool {
        self.graph[self.id].data.is_divided
    }

    /// A constant that holds the same set of elements, if one is known.
    pub fn elements(self) -> Option<&'g Array> {
        self.graph[self.id].data.elements.as_ref()
    }

    /// The value of every element, if they are known to be the same.
    pub fn splat(self) -> Option<Scalar> {
        graph::splat(self.elements()?)
    }

    /// The [`splat`](Self::splat) as a float, if that is exact.
    pub fn number(self) -> Option<f64> {
        self.splat()
            .filter(|&value| {
                Scalar::from_f64(value.dtype(), value.to_f64()) == value
                    && (value.dtype().is_float() || value.to_f64().abs() < 2f64.powi(53))
            })
            .map(Scalar::to_f64)
    }

    /// Whether one of its calls has a name that `is_wanted`.
    pub(super) fn has_call(self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let mut nodes = self.graph[self.id].nodes.iter();
        nodes.any(|node| {
            self.graph.analysis.operator_of(node).is_some_and(|op| is_wanted(op.name()))
        })
    }

    /// Whether it is a constant as it stands, with nothing to fold.
    pub(super) fn is_literal(self) -> bool {
        self.is_constant()
            && self.graph[self.id].nodes.iter().any(|node| matches!(node.head, Head::Leaf(_)))
    }

    /// The calls that compute it from other tensors.
    pub(super) fn every_call(self) -> impl Iterator<Item = Call<'g>> {
        let calls = self.graph[self.id]
            .nodes
            .iter()
            .filter_map(move |node| Call::new(self.graph, self.id, node));
        calls.filter(move |call| !call.operands.contains(&self))
    }

    /// The calls that compute it, those on the most basic operands first.
    pub fn calls(self) -> impl Iterator<Item = Call<'g>> {
        // A class that has met very many spellings gains nothing from a look at each.
        const MOST: usize = 16;
        let mut calls: Vec<Call> = self.every_call().take(MOST).collect();
        calls.sort_by_key(|call| call.operands.iter().map(|operand| operand.height()).max());
        calls.into_iter()
    }

    /// Its calls of the operator `T`, each with the operands.
    pub fn of<T: Operator>(self) -> impl Iterator<Item = (&'g T, SmallVec<[Class<'g>; 3]>)> {
        self.calls().filter_map(|call| Some((call.of()?, call.operands)))
    }

    /// As [`Call::unary`], of any of its calls.
    pub fn unary(self, kind: UnaryKind) -> Option<Class<'g>> {
        self.calls().find_map(|call| call.unary(kind))
    }

    /// As [`Call::binary`], of all its calls.
    pub fn binary(self, kind: BinaryKind) -> impl Iterator<Item = [Class<'g>; 2]> {
        self.calls().flat_map(move |call| call.binary(kind))
    }

    /// As [`Call::with_number`], of any of its calls.
    pub fn with_number(self, kind: BinaryKind) -> Option<(Class<'g>, f64)> {
        self.calls().find_map(|call| call.with_number(kind))
    }
}
