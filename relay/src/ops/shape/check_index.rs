//! `check_index`.

use crate::ops::IndexMode;
use crate::ops::prelude::*;

attributes! {
    /// The integers of x as `int64`. One that is negative, or not below `extent`, is an error.
    pub struct CheckIndex = "check_index" {
        /// The least value that is too large.
        extent: Dim,
    }
}

impl Operator for CheckIndex {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.integer_tensor(0)?.with_dtype(DType::I64).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| {
            Expr::index(IndexMode::Fast.position(operands[0].at(i), &self.extent))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<CheckIndex>("check_index(x)")
            .gives("check_index([0, 2], extent=3)", "[0i64, 2i64]")
            .fails("check_index([1], extent=1)", "out of range")
            .fails("check_index([-1], extent=3)", "out of range"),
    );
}
