//! A concatenation of many parts whose extents are known only at run time, as a detector has one for each
//! class. Its compute finds each element's part among sums of those extents, which takes long to compile.

use rustc_hash::FxHashSet;
use tenon_relay::ops::Concatenate;
use tenon_relay::ops::prelude::*;

use crate::selection::Selection;

/// With more symbols than this in its extents, the parts are copied in turn.
const MOST_SYMBOLS: usize = 8;

pub(super) fn concatenate(op: &Op, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let Some(&Concatenate { axis }) = op.downcast_ref() else { return Ok(None) };
    let extent = |&own: &NodeId| selection.graph().tensor_type(own).shape[axis as usize].vars();
    if operands.len() <= MOST_SYMBOLS
        || operands.iter().flat_map(extent).collect::<FxHashSet<_>>().len() <= MOST_SYMBOLS
    {
        return Ok(None);
    }
    selection.builder().call(InTurn { axis }, operands).map(Some)
}

attributes! {
    /// [`Concatenate`], with a loop for each part.
    pub struct InTurn = "kernel.concatenate" {
        /// The axis whose extents add up.
        axis: i64,
    }
}

impl Operator for InTurn {
    fn relation(&self, solver: &mut Solver) -> Related {
        Concatenate { axis: self.axis }.relation(solver)
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (out, axis) = (&results[0], self.axis as usize);
        Ok(te::procedure("concatenate", &[(out.shape.clone(), out.dtype)], |nest, whole| {
            let mut start = Dim::ZERO;
            for part in operands {
                nest.for_all(part.shape(), |nest, at| {
                    let mut place = at.to_vec();
                    place[axis] = &at[axis] + &start;
                    nest.store(&whole[0], &place, part.at(at))
                });
                start = &start + &part.shape()[axis];
            }
        }))
    }
}
