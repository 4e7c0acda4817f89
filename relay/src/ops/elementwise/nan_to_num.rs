//! `nan_to_num`, the model for an operator that is made of other operators.

use crate::ops::UnaryKind;
use crate::ops::prelude::*;

attributes! {
    /// Replaces NaN by a number. Infinities stay.
    pub struct NanToNum = "nan_to_num" {
        /// What NaN becomes.
        nan: f64 = 0.0,
    }
}

impl Operator for NanToNum {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor_like_result(0)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = operands[0];
        let is_nan = b.unary(UnaryKind::IsNan, x)?;
        let replacement = b.scalar_like(x, self.nan)?;
        b.select(is_nan, replacement, x).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<NanToNum>("nan_to_num(x)")
            .gives("nan_to_num([1f, nanf, -inff])", "[1f, 0f, -inff]")
            .gives("nan_to_num([1f, 2f], nan=7f)", "[1f, 2f]")
            .gives("nan_to_num([nanf16], nan=7f)", "[7f16]")
            .gives("nan_to_num([3, 4], nan=7f)", "[3, 4]"),
    );
}
