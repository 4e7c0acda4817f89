//! Quantised arithmetic: an integer q stands for the real number `(q - zero_point) * scale`.
//!
//! A scale is `float32` and a zero point is `int32`. Each is a scalar, or a vector along one axis.

use super::nn::{ConvKind, Convolution, Dense, Layout, Matmul};
use crate::ops::prelude::*;

/// Requires a scale and then a zero point for `x`, starting at operand `first`.
fn require_parameters(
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

/// A float that is already whole, clamped to the range of an integer type and cast to it.
pub fn saturate(whole: Value<'_>, dtype: DType) -> Value<'_> {
    whole
        .maximum(Scalar::lowest(dtype).to_f64())
        .minimum(Scalar::highest(dtype).to_f64())
        .cast(dtype)
}

fn real<'f>(q: Value<'f>, [scale, zero_point]: [Value<'f>; 2], axis: i64) -> Value<'f> {
    (q.cast(DType::I32) - per_channel(zero_point, q, axis)).cast(DType::F32)
        * per_channel(scale, q, axis)
}

fn quantized<'f>(
    x: Value<'f>,
    [scale, zero_point]: [Value<'f>; 2],
    axis: i64,
    dtype: DType,
) -> Value<'f> {
    let steps = (x / per_channel(scale, x, axis)).round();
    saturate(steps + per_channel(zero_point, x, axis).cast(DType::F32), dtype)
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
    pub struct Quantize = "qnn.quantize" {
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
        b.formula(operands, |_, [x, scale, zero]| {
            quantized(x.cast(DType::F32), [scale, zero], self.axis, self.out_dtype)
        })
    }
}

attributes! {
    /// `(q - zero_point) * scale`.
    pub struct Dequantize = "qnn.dequantize" {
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
        b.formula(operands, |_, [q, scale, zero]| {
            real(q, [scale, zero], self.axis).cast(self.out_dtype.unwrap_or(DType::F32))
        })
    }
}

keywords! {
    /// Where halves go when requantising.
    pub enum HalfRounding { Upward = "UPWARD" | "None", AwayFromZero = "TONEAREST" }
}

attributes! {
    /// The same real numbers under another scale and zero point, rounded and clamped.
    pub struct Requantize = "qnn.requantize" {
        /// The axis that a vector of scales or zero points runs along.
        axis: i64 = -1,
        /// Where halves go.
        rounding: HalfRounding = HalfRounding::Upward,
        /// Has no effect: the arithmetic is `float64`, where TVM's fixed point can differ by 1.
        compute_dtype: Option<String> = None,
        /// The result's integer type. Unset, `int8`.
        out_dtype: Option<DType> = None,
    }
}

impl Operator for Requantize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let q = solver.integer_tensor(0)?;
        require_parameters(solver, 1, q, self.axis)?;
        require_parameters(solver, 3, q, self.axis)?;
        require!(self.out_dtype.is_none_or(DType::is_int), "out_dtype must be an integer type");
        Ok(q.with_dtype(self.out_dtype.unwrap_or(DType::I8)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.formula(operands, |_, [q, scale, zero, out_scale, out_zero]| {
            let [scale, zero, out_scale, out_zero] = [scale, zero, out_scale, out_zero]
                .map(|parameter| per_channel(parameter, q, self.axis).cast(DType::F64));
            let steps = (q.cast(DType::F64) - zero) * (scale / out_scale);
            let whole = if self.rounding == HalfRounding::Upward {
                (steps + 0.5).floor()
            } else {
                steps.round()
            };
            saturate(whole + out_zero, self.out_dtype.unwrap_or(DType::I8))
        })
    }
}

/// Requires the two zero points and two scales that follow a product's operands.
fn require_product_parameters(solver: &mut Solver, channels: &Dim) -> Result<(), TypeError> {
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
    pub struct QuantizedDense = "qnn.dense" {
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
        b.formula(&operands[..4], |_, [x, weight, x_zero, weight_zero]| {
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
    pub struct QuantizedConv = "qnn.conv2d" {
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
        b.try_formula(&operands[..4], |_, [x, weight, x_zero, weight_zero]| {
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
    pub enum QuantizedBinaryKind { Add = "qnn.add", Subtract = "qnn.subtract", Multiply = "qnn.mul" }
}

attributes! {
    /// The operation on the real numbers that `a` and `b` stand for, which broadcast, quantised
    /// again to the type of `a`.
    pub struct QuantizedBinary = kind: QuantizedBinaryKind {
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
        b.formula(operands, |_, [a, b, a_scale, a_zero, b_scale, b_zero, scale, zero]| {
            let (left, right) = (
                real(a, [a_scale, a_zero], self.lhs_axis),
                real(b, [b_scale, b_zero], self.rhs_axis),
            );
            let result = match self.kind {
                QuantizedBinaryKind::Add => left + right,
                QuantizedBinaryKind::Subtract => left - right,
                QuantizedBinaryKind::Multiply => left * right,
            };
            quantized(result, [scale, zero], -1, a.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    const INTEGERS: &str = "it works on integers";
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
    for (kind, value) in QuantizedBinaryKind::ALL.iter().zip(["[21]", "[5]", "[25]"]) {
        let name = kind.keyword();
        registry.add(
            Definition::new::<QuantizedBinary>(&format!(
                "{name}(a, b, a_scale, a_zero, b_scale, b_zero, scale, zero)"
            ))
            .not_differentiable(INTEGERS)
            .gives(&format!("{name}([4], [6], 1f, 1, 0.5f, 2, 0.25f, 1)"), value),
        );
    }
}
