//! Gives the optimiser a rule and a cost function, and checks rules as the built-in ones are checked.

use tenon::ops::BinaryKind::{Add, Divide, Multiply};
use tenon::ops::UnaryKind::{Cos, Log, Sin, Tan};
use tenon::rules::{Call, Rule, Term, estimated_time};
use tenon::{Model, Options, Registry, testing};

/// `sin(x) / cos(x)` is `tan(x)`.
fn tangent(call: &Call) -> Option<Term> {
    let [above, below] = call.binary(Divide).next()?;
    let x = above.unary(Sin)?;
    (below.unary(Cos)? == x).then(|| Term::unary(Tan, x))
}

/// `log(a) + log(b)` is `log(a * b)`, though not where both are negative.
fn product_of_logarithms(call: &Call) -> Option<Term> {
    let [a, b] = call.binary(Add).next()?;
    Some(Term::unary(Log, Term::binary(Multiply, a.unary(Log)?, b.unary(Log)?)))
}

/// Run with `cargo run --example custom_rule`.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let program =
        |body| format!("fn (%x: Tensor[(64), float32], %y: Tensor[(64), float32]) {{ {body} }}");
    let (registry, rule) = (Registry::new(), Rule::rounding("tangent", tangent));
    testing::check_rule(&rule, &program("sin(%x) / cos(%x)"), &registry)?;
    testing::check_rule_spares(&rule, &program("sin(%x) / cos(%y)"), &registry)?;

    let unsound = Rule::rounding("logarithms", product_of_logarithms);
    println!(
        "{}",
        testing::check_rule(&unsound, &program("log(%x) + log(%y)"), &registry).unwrap_err()
    );

    // A rule only offers another way. The cost function decides whether it is taken.
    let (model, options) =
        (Model::parse(&program("sin(%x) / cos(%x)"))?, Options::new().rule(rule));
    let explanation = &model.explain(&options)?[0];
    println!("{explanation}");
    assert_eq!(explanation.rules["tangent"], 1);

    let wary = options.cost(|op, operands, results, target| match op.name() {
        "tan" => f64::INFINITY,
        _ => estimated_time(op, operands, results, target),
    });
    assert!(model.explain(&wary)?[0].rules.is_empty());
    Ok(())
}
