//! Einstein summation.

use crate::converter::prelude::*;

fn einsum<'f>(n: &Node<'f>) -> One<'f> {
    let equation = n.required("equation", Node::text)?.to_string();
    Ok(ops::Einsum { equation }.of(&n.inputs_from(0))?)
}

pub(super) const CONVERTERS: &[Converter] = &[one("Einsum", 12, "equation", einsum)];
