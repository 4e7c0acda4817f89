//! A scatter of elements whose positions are the same throughout each slice moves whole slices.

use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{BroadcastTo, ScatterElements, ScatterNd};

use crate::selection::Selection;

pub(super) fn scatter(
    op: &ScatterElements,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    let Some((spread, &[positions])) = selection.builder().node(operands[1]).as_call() else {
        return Ok(None);
    };
    let is_spread = spread.is::<BroadcastTo>();
    let [x, own, updates] =
        [operands[0], positions, operands[2]].map(|id| selection.tensor_type(id));
    let has_one_for_each_slice = own.rank() == updates.rank()
        && own.shape[0] == updates.shape[0]
        && own.size() == own.shape[0];
    let are_whole = x.shape[1..] == updates.shape[1..]
        && x.shape[1..].iter().all(|dim| (dim - 1).is_nonnegative());
    if !(is_spread && op.axis == 0 && has_one_for_each_slice && are_whole) {
        return Ok(None);
    }
    selection.builder().compose(
        &[operands[0], positions, operands[2]],
        |_, [x, positions, updates]| {
            x.apply_with(
                ScatterNd { mode: op.reduction },
                &[positions.flatten().unsqueeze(0), updates],
            )
        },
    )
}
