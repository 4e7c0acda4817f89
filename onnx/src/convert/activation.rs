//! Activation functions.

use ops::UnaryKind;

use super::elementwise::through_floats;
use super::prelude::*;

/// An activation of the first input, in which `float16` rounds only once.
pub(super) fn activate<'f>(n: &Node<'f>, function: impl FnOnce(Value<'f>) -> Value<'f>) -> One<'f> {
    Ok(through_floats(n.input(0), function))
}

pub(super) fn relu(x: Value<'_>) -> Value<'_> {
    x.apply(ops::Relu {})
}

pub(super) fn leaky_relu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.lt(0.0).select(x * alpha, x)
}

pub(super) fn elu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.lt(0.0).select(x.minimum(0.0).expm1() * alpha, x)
}

pub(super) fn celu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.maximum(0.0) + ((x.minimum(0.0) / alpha).expm1() * alpha).minimum(0.0)
}

pub(super) fn scaled_tanh(x: Value<'_>, alpha: f64, beta: f64) -> Value<'_> {
    (x * beta).tanh() * alpha
}

pub(super) fn parametric_softplus(x: Value<'_>, alpha: f64, beta: f64) -> Value<'_> {
    softplus(x * beta) * alpha
}

pub(super) fn hard_swish(x: Value<'_>) -> Value<'_> {
    x * hard_sigmoid(x, 1.0 / 6.0, 0.5)
}

pub(super) fn hard_sigmoid(x: Value<'_>, alpha: f64, beta: f64) -> Value<'_> {
    (x * alpha + beta).clip(0.0, 1.0)
}

/// `log(1 + exp(x))`, in a form that cannot overflow.
pub(super) fn softplus(x: Value<'_>) -> Value<'_> {
    x.maximum(0.0) + (-x.abs()).exp().log1p()
}

pub(super) fn softsign(x: Value<'_>) -> Value<'_> {
    x / (x.abs() + 1.0)
}

pub(super) fn thresholded_relu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.gt(alpha).select(x, 0.0)
}

pub(super) fn swish(x: Value<'_>, alpha: f64) -> Value<'_> {
    x * (if alpha == 1.0 { x } else { x * alpha }).sigmoid()
}

fn gelu<'f>(n: &Node<'f>, x: Value<'f>) -> Value<'f> {
    x.unary(n.choice("approximate", &[("none", UnaryKind::Gelu), ("tanh", UnaryKind::GeluTanh)]))
}

fn selu<'f>(n: &Node<'f>) -> One<'f> {
    let (alpha, gamma) = if n.opset < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    activate(n, |x| elu(x, n.float_or("alpha", alpha)) * n.float_or("gamma", gamma))
}

fn prelu<'f>(n: &Node<'f>) -> One<'f> {
    let [x, slope] = n.inputs();
    // Before opset 7, a vector has a slope for each channel.
    let slope = if n.opset < 7 && slope.rank() == 1 { slope.along(1, x.rank()) } else { slope };
    Ok(x.lt(0).select(x * slope, x))
}

fn shrink<'f>(n: &Node<'f>) -> One<'f> {
    let (bias, threshold) = (n.float_or("bias", 0.0), n.float_or("lambd", 0.5));
    activate(n, |x| x.lt(-threshold).select(x + bias, x.gt(threshold).select(x - bias, 0.0)))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Celu", 12, "alpha", |n| activate(n, |x| celu(x, n.float_or("alpha", 1.0)))),
    one("Elu", 1, "alpha", |n| activate(n, |x| elu(x, n.float_or("alpha", 1.0)))),
    one("GeGLU", 29, "approximate", |n| activate(n, |x| gelu(n, x) * n.input(1).widen())),
    one("Gelu", 20, "approximate", |n| Ok(gelu(n, n.input(0)))),
    one("HardSigmoid", 1, "alpha beta", |n| activate(n, |x| hard_sigmoid(x, n.float_or("alpha", 0.2), n.float_or("beta", 0.5)))),
    one("HardSwish", 14, "", |n| activate(n, hard_swish)),
    one("LeakyRelu", 1, "alpha", |n| activate(n, |x| leaky_relu(x, n.float_or("alpha", 0.01)))),
    one("Mish", 18, "", |n| activate(n, |x| x * softplus(x).tanh())),
    one("PRelu", 1, "", prelu),
    one("Relu", 1, "", |n| Ok(relu(n.input(0)))),
    one("Selu", 1, "alpha gamma", selu),
    one("Shrink", 9, "bias lambd", shrink),
    one("Sigmoid", 1, "", |n| Ok(n.input(0).sigmoid())),
    one("Softplus", 1, "", |n| activate(n, softplus)),
    one("Softsign", 1, "", |n| activate(n, softsign)),
    one("SwiGLU", 28, "alpha", |n| activate(n, |x| swish(x, n.float_or("alpha", 1.0)) * n.input(1).widen())),
    one("Swish", 24, "alpha", |n| activate(n, |x| swish(x, n.float_or("alpha", 1.0)))),
    one("ThresholdedRelu", 1, "alpha", |n| activate(n, |x| thresholded_relu(x, n.float_or("alpha", 1.0)))),
];
