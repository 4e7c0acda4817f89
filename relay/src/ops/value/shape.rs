//! The ways to rearrange a [`Value`] and to pick from it.

use super::{Axis, Value};
use crate::limits::MAX_RANK;
use crate::ops::{CheckIndex, ExpandDims, Gather, IndexMode, Pad, Reverse, Squeeze, Take};
use crate::{Axes, Dim};

impl Value<'_> {
    /// The same elements with exactly this shape.
    pub fn reshape(self, shape: &[Dim]) -> Self {
        self.then(|b, x| b.reshape(x, shape))
    }

    /// The same elements as a vector.
    pub fn flatten(self) -> Self {
        self.reshape(&[self.size()])
    }

    /// Replaces one axis by several, whose extents multiply to its own.
    pub fn split_axis(self, axis: impl Axis, extents: &[Dim]) -> Self {
        let axis = self.axis(axis);
        self.reshape(&[&self.dims_to(axis), extents, &self.dims_from(axis + 1)].concat())
    }

    /// Replaces `count` axes, from `first` on, by one.
    pub fn merge_axes(self, first: impl Axis, count: usize) -> Self {
        let first = self.axis(first);
        let merged = vec![self.dims_from(first).iter().take(count).product()];
        self.reshape(&[self.dims_to(first), merged, self.dims_from(first + count)].concat())
    }

    /// Adds an axis of extent 1, which is `axis` of the result.
    pub fn unsqueeze(self, axis: impl Axis) -> Self {
        self.apply(ExpandDims::new(axis.number()))
    }

    /// Drops an axis of extent 1.
    pub fn squeeze(self, axis: impl Axis) -> Self {
        self.apply(Squeeze { axis: Axes::from(axis.number()) })
    }

    /// Adds trailing axes, so that its first axis broadcasts along `axis` of a tensor of this rank.
    pub fn along(self, axis: usize, rank: usize) -> Self {
        let mut shape = self.shape();
        shape.resize(rank.saturating_sub(axis).max(shape.len()), Dim::ONE);
        self.reshape(&shape)
    }

    /// The tensor whose axis `i` is axis `order[i]` of this one.
    pub fn transpose(self, order: &[usize]) -> Self {
        self.then(|b, x| b.transpose(x, order))
    }

    /// Moves one axis to another position, and keeps the others in order.
    pub fn move_axis(self, from: impl Axis, to: impl Axis) -> Self {
        let (from, to) = (self.axis(from), self.axis(to));
        let mut order: Vec<usize> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Repeats it to fill this shape.
    pub fn broadcast_to(self, shape: &[Dim]) -> Self {
        self.then(|b, x| b.broadcast_to(x, shape))
    }

    /// Repeats each slice along an axis `count` times in place.
    pub fn repeat(self, axis: impl Axis, count: impl Into<Dim>) -> Self {
        let axis = self.axis(axis);
        self.copied(axis, axis + 1, count.into())
    }

    /// Lays `count` copies of it end to end along an axis.
    pub fn tile(self, axis: impl Axis, count: impl Into<Dim>) -> Self {
        let axis = self.axis(axis);
        self.copied(axis, axis, count.into())
    }

    /// Repeats each block of the axes from `first` on, and gives the copies to `axis`.
    fn copied(self, axis: usize, first: usize, count: Dim) -> Self {
        if count == Dim::ONE {
            return self;
        }
        let (mut outer, mut inner) = (self.dims_to(first), self.dims_from(first));
        if self.rank() == MAX_RANK {
            [outer, inner] = [outer, inner].map(|extents| vec![extents.iter().product()]);
        }
        let [single, copies] =
            [Dim::ONE, count.clone()].map(|n| [&outer, &[n][..], &inner].concat());
        let longer = |(own, extent)| if own == axis { extent * &count } else { extent };
        let shape: Vec<Dim> = self.shape().into_iter().enumerate().map(longer).collect();
        self.reshape(&single).broadcast_to(&copies).reshape(&shape)
    }

    /// Reverses one axis.
    pub fn flip(self, axis: impl Axis) -> Self {
        self.apply(Reverse { axis: axis.number() })
    }

    /// The positions `begin..end` of one axis, which must be in range.
    pub fn slice(self, axis: impl Axis, begin: impl Into<Dim>, end: impl Into<Dim>) -> Self {
        let (axis, begin, end) = (self.axis(axis), begin.into(), end.into());
        if begin == Dim::ZERO && end == self.dim(axis) {
            return self;
        }
        self.then(|b, x| b.slice_axis(x, axis, begin.clone(), end - begin))
    }

    /// The slice at one position of an axis, without that axis.
    pub fn pick(self, axis: impl Axis, position: impl Into<Dim>) -> Self {
        let position = position.into();
        self.slice(axis, &position, &position + 1).squeeze(axis)
    }

    /// Lengthens one axis at both ends with `value`. A negative width crops.
    pub fn pad(
        self,
        axis: impl Axis,
        before: impl Into<Dim>,
        after: impl Into<Dim>,
        value: f64,
    ) -> Self {
        let (axis, width) = (self.axis(axis), [before.into(), after.into()]);
        if width == [Dim::ZERO; 2] {
            return self;
        }
        let widths =
            (0..self.rank()).map(|own| if own == axis { width.clone() } else { [Dim::ZERO; 2] });
        self.apply_with(Pad::new(widths.collect()), &[self.like(value)])
    }

    /// The slices along `axis` at `indices`. A negative index counts from the end.
    pub fn take(self, indices: Self, axis: impl Axis) -> Self {
        self.apply_with(
            Take { batch_dims: 0, axis: Some(axis.number()), mode: IndexMode::Signed },
            &[indices],
        )
    }

    /// The rows at `indices`, none of which may be negative.
    pub fn rows_at(self, indices: Self) -> Self {
        self.apply_with(Take { batch_dims: 0, axis: Some(0), mode: IndexMode::Fast }, &[indices])
    }

    /// For each position on the first axis, the slices along the second at that row of `indices`.
    pub fn rows_of_each(self, indices: Self) -> Self {
        self.apply_with(Take { batch_dims: 1, axis: Some(1), mode: IndexMode::Fast }, &[indices])
    }

    /// The same integers as `int64`. One that is negative, or not below `end`, is an error.
    pub fn below(self, end: &Dim) -> Self {
        self.apply(CheckIndex { extent: end.clone() })
    }

    /// The single elements along `axis` at `indices`, which has the same rank.
    pub fn gather(self, indices: Self, axis: impl Axis) -> Self {
        self.apply_with(Gather { axis: axis.number() }, &[indices])
    }
}
