//! `clip`, its form with operands for bounds, and `nn.relu`, which is a clip from 0 to infinity.

use crate::ops::BinaryKind;
use crate::ops::prelude::*;

attributes! {
    /// `maximum(minimum(x, a_max), a_min)`. NaN stays NaN. The gradient passes only strictly
    /// between the bounds.
    pub struct Clip = "clip" {
        /// The lower bound, which is cast to the element type of x.
        a_min: f64,
        /// The upper bound, likewise.
        a_max: f64,
    }
}

impl Operator for Clip {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor_like_result(0)?.into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let bound = |value| Expr::constant(Scalar::from_f64(results[0].dtype, value));
        each(self.name(), &results[0], |i| {
            let x = operands[0].at(i);
            let x = if self.a_max == f64::INFINITY { x } else { x.minimum(bound(self.a_max)) };
            if self.a_min == f64::NEG_INFINITY { x } else { x.maximum(bound(self.a_min)) }
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        // The result is strictly inside exactly where x is, and testing it lets x be fused away.
        let above = b.binary_scalar(BinaryKind::Greater, call.result, self.a_min)?;
        let below = b.binary_scalar(BinaryKind::Less, call.result, self.a_max)?;
        b.mask(above, call.gradient).and_then(|passed| b.mask(below, passed)).map(Some)
    }
}

attributes! {
    /// `minimum(maximum(x, a_min), a_max)`, where the bounds are scalars. With constant bounds that
    /// are in order and need no gradient, it is `clip`.
    pub struct DynClip = "dyn.clip" {}
}

impl Operator for DynClip {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_like_result(0)?;
        (1..3).try_for_each(|bound| solver.require_type(bound, &TensorType::scalar(x.dtype)))?;
        Ok(x.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, least, greatest]| {
            match [least, greatest].map(|bound| Some(bound.to_array()?.get(0).to_f64())) {
                [Some(least), Some(greatest)] if x.dtype().is_float() && least <= greatest => {
                    x.clip(least, greatest)
                }
                _ => x.maximum(least).minimum(greatest),
            }
        })
    }
}

attributes! {
    /// `maximum(x, 0)`: exactly `clip` from 0 to infinity, forwards and backwards.
    pub struct Relu = "nn.relu" {}
}

impl Operator for Relu {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor_like_result(0)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.call(Clip { a_min: 0.0, a_max: f64::INFINITY }, operands).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Clip>("clip(x)")
            .gives("clip([-2f, 0.5f, 3f], a_min=0f, a_max=2f)", "[0f, 0.5f, 2f]")
            .gives("clip([-inff, nanf, inff], a_min=-1f, a_max=1f)", "[-1f, nanf, 1f]")
            .gives("clip([-9, 16777217], a_min=-3f, a_max=1e30f)", "[-3, 16777217]")
            .gives("clip([0, 9], a_min=5f, a_max=2f)", "[5, 5]"),
    );
    registry.add(
        Definition::new::<DynClip>("dyn.clip(x, a_min, a_max)")
            .gives("dyn.clip([-2f, 0.5f, 3f], 0f, 2f)", "[0f, 0.5f, 2f]")
            .gives("dyn.clip([0, 9], 5, 2)", "[2, 2]"),
    );
    registry.add(
        Definition::new::<Relu>("nn.relu(x)")
            .gives("nn.relu([-1f, 2f])", "[0f, 2f]")
            .gives("nn.relu([nanf, -inff])", "[nanf, 0f]"),
    );
}
