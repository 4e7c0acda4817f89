//! Operators that the first opsets had as experiments. Files of that time still use them.

use crate::converter::prelude::*;
use crate::shared::activations::{activate, parametric_softplus, scaled_tanh};
use crate::shared::arithmetic::with_channel_bias;

/// An activation whose `alpha` and `beta` have no defaults.
fn with_parameters<'f>(n: &Node<'f>, function: fn(Value<'f>, f64, f64) -> Value<'f>) -> One<'f> {
    let (alpha, beta) = (n.required("alpha", Node::float)?, n.required("beta", Node::float)?);
    activate(n, |x| function(x, alpha, beta))
}

fn image_scaler<'f>(n: &Node<'f>) -> One<'f> {
    let bias = n.floats("bias").map(|bias| n.builder.constant(Array::vector(bias)));
    activate(n, |x| {
        with_channel_bias(x * n.float_or("scale", 1.0), bias.map(|bias| bias.cast(x.dtype())))
    })
}

fn crop<'f>(n: &Node<'f>) -> One<'f> {
    let (x, border) = (n.input(0), n.required("border", Node::ints)?);
    let (&[left, top, right, bottom], [_, _, height, width]) = (&border[..], x.dims()) else {
        return Err(Fault::Here("border must have four values".into()));
    };
    let [lowest, rightmost] = match n.ints("scale").as_deref() {
        None => [height - bottom, width - right],
        Some(&[height, width]) => [Dim::from(top) + height, Dim::from(left) + width],
        Some(_) => return Err(Fault::Here("scale must have two values".into())),
    };
    Ok(x.slice(2, top, lowest).slice(3, left, rightmost))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Affine", 1, "alpha beta", |n| activate(n, |x| x * n.float_or("alpha", 1.0) + n.float_or("beta", 0.0))),
    one("Crop", 1, "border scale", crop),
    one("ImageScaler", 1, "bias scale", image_scaler),
    one("ParametricSoftplus", 1, "alpha beta", |n| with_parameters(n, parametric_softplus)),
    one("Scale", 1, "scale", |n| activate(n, |x| x * n.float_or("scale", 1.0))),
    one("ScaledTanh", 1, "alpha beta", |n| with_parameters(n, scaled_tanh)),
];
