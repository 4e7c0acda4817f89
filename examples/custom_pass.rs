//! A pass of one's own: finds `log(1 + x)` and computes it with `log1p`, which keeps small values.

use tenon::ir::DataflowPattern as Pattern;
use tenon::ops::UnaryKind;
use tenon::{Array, Model, Options};

fn use_log1p(model: &Model) -> Result<Model, tenon::Error> {
    let pattern =
        Pattern::call("log", [Pattern::call("add", [Pattern::any("x"), Pattern::constant("one")])]);
    model.rewrite(|b, call| {
        let Some(found) = pattern.matches(b.graph(), call) else { return Ok(None) };
        let is_one =
            b.value(found["one"]).is_some_and(|one| one.scalars().all(|x| x.to_f64() == 1.0));
        // The constant may be what gives the sum its shape.
        let keeps_type = b.ty(found["x"]) == b.ty(call);
        (is_one && keeps_type).then(|| b.unary(UnaryKind::Log1p, found["x"])).transpose()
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
