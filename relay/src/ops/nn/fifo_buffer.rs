//! `nn.fifo_buffer`.

use crate::ops::prelude::*;

attributes! {
    /// `buffer` with x appended, and as much dropped from its start.
    pub(crate) struct FifoBuffer = "nn.fifo_buffer" {
        /// The axis.
        axis: i64 = 0,
    }
}

impl Operator for FifoBuffer {
    fn relation(&self, solver: &mut Solver) -> Related {
        let buffer = solver.tensor(1)?;
        let (x, axis) =
            (solver.tensor_of_rank(0, buffer.rank())?, resolve_axis(self.axis, buffer.rank())?);
        solver.require_type(0, &buffer.with_extent(axis, &x.shape[axis]))?;
        Ok(buffer.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x, buffer]| {
            let both = builder.concatenate(&[buffer, x], self.axis);
            both.slice(self.axis, x.dim(self.axis), both.dim(self.axis))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<FifoBuffer>("nn.fifo_buffer(x, buffer)")
            .gives("nn.fifo_buffer([8f, 9f], [1f, 2f, 3f])", "[3f, 8f, 9f]"),
    );
}
