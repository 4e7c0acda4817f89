//! Gradients against finite differences.

use tenon_relay::{Builder, Module, TensorType};
use tenon_te::{Array, DType};

use super::Failure;
use crate::{Backend, Error, Model, OptLevel, Options};

/// The step of the central differences. In `float64` they are then good to about eight digits.
const STEP: f64 = 1e-5;
const TOLERANCE: f64 = 1e-5;

/// Checks the gradient of `model` with respect to each of its `float64` inputs, at these inputs,
/// against central differences. They must not lie on a kink, such as 0 for `nn.relu`.
///
/// The results are given unequal weights first, since a plain sum would hide many faults.
///
/// ```
/// use tenon::{Array, Model, testing};
///
/// let model = Model::parse("fn (%x: Tensor[(2), float64]) { nn.softmax(%x * %x) }")?;
/// testing::check_gradient(&model, &[Array::vector(vec![0.5, -1.5])])?;
/// # Ok::<(), testing::Failure>(())
/// ```
pub fn check_gradient(model: &Model, inputs: &[Array]) -> Result<(), Failure> {
    let options =
        Options::new().backend(Backend::Interpreter).opt(OptLevel::None).repeating_draws();
    let weighted = Model::from(weighted(model.module()).map_err(Error::from)?);
    let forward = weighted.compile(&options)?;
    let total = |inputs: &[Array]| -> Result<f64, Error> {
        Ok(forward
            .run(inputs)?
            .iter()
            .flat_map(Array::scalars)
            .map(|element| element.to_f64())
            .sum())
    };
    let ports = model.inputs();
    let chosen: Vec<usize> =
        (0..ports.len()).filter(|&input| ports[input].ty.dtype == DType::F64).collect();
    if chosen.is_empty() {
        return Err(Failure::Mismatch("the model has no float64 input to check".to_owned()));
    }
    let names: Vec<&str> = chosen.iter().map(|&input| &*ports[input].name).collect();
    let results = weighted.gradient(&names)?.compile(&options)?.run(inputs)?;
    for (&input, gradient) in chosen.iter().zip(&results[results.len() - chosen.len()..]) {
        let (name, array) = (&ports[input].name, &inputs[input]);
        if TensorType::of(gradient) != TensorType::of(array) {
            return Err(Failure::Mismatch(format!(
                "the gradient of {name} has type {}",
                TensorType::of(gradient)
            )));
        }
        for position in 0..array.len() {
            let moved_by = |step: f64| {
                let element =
                    |at| (array.get(at).to_f64() + if at == position { step } else { 0.0 }).into();
                let mut moved = inputs.to_vec();
                moved[input] = Array::from_fn(DType::F64, array.shape(), element)?;
                total(&moved)
            };
            let estimate = (moved_by(STEP)? - moved_by(-STEP)?) / (2.0 * STEP);
            let found = gradient.get(position).to_f64();
            let agrees = (found - estimate).abs() <= TOLERANCE * (1.0 + estimate.abs());
            if !agrees {
                let message = format!(
                    "the gradient of element {position} of {name} is {found}, but differences give {estimate}"
                );
                return Err(Failure::Mismatch(message));
            }
        }
    }
    Ok(())
}

/// The module whose results are the float results of `module`, each element times its own weight.
fn weighted(module: &Module) -> Result<Module, tenon_relay::Error> {
    let main = module.main().ok_or(tenon_relay::TypeError::invalid("there is no @main"))?;
    let mut b = Builder::continuing(&module.graph);
    let mut results = Vec::new();
    for result in b.flatten(&[main.body])? {
        if b.tensor(result)?.dtype.is_float() {
            let phase = results.len() as f64;
            results.extend(b.compose(&[result], |f, [x]| {
                let positions = f.iota(&x.size()).cast(DType::F64) + phase;
                x.flatten().cast(DType::F64) * ((positions * 1.7).sin() + 0.3)
            })?);
        }
    }
    let result = b.tuple(&results);
    Ok(b.finish_in(module, &main.parameters, result))
}
