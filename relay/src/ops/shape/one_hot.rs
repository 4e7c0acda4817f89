//! `one_hot`.

use crate::ops::BinaryKind;
use crate::ops::prelude::*;

attributes! {
    /// Inserts an axis that has `on` at each index and `off` elsewhere. An index outside the axis
    /// gives `off` throughout.
    pub struct OneHot = "one_hot" {
        /// The extent of the new axis.
        depth: Dim = Dim::ONE,
        /// Where it goes. -1 puts it last.
        axis: i64 = -1,
        /// The element type, if it is not that of `on`.
        dtype: Option<DType> = None,
    }
}

impl Operator for OneHot {
    fn relation(&self, solver: &mut Solver) -> Related {
        let mut shape = solver.tensor(0)?.shape.clone();
        let (on, _) = (solver.tensor_of_rank(1, 0)?, solver.tensor_of_rank(2, 0)?);
        shape.insert(resolve_axis(self.axis, shape.len() + 1)?, self.depth.clone());
        Ok(TensorType { shape, dtype: self.dtype.unwrap_or(on.dtype) }.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.try_compose(operands, |f, [indices, on, off]| {
            let (rank, dtype) = (indices.rank() + 1, self.dtype.unwrap_or(on.dtype()));
            let axis = resolve_axis(self.axis, rank)?;
            let positions = f.iota(&self.depth).along(axis, rank);
            let is_hot =
                indices.cast(DType::I64).unsqueeze(axis).binary(BinaryKind::Equal, positions);
            Ok(is_hot.select(on.cast(dtype), off.cast(dtype)))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<OneHot>("one_hot(indices, on, off)")
            .gives("one_hot([2, -1], 5f, 1f, depth=3)", "[[1f, 1f, 5f], [1f, 1f, 1f]]")
            .gives(
                r#"one_hot([1, 0, 1], 1, 0, depth=2, axis=0, dtype="int8")"#,
                "[[0i8, 1i8, 0i8], [1i8, 0i8, 1i8]]",
            ),
    );
}
