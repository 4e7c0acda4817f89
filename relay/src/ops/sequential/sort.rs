//! Sorting. The primitive is a stable `argsort`; the others gather by its result.

use super::{Sorter, for_each_line};
use crate::ops::ArgKind;
use crate::ops::prelude::*;

keywords! {
    /// What a sort returns.
    pub enum SortKind {
        /// The elements in order along an axis. NaN is greater than every number.
        Values = "sort",
        /// The positions that put the elements in order along an axis. Equal elements keep their
        /// order, and NaN is greater than every number.
        Positions = "argsort",
    }
}

attributes! {
    /// Sorts along an axis.
    pub struct Sort = kind: SortKind {
        /// The axis to sort along.
        axis: i64 = -1,
        /// Whether the least element comes first.
        is_ascend: bool = true,
        /// The type of the positions. Unset, `int32`.
        dtype: Option<DType> = None,
    }
}

impl Sort {
    /// The primitive: the `int64` positions that sort along `axis`.
    pub fn positions(axis: usize, is_ascend: bool) -> Self {
        Self { kind: SortKind::Positions, axis: axis as i64, is_ascend, dtype: Some(DType::I64) }
    }

    /// A signed integer that is less for an element that comes sooner.
    pub fn key(&self, x: Expr) -> Expr {
        let rising = match ArgKind::Max.score(x) {
            score if score.dtype().size() < 4 => score.cast(DType::I32),
            score if score.dtype() == DType::U32 => score.cast(DType::I32) ^ i64::from(i32::MIN),
            score if score.dtype() == DType::U64 => score.cast(DType::I64) ^ i64::MIN,
            score => score,
        };
        if self.is_ascend { rising } else { !rising }
    }

    /// The type of the keys of a tensor's elements.
    pub fn key_type(x: &te::Tensor) -> DType {
        if x.dtype().size() == 8 { DType::I64 } else { DType::I32 }
    }
}

impl Operator for Sort {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let axis = resolve_axis(self.axis, x.rank())?;
        if let (SortKind::Positions, Some(dtype)) = (self.kind, self.dtype) {
            solver.require_positions(dtype, &x.shape[axis])?;
        }
        Ok(match self.kind {
            SortKind::Values => x.clone().into(),
            SortKind::Positions => x.with_dtype(self.dtype.unwrap_or(DType::I32)).into(),
        })
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let axis = resolve_axis(self.axis, b.tensor(operands[0])?.rank())?;
        let primitive = Self::positions(axis, self.is_ascend);
        if primitive == *self {
            return Ok(None);
        }
        b.compose(operands, |_, [x]| match self.kind {
            SortKind::Values => x.gather(x.apply(primitive), axis),
            SortKind::Positions => x.apply(primitive).cast(self.dtype.unwrap_or(DType::I32)),
        })
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let x = &operands[0];
        let axis = resolve_axis(self.axis, x.rank())?;
        let extent = &x.shape()[axis];
        Ok(te::procedure("argsort", &[(x.shape().to_vec(), DType::I64)], |nest, out| {
            for_each_line(nest, x.shape(), axis, |nest, line| {
                let sorter = Sorter::new(nest, extent, Self::key_type(x));
                sorter.fill(nest, extent, |entry| self.key(x.at(&line(entry.clone()))));
                sorter.sort(nest, extent);
                nest.for_each(extent, |nest, entry| {
                    nest.store(&out[0], &line(entry.clone()), sorter.position(&entry))
                });
            });
        }))
    }
}

keywords! {
    /// What `topk` returns.
    pub enum TopKResult { Both = "both", Values = "values", Indices = "indices" }
}

attributes! {
    /// The first `k` elements in sorted order along an axis, their positions, or a tuple of both.
    pub struct TopK = "topk" {
        /// How many to keep. Below 1, all of them.
        k: i64 = 1,
        /// The axis to sort along.
        axis: i64 = -1,
        /// Which results to give.
        ret_type: TopKResult = TopKResult::Both,
        /// Whether the least elements are kept instead of the greatest.
        is_ascend: bool = false,
        /// The type of the positions. Unset, `int32`.
        dtype: Option<DType> = None,
    }
}

impl TopK {
    /// What it gives, if `first` are the positions that it has chosen.
    pub(crate) fn results<'f>(&self, x: Value<'f>, first: Value<'f>) -> Value<'f> {
        let values = x.gather(first, self.axis);
        let positions = first.cast(self.dtype.unwrap_or(DType::I32));
        match self.ret_type {
            TopKResult::Both => x.builder().tuple(&[values, positions]),
            TopKResult::Values => values,
            TopKResult::Indices => positions,
        }
    }

    fn count(&self, extent: &Dim) -> Dim {
        if self.k < 1 { extent.clone() } else { self.k.into() }
    }
}

impl Operator for TopK {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let axis = resolve_axis(self.axis, x.rank())?;
        let count = self.count(&x.shape[axis]);
        solver.require_positions(self.dtype.unwrap_or(DType::I32), &x.shape[axis])?;
        solver.require_non_negative(
            &(&x.shape[axis] - &count),
            &format!("axis {axis} of {x} has fewer than {count} elements"),
        )?;
        let values = x.with_extent(axis, count);
        let positions = values.with_dtype(self.dtype.unwrap_or(DType::I32));
        Ok(match self.ret_type {
            TopKResult::Both => Type::tuple([values, positions]),
            TopKResult::Values => values.into(),
            TopKResult::Indices => positions.into(),
        })
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            let axis = x.axis(self.axis);
            let first = x.apply(Sort::positions(axis, self.is_ascend)).slice(
                axis,
                0,
                self.count(&x.dim(axis)),
            );
            self.results(x, first)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Sort>("sort(x)")
            .doc(SortKind::Values.doc())
            .gives("sort([3f, nanf, -1f, 2f, -inff])", "[-inff, -1f, 2f, 3f, nanf]")
            .gives("sort([[1, 4], [3, 2]], axis=0, is_ascend=False)", "[[3, 4], [1, 2]]"),
    );
    registry.add(
        Definition::new::<Sort>("argsort(x)")
            .doc(SortKind::Positions.doc())
            .not_differentiable("it gives positions")
            .gives("argsort([5, 1, 5, 0, 1, 9, 5])", "[3, 1, 4, 0, 2, 6, 5]")
            .gives("argsort([1, 2, 1], is_ascend=False, dtype=\"int64\")", "[1i64, 0i64, 2i64]"),
    );
    registry.add(
        Definition::new::<TopK>("topk(x)")
            .gives("topk([1f, 7f, 3f, 7f], k=3)", "([7f, 7f, 3f], [1, 3, 2])")
            .gives("topk([4, 2, 3], k=0, is_ascend=True, ret_type=\"indices\")", "[1, 2, 0]")
            .fails("topk([1f], k=2)", "fewer than 2"),
    );
}
