//! `eye_like`, the model for an operator with a compute of its own.

use te::CompareOp;

use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;

attributes! {
    /// A matrix with the shape of x, which has ones on one diagonal and zeros elsewhere.
    pub struct EyeLike = "eye_like" {
        /// The diagonal: 0 is the main one, and positive ones lie above it. It may miss the matrix.
        k: i64 = 0,
        /// The element type, if it is not that of x.
        dtype: Option<DType> = None,
    }
}

impl Operator for EyeLike {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_of_rank(0, 2)?;
        Ok(x.with_dtype(self.dtype.unwrap_or(x.dtype)).into())
    }

    fn compute(&self, _: &[te::Tensor], results: &[TensorType]) -> Computed {
        let k = self.k.clamp(-MAX_ELEMENTS, MAX_ELEMENTS);
        each(self.name(), &results[0], |i| Expr::index(&i[1] - &i[0]).compare(CompareOp::Eq, k))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn gradient(&self, _: &mut Builder, _: Backward, _: usize) -> Built {
        Ok(None)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<EyeLike>("eye_like(x)")
            .gives("eye_like([[7f, 7f, 7f], [7f, 7f, 7f]])", "[[1f, 0f, 0f], [0f, 1f, 0f]]")
            .gives(
                r#"eye_like([[7, 7], [7, 7]], k=-1, dtype="bool")"#,
                "[[False, False], [True, False]]",
            )
            .gives("eye_like([[7, 7], [7, 7]], k=2)", "[[0, 0], [0, 0]]")
            .fails("eye_like([7, 7])", "must be a tensor of rank 2"),
    );
}
