//! Products of matrices.

use crate::converter::prelude::*;
use crate::shared::arithmetic::{biased, scaled, wide_product, with_vectors};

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
    let of_group = |table: Value<'f>| table.rows_at(groups);
    let rows = x.unsqueeze(1).unsqueeze(1);
    let products = wide_product(rows, of_group(weights), [false, n.flag("transB")]);
    Ok(biased(products.squeeze(2), n.optional(3).map(of_group)).cast(x.dtype()))
}

fn matmul<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b] = n.inputs();
    Ok(n.scope.importer.batched(with_vectors(a, b, Value::matmul), [a, b]))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("Det", 11, "", |n| Ok(n.input(0).apply(ops::Determinant {}))),
    one("Gemm", 1, "alpha beta transA transB broadcast", |n| Ok(gemm(n)?.cast(n.input(0).dtype()))),
    one("GroupedMatMul", 29, "transB", grouped_matmul),
    one("MatMul", 1, "", matmul),
];
