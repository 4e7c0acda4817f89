//! A pass of one's own: finds `log(1 + x)` and computes it with `log1p`, which keeps small values.

use tenon::ir::DataflowPattern;
use tenon::ops::UnaryKind;
use tenon::{Array, Model, Options, Registry};

fn use_log1p(model: &Model) -> Result<Model, tenon::Error> {
    let pattern = DataflowPattern::parse("log(1f + %x)", &Registry::new())?;
    model.rewrite(|b, call| {
        let found = pattern.matches(b.graph(), call);
        found.map(|found| b.unary(UnaryKind::Log1p, found["x"])).transpose()
    })
}

/// Run with `cargo run --example custom_pass`.
pub fn main() -> Result<(), tenon::Error> {
    let model = Model::parse("fn (%x: Tensor[(n), float32]) { (log(1f + %x), log(2f + %x)) }")?;
    let rewritten = use_log1p(&model)?;
    println!("{rewritten}");

    let first_result = |model: &Model| -> Result<f32, tenon::Error> {
        let results = model.compile(&Options::new())?.run(&[Array::vector(vec![1e-10f32])])?;
        Ok(results[0].elements()?[0])
    };
    assert_eq!((first_result(&model)?, first_result(&rewritten)?), (0.0, 1e-10));
    assert_eq!(rewritten.to_string().matches("log1p").count(), 1);
    Ok(())
}
