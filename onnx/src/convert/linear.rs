//! Products of matrices.

use super::elementwise::through_floats;
use super::index::rows_at;
use super::prelude::*;

/// `product` with NumPy's rule for vectors: each is a matrix for the product, and not in the result.
pub(super) fn with_vectors<'f>(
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
pub(super) fn scaled(x: Value<'_>, factor: f64) -> Value<'_> {
    if factor == 1.0 { x } else { through_floats(x, |x| x * factor) }
}

/// `x + bias`, if there is one, in which `float16` has not been rounded yet.
pub(super) fn biased<'f>(x: Value<'f>, bias: Option<Value<'f>>) -> Value<'f> {
    bias.map_or(x.widen(), |bias| x.widen() + bias.widen())
}

/// The product of two matrices, in which `float16` has not been rounded yet.
pub(super) fn wide_product<'f>(a: Value<'f>, b: Value<'f>, transposes: [bool; 2]) -> Value<'f> {
    let product = ops::Matmul::transposing(transposes[0], transposes[1]);
    a.apply_with(ops::Matmul { out_dtype: wide_type(a, b), ..product }, &[b])
}

/// The `out_dtype` that keeps a sum of products from being rounded to `float16`.
pub(super) fn wide_type(a: Value, b: Value) -> Option<DType> {
    (a.dtype() == DType::F16 && b.dtype() == DType::F16).then_some(DType::F32)
}

/// The result of a `Gemm`, before it is rounded.
pub(super) fn gemm<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b] = n.inputs();
    require!(b.rank() == 2, "its second operand must be a matrix, but is {}", b.ty());
    let transposes = [n.flag("transA") && a.rank() > 1, n.flag("transB")];
    let product = with_vectors(a, b, |a, b| wide_product(a, b, transposes));
    let beta = n.float_or("beta", 1.0);
    let addend = n.optional(2).filter(|_| beta != 0.0).map(|addend| scaled(addend.widen(), beta));
    Ok(biased(scaled(product, n.float_or("alpha", 1.0)), addend).reshape(&product.shape()))
}

fn grouped_matmul<'f>(n: &Node<'f>) -> One<'f> {
    let [x, weights, groups] = n.inputs();
    let of_group = |table| rows_at(table, groups);
    let rows = x.unsqueeze(1).unsqueeze(1);
    let products = wide_product(rows, of_group(weights), [false, n.flag("transB")]);
    Ok(biased(products.squeeze(2), n.optional(3).map(of_group)).cast(x.dtype()))
}

fn matmul<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b] = n.inputs();
    let batch = |x: Value| [x.dims_to(x.rank().saturating_sub(2)), vec![Dim::ONE; 2]].concat();
    Ok(n.scope.importer.broadcast(with_vectors(a, b, Value::matmul), &[batch(a), batch(b)]))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Det", 11, "", |n| Ok(n.input(0).apply(ops::Determinant {}))),
    one("Gemm", 1, "alpha beta transA transB broadcast", |n| Ok(gemm(n)?.cast(n.input(0).dtype()))),
    one("GroupedMatMul", 29, "transB", grouped_matmul),
    one("MatMul", 1, "", matmul),
];
