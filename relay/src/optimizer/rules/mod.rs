//! The built-in rules, a family to a file.
//!
//! A rule's term is kept only if it has the type of the call that matched, which settles most
//! questions of broadcasting. Every rule has a row in `../tests.rs`, with a near miss.

mod attention;
mod clips;
mod functions;
mod identities;
mod integers;
mod movement;
mod normalization;
mod quantized;
mod shapes;
mod weights;

use super::{Call, Class, Rule, Term};

/// Every rule that tenon has.
pub fn built_in_rules() -> Vec<Rule> {
    let families = [
        shapes::rules,
        movement::rules,
        identities::rules,
        clips::rules,
        integers::rules,
        weights::rules,
        functions::rules,
        normalization::rules,
        attention::rules,
        quantized::rules,
    ];
    families.into_iter().flat_map(|family| family()).collect()
}

/// Whether a constant is `value` as an exporter would have rounded it.
fn is_about(number: f64, value: f64) -> bool {
    (number - value).abs() <= 1e-6 * value.abs()
}

/// The tensor and the factor, if a call multiplies or divides by a finite number other than 0.
fn scaled<'g>(call: &Call<'g>) -> Option<(Class<'g>, f64)> {
    use crate::ops::BinaryKind::{Divide, Multiply};
    let quotient = || call.with_number(Divide).map(|(x, divisor)| (x, 1.0 / divisor));
    call.with_number(Multiply)
        .or_else(quotient)
        .filter(|(x, factor)| x.dtype().is_float() && (*factor as f32).is_normal())
}

/// `x` without the factors that it was multiplied by, and their product.
fn unscaled(mut x: Class) -> (Class, f64) {
    const MOST_FACTORS: usize = 4;
    let mut product = 1.0;
    for _ in 0..MOST_FACTORS {
        let Some((inner, factor)) = x.calls().find_map(|call| scaled(&call)) else { break };
        (x, product) = (inner, product * factor);
    }
    (x, product)
}
