//! Sums and products in which `float16` rounds only once.

use crate::converter::prelude::*;

/// A function of floats, which some opsets define for integers too.
pub(crate) fn through_floats<'f>(
    x: Value<'f>,
    function: impl FnOnce(Value<'f>) -> Value<'f>,
) -> Value<'f> {
    function(if x.dtype().is_float() { x.widen() } else { x.cast(DType::F64) }).cast(x.dtype())
}

/// `product` with NumPy's rule for vectors: each is a matrix for the product, and not in the result.
pub(crate) fn with_vectors<'f>(
    a: Value<'f>,
    b: Value<'f>,
    product: impl FnOnce(Value<'f>, Value<'f>) -> Value<'f>,
) -> Value<'f> {
    match (a.rank(), b.rank()) {
        (1, 1) => product(a.unsqueeze(0), b.unsqueeze(1)).reshape(&[]),
        (1, _) => product(a.unsqueeze(0), b).squeeze(-2),
        (_, 1) => product(a, b.unsqueeze(1)).squeeze(-1),
        _ => product(a, b),
    }
}

/// `x * factor`, with no step when the factor is 1.
pub(crate) fn scaled(x: Value<'_>, factor: f64) -> Value<'_> {
    if factor == 1.0 { x } else { through_floats(x, |x| x * factor) }
}

/// `x + bias`, if there is one, in which `float16` has not been rounded yet.
pub(crate) fn biased<'f>(x: Value<'f>, bias: Option<Value<'f>>) -> Value<'f> {
    bias.map_or(x.widen(), |bias| x.widen() + bias.widen())
}

/// The product of two matrices, in which `float16` has not been rounded yet.
pub(crate) fn wide_product<'f>(a: Value<'f>, b: Value<'f>, transposes: [bool; 2]) -> Value<'f> {
    let product = ops::Matmul::transposing(transposes[0], transposes[1]);
    a.apply_with(ops::Matmul { out_dtype: wide_type(a, b), ..product }, &[b])
}

/// The `out_dtype` that keeps a sum of products from being rounded to a narrow float.
pub(crate) fn wide_type(a: Value, b: Value) -> Option<DType> {
    (a.dtype().float_format().is_some() && a.dtype() == b.dtype()).then_some(DType::F32)
}

/// `x` plus one number for each channel, if there are any. `x` is not `float16`.
pub(crate) fn with_channel_bias<'f>(x: Value<'f>, bias: Option<Value<'f>>) -> Value<'f> {
    bias.map_or(x, |bias| x.apply_with(ops::BiasAdd::new(), &[bias.widen()]))
}
