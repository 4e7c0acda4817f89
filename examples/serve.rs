//! Serves requests of different sizes from several threads, with one copy of the compiled model.

use std::thread;

use tenon::{Array, Cancel, Compiled, Error, Model, Options};

/// Asks for the exclusive or of 0 and 1, `rows` times over, into a buffer that is used again.
fn serve(compiled: &Compiled, rows: usize, answers: &mut Vec<f32>) -> Result<(), Error> {
    let request = Array::from_vec(&[rows, 2], [0f32, 1.].repeat(rows))?;
    compiled.run_into(&[request], &mut [answers])?;
    assert!(answers[..rows].iter().all(|&answer| answer == 1.));
    Ok(())
}

/// Run with `cargo run --example serve`.
pub fn main() -> Result<(), Error> {
    let model = Model::parse(include_str!("models/perceptron.relay"))?;
    // The callers are parallel already, so each run stays on its caller's thread.
    let compiled = &model.compile(&Options::new().threads(1))?;
    thread::scope(|scope| {
        let worker = move || {
            let mut answers = vec![0.; 100];
            (1..=100).try_for_each(|rows| serve(compiled, rows, &mut answers))
        };
        let workers: Vec<_> = (0..8).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })?;
    println!("800 requests of 100 sizes took {} compilation", compiled.compilations());

    // A request that takes too long can be stopped from another thread.
    let endless =
        Model::parse("def @main(%i: int32) -> int32 { @main(%i + 1) }")?.compile(&Options::new())?;
    let cancel = Cancel::new();
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(std::time::Duration::from_millis(20));
            cancel.cancel();
        });
        endless.run_cancellable(&[Array::scalar(0)], &cancel)
    });
    assert!(matches!(outcome, Err(Error::Cancelled)));
    Ok(())
}
