//! Loads a model, compiles it once, and runs it on batches of two sizes.

use tenon::{Array, Model, Options};

/// Run with `cargo run --example run_model`.
pub fn main() -> Result<(), tenon::Error> {
    let model =
        Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/models/perceptron.relay"))?;
    for port in model.inputs().iter().chain(&model.outputs()) {
        println!("{}: {}", port.name, port.ty);
    }
    let compiled = model.compile(&Options::new())?;

    let table = Array::from_vec(&[4, 2], vec![0f32, 0., 0., 1., 1., 0., 1., 1.])?;
    let results = compiled.run_named([("x", table)])?;
    println!("exclusive or: {:?}", results[0].elements::<f32>()?);
    assert_eq!(results[0].elements::<f32>()?[..], [0., 1., 1., 0.]);

    let results = compiled.run(&[ndarray::array![[1f32, 0.]].into()])?;
    assert_eq!(results[0].to_ndarray::<f32>()?[[0]], 1.);
    assert_eq!(compiled.compilations(), 1);
    Ok(())
}
