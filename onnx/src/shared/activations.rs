//! Activation functions of a value.

use super::arithmetic::through_floats;
use crate::converter::prelude::*;

/// An activation of the first input, in which `float16` rounds only once.
pub(crate) fn activate<'f>(n: &Node<'f>, function: impl FnOnce(Value<'f>) -> Value<'f>) -> One<'f> {
    Ok(through_floats(n.input(0), function))
}

pub(crate) fn relu(x: Value<'_>) -> Value<'_> {
    x.apply(ops::Relu {})
}

pub(crate) fn leaky_relu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.lt(0.0).select(x * alpha, x)
}

pub(crate) fn elu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.lt(0.0).select(x.minimum(0.0).expm1() * alpha, x)
}

pub(crate) fn celu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.maximum(0.0) + ((x.minimum(0.0) / alpha).expm1() * alpha).minimum(0.0)
}

pub(crate) fn scaled_tanh(x: Value<'_>, alpha: f64, beta: f64) -> Value<'_> {
    (x * beta).tanh() * alpha
}

pub(crate) fn parametric_softplus(x: Value<'_>, alpha: f64, beta: f64) -> Value<'_> {
    softplus(x * beta) * alpha
}

pub(crate) fn hard_swish(x: Value<'_>) -> Value<'_> {
    x * hard_sigmoid(x, 1.0 / 6.0, 0.5)
}

pub(crate) fn hard_sigmoid(x: Value<'_>, alpha: f64, beta: f64) -> Value<'_> {
    (x * alpha + beta).clip(0.0, 1.0)
}

/// `log(1 + exp(x))`, in a form that cannot overflow.
pub(crate) fn softplus(x: Value<'_>) -> Value<'_> {
    x.maximum(0.0) + (-x.abs()).exp().log1p()
}

pub(crate) fn softsign(x: Value<'_>) -> Value<'_> {
    x / (x.abs() + 1.0)
}

pub(crate) fn thresholded_relu(x: Value<'_>, alpha: f64) -> Value<'_> {
    x.gt(alpha).select(x, 0.0)
}

pub(crate) fn swish(x: Value<'_>, alpha: f64) -> Value<'_> {
    x * (if alpha == 1.0 { x } else { x * alpha }).sigmoid()
}

pub(crate) fn softmax(x: Value<'_>, axis: i64) -> Value<'_> {
    x.apply(ops::Softmax { kind: ops::SoftmaxKind::Softmax, axis })
}
