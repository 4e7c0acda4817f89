//! Conversions between scales, and sums and products of quantised tensors.

use super::INTEGERS;
use crate::ops::BinaryKind::{LeftShift, RightShift};
use crate::ops::UnaryKind;
use crate::ops::nn::{ConvKind, Convolution, Dense, Layout, Matmul};
use crate::ops::prelude::*;

/// Requires a scale and then a zero point for `x`, starting at operand `first`.
pub(super) fn require_parameters(
    solver: &mut Solver,
    first: usize,
    x: &TensorType,
    axis: i64,
) -> Result<(), TypeError> {
    for (operand, dtype) in [(first, DType::F32), (first + 1, DType::I32)] {
        let parameter = solver.tensor_or(operand, || Some(TensorType::scalar(dtype)))?;
        if parameter.dtype != dtype || parameter.rank() > 1 {
            return Err(solver.wrong_operand(operand, &format!("a scalar or a vector of {dtype}")));
        }
        if parameter.size() != Dim::ONE {
            solver.require_extent(&parameter, 0, &x.shape[resolve_axis(axis, x.rank())?])?;
        }
    }
    Ok(())
}

/// A scale or zero point, shaped to broadcast along `axis` of `x`.
pub fn per_channel<'f>(parameter: Value<'f>, x: Value<'f>, axis: i64) -> Value<'f> {
    match parameter.size() == Dim::ONE {
        true => parameter.reshape(&[]),
        false => parameter.along(x.axis(axis), x.rank()),
    }
}

/// A number that is already whole, clamped to the range of an integer type and cast to it.
pub fn saturate(whole: Value<'_>, dtype: DType) -> Value<'_> {
    whole
        .maximum(Scalar::lowest(dtype).to_f64())
        .minimum(Scalar::highest(dtype).to_f64())
        .cast(dtype)
}

/// `q - zero_point` in `int32`, or in `int64` if that cannot hold `q`.
fn steps<'f>(q: Value<'f>, zero_point: Value<'f>, axis: i64) -> Value<'f> {
    let is_wide = q.dtype() == DType::U32 || q.dtype().size() == 8;
    let dtype = if is_wide { DType::I64 } else { DType::I32 };
    q.cast(dtype) - per_channel(zero_point, q, axis).cast(dtype)
}

/// `steps * from / to` in `int64`, rounded as TVM does: the ratio is first rounded to 31 bits.
fn rescaled<'f>(steps: Value<'f>, [from, to]: [Value<'f>; 2], rounding: HalfRounding) -> Value<'f> {
    const BITS: f64 = 31.0;
    // Past these bounds, every result is 0 or saturates.
    let ratio = (from.cast(DType::F64) / to.cast(DType::F64)).clip(-BITS.exp2(), BITS.exp2());
    let shift = ((BITS - 1.0) - ratio.abs().unary(UnaryKind::Log2).floor()).clip(0.0, 63.0);
    let multiplier = (ratio * ratio.like(2.0).pow(shift)).round().cast(DType::I64);
    let (product, shift) = (steps.cast(DType::I64) * multiplier, shift.cast(DType::I64));
    let half = shift.like(1.0).binary(LeftShift, shift - 1.0);
    let upward = |x: Value<'f>| (x + half).binary(RightShift, shift);
    match rounding {
        HalfRounding::Upward => upward(product),
        HalfRounding::AwayFromZero => upward(product.abs()) * product.unary(UnaryKind::Sign),
    }
}

/// The `int32` matrix product of `a - a_zero` and `b - b_zero`, where each zero point is the same
/// along the inner axis. The product itself reads the narrow operands, and the rest corrects it.
pub fn quantized_matmul<'f>(
    [a, a_zero]: [Value<'f>; 2],
    [b, b_zero]: [Value<'f>; 2],
    transpose_b: bool,
) -> Value<'f> {
    let mut product =
        a.apply_with(Matmul { transpose_a: false, transpose_b, out_dtype: Some(DType::I32) }, &[b]);
    if !b_zero.is_zero() {
        let row_sums = a.cast(DType::I32).sum(&[a.axis(-1)]) - a_zero.cast(DType::I32) * &a.dim(-1);
        product = product - row_sums * b_zero.cast(DType::I32);
    }
    if !a_zero.is_zero() {
        let b = if transpose_b { b.move_axis(-1, -2) } else { b };
        product = product - a_zero.cast(DType::I32) * b.cast(DType::I32).sum(&[b.axis(-2)]);
    }
    product
}

/// `x - zero_point` in a type that holds it, which is that of `x` if the zero point is 0.
pub fn centred<'f>(x: Value<'f>, zero_point: Value<'f>) -> Value<'f> {
    let dtype = if x.dtype().size() == 1 { DType::I16 } else { DType::I32 };
    if zero_point.is_zero() { x } else { x.cast(dtype) - zero_point.cast(dtype) }
}

attributes! {
    /// `round(x / scale) + zero_point`, clamped to `out_dtype`. Halves round away from zero.
    pub(crate) struct Quantize = "qnn.quantize" {
        /// The result's integer type.
        out_dtype: DType,
        /// The axis that a vector of scales or zero points runs along.
        axis: i64 = -1,
    }
}

impl Operator for Quantize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.float_tensor(0)?;
        require_parameters(solver, 1, x, self.axis)?;
        require!(self.out_dtype.is_int(), "out_dtype must be an integer type");
        Ok(x.with_dtype(self.out_dtype).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, scale, zero]| {
            let whole = (x.cast(DType::F32) / per_channel(scale, x, self.axis)).round();
            saturate(whole + per_channel(zero, x, self.axis).cast(DType::F32), self.out_dtype)
        })
    }
}

attributes! {
    /// `(q - zero_point) * scale`.
    pub(crate) struct Dequantize = "qnn.dequantize" {
        /// The result's type. Unset, `float32`.
        out_dtype: Option<DType> = None,
        /// The axis that a vector of scales or zero points runs along.
        axis: i64 = -1,
    }
}

impl Operator for Dequantize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let q = solver.integer_tensor(0)?;
        require_parameters(solver, 1, q, self.axis)?;
        Ok(q.with_dtype(self.out_dtype.unwrap_or(DType::F32)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [q, scale, zero]| {
            let real =
                steps(q, zero, self.axis).cast(DType::F32) * per_channel(scale, q, self.axis);
            real.cast(self.out_dtype.unwrap_or(DType::F32))
        })
    }
}

keywords! {
    /// Where halves go when requantising.
    pub(crate) enum HalfRounding { Upward = "UPWARD" | "None", AwayFromZero = "TONEAREST" }
}

attributes! {
    /// The same real numbers under another scale and zero point, rounded and clamped.
    pub(crate) struct Requantize = "qnn.requantize" {
        /// The axis that a vector of scales or zero points runs along.
        axis: i64 = -1,
        /// Where halves go.
        rounding: HalfRounding = HalfRounding::Upward,
        /// The arithmetic. Unset or `int64`, the ratio of the scales is rounded to 31 bits, and the
        /// rest is exact. In `float32` or `float64`, the zero point is added before rounding.
        compute_dtype: Option<String> = None,
        /// The result's integer type. Unset, `int8`.
        out_dtype: Option<DType> = None,
    }
}

impl Requantize {
    /// The float type of the arithmetic, unless that is in fixed point.
    fn float_type(&self) -> Result<Option<DType>, TypeError> {
        match self.compute_dtype.as_deref() {
            None | Some("None" | "int64") => Ok(None),
            Some(name @ ("float32" | "float64")) => Ok(DType::from_name(name)),
            Some(_) => Err(TypeError::invalid("compute_dtype must be int64, float32 or float64")),
        }
    }
}

impl Operator for Requantize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let q = solver.integer_tensor(0)?;
        require_parameters(solver, 1, q, self.axis)?;
        require_parameters(solver, 3, q, self.axis)?;
        self.float_type()?;
        require!(self.out_dtype.is_none_or(DType::is_int), "out_dtype must be an integer type");
        Ok(q.with_dtype(self.out_dtype.unwrap_or(DType::I8)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (float_type, out_dtype) = (self.float_type()?, self.out_dtype.unwrap_or(DType::I8));
        b.compose(operands, |_, [q, scale, zero, out_scale, out_zero]| {
            let [scale, out_scale, out_zero] =
                [scale, out_scale, out_zero].map(|parameter| per_channel(parameter, q, self.axis));
            let Some(dtype) = float_type else {
                let whole = rescaled(steps(q, zero, self.axis), [scale, out_scale], self.rounding);
                return saturate(whole + out_zero.cast(DType::I64), out_dtype);
            };
            let ratio = (scale.cast(DType::F64) / out_scale.cast(DType::F64)).cast(dtype);
            let zero = per_channel(zero, q, self.axis).cast(dtype);
            let real = (q.cast(dtype) - zero) * ratio + out_zero.cast(dtype);
            let whole = match self.rounding {
                HalfRounding::Upward => (real + 0.5).floor(),
                HalfRounding::AwayFromZero => real.round(),
            };
            saturate(whole, out_dtype)
        })
    }
}

/// Requires the two zero points and two scales that follow a product's operands.
pub(super) fn require_product_parameters(
    solver: &mut Solver,
    channels: &Dim,
) -> Result<(), TypeError> {
    solver.integer_tensor(0)?;
    solver.tensors::<6>()?;
    solver
        .tensor_where(2, "one int32", |zero| zero.dtype == DType::I32 && zero.size() == Dim::ONE)?;
    let fits = |zero: &TensorType| {
        zero.dtype == DType::I32 && [&Dim::ONE, channels].contains(&&zero.size())
    };
    solver.tensor_where(3, "one int32, or one for each output channel", fits).map(drop)
}

attributes! {
    /// `nn.dense` of `x - x_zero` and `weight - weight_zero`. The scales do not enter the value.
    pub(crate) struct QuantizedDense = "qnn.dense" {
        /// The number of rows of `weight`.
        units: Option<Dim> = None,
        /// The result's type.
        out_dtype: DType = DType::I32,
    }
}

impl Operator for QuantizedDense {
    fn relation(&self, solver: &mut Solver) -> Related {
        let result =
            Dense { units: self.units.clone(), out_dtype: Some(self.out_dtype) }.result(solver)?;
        require_product_parameters(solver, &result.shape[result.rank() - 1])?;
        Ok(result.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(&operands[..4], |_, [x, weight, x_zero, weight_zero]| {
            let product = quantized_matmul(
                [x.unsqueeze(0), x_zero.reshape(&[])],
                [weight, weight_zero.flatten()],
                true,
            );
            product.squeeze(0).cast(self.out_dtype)
        })
    }
}

attributes! {
    /// `nn.conv2d` of `x - x_zero` and `weight - weight_zero`. The scales do not enter the value.
    pub(crate) struct QuantizedConv = "qnn.conv2d" {
        /// As for `nn.conv2d`.
        strides: Vec<i64> = Vec::new(),
        /// As for `nn.conv2d`.
        padding: Vec<Dim> = Vec::new(),
        /// As for `nn.conv2d`.
        dilation: Vec<i64> = Vec::new(),
        /// As for `nn.conv2d`.
        groups: i64 = 1,
        /// As for `nn.conv2d`.
        channels: Option<Dim> = None,
        /// As for `nn.conv2d`.
        kernel_size: Option<Vec<Dim>> = None,
        /// As for `nn.conv2d`.
        data_layout: Option<String> = None,
        /// As for `nn.conv2d`.
        kernel_layout: Option<String> = None,
        /// As for `nn.conv2d`.
        out_layout: Option<String> = None,
        /// The result's type.
        out_dtype: DType = DType::I32,
    }
}

impl QuantizedConv {
    fn convolution(&self) -> Convolution {
        let Self {
            strides,
            padding,
            dilation,
            groups,
            channels,
            kernel_size,
            data_layout,
            kernel_layout,
            out_layout,
            out_dtype,
        } = self.clone();
        let (kind, out_dtype) = (ConvKind::Conv2d, Some(out_dtype));
        Convolution {
            kind,
            strides,
            padding,
            dilation,
            groups,
            channels,
            kernel_size,
            data_layout,
            kernel_layout,
            out_layout,
            out_dtype,
        }
    }
}

impl Operator for QuantizedConv {
    fn relation(&self, solver: &mut Solver) -> Related {
        let result = self.convolution().result(solver)?;
        let layout = Layout::of_data(&self.out_layout.clone().or(self.data_layout.clone()), 2)?;
        require_product_parameters(solver, &layout.logical_shape(&result.shape)[1])?;
        Ok(result.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.try_compose(&operands[..4], |_, [x, weight, x_zero, weight_zero]| {
            let geometry = self.convolution().geometry(&x.shape(), &weight.shape())?;
            // In the depthwise form the output channels span the weight's first two axes.
            let outer = geometry.kernel_shape[0].clone();
            let weight_zero = match weight_zero.size() {
                count if count == Dim::ONE => weight_zero.reshape(&[]),
                count => weight_zero.reshape(&[
                    outer.clone(),
                    count.floor_div(outer),
                    Dim::ONE,
                    Dim::ONE,
                ]),
            };
            let weight = geometry
                .kernel
                .to_stored(centred(geometry.kernel.to_logical(weight), weight_zero))?;
            Ok(centred(x, x_zero.reshape(&[])).apply_with(self.convolution(), &[weight]))
        })
    }
}

keywords! {
    /// The quantised operations on two tensors.
    pub(crate) enum QuantizedBinaryKind { Add = "qnn.add", Subtract = "qnn.subtract", Multiply = "qnn.mul" }
}

attributes! {
    /// The operation on the real numbers that `a` and `b` stand for, which broadcast, quantised
    /// again to the type of `a`. It rounds as `qnn.requantize` does by default: a product once, and
    /// each term of a sum or a difference by itself.
    pub(crate) struct QuantizedBinary = kind: QuantizedBinaryKind {
        /// The axis of `a` that a vector of scales or zero points runs along.
        lhs_axis: i64 = -1,
        /// The same for `b`.
        rhs_axis: i64 = -1,
    }
}

impl Operator for QuantizedBinary {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (a, b) = (solver.integer_tensor(0)?, solver.integer_tensor(1)?);
        let result = a.with_shape(solver.broadcast(&a.shape, &b.shape)?);
        require_parameters(solver, 2, a, self.lhs_axis)?;
        require_parameters(solver, 4, b, self.rhs_axis)?;
        require_parameters(solver, 6, &result, -1)?;
        Ok(result.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [a, b, a_scale, a_zero, b_scale, b_zero, scale, zero]| {
            let (left, right) = (steps(a, a_zero, self.lhs_axis), steps(b, b_zero, self.rhs_axis));
            let a_scale = per_channel(a_scale, a, self.lhs_axis);
            let b_scale = per_channel(b_scale, b, self.rhs_axis);
            let result = if a.rank() >= b.rank() { a } else { b };
            let [scale, zero] = [scale, zero].map(|parameter| per_channel(parameter, result, -1));
            let term = |steps, own_scale| rescaled(steps, [own_scale, scale], HalfRounding::Upward);
            let whole = match self.kind {
                QuantizedBinaryKind::Add => term(left, a_scale) + term(right, b_scale),
                QuantizedBinaryKind::Subtract => term(left, a_scale) - term(right, b_scale),
                QuantizedBinaryKind::Multiply => term(left * right, a_scale * b_scale),
            };
            saturate(whole + zero.cast(DType::I64), a.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Quantize>("qnn.quantize(x, scale, zero_point)")
            .not_differentiable(INTEGERS)
            .gives(
                "qnn.quantize([1.25f, -1.25f, 1e9f], 0.5f, 10, out_dtype=\"int16\")",
                "[13i16, 7i16, 32767i16]",
            ),
    );
    registry.add(
        Definition::new::<Dequantize>("qnn.dequantize(q, scale, zero_point)").gives(
            "qnn.dequantize([[3, 3], [5, 5]], [0.5f, 2f], 1, axis=0)",
            "[[1f, 1f], [8f, 8f]]",
        ),
    );
    registry.add(
        Definition::new::<Requantize>(
            "qnn.requantize(q, scale, zero_point, out_scale, out_zero_point)",
        )
        .not_differentiable(INTEGERS)
        .gives("qnn.requantize([3, -3], 1f, 0, 2f, 10, out_dtype=\"int32\")", "[12, 9]")
        .gives(
            "qnn.requantize([3, -3], 1f, 0, 2f, 10, rounding=\"TONEAREST\", out_dtype=\"int32\")",
            "[12, 8]",
        )
        // In 31 bits a sixth is a little less than a sixth, so neither product is a half.
        .gives("qnn.requantize([3, -3], 1f, 0, 6f, 0)", "[0i8, 0i8]")
        .gives("qnn.requantize([3, -3], 1f, 0, 6f, 0, compute_dtype=\"float64\")", "[1i8, 0i8]")
        .gives("qnn.requantize([9, 9, -9], [0f, 1e-30f, 1e30f], 0, 1f, 5)", "[5i8, 5i8, -128i8]")
        .fails(
            "qnn.requantize([3], 1f, 0, 2f, 0, compute_dtype=\"int8\")",
            "compute_dtype must be",
        ),
    );
    registry.add(
        Definition::new::<QuantizedDense>(
            "qnn.dense(x, weight, x_zero, weight_zero, x_scale, weight_scale)",
        )
        .not_differentiable(INTEGERS)
        .gives("qnn.dense([[3, 5]], [[4, 6], [1, 2]], 1, [2, 0], 1f, 1f)", "[[20, 10]]"),
    );
    registry.add(
        Definition::new::<QuantizedConv>(
            "qnn.conv2d(x, weight, x_zero, weight_zero, x_scale, weight_scale)",
        )
        .not_differentiable(INTEGERS)
        .gives(
            "qnn.conv2d([[[[3, 5]]]], [[[[4, 6]]]], 1, 2, 1f, 1f, padding=[0, 1, 0, 0])",
            "[[[[8, 20]]]]",
        ),
    );
    let values = [["[21]", "[2, 1]"], ["[5]", "[0, -1]"], ["[25]", "[1, 0]"]];
    for (kind, [value, of_halves]) in QuantizedBinaryKind::ALL.iter().zip(values) {
        let name = kind.keyword();
        registry.add(
            Definition::new::<QuantizedBinary>(&format!(
                "{name}(a, b, a_scale, a_zero, b_scale, b_zero, scale, zero)"
            ))
            .not_differentiable(INTEGERS)
            .gives(&format!("{name}([4], [6], 1f, 1, 0.5f, 2, 0.25f, 1)"), value)
            .gives(&format!("{name}([1, -1], [1, 1], 1f, 0, 1f, 0, 2f, 0)"), of_halves),
        );
    }
}
