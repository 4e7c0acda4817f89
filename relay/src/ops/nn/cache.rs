//! `nn.update_cache`.

use crate::ops::prelude::*;
use crate::ops::{IndexMode, Take};

attributes! {
    /// A cache of `length` positions along `axis`: those of `past` before `start`, then those of `new`, then
    /// zeros. `start` is `int64` of the same rank, and may vary on the axes before `axis`, as from sequence to sequence.
    /// One beyond the end of `past` is an error. As a session's state, the cache is updated in place.
    pub struct UpdateCache = "nn.update_cache" {
        /// The extent of the result, which is at least that of `past`.
        length: Dim,
        /// The axis of the positions.
        axis: i64 = 0,
    }
}

impl Operator for UpdateCache {
    fn relation(&self, solver: &mut Solver) -> Related {
        let past = solver.tensor(0)?;
        let (new, axis) =
            (solver.tensor_of_rank(1, past.rank())?, resolve_axis(self.axis, past.rank())?);
        solver.require_type(0, &new.with_extent(axis, &past.shape[axis]))?;
        let start = solver.tensor_where(2, "int64 of the cache's rank", |start| {
            start.dtype == DType::I64 && start.rank() == past.rank()
        })?;
        for (own, extent) in new.shape.iter().enumerate() {
            if start.shape[own] != Dim::ONE {
                solver.require_extent(
                    start,
                    own,
                    if own < axis { extent.clone() } else { Dim::ONE },
                )?;
            }
        }
        let room = &self.length - &past.shape[axis];
        solver.require_non_negative(&room, "the length must be at least that of the past")?;
        Ok(new.with_extent(axis, &self.length).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [past, new, start]| {
            let axis = past.axis(self.axis);
            let earlier = past.pad(axis, 0, &self.length - past.dim(axis), 0.0);
            let positions = builder.iota(&self.length).along(axis, past.rank());
            let offset = positions - start.below(&(past.dim(axis) + 1));
            let varying =
                start.shape().iter().rposition(|own| *own != Dim::ONE).map_or(0, |own| own + 1);
            let of = |own: Value| [own.dims_to(varying), vec![self.length.clone()]].concat();
            let rows = offset.reshape(&of(offset)).broadcast_to(&of(new));
            // The row after the last is one of zeros, and all later positions are clipped to it.
            let take =
                Take { batch_dims: varying as i64, axis: Some(axis as i64), mode: IndexMode::Clip };
            offset.lt(0).select(earlier, new.pad(axis, 0, 1, 0.0).apply_with(take, &[rows]))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<UpdateCache>("nn.update_cache(past, new, start)")
            .gives("nn.update_cache([1f, 2f], [8f], [2i64], length=3)", "[1f, 2f, 8f]")
            .gives(
                "nn.update_cache([[1f, 2f], [3f, 4f]], [[8f], [9f]], [[2i64], [0i64]], length=3, axis=1)",
                "[[1f, 2f, 8f], [9f, 0f, 0f]]",
            )
            .fails("nn.update_cache([1f, 2f], [8f], [0i64], length=1)", "at least that of the past"),
    );
}
