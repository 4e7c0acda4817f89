//! Functions of one quantised tensor, whose result has its type and a scale of its own.

use super::{FixedPointMultiply, INTEGERS, saturate};
use crate::ops::prelude::*;
use crate::ops::{Dequantize, Quantize, Requantize, UnaryKind};

/// Requires bytes, and then one scale and zero point for them and one of each for the result.
pub(super) fn requantized_bytes<'a>(solver: &mut Solver<'a>) -> Result<&'a TensorType, TypeError> {
    let is_bytes = |q: &TensorType| [DType::I8, DType::U8].contains(&q.dtype);
    let q = solver.tensor_where(0, "a tensor of int8 or uint8", is_bytes)?;
    for (operand, dtype) in (1..5).zip([DType::F32, DType::I32].into_iter().cycle()) {
        solver.require_type(operand, &TensorType::scalar(dtype))?;
    }
    Ok(q)
}

/// `qnn.requantize` to this type.
pub(super) fn requantize_to(dtype: DType) -> Requantize {
    Requantize { out_dtype: Some(dtype), ..Requantize::new() }
}

keywords! {
    /// The functions that are looked up in a table.
    pub(crate) enum QuantizedUnaryKind {
        Abs = "qnn.abs",
        Erf = "qnn.erf",
        Exp = "qnn.exp",
        HardSwish = "qnn.hardswish",
        Log = "qnn.log",
        Rsqrt = "qnn.rsqrt",
        Sigmoid = "qnn.sigmoid",
        Sqrt = "qnn.sqrt",
        Tanh = "qnn.tanh",
    }
}

attributes! {
    /// The function of the real numbers that the bytes q stand for, quantised again to their type.
    pub(crate) struct QuantizedUnary = kind: QuantizedUnaryKind {}
}

impl Operator for QuantizedUnary {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(requantized_bytes(solver)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        use QuantizedUnaryKind::*;
        b.compose(operands, |builder, [q, scale, zero, out_scale, out_zero]| {
            let lowest = Scalar::lowest(q.dtype()).to_i64();
            let bytes = (builder.iota(&256.into()) + lowest).cast(DType::I32);
            // In double precision, no back end's approximation decides how an entry rounds.
            let x = bytes.apply_with(Dequantize::new(), &[scale, zero]).cast(DType::F64);
            let y = match self.kind {
                Abs => x.abs(),
                Erf => x.unary(UnaryKind::Erf),
                Exp => x.exp(),
                HardSwish => x * (x + 3.0).clip(0.0, 6.0) / 6.0,
                Log => x.log(),
                Rsqrt => 1.0 / x.sqrt(),
                Sigmoid => x.sigmoid(),
                Sqrt => x.sqrt(),
                Tanh => x.tanh(),
            };
            let table = y.apply_with(Quantize::new(q.dtype()), &[out_scale, out_zero]);
            table.rows_at(q.cast(DType::I32) - lowest)
        })
    }
}

attributes! {
    /// `nn.leaky_relu` on bytes. They are requantised first, and the slope is rounded to 31 bits.
    pub(crate) struct QuantizedLeakyRelu = "qnn.leaky_relu" {
        /// The slope below zero.
        alpha: f64 = 0.25,
    }
}

impl Operator for QuantizedLeakyRelu {
    fn relation(&self, solver: &mut Solver) -> Related {
        require!(self.alpha.abs() < 1e6, "an alpha of {} is not supported", self.alpha);
        Ok(requantized_bytes(solver)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [q, scale, zero, out_scale, out_zero]| {
            let moved =
                q.apply_with(requantize_to(DType::I32), &[scale, zero, out_scale, out_zero]);
            let leaked = moved.apply(FixedPointMultiply::by(self.alpha))
                + out_zero.apply(FixedPointMultiply::by(1.0 - self.alpha));
            saturate(q.cast(DType::I32).lt(zero).select(leaked, moved), q.dtype())
        })
    }
}

attributes! {
    /// TVM's softmax of `int8` in shifts and `int32` sums (I-ViT's Shiftmax). It is coarse: a
    /// probability has seven bits, and a long or steep row overflows. A scale above 2 is an error.
    pub(crate) struct QuantizedSoftmax = "qnn.softmax" {
        /// The axis.
        axis: i64 = -1,
    }
}

impl Operator for QuantizedSoftmax {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.tensor_where(0, "a tensor of int8", |q| q.dtype == DType::I8)?;
        let q = requantized_bytes(solver)?;
        resolve_axis(self.axis, q.rank())?;
        Ok(q.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [q, scale, _, out_scale, out_zero]| {
            let (axis, steps) = ([q.axis(self.axis)], q.cast(DType::I32));
            let beyond_one = (1.0 / scale).round().cast(DType::I64) - 1;
            let one = (beyond_one.below(&i32::MAX.into()) + 1).cast(DType::I32);
            // Times about log2(e), the exponent is a power of two: whole halvings, and a linear rest.
            let gap = steps - steps.max(&axis);
            let exponent = gap + (gap >> 1) - (gap >> 4);
            let halvings = (-exponent / one).clip(0.0, 20.0);
            let rest = ((exponent + halvings * one) >> 1) + one;
            let powers = rest << (halvings.max(&axis) - halvings);
            let shares = (f64::from(1 << 30) / powers.sum(&axis) * powers) >> 23;
            let parameters = [scale.like(1.0 / 128.0), shares.like(0.0), out_scale, out_zero];
            shares.apply_with(requantize_to(DType::I8), &parameters)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    let unary = |name: &str| {
        Definition::new::<QuantizedUnary>(&format!("{name}(q, scale, zero, out_scale, out_zero)"))
            .not_differentiable(INTEGERS)
    };
    let definitions = [
        unary("qnn.abs")
            .gives("qnn.abs([-128i8, -3i8, 9i8], 0.25f, 1, 0.125f, -2)", "[127i8, 6i8, 14i8]"),
        unary("qnn.erf")
            .gives("qnn.erf([-128i8, -3i8, 4i8], 0.25f, 1, 0.01f, -2)", "[-102i8, -86i8, 69i8]"),
        unary("qnn.exp")
            .gives("qnn.exp([0u8, 9u8, 255u8], 0.25f, 4, 0.1f, 2)", "[6u8, 37u8, 255u8]"),
        unary("qnn.hardswish")
            .gives("qnn.hardswish([-20i8, -3i8, 20i8], 0.25f, 1, 0.1f, -2)", "[-2i8, -5i8, 46i8]"),
        unary("qnn.log")
            .gives("qnn.log([2u8, 9u8, 255u8], 0.25f, 1, 0.1f, 20)", "[6u8, 27u8, 62u8]"),
        unary("qnn.rsqrt")
            .gives("qnn.rsqrt([2u8, 9u8, 255u8], 0.25f, 1, 0.01f, 2)", "[202u8, 73u8, 15u8]"),
        unary("qnn.sigmoid").gives(
            "qnn.sigmoid([-128i8, -3i8, 9i8], 0.25f, 1, 0.004f, -128)",
            "[-128i8, -61i8, 92i8]",
        ),
        unary("qnn.sqrt")
            .gives("qnn.sqrt([1u8, 9u8, 255u8], 0.25f, 1, 0.1f, 2)", "[2u8, 16u8, 82u8]"),
        unary("qnn.tanh")
            .gives("qnn.tanh([-128i8, -3i8, 4i8], 0.25f, 1, 0.01f, -2)", "[-102i8, -78i8, 62i8]"),
        Definition::new::<QuantizedSoftmax>("qnn.softmax(q, scale, zero, out_scale, out_zero)")
            .not_differentiable(INTEGERS)
            .gives(
                "qnn.softmax([[-20i8, 3i8, 9i8, 12i8]], 0.1f, 1, 0.00390625f, -128)",
                "[[-124i8, -84i8, -38i8, -14i8]]",
            ),
        Definition::new::<QuantizedLeakyRelu>(
            "qnn.leaky_relu(q, scale, zero, out_scale, out_zero)",
        )
        .not_differentiable(INTEGERS)
        .gives(
            "qnn.leaky_relu([0u8, 90u8, 110u8, 255u8], 0.5f, 100, 0.25f, 60, alpha=0.1f)",
            "[40u8, 58u8, 80u8, 255u8]",
        ),
    ];
    definitions.into_iter().for_each(|definition| registry.add(definition));
}
