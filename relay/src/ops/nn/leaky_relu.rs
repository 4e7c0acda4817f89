//! Rectifiers with a slope below zero.

use crate::ops::BinaryKind;
use crate::ops::prelude::*;

attributes! {
    /// x where it is positive, and `alpha * x` elsewhere.
    pub struct LeakyRelu = "nn.leaky_relu" {
        /// The slope below zero.
        alpha: f64 = 0.25,
    }
}

impl Operator for LeakyRelu {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_like_result(0)?;
        require!(x.dtype.is_float(), "the operand must hold floats, but has type {x}");
        Ok(x.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            x.binary(BinaryKind::Greater, 0.0).select(x, (x.widen() * self.alpha).cast(x.dtype()))
        })
    }
}

attributes! {
    /// x where it is positive, and `alpha * x` elsewhere, with a slope for each position on an axis.
    pub(crate) struct Prelu = "nn.prelu" {
        /// The axis that the vector of slopes runs along.
        axis: i64 = 1,
    }
}

impl Operator for Prelu {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_like_result(0)?;
        let axis = resolve_axis(self.axis, x.rank())?;
        solver.require_type(1, &TensorType::new([&x.shape[axis]], x.dtype))?;
        Ok(x.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, alpha]| {
            x.binary(BinaryKind::Greater, 0.0)
                .select(x, x * alpha.along(x.axis(self.axis), x.rank()))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<LeakyRelu>("nn.leaky_relu(x)")
            .gives("nn.leaky_relu([-2f, 3f], alpha=0.1f)", "[-0.2f, 3f]"),
    );
    registry.add(
        Definition::new::<Prelu>("nn.prelu(x, alpha)")
            .gives("nn.prelu([[-2f, -2f], [3f, -4f]], [0.5f, 2f])", "[[-1f, -4f], [3f, -8f]]"),
    );
}
