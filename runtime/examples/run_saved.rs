//! Runs a saved model with the runtime alone, on inputs of zeros in which each named dimension is 1.
//!
//! ```text
//! tenon compile model.onnx model.tenon
//! cargo run --release -p tenon-runtime --example run_saved model.tenon
//! ```

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use tenon_runtime::saved::Saved;
use tenon_runtime::{Array, Bindings, Memory, Run, Runs, Team, View};

fn run() -> Result<(), Box<dyn Error>> {
    let path = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: run_saved MODEL.tenon")?);
    let mut team = Team::new(std::thread::available_parallelism()?.get(), None);
    // SAFETY: whoever names the file runs it, as they would any other program.
    #[allow(unsafe_code)]
    let program = unsafe { Saved::open(&path)?.program(&mut team) }?;
    let interface = &program.plan.interface;

    let (mut dimensions, mut inputs) = (Bindings::default(), Vec::new());
    for port in &interface.inputs {
        let symbols = port.ty.shape.iter().flat_map(|extent| extent.formula.symbols());
        symbols.for_each(|symbol| dimensions.bind(symbol, 1));
        let zeros = Array::from_fn(port.ty.dtype, &port.ty.extents(&dimensions), |_| 0.into())?;
        inputs.push(View::from(zeros));
    }

    let (mut memory, keys) = (Memory::default(), Runs::new(None).next_keys());
    let results = program.run(&inputs, &mut Run::new(team, &mut memory, keys))?;
    for (port, result) in interface.outputs.iter().zip(results) {
        let first: Vec<_> = result.scalars().take(4).map(|element| element.to_f64()).collect();
        println!("{:?}: {} {:?}, starting {first:?}", port.name, result.dtype(), result.shape());
    }
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
