//! The distinct elements of a vector.

use crate::ops::prelude::*;
use crate::ops::{Sort, TruePositions};

/// The groups of equal rows of a matrix. Each field is a vector of `int64`.
#[derive(Clone, Copy, Debug)]
pub struct EqualRows<'f> {
    /// For each group, the first row that is in it.
    pub first: Value<'f>,
    /// For each row, its group.
    pub inverse: Value<'f>,
    /// For each group, how many rows it has.
    pub counts: Value<'f>,
}

fn sorting(keys: Value<'_>) -> Value<'_> {
    keys.apply(Sort::positions(0, true))
}

impl<'f> EqualRows<'f> {
    /// `order` must be a stable sort of the rows. The groups are in that order if `is_sorted`, and
    /// otherwise in the order in which they appear.
    pub fn of(rows: Value<'f>, order: Value<'f>, is_sorted: bool) -> Self {
        let (builder, count) = (rows.builder(), rows.dim(0));
        let (places, sorted) = (builder.iota(&count), rows.take(order, 0));
        let opens_group = sorted.ne(sorted.take(places - 1, 0)).any(&[1]).flatten() | places.eq(0);
        let starts = TruePositions::of(opens_group);
        let bounds = builder.concatenate(&[starts, builder.dims(&[count])], 0);
        let ends = bounds.slice(0, 1, starts.dim(0) + 1);
        let group = opens_group.cast(DType::I64).cumsum(0) - 1;
        let (first, inverse, counts) =
            (order.take(starts, 0), group.take(sorting(order), 0), ends - starts);
        if is_sorted {
            return Self { first, inverse, counts };
        }
        let by_appearance = sorting(first);
        Self {
            first: first.take(by_appearance, 0),
            inverse: sorting(by_appearance).take(inverse, 0),
            counts: counts.take(by_appearance, 0),
        }
    }
}

attributes! {
    /// A tuple: the distinct elements of a vector, where each first appears, which of them each
    /// element is, how many there are as a vector of one, and perhaps how often each appears. All but
    /// the first are `int32`. Lists are padded to the length of x: positions with that length, and
    /// the others with zeros.
    pub struct Unique = "unique" {
        /// Whether they are in rising order, instead of the order in which they appear.
        sorted: bool = true,
        /// Whether the tuple has its fifth field.
        return_counts: bool = false,
    }
}

impl Operator for Unique {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_of_rank(0, 1)?;
        let list = x.with_dtype(DType::I32);
        let mut fields = vec![x.clone(), list.clone(), list.clone(), list.with_extent(0, 1)];
        fields.extend(self.return_counts.then_some(list));
        Ok(Type::tuple(fields))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x]| {
            let (length, groups) =
                (x.dim(0), EqualRows::of(x.unsqueeze(1), sorting(x), self.sorted));
            let found = groups.first.dim(0);
            let slots = builder.iota(&length).minimum(&found);
            let padded = |list| Value::pad(list, 0, 0, 1, 0.0).rows_at(slots);
            let first = slots.lt(&found).select(padded(groups.first), &length);
            let mut lists = vec![first, groups.inverse, builder.dims(&[found])];
            lists.extend(self.return_counts.then(|| padded(groups.counts)));
            let mut fields = vec![padded(x.rows_at(groups.first))];
            fields.extend(lists.into_iter().map(|list| list.cast(DType::I32)));
            builder.tuple(&fields)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Unique>("unique(x)")
            .not_differentiable("it tests for equality")
            .gives(
                "unique([4f, 5f, 1f, 4f])",
                "([1f, 4f, 5f, 0f], [2, 0, 1, 4], [1, 2, 0, 1], [3])",
            )
            .gives(
                "unique([4, 5, 1, 4], sorted=False, return_counts=True)",
                "([4, 5, 1, 0], [0, 1, 2, 4], [0, 1, 2, 0], [3], [2, 1, 1, 0])",
            ),
    );
}
