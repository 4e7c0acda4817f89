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

/// `x + bias`, if there is one.
pub(super) fn biased<'f>(x: Value<'f>, bias: Option<Value<'f>>) -> Value<'f> {
    bias.map_or(x, |bias| x + bias)
}

pub(super) fn gemm<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b] = n.inputs();
    require!(b.rank() == 2, "its second operand must be a matrix, but is {}", b.ty());
    let transposing = ops::Matmul::transposing(n.flag("transA") && a.rank() > 1, n.flag("transB"));
    let product = with_vectors(a, b, |a, b| a.apply_with(transposing, &[b]));
    let beta = n.float_or("beta", 1.0);
    let addend = n.optional(2).filter(|_| beta != 0.0).map(|addend| scaled(addend, beta));
    Ok(biased(scaled(product, n.float_or("alpha", 1.0)), addend).reshape(&product.shape()))
}

fn grouped_matmul<'f>(n: &Node<'f>) -> One<'f> {
    let [x, weights, groups] = n.inputs();
    let of_group = |table| rows_at(table, groups);
    let rows = x.unsqueeze(1).unsqueeze(1);
    let products =
        rows.apply_with(ops::Matmul::transposing(false, n.flag("transB")), &[of_group(weights)]);
    Ok(biased(products.squeeze(2), n.optional(3).map(of_group)))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Det", 11, "", |n| Ok(n.input(0).apply(ops::Determinant {}))),
    one("Gemm", 1, "alpha beta transA transB broadcast", gemm),
    one("GroupedMatMul", 29, "transB", grouped_matmul),
    one("MatMul", 1, "", |n| Ok(with_vectors(n.input(0), n.input(1), Value::matmul))),
];
