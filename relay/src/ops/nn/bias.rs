//! The two layers that need no arithmetic of their own: a bias, and dropout at inference.

use crate::ops::prelude::*;

attributes! {
    /// Adds a vector along one axis.
    pub struct BiasAdd = "nn.bias_add" {
        /// The axis. `bias` has one element for each on it.
        axis: i64 = 1,
    }
}

impl Operator for BiasAdd {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let extent = x.shape[resolve_axis(self.axis, x.rank())?].clone();
        solver.require_type(1, &x.with_shape(vec![extent]))?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, bias]| x + bias.along(x.axis(self.axis), x.rank()))
    }
}

attributes! {
    /// Dropout at inference: the pair of `x` unchanged and a mask of ones.
    pub struct Dropout = "nn.dropout" {
        /// The share of elements that training would drop. It has no effect.
        rate: f64 = 0.5,
    }
}

impl Operator for Dropout {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        Ok(Type::tuple([x.clone(), x.clone()]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x]| {
            builder.tuple(&[x, builder.full(&x.shape(), x.dtype(), 1.0)])
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<BiasAdd>("nn.bias_add(x, bias)")
            .gives("nn.bias_add([[[1f, 2f], [3f, 4f]]], [10f, 20f])", "[[[11f, 12f], [23f, 24f]]]")
            .fails("nn.bias_add([[1f, 2f]], [1f], axis=-1)", "operand 1"),
    );
    registry.add(
        Definition::new::<Dropout>("nn.dropout(x)")
            .gives("nn.dropout([3f, 4f])", "([3f, 4f], [1f, 1f])"),
    );
}
