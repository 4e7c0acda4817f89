//! A bias, and dropout.

use crate::ops::prelude::*;
use crate::ops::{Distribution, Random};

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
    /// The pair of `x` times a mask, and that mask. Without a key, as at inference, the mask is all ones.
    /// With one, such as `random.key()`, it trains: each element of the mask is 0 with the chance `rate`,
    /// and otherwise `1 / (1 - rate)`.
    pub struct Dropout = "nn.dropout" {
        /// The share of elements that training drops, from 0 up to 1.
        rate: f64 = 0.5,
    }
}

impl Operator for Dropout {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        if solver.operand_count() > 1 {
            solver.float_tensor(0)?;
            solver.require_type(1, &TensorType::scalar(DType::I64))?;
            require!(
                (0.0..=1.0).contains(&self.rate),
                "rate must be from 0 to 1, but is {}",
                self.rate
            );
        }
        Ok(Type::tuple([x.clone(), x.clone()]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        if operands.len() == 1 {
            return b.compose(operands, |builder, [x]| {
                builder.tuple(&[x, builder.full(&x.shape(), x.dtype(), 1.0)])
            });
        }
        b.compose(operands, |builder, [x, key]| {
            let (wide, kind) = (x.widen(), Distribution::Uniform);
            let draws =
                key.apply(Random { kind, shape: x.shape(), dtype: wide.dtype(), seed: None });
            let scale = if self.rate < 1.0 { 1.0 / (1.0 - self.rate) } else { 0.0 };
            let mask = draws.ge(self.rate).select(wide.like(scale), 0.0);
            builder.tuple(&[wide * mask, mask].map(|own| own.cast(x.dtype())))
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
        Definition::new::<Dropout>("nn.dropout(x[, key])")
            .gives("nn.dropout([3f, 4f])", "([3f, 4f], [1f, 1f])")
            // The key 0 draws 0.88 and 0.43, as `random.uniform` shows.
            .gives("nn.dropout([3f, 4f], 0i64)", "([6f, 0f], [2f, 0f])")
            .fails("nn.dropout([3f], 0i64, rate=2f)", "rate must be from 0 to 1"),
    );
}
