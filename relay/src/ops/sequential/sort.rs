//! Sorting. The primitive is a stable `argsort`; the others gather by its result.

use te::{CompareOp, Index, Nest};

use super::{Counter, for_each_line};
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

    /// Whether `a` must come before `b`.
    pub fn precedes(&self, a: Expr, b: Expr) -> Expr {
        let (low, high) = if self.is_ascend { (a, b) } else { (b, a) };
        low.compare(CompareOp::Lt, &high) | (high.is_nan() & !low.is_nan())
    }

    /// A bottom-up merge sort of the first `length` positions in `order`.
    pub fn sort(
        &self,
        nest: &mut Nest,
        [order, merged]: [&te::Tensor; 2],
        length: &Expr,
        key: &dyn Fn(Expr) -> Expr,
    ) {
        let width = Counter::new(nest, "width", Expr::index(1));
        nest.repeat_while(width.value().compare(CompareOp::Lt, length), |nest| {
            self.merge_runs(nest, [order, merged], length, &width, key);
            nest.for_all(order.shape(), |nest, at| nest.store(order, at, merged.at(at)));
            width.set(nest, width.value() * 2);
        });
    }

    /// Merges each pair of neighbouring sorted runs of `order`, `width` long, into `merged`.
    fn merge_runs(
        &self,
        nest: &mut Nest,
        [order, merged]: [&te::Tensor; 2],
        length: &Expr,
        width: &Counter,
        key: &dyn Fn(Expr) -> Expr,
    ) {
        let extent = &order.shape()[0];
        let [left, middle, right, end] =
            ["left", "middle", "right", "end"].map(|name| Counter::new(nest, name, Expr::index(0)));
        nest.for_each(extent, |nest, next| {
            nest.when(end.value().compare(CompareOp::Eq, Expr::index(&next)), |nest| {
                left.set(nest, end.value());
                middle.set(nest, (left.value() + width.value()).minimum(length));
                right.set(nest, middle.value());
                end.set(nest, (middle.value() + width.value()).minimum(length));
            });
            // A spent run's head is read too, and ignored.
            let head =
                |run: &Counter| order.at(&[Index::lookup(run.value().minimum(length - 1), extent)]);
            let head_key = |run: &Counter| key(head(run));
            let right_is_next = right.value().compare(CompareOp::Lt, end.value())
                & (left.value().compare(CompareOp::Eq, middle.value())
                    | self.precedes(head_key(&right), head_key(&left)));
            let take = |nest: &mut Nest, run: &Counter| {
                nest.store(merged, std::slice::from_ref(&next), head(run));
                run.advance(nest);
            };
            nest.if_else(right_is_next, |nest| take(nest, &right), |nest| take(nest, &left));
        });
    }
}

impl Operator for Sort {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        resolve_axis(self.axis, x.rank())?;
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
        let extent = &x.shape()[axis..=axis];
        Ok(te::procedure("argsort", &[(x.shape().to_vec(), DType::I64)], |nest, out| {
            let [order, merged] =
                ["order", "merged"].map(|name| nest.buffer(name, extent, DType::I64));
            for_each_line(nest, x.shape(), axis, |nest, line| {
                nest.for_all(extent, |nest, at| nest.store(&order, at, Expr::index(&at[0])));
                let key = |position| x.at(&line(Index::lookup(position, &extent[0])));
                self.sort(nest, [&order, &merged], &Expr::index(&extent[0]), &key);
                nest.for_all(extent, |nest, at| {
                    nest.store(&out[0], &line(at[0].clone()), order.at(at))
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
        require!(self.dtype != Some(DType::Bool), "positions cannot have type bool");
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
