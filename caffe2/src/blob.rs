//! A value of the graph, and short ways to write ONNX nodes on it.

use std::ops::{Add, Div, Mul, Range, Sub};

use tenon_onnx::proto::{AttributeProto, attribute_type};
use tenon_onnx::type_code;
use tenon_relay::TensorType;
use tenon_tensor::{Array, DType, Scalar};

use crate::graph::{Graph, Id};

#[derive(Clone, Copy)]
pub(crate) struct Blob<'g> {
    pub graph: &'g Graph<'g>,
    pub id: Id,
    /// For what Caffe2 holds as an Int8 tensor, the step between its values.
    pub scale: Option<f32>,
}

pub(crate) fn int(name: &str, i: impl Into<i64>) -> AttributeProto {
    AttributeProto {
        name: name.into(),
        r#type: attribute_type::INT,
        i: i.into(),
        ..Default::default()
    }
}

pub(crate) fn float(name: &str, f: f32) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: attribute_type::FLOAT, f, ..Default::default() }
}

pub(crate) fn ints(name: &str, ints: impl IntoIterator<Item = i64>) -> AttributeProto {
    let ints = ints.into_iter().collect();
    AttributeProto { name: name.into(), r#type: attribute_type::INTS, ints, ..Default::default() }
}

pub(crate) fn text(name: &str, text: &str) -> AttributeProto {
    let s = text.to_owned().into();
    AttributeProto { name: name.into(), r#type: attribute_type::STRING, s, ..Default::default() }
}

impl<'g> Blob<'g> {
    pub fn input(graph: &'g Graph<'g>, name: &str) -> Self {
        Self { graph, id: graph.input(name), scale: None }
    }

    /// A constant that keeps its name, by which `convert` writes it and its gradient is asked for.
    pub fn weight(graph: &'g Graph<'g>, name: &str, value: Array) -> Self {
        Self { graph, id: graph.constant(name, value), scale: None }
    }

    pub fn constant(graph: &'g Graph<'g>, value: Array) -> Self {
        Self::weight(graph, "#", value)
    }

    pub fn absent(graph: &'g Graph<'g>) -> Self {
        Self { graph, id: graph.absent(), scale: None }
    }

    /// A constant vector of `int64`.
    pub fn list(self, items: impl IntoIterator<Item = i64>) -> Self {
        Self::constant(self.graph, Array::vector(items.into_iter().collect()))
    }

    /// A scalar of its element type.
    pub fn like(self, value: impl Into<Scalar>) -> Self {
        Self::constant(self.graph, Array::scalar(value.into().cast(self.dtype())))
    }

    pub fn ty(self) -> TensorType {
        self.graph.type_of(self.id)
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn rank(self) -> i64 {
        self.ty().rank() as i64
    }

    /// The extent of an axis, if it is a number.
    pub fn extent(self, axis: i64) -> Option<i64> {
        self.ty().shape.get(usize::try_from(axis).ok()?)?.as_const()
    }

    /// The product of some extents, if they are numbers.
    pub fn count(self, mut axes: Range<i64>) -> Option<i64> {
        axes.try_fold(1i64, |count, axis| count.checked_mul(self.extent(axis)?))
    }

    pub fn is_single(self) -> bool {
        self.count(0..self.rank()) == Some(1)
    }

    /// Its elements, if they are known integers.
    pub fn integers(self) -> Option<Vec<i64>> {
        let known = self.graph.known(self.id).filter(|known| known.dtype().is_int())?;
        Some(known.scalars().map(Scalar::to_i64).collect())
    }

    /// An axis that may count from the end.
    pub fn axis(self, axis: i64) -> i64 {
        let rank = self.rank();
        if !(-rank..rank).contains(&axis) {
            self.graph.fail(format!("{} has no axis {axis}", self.ty()));
            return 0;
        }
        axis.rem_euclid(rank)
    }

    /// The results of a node whose first operand it is.
    pub fn results(
        self,
        operator: &str,
        others: &[Self],
        attributes: impl Into<Vec<AttributeProto>>,
        count: usize,
    ) -> Vec<Self> {
        let inputs = [self.id].into_iter().chain(others.iter().map(|other| other.id));
        let ids = self.graph.node(operator, inputs, attributes.into(), count);
        ids.into_iter().map(|id| Self { id, scale: None, ..self }).collect()
    }

    pub fn node(
        self,
        operator: &str,
        others: &[Self],
        attributes: impl Into<Vec<AttributeProto>>,
    ) -> Self {
        self.results(operator, others, attributes, 1)[0]
    }

    pub fn unary(self, operator: &str) -> Self {
        self.node(operator, &[], [])
    }

    pub fn binary(self, operator: &str, other: impl Operand<'g>) -> Self {
        self.node(operator, &[other.beside(self)], [])
    }

    pub fn select(self, if_true: Self, if_false: impl Operand<'g>) -> Self {
        self.node("Where", &[if_true, if_false.beside(if_true)], [])
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            self
        } else {
            self.node("Cast", &[], [int("to", type_code(dtype))])
        }
    }

    /// Some of its extents, as a vector.
    pub fn extents(self, axes: Range<i64>) -> Self {
        if let Some(numbers) =
            axes.clone().map(|axis| self.extent(axis)).collect::<Option<Vec<_>>>()
        {
            return self.list(numbers);
        }
        self.node("Shape", &[], [int("start", axes.start), int("end", axes.end)])
    }

    pub fn shape(self) -> Self {
        self.unary("Shape")
    }

    /// The product of some extents, as a vector of one.
    pub fn size(self, axes: Range<i64>) -> Self {
        axes.map(|axis| self.extents(axis..axis + 1))
            .reduce(Mul::mul)
            .unwrap_or_else(|| self.list([1]))
    }

    pub fn concat(self, others: &[Self], axis: i64) -> Self {
        if others.is_empty() { self } else { self.node("Concat", others, [int("axis", axis)]) }
    }

    /// With the shape that these vectors make when they are joined.
    pub fn reshape(self, parts: &[Self]) -> Self {
        let shape = parts
            .split_first()
            .map_or_else(|| self.list([]), |(first, rest)| first.concat(rest, 0));
        self.node("Reshape", &[shape], [int("allowzero", 1)])
    }

    /// Its one element, as a scalar.
    pub fn only(self) -> Self {
        self.reshape(&[])
    }

    pub fn vector(self) -> Self {
        if self.rank() == 1 { self } else { self.reshape(&[self.size(0..self.rank())]) }
    }

    /// With a row for each index of the axes before `axis`.
    pub fn matrix(self, axis: i64) -> Self {
        if (self.rank(), axis) == (2, 1) {
            self
        } else {
            self.node("Flatten", &[], [int("axis", axis)])
        }
    }

    pub fn transpose(self, order: impl IntoIterator<Item = i64>) -> Self {
        self.node("Transpose", &[], [ints("perm", order)])
    }

    pub fn unsqueeze(self, axes: impl IntoIterator<Item = i64>) -> Self {
        self.binary("Unsqueeze", self.list(axes))
    }

    /// With unit axes at the end, so that it broadcasts from `axis` of a tensor of this rank.
    pub fn along(self, axis: i64, rank: i64) -> Self {
        let added = self.rank()..rank - axis;
        if added.is_empty() { self } else { self.unsqueeze(added) }
    }

    pub fn slice(self, axis: i64, start: i64, end: i64) -> Self {
        self.node("Slice", &[self.list([start]), self.list([end]), self.list([axis])], [])
    }

    /// A reduction over just these axes, which may be none.
    pub fn reduce(self, operator: &str, axes: impl IntoIterator<Item = i64>, keeps: bool) -> Self {
        let attributes = [int("keepdims", keeps), int("noop_with_empty_axes", 1)];
        self.node(operator, &[self.list(axes)], attributes)
    }

    /// The integers from 0 up to its one element.
    pub fn iota(self) -> Self {
        self.like(0).node("Range", &[self.only(), self.like(1)], [])
    }

    /// Its integers as `int64`. One outside `0..end` stops the run, with a message that names `what`.
    pub fn below(self, what: &str, end: Self) -> Self {
        if !self.dtype().is_int() {
            self.graph.fail(format!("{what} must be of an integer type, not {}", self.dtype()));
        }
        self.node(".Below", &[end.only()], [text("what", what)])
    }
}

/// A blob, or a number that takes the element type of the other operand.
pub(crate) trait Operand<'g> {
    fn beside(self, other: Blob<'g>) -> Blob<'g>;
}

impl<'g> Operand<'g> for Blob<'g> {
    fn beside(self, _: Blob<'g>) -> Blob<'g> {
        self
    }
}

impl<'g> Operand<'g> for f32 {
    fn beside(self, other: Blob<'g>) -> Blob<'g> {
        other.like(self)
    }
}

impl<'g> Operand<'g> for i64 {
    fn beside(self, other: Blob<'g>) -> Blob<'g> {
        other.like(self)
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl<'g, T: Operand<'g>> $operator<T> for Blob<'g> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(stringify!($operator), other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
