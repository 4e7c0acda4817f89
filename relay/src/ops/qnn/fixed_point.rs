//! Products of `int32` with fractions of 31 bits.

use super::INTEGERS;
use crate::ops::prelude::*;

/// `x * multiplier * 2^(left - right - 31)` in `int64`, where halves round up.
fn fixed_product<'f>(
    x: Value<'f>,
    multiplier: Value<'f>,
    [left, right]: [Value<'f>; 2],
) -> Value<'f> {
    let [x, multiplier, left, right] = [x, multiplier, left, right].map(|x| x.cast(DType::I64));
    (((x << left) * multiplier + (x.like(1.0) << (right + 30))) >> (right + 31)).cast(DType::I32)
}

fn require_words<'a>(solver: &mut Solver<'a>, operand: usize) -> Result<&'a TensorType, TypeError> {
    solver.tensor_where(operand, "a tensor of int32", |x| x.dtype == DType::I32)
}

attributes! {
    /// `x * multiplier * 2^(shift - 31)` for `int32`. Halves round up.
    pub(crate) struct FixedPointMultiply = "fixed_point_multiply" {
        /// The fraction, times 2^31.
        multiplier: i64,
        /// The exponent, from -32 to 31.
        shift: i64,
    }
}

impl FixedPointMultiply {
    /// The product with `factor`, rounded to 31 bits.
    pub(super) fn by(factor: f64) -> Self {
        if factor.abs() < (-32f64).exp2() {
            return Self { multiplier: 0, shift: 0 };
        }
        let shift = factor.abs().log2().floor() + 1.0;
        let multiplier = (factor * (31.0 - shift).exp2()).round() as i64;
        let carry = i64::from(multiplier == 1 << 31);
        Self { multiplier: multiplier >> carry, shift: (shift as i64).saturating_add(carry) }
    }
}

impl Operator for FixedPointMultiply {
    fn relation(&self, solver: &mut Solver) -> Related {
        require!(i32::try_from(self.multiplier).is_ok(), "multiplier must fit int32");
        require!((-32..32).contains(&self.shift), "shift must be from -32 to 31");
        Ok(require_words(solver, 0)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            let shifts = [self.shift, -self.shift].map(|shift| x.like(shift.max(0) as f64));
            fixed_product(x, x.like(self.multiplier as f64), shifts)
        })
    }
}

attributes! {
    /// `fixed_point_multiply` with a multiplier and two shifts for each position along some axes.
    pub(crate) struct FixedPointMultiplyPerAxis = "fixed_point_multiply_per_axis" {
        /// Whether the left shifts apply.
        is_lshift_required: bool = false,
        /// Has no effect: the right shifts always apply.
        is_rshift_required: bool = false,
        /// The axes of x that the other operands have.
        axes: Axes,
    }
}

impl Operator for FixedPointMultiplyPerAxis {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = require_words(solver, 0)?;
        let extents = self.axes.resolve(x.rank())?.into_iter().map(|axis| x.shape[axis].clone());
        let parameter = x.with_shape(extents.collect());
        (1..4).try_for_each(|operand| solver.require_type(operand, &parameter))?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.try_compose(operands, |_, [x, multiplier, left, right]| {
            let axes = self.axes.resolve(x.rank())?;
            let mut order: Vec<usize> = (0..axes.len()).collect();
            order.sort_by_key(|&nth| axes[nth]);
            let extent = |axis| if axes.contains(&axis) { x.dim(axis) } else { Dim::ONE };
            let shape: Vec<Dim> = (0..x.rank()).map(extent).collect();
            let [multiplier, left, right] =
                [multiplier, left, right].map(|each| each.transpose(&order).reshape(&shape));
            let left = if self.is_lshift_required { left } else { left.like(0.0) };
            Ok(fixed_product(x, multiplier, [left, right]))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<FixedPointMultiply>("fixed_point_multiply(x)")
            .not_differentiable(INTEGERS)
            .gives(
                "fixed_point_multiply([4, -4, 100], multiplier=1610612736, shift=-1)",
                "[2, -1, 38]",
            )
            .gives("fixed_point_multiply([3, -3], multiplier=1610612736, shift=2)", "[9, -9]"),
    );
    registry.add(
        Definition::new::<FixedPointMultiplyPerAxis>("fixed_point_multiply_per_axis(x, multipliers, left_shifts, right_shifts)")
            .not_differentiable(INTEGERS)
            .gives("fixed_point_multiply_per_axis([[4, -4], [4, -4]], [1610612736, 1073741824], [0, 3], [1, 0], is_lshift_required=True, is_rshift_required=True, axes=[0])", "[[2, -1], [16, -16]]"),
    );
}
