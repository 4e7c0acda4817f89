//! `where`.

use crate::ops::prelude::*;

attributes! {
    /// x where the condition is not zero, and y elsewhere. All three are broadcast.
    pub struct Where = "where" {}
}

impl Operator for Where {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [condition, x, y] = solver.tensors()?;
        let dtype = solver.same_dtype(x, y)?;
        let shape = solver.broadcast(&x.shape, &y.shape)?;
        Ok(TensorType { shape: solver.broadcast(&shape, &condition.shape)?, dtype }.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let condition = b.cast(operands[0], DType::Bool)?;
        (condition != operands[0])
            .then(|| b.select(condition, operands[1], operands[2]))
            .transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| {
            let [condition, x, y] = [0, 1, 2].map(|operand| operands[operand].at_broadcast(i));
            Expr::select(condition, x, y)
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        let (condition, zero) = (call.operands[0], b.scalar_like(call.gradient, 0.0)?);
        let chosen = match operand {
            0 => return Ok(None),
            1 => b.select(condition, call.gradient, zero)?,
            _ => b.select(condition, zero, call.gradient)?,
        };
        b.sum_like(chosen, call.operands[operand]).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Where>("where(condition, x, y)")
            .gives("where([[True], [False]], [1f, 2f], 0f)", "[[1f, 2f], [0f, 0f]]")
            .gives("where([2, 0], [1f, nanf], [nanf, 4f])", "[1f, 4f]"),
    );
}
