//! Short ways to call the operators that expansions and gradients use most.

use tenon_te::{DType, Scalar};

use crate::ops::{
    Binary, BinaryKind, BroadcastTo, Cast, CollapseSumLike, Concatenate, Iota, Pad, Reduce,
    ReduceKind, Reshape, Slice, Transpose, Unary, UnaryKind, Where,
};
use crate::{Axes, Builder, Dim, Error, NodeId, TensorType};

type Built = Result<NodeId, Error>;

impl Builder {
    /// A scalar with this value and the element type of `like`.
    pub fn scalar_like(&mut self, like: NodeId, value: f64) -> Built {
        Ok(self.scalar(Scalar::from_f64(self.tensor(like)?.dtype, value)))
    }

    /// A tensor of this type with `value` in every element.
    pub fn full(&mut self, ty: &TensorType, value: f64) -> Built {
        let element = self.scalar(Scalar::from_f64(ty.dtype, value));
        self.broadcast_to(element, &ty.shape)
    }

    /// The `int64` vector `0, 1, ..., extent - 1`.
    pub fn iota(&mut self, extent: &Dim) -> Built {
        self.call(Iota { extent: extent.clone() }, &[])
    }

    /// An element-wise function of one tensor.
    pub fn unary(&mut self, kind: UnaryKind, x: NodeId) -> Built {
        self.call(Unary { kind }, &[x])
    }

    /// An element-wise function of two tensors, which are broadcast.
    pub fn binary(&mut self, kind: BinaryKind, a: NodeId, b: NodeId) -> Built {
        self.call(Binary { kind }, &[a, b])
    }

    /// An element-wise function of a tensor and a number of its element type.
    pub fn binary_scalar(&mut self, kind: BinaryKind, x: NodeId, value: f64) -> Built {
        let value = self.scalar_like(x, value)?;
        self.binary(kind, x, value)
    }

    /// `a + b`.
    pub fn add(&mut self, a: NodeId, b: NodeId) -> Built {
        self.binary(BinaryKind::Add, a, b)
    }

    /// `a - b`.
    pub fn subtract(&mut self, a: NodeId, b: NodeId) -> Built {
        self.binary(BinaryKind::Subtract, a, b)
    }

    /// `a * b`, element by element.
    pub fn multiply(&mut self, a: NodeId, b: NodeId) -> Built {
        self.binary(BinaryKind::Multiply, a, b)
    }

    /// `a / b`.
    pub fn divide(&mut self, a: NodeId, b: NodeId) -> Built {
        self.binary(BinaryKind::Divide, a, b)
    }

    /// `a` where `condition` holds and `b` elsewhere.
    pub fn select(&mut self, condition: NodeId, a: NodeId, b: NodeId) -> Built {
        self.call(Where {}, &[condition, a, b])
    }

    /// `x` where `condition` holds and zero elsewhere, even where `x` is NaN.
    pub fn mask(&mut self, condition: NodeId, x: NodeId) -> Built {
        let zero = self.scalar_like(x, 0.0)?;
        self.select(condition, x, zero)
    }

    /// `x` with another element type. It is `x` itself if nothing changes.
    pub fn cast(&mut self, x: NodeId, dtype: DType) -> Built {
        if self.tensor(x)?.dtype == dtype { Ok(x) } else { self.call(Cast { dtype }, &[x]) }
    }

    /// `x` with exactly this shape: 0 and -1 have no special meaning.
    pub fn reshape(&mut self, x: NodeId, shape: &[Dim]) -> Built {
        if self.tensor(x)?.shape == shape { Ok(x) } else { self.call(Reshape::to(shape), &[x]) }
    }

    /// A vector shaped to broadcast along one axis of a tensor of this rank.
    pub fn along_axis(&mut self, vector: NodeId, axis: usize, rank: usize) -> Built {
        let mut shape = vec![Dim::ONE; rank - axis];
        shape[0] = self.tensor(vector)?.size();
        self.reshape(vector, &shape)
    }

    /// The tensor whose axis `i` is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: NodeId, order: &[usize]) -> Built {
        if order.iter().copied().eq(0..self.tensor(x)?.rank()) {
            return Ok(x);
        }
        self.call(Transpose { axes: Axes::of(order) }, &[x])
    }

    /// `x` repeated to fill this shape.
    pub fn broadcast_to(&mut self, x: NodeId, shape: &[Dim]) -> Built {
        if self.tensor(x)?.shape == shape {
            return Ok(x);
        }
        self.call(BroadcastTo::to(shape), &[x])
    }

    /// Sums away the axes that broadcasting `like` to the shape of `x` would fill.
    pub fn sum_like(&mut self, x: NodeId, like: NodeId) -> Built {
        let (from, to) = (self.tensor(x)?, self.tensor(like)?);
        if from.shape == to.shape && from.static_shape().is_some() {
            return Ok(x);
        }
        self.call(CollapseSumLike {}, &[x, like])
    }

    /// `size` elements from `begin` along one axis, which must be in range.
    pub fn slice_axis(&mut self, x: NodeId, axis: usize, begin: Dim, size: Dim) -> Built {
        let mut slice = Slice::whole(&self.tensor(x)?);
        (slice.begin[axis], slice.size[axis]) = (begin, size);
        self.call(slice, &[x])
    }

    /// One element of a vector, as a scalar.
    pub fn element(&mut self, vector: NodeId, position: usize) -> Built {
        let single = self.slice_axis(vector, 0, position.into(), Dim::ONE)?;
        self.reshape(single, &[])
    }

    /// The tensors joined along an axis.
    pub fn concatenate(&mut self, parts: &[NodeId], axis: usize) -> Built {
        self.call(Concatenate { axis: axis as i64 }, parts)
    }

    /// `x` with `[before, after]` zeros added on each axis. A negative width crops.
    pub fn pad_zeros(&mut self, x: NodeId, widths: Vec<[Dim; 2]>) -> Built {
        let zero = self.scalar_like(x, 0.0)?;
        self.call(Pad::new(widths), &[x, zero])
    }

    /// Reduces exactly these axes. With none, it is `x` itself.
    pub fn reduce(&mut self, kind: ReduceKind, x: NodeId, axes: &[usize], keepdims: bool) -> Built {
        if axes.is_empty() {
            return Ok(x);
        }
        self.call(Reduce { kind, axis: Axes::of(axes), keepdims, exclude: false }, &[x])
    }

    /// Sums over exactly these axes.
    pub fn sum(&mut self, x: NodeId, axes: &[usize], keepdims: bool) -> Built {
        self.reduce(ReduceKind::Sum, x, axes, keepdims)
    }
}
