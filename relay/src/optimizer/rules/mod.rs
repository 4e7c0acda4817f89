//! The built-in rules, a family to a file.
//!
//! A rule's term is kept only if it has the type of the call that matched, which settles most
//! questions of broadcasting. Several patterns may share a name. A search is written in Rust where
//! no pattern could say it: where operands are any number, or are found among many groupings.

mod attention;
mod branches;
mod clips;
mod functions;
mod identities;
mod integers;
mod movement;
mod normalization;
mod parts;
mod products;
mod quantized;
mod reductions;
mod resampling;
mod shapes;
mod weights;

use std::sync::LazyLock;

use super::pattern::Reading;
use super::{Call, Class, Rule, Term};
use crate::Registry;

/// The built-in operators.
pub(super) static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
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
        products::rules,
        branches::rules,
        parts::rules,
        reductions::rules,
        resampling::rules,
    ];
    families.into_iter().flat_map(|family| family()).map(Rule::built_in).collect()
});

/// Every rule that tenon has.
pub fn built_in_rules() -> Vec<Rule> {
    RULES.clone()
}

/// A pattern that may change rounding.
fn rounding(name: &str, text: &str) -> Rule {
    Rule::read(name, text, &REGISTRY, Reading::BuiltInRule)
        .unwrap_or_else(|fault| panic!("the built-in rule `{text}` is malformed: {fault}"))
}

/// A pattern that keeps every bit.
fn exact(name: &str, text: &str) -> Rule {
    rounding(name, text).keeping_rounding()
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
