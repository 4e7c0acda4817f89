//! Operators on a batch of sequences, each of which has a length of its own.

use crate::ops::prelude::*;

/// Requires a length for each sequence, and gives the type of the sequences.
fn sequences(solver: &mut Solver, time: i64, batch: i64) -> Related {
    let (x, lengths) = (solver.tensor(0)?, solver.tensor_of_rank(1, 1)?);
    let (time, batch) = (resolve_axis(time, x.rank())?, resolve_axis(batch, x.rank())?);
    require!(time != batch, "its batch axis and its time axis must differ");
    solver.require_extent(lengths, 0, &x.shape[batch])?;
    Ok(x.clone().into())
}

/// Reverses the start of each sequence. No `int64` in `lengths` may be more than their extent.
pub fn reverse_prefixes<'f>(
    x: Value<'f>,
    lengths: Value<'f>,
    time: usize,
    batch: usize,
) -> Value<'f> {
    let steps = x.builder().iota(&x.dim(time)).along(time, x.rank());
    let lengths = lengths.along(batch, x.rank());
    x.gather(steps.lt(lengths).select(lengths - 1 - steps, steps).broadcast_to(&x.shape()), time)
}

attributes! {
    /// Reverses as many steps of each sequence as its length says, or all if it has fewer.
    pub struct ReverseSequence = "reverse_sequence" {
        /// The axis of the steps.
        seq_axis: i64 = 1,
        /// The axis of the sequences.
        batch_axis: i64 = 0,
    }
}

impl Operator for ReverseSequence {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.integer_tensor(1)?;
        sequences(solver, self.seq_axis, self.batch_axis)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, lengths]| {
            let (time, batch) = (x.axis(self.seq_axis), x.axis(self.batch_axis));
            reverse_prefixes(x, lengths.cast(DType::I64).minimum(&x.dim(time)), time, batch)
        })
    }
}

attributes! {
    /// Replaces the steps of each sequence from its length on.
    pub(crate) struct SequenceMask = "sequence_mask" {
        /// What they become.
        mask_value: f64 = 0.0,
        /// The axis of the steps, 0 or 1. The other is that of the sequences.
        axis: i64 = 0,
    }
}

impl Operator for SequenceMask {
    fn relation(&self, solver: &mut Solver) -> Related {
        require!([0, 1].contains(&self.axis), "axis must be 0 or 1");
        sequences(solver, self.axis, 1 - self.axis)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x, lengths]| {
            let time = x.axis(self.axis);
            let exact = if lengths.dtype().is_float() { DType::F64 } else { DType::I64 };
            let steps = builder.iota(&x.dim(time)).cast(exact).along(time, x.rank());
            steps
                .ge(lengths.cast(exact).along(1 - time, x.rank()))
                .select(x.like(self.mask_value), x)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<ReverseSequence>("reverse_sequence(x, lengths)")
            .gives(
                "reverse_sequence([[1f, 2f, 3f], [4f, 5f, 6f]], [2, 9])",
                "[[2f, 1f, 3f], [6f, 5f, 4f]]",
            )
            .gives(
                "reverse_sequence([[1, 2], [3, 4]], [0, 2], seq_axis=0, batch_axis=1)",
                "[[1, 4], [3, 2]]",
            ),
    );
    registry.add(
        Definition::new::<SequenceMask>("sequence_mask(x, lengths)")
            .gives("sequence_mask([[1f, 2f], [3f, 4f]], [1, 2])", "[[1f, 2f], [0f, 4f]]")
            .gives(
                "sequence_mask([[1, 2], [3, 4]], [1, 0], mask_value=9f, axis=1)",
                "[[1, 9], [9, 9]]",
            ),
    );
}
