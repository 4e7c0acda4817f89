//! Activation functions.

use ops::UnaryKind;

use crate::converter::prelude::*;
use crate::shared::activations::{
    activate, celu, elu, hard_sigmoid, hard_swish, leaky_relu, relu, softplus, softsign, swish,
    thresholded_relu,
};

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
    Ok(n.scope.importer.broadcast(x.lt(0).select(x * slope, x), &[x.shape(), slope.shape()]))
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
