//! Gives the optimiser a rule and a cost function, and checks rules as the built-in ones are checked.

use tenon::ops::{Concatenate, UnaryKind};
use tenon::rules::{Call, Rule, Term, estimated_time};
use tenon::{Model, Options, Registry, testing};

/// What no pattern can say is a search in Rust: here, the sine of any number of joined parts.
fn one_sine(call: &Call) -> Option<Term> {
    call.of::<Concatenate>()?;
    let angles = call.operands.iter().map(|part| part.unary(UnaryKind::Sin));
    let joined = Term::call(call.op.clone(), angles.collect::<Option<Vec<_>>>()?);
    Some(Term::unary(UnaryKind::Sin, joined))
}

/// Run with `cargo run --example custom_rule`.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let registry = Registry::new();
    let rule = Rule::parse("tangent", "sin(%x) / cos(%x) => tan(%x)", &registry)?;
    testing::check_pattern(&rule)?;

    // It does not hold where both are negative, and the check finds that.
    let unsound = Rule::parse("logarithms", "log(%x) + log(%y) => log(%x * %y)", &registry)?;
    println!("{}", testing::check_pattern(&unsound).unwrap_err());

    // A search has no pattern to draw programs from, so it is given them.
    let program =
        |body| format!("fn (%x: Tensor[(64), float32], %y: Tensor[(64), float32]) {{ {body} }}");
    let search = Rule::exact("one-sine", one_sine);
    testing::check_rule(&search, &program("concatenate((sin(%x), sin(%y)))"), &registry)?;
    testing::check_rule_spares(&search, &program("concatenate((sin(%x), cos(%y)))"), &registry)?;

    // A rule only offers another way. The cost function decides whether it is taken.
    let model = Model::parse(&program("sin(%x) / cos(%x)"))?;
    let options = Options::new().rule(rule);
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
