//! Einstein summation.

use crate::converter::prelude::*;

fn einsum<'f>(n: &Node<'f>) -> One<'f> {
    let equation = n.required("equation", Node::text)?.to_string();
    let matmul = |a: Value<'f>, b| n.scope.importer.batched(a.matmul(b), [a, b]);
    Ok(ops::Einsum { equation }.by_products(&n.inputs_from(0), matmul)?)
}

pub(super) const CONVERTERS: &[Converter] = &[one("Einsum", 12, "equation", einsum)];
