//! Checks of values that another format refuses and the standard would give a meaning to.

use crate::converter::prelude::*;

/// The first input as `int64`. It is an error, which names it as `what`, unless every element is at
/// least 0 and less than the second input.
fn below<'f>(n: &Node<'f>) -> One<'f> {
    let [values, end] = n.inputs();
    Ok(n.below(&n.required("what", Node::text)?, values, &end.to_dim()))
}

pub(super) const CONVERTERS: &[Converter] = &[one("Below", 1, "what", below)];
