//! Builds scaled dot-product attention in Rust, prints it as Relay text, and runs it.

use tenon::{Array, DType, Graph, Options, named};

/// Run with `cargo run --example build_graph`.
pub fn main() -> Result<(), tenon::Error> {
    let graph = Graph::new();
    let [queries, keys, values] = ["queries", "keys", "values"]
        .map(|name| graph.input(name, [named("length"), 4.into()], DType::F32));
    let scores = (queries.matmul(keys.transpose(..)?)? / 2.0)?;
    let model = graph.finish(&[scores.softmax(-1)?.matmul(values)?])?;
    println!("{model}");

    // A mistake is reported by the step that makes it, with its line.
    println!("{}", queries.sum([0, 2]).unwrap_err());

    // Equal scores give the mean of the values.
    let zeros = Array::from_vec(&[2, 4], vec![0f32; 8])?;
    let rows = Array::from_vec(&[2, 4], vec![1f32, 2., 3., 4., 3., 4., 5., 6.])?;
    let results = model.compile(&Options::new())?.run(&[zeros.clone(), zeros, rows])?;
    assert_eq!(results[0].elements::<f32>()?[..4], [2., 3., 4., 5.]);
    Ok(())
}
