//! A sequence whose length is decided while the model runs.
//!
//! It is two tensors, so all that works on tensors works on it. Appending is a concatenation, which
//! grows its first operand in place.

use tenon_relay::{Dim, NodeId, SharedBuilder, TensorType, Value};
use tenon_te::DType;

/// What some tensors have in common.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Likeness {
    pub dtype: DType,
    /// For each axis, the extent if all have the same.
    pub extents: Vec<Option<Dim>>,
}

impl Likeness {
    pub fn of(ty: &TensorType) -> Self {
        Self { dtype: ty.dtype, extents: ty.shape.iter().cloned().map(Some).collect() }
    }

    /// That of a list, unless it is empty or its tensors differ in type or in rank.
    pub fn of_all(list: &[Value]) -> Option<Self> {
        let mut all = list.iter().map(|x| Self::of(&x.ty()));
        let first = all.next()?;
        all.try_fold(first, |so_far, next| so_far.and(&next))
    }

    /// That of both, unless they differ in type or in rank.
    pub fn and(&self, other: &Self) -> Option<Self> {
        let common = |(a, b): (&Option<Dim>, &Option<Dim>)| a.clone().filter(|_| a == b);
        let extents = self.extents.iter().zip(&other.extents).map(common).collect();
        let is_alike = (self.dtype, self.extents.len()) == (other.dtype, other.extents.len());
        is_alike.then_some(Self { dtype: self.dtype, extents })
    }

    /// The shape, if all have the same.
    pub fn shape(&self) -> Option<Vec<Dim>> {
        self.extents.iter().cloned().collect()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Packed {
    /// The elements of all the tensors, one after another.
    pub values: NodeId,
    /// A row for each tensor: where it starts, and then its extents.
    pub table: NodeId,
    pub likeness: Likeness,
}

impl Packed {
    /// The sequence of a list, whose tensors have this likeness.
    pub fn of<'f>(builder: &'f SharedBuilder, list: &[Value<'f>], likeness: Likeness) -> Self {
        let (mut rows, mut start) = (Vec::new(), Dim::ZERO);
        let mut parts = vec![builder.full(&[Dim::ZERO], likeness.dtype, 0.0)];
        for x in list {
            rows.extend([start.clone()].into_iter().chain(x.shape()));
            parts.push(x.flatten());
            start = start + x.size();
        }
        let table =
            builder.dims(&rows).reshape(&[list.len().into(), (likeness.extents.len() + 1).into()]);
        Self::new([builder.concatenate(&parts, 0), table], likeness)
    }

    pub fn new([values, table]: [Value; 2], likeness: Likeness) -> Self {
        Self {
            values: values.with_named_extents().id(),
            table: table.with_named_extents().id(),
            likeness,
        }
    }

    /// Its values and its table.
    pub fn parts<'f>(&self, builder: &'f SharedBuilder) -> [Value<'f>; 2] {
        [self.values, self.table].map(|id| builder.value(id))
    }

    pub fn length(&self, builder: &SharedBuilder) -> Dim {
        builder.value(self.table).dim(0)
    }
}
