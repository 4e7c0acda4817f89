//! Quantisation that stays in floats, to a type that is chosen when the program runs.

use super::arithmetic::require_parameters;
use super::per_channel;
use crate::ops::prelude::*;

/// The types whose codes are 1, 2 and 3.
const CODED: [DType; 3] = [DType::I8, DType::U8, DType::I32];

keywords! {
    /// The two directions.
    pub(crate) enum SimulationKind {
        /// `round(x / scale) + zero_point`, clamped to the type that `code` names and kept as floats:
        /// 1 is `int8`, 2 is `uint8` and 3 is `int32`. With any other code it gives x.
        Quantize = "qnn.simulated_quantize",
        /// `(x - zero_point) * scale` for floats, if `code` is from 1 to 3. With any other it gives x.
        Dequantize = "qnn.simulated_dequantize",
    }
}

attributes! {
    /// A conversion between real numbers and whole ones, both held as floats.
    pub(crate) struct SimulatedQuantization = kind: SimulationKind {
        /// Has no effect.
        out_dtype: AttributeValue = AttributeValue::None,
        /// The axis that a vector of scales or zero points runs along.
        axis: i64 = -1,
    }
}

impl Operator for SimulatedQuantization {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.float_tensor(0)?;
        solver.tensor_where(1, "one integer", |code| {
            code.dtype.is_int() && code.size() == Dim::ONE
        })?;
        require_parameters(solver, 2, x, self.axis)?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, code, scale, zero]| {
            let (wide, code) = (x.widen(), code.reshape(&[]));
            let [scale, zero] =
                [scale, zero].map(|each| per_channel(each, x, self.axis).cast(wide.dtype()));
            let converted = match self.kind {
                SimulationKind::Dequantize => {
                    (code.ge(1) & code.le(3)).select((wide - zero) * scale, wide)
                }
                SimulationKind::Quantize => {
                    let whole = (wide / scale).round() + zero;
                    (1i64..).zip(CODED).fold(wide, |other, (number, dtype)| {
                        let (least, most) = (Scalar::lowest(dtype), Scalar::highest(dtype));
                        code.eq(number).select(whole.clip(least.to_f64(), most.to_f64()), other)
                    })
                }
            };
            converted.cast(x.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<SimulatedQuantization>(
            "qnn.simulated_quantize(x, code, scale, zero_point)",
        )
        .doc(SimulationKind::Quantize.doc())
        .not_differentiable("it rounds")
        .gives("qnn.simulated_quantize([1.3f, -9f, 900f], 2, [0.5f], [10])", "[13f, 0f, 255f]"),
    );
    registry.add(
        Definition::new::<SimulatedQuantization>(
            "qnn.simulated_dequantize(x, code, scale, zero_point)",
        )
        .doc(SimulationKind::Dequantize.doc())
        .gives("qnn.simulated_dequantize([13f, 4f], 1, [0.5f, 2f], [10, 1])", "[1.5f, 6f]"),
    );
}
