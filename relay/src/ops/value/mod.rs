//! Graphs written as arithmetic, for composite operators, importers and the public `Graph`.
//!
//! A [`Value`] is a node together with the graph that it belongs to, so it can have operators and
//! methods. They return values, not results: the first fault is kept in the [`SharedBuilder`], later
//! steps do nothing, and the fault is reported at the end.
//!
//! ```
//! use tenon_relay::{Builder, TensorType, te::DType};
//!
//! let mut b = Builder::new();
//! let x = b.variable("x", TensorType::new([4, 3], DType::F32));
//! let y = b.compose(&[x], |_, [x]| (x - x.mean(&[1])).abs() * 2.0)?;
//! assert_eq!(b.ty(y.unwrap()).to_string(), "Tensor[(4, 3), float32]");
//! assert!(b.compose(&[x], |_, [x]| x.matmul(x).exp()).is_err());
//! # Ok::<(), tenon_relay::Error>(())
//! ```

mod arithmetic;
mod shape;

use std::cell::RefCell;
use std::fmt;

pub use arithmetic::Operand;
use tenon_te::{Array, DType, Scalar, Var};

use crate::ops::{Concatenate, Measure, MeasureKind, ReadDimension, Stack};
use crate::{
    Backward, Builder, Dim, Error, Known, NodeId, Op, TensorType, TypeError, resolve_axis,
};

/// A [`Builder`] that its [`Value`]s share, and the first fault in it.
#[derive(Debug, Default)]
pub struct SharedBuilder {
    inner: RefCell<Builder>,
    fault: RefCell<Option<Error>>,
}

/// A node of a [`SharedBuilder`].
#[derive(Clone, Copy)]
pub struct Value<'f> {
    builder: &'f SharedBuilder,
    id: NodeId,
}

/// What an expansion or a gradient rule returns.
type Built = Result<Option<NodeId>, Error>;

impl Builder {
    /// Builds what `write` makes of `N` operands. The result is in the form that an expansion returns.
    #[doc(hidden)]
    pub fn compose<const N: usize>(
        &mut self,
        operands: &[NodeId],
        write: impl for<'f> FnOnce(&'f SharedBuilder, [Value<'f>; N]) -> Value<'f>,
    ) -> Built {
        self.try_compose(operands, |builder, operands| Ok(write(builder, operands)))
    }

    /// As [`compose`](Self::compose), for a closure that can fail by itself.
    #[doc(hidden)]
    pub fn try_compose<const N: usize>(
        &mut self,
        operands: &[NodeId],
        write: impl for<'f> FnOnce(&'f SharedBuilder, [Value<'f>; N]) -> Result<Value<'f>, TypeError>,
    ) -> Built {
        let arity = |_| TypeError::Arity { expected: N, found: operands.len() };
        let operands: [NodeId; N] = operands.try_into().map_err(arity)?;
        let builder = SharedBuilder::new(std::mem::take(self));
        let result = write(&builder, operands.map(|id| builder.value(id))).map(Value::id);
        let checked = builder.check();
        *self = builder.into_inner();
        checked?;
        Ok(Some(result?))
    }

    /// Builds a gradient rule from the call's `N` operands, its result and the result's gradient.
    pub(crate) fn compose_gradient<const N: usize>(
        &mut self,
        call: Backward,
        write: impl for<'f> FnOnce([Value<'f>; N], Value<'f>, Value<'f>) -> Result<Value<'f>, TypeError>,
    ) -> Built {
        self.try_compose(call.operands, |builder, operands| {
            write(operands, builder.value(call.result), builder.value(call.gradient))
        })
    }
}

impl SharedBuilder {
    /// Continues the graph of `builder`.
    pub fn new(builder: Builder) -> Self {
        Self { inner: RefCell::new(builder), fault: RefCell::new(None) }
    }

    /// The graph so far. Call [`check`](Self::check) first: after a fault its nodes mean nothing.
    pub fn into_inner(self) -> Builder {
        self.inner.into_inner()
    }

    /// Reports the first fault, if there has been one.
    pub fn check(&self) -> Result<(), Error> {
        self.fault.borrow().clone().map_or(Ok(()), Err)
    }

    /// As [`check`](Self::check), but building can go on from the values that came before the fault.
    pub fn take_fault(&self) -> Result<(), Error> {
        self.fault.take().map_or(Ok(()), Err)
    }

    /// Records a fault, unless there has been one already.
    pub fn fail(&self, fault: impl Into<Error>) {
        self.fault.borrow_mut().get_or_insert(fault.into());
    }

    /// Uses the builder directly. `action` must not use this one or its values.
    pub fn with<T>(&self, action: impl FnOnce(&mut Builder) -> T) -> T {
        action(&mut self.inner.borrow_mut())
    }

    /// What `step` gives, or nothing if it or an earlier step fails.
    fn attempt<T>(&self, step: impl FnOnce(&mut Builder) -> Result<T, Error>) -> Option<T> {
        if self.fault.borrow().is_some() {
            return None;
        }
        self.with(step).map_err(|fault| self.fail(fault)).ok()
    }

    /// The node that `step` builds. `step` must not use this one or its values.
    pub fn build(&self, step: impl FnOnce(&mut Builder) -> Result<NodeId, Error>) -> Value<'_> {
        self.attempt(step).map_or_else(|| self.scalar(DType::F32, 0.0), |id| self.value(id))
    }

    /// A node that is already in the graph.
    pub fn value(&self, id: NodeId) -> Value<'_> {
        Value { builder: self, id }
    }

    /// Calls an operator.
    pub fn call(&self, op: impl Into<Op>, operands: &[Value]) -> Value<'_> {
        let op = op.into();
        self.build(|b| b.call(op, &Value::ids(operands)))
    }

    /// A constant.
    pub fn constant(&self, array: Array) -> Value<'_> {
        self.value(self.with(|b| b.constant(array)))
    }

    /// A constant of rank 0. It has no origin, since a name would make it a weight that a gradient
    /// can be asked for.
    pub fn scalar(&self, dtype: DType, value: f64) -> Value<'_> {
        let array = Array::scalar(Scalar::from_f64(dtype, value));
        self.value(self.with(|b| b.anonymous_constant(array)))
    }

    /// A tensor with one value throughout.
    pub fn full(&self, shape: &[Dim], dtype: DType, value: f64) -> Value<'_> {
        self.scalar(dtype, value).broadcast_to(shape)
    }

    /// The value of a dimension, as an `int64` scalar.
    pub fn dim(&self, dim: &Dim) -> Value<'_> {
        self.build(|b| b.dimension(dim))
    }

    /// The values of some dimensions, as an `int64` vector.
    pub fn dims(&self, dims: &[Dim]) -> Value<'_> {
        self.build(|b| b.dimensions(dims))
    }

    /// The `int64` vector `0, 1, ..., extent - 1`.
    pub fn iota(&self, extent: &Dim) -> Value<'_> {
        self.build(|b| b.iota(extent))
    }

    /// A tuple.
    pub fn tuple(&self, fields: &[Value]) -> Value<'_> {
        self.build(|b| Ok(b.tuple(&Value::ids(fields))))
    }

    /// The tensors joined along an axis.
    pub fn concatenate(&self, parts: &[Value], axis: i64) -> Value<'_> {
        self.call(Concatenate { axis }, parts)
    }

    /// The tensors joined along a new axis.
    pub fn stack(&self, parts: &[Value], axis: i64) -> Value<'_> {
        self.call(Stack { axis }, &[self.tuple(parts)])
    }
}

/// An axis as any integer type. A negative one counts from the end.
pub trait Axis: TryInto<i64> + Copy {
    /// The number.
    fn number(self) -> i64 {
        self.try_into().unwrap_or(i64::MAX)
    }
}

impl<T: TryInto<i64> + Copy> Axis for T {}

impl<'f> Value<'f> {
    /// The node.
    pub fn id(self) -> NodeId {
        self.id
    }

    /// The nodes of several values.
    pub fn ids(values: &[Self]) -> Vec<NodeId> {
        values.iter().map(|value| value.id).collect()
    }

    /// The builder that it belongs to.
    pub fn builder(self) -> &'f SharedBuilder {
        self.builder
    }

    /// The node that `step` builds from this one.
    fn then(self, step: impl FnOnce(&mut Builder, NodeId) -> Result<NodeId, Error>) -> Self {
        self.builder.attempt(|b| step(b, self.id)).map_or(self, |id| self.builder.value(id))
    }

    /// Calls an operator on this alone.
    pub fn apply(self, op: impl Into<Op>) -> Self {
        self.apply_with(op, &[])
    }

    /// Calls an operator on this and further operands.
    pub fn apply_with(self, op: impl Into<Op>, others: &[Self]) -> Self {
        let op = op.into();
        self.then(|b, x| b.call(op, &[vec![x], Self::ids(others)].concat()))
    }

    /// One field of a tuple.
    pub fn field(self, index: usize) -> Self {
        self.then(|b, tuple| b.field(tuple, index))
    }

    /// Its type, which must be that of a tensor.
    pub fn ty(self) -> TensorType {
        self.builder.with(|b| b.tensor(self.id)).unwrap_or_else(|fault| {
            self.builder.fail(fault);
            TensorType::scalar(DType::F32)
        })
    }

    /// The type of its elements.
    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    /// Its extents.
    pub fn shape(self) -> Vec<Dim> {
        self.ty().shape
    }

    /// Its number of axes.
    pub fn rank(self) -> usize {
        self.ty().rank()
    }

    /// Its number of elements.
    pub fn size(self) -> Dim {
        self.ty().size()
    }

    /// The position of one of its axes.
    pub fn axis(self, axis: impl Axis) -> usize {
        resolve_axis(axis.number(), self.rank())
            .map_err(|fault| self.builder.fail(fault))
            .unwrap_or(0)
    }

    /// The extent of one axis.
    pub fn dim(self, axis: impl Axis) -> Dim {
        self.shape().get(self.axis(axis)).cloned().unwrap_or(Dim::ONE)
    }

    /// Its extents, of which there must be `N`.
    pub fn dims<const N: usize>(self) -> [Dim; N] {
        self.shape().try_into().unwrap_or_else(|_| {
            let found = self.ty();
            self.builder.fail(TypeError::invalid(format!(
                "expected a tensor of rank {N}, but found {found}"
            )));
            [Dim::ONE; N]
        })
    }

    /// The extents of the axes before `axis`.
    pub fn dims_to(self, axis: usize) -> Vec<Dim> {
        self.shape().into_iter().take(axis).collect()
    }

    /// The extents of `axis` and the axes after it.
    pub fn dims_from(self, axis: usize) -> Vec<Dim> {
        self.shape().into_iter().skip(axis).collect()
    }

    /// What is known of its elements, if it is small.
    pub fn known(self) -> Option<Known> {
        self.builder.with(|b| b.known(self.id).cloned())
    }

    /// Its value, if it is a constant or is small and computed from constants.
    pub fn to_array(self) -> Option<Array> {
        self.builder.with(|b| b.value(self.id))
    }

    /// Whether every element is known to be zero.
    pub fn is_zero(self) -> bool {
        let source = self.builder.with(|b| {
            let viewed = |&id: &NodeId| {
                b.graph()[id].as_call().filter(|(op, _)| op.is_view()).map(|(_, source)| source[0])
            };
            b.value(std::iter::successors(Some(self.id), viewed).last()?)
        });
        source.is_some_and(|array| array.bytes().iter().all(|&byte| byte == 0))
    }

    /// A single integer as a dimension: a new symbol, unless its value is known.
    pub fn to_dim(self) -> Dim {
        self.builder.attempt(|b| b.read_dimension(self.id)).unwrap_or(Dim::ONE)
    }

    /// A short vector of integers as dimensions, each as by [`to_dim`](Self::to_dim).
    pub fn to_shape(self) -> Vec<Dim> {
        let known = self.known().and_then(|known| known.dims());
        let valid = known.filter(|dims| dims.iter().all(Dim::is_nonnegative));
        valid.or_else(|| self.builder.attempt(|b| b.read_shape(self.id))).unwrap_or_default()
    }
}

impl Value<'_> {
    /// The same tensor, with a name for each extent that is known only when it has been computed. Later
    /// attributes may mention such an extent, and only a named one can be printed and read back.
    pub fn with_named_extents(self) -> Self {
        let named = |(axis, extent): (usize, Dim)| {
            if extent.vars().iter().all(Var::is_named) { extent } else { self.extent_by_name(axis) }
        };
        self.reshape(&self.shape().into_iter().enumerate().map(named).collect::<Vec<_>>())
    }

    /// A new symbol for the extent of an axis.
    pub fn extent_by_name(self, axis: usize) -> Dim {
        let measured =
            self.apply(Measure { kind: MeasureKind::Shape, dtype: DType::I64 }).pick(0, axis);
        let dimension = Dim::from(self.builder.with(|b| b.unused_symbol("extent_of")));
        measured.apply(ReadDimension { dimension: dimension.clone() });
        dimension
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(f)
    }
}
