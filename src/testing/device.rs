//! Runs an operator's examples on a GPU.

use tenon_relay::{Example, Outcome, Registry};
use tenon_te::{Array, DType};

use super::examples::{converted, reference, run, with_literals_as_inputs};
use super::{Failure, Tolerance, compare};
use crate::{Device, Model, Options};

/// Checks that a device gives what the interpreter does on an operator's examples: with fixed and
/// symbolic shapes, in `float16`, for their gradients, and where they fail. Gives the number of kernels
/// that ran on a GPU. It is an error if the device is not there.
pub fn check_operator_on(
    registry: &Registry,
    name: &str,
    device: Device,
) -> Result<usize, Failure> {
    let missing = || Failure::Mismatch("it is not registered".to_owned()).during(name);
    let (definition, options) =
        (registry.get(name).ok_or_else(missing)?, Options::new().device(device));
    let check = |example: &Example| {
        let text = format!("fn ({}) {{ {} }}", example.parameters, example.expression);
        match (Model::parse_with(&text, registry), &example.outcome) {
            (Ok(model), Outcome::Value(_) | Outcome::Error(_)) => check_example(&model, &options),
            _ => Ok(0),
        }
        .map_err(|failure| failure.during(&example.expression))
    };
    definition.examples.iter().map(check).sum()
}

fn check_example(example: &Model, options: &Options) -> Result<usize, Failure> {
    let lifted = |dtype, symbolic| {
        with_literals_as_inputs(example, &|array| Some(converted(array, dtype, |_, x| x)), symbolic)
    };
    let (plain, inputs) = lifted(DType::F32, false);
    let mut floats = plain.inputs();
    floats.retain(|port| port.ty.dtype.is_float());
    let names: Vec<_> = floats.into_iter().map(|port| port.name).collect();
    let mut ways = vec![("with symbolic shapes", lifted(DType::F32, true))];
    ways.extend((!names.is_empty()).then(|| ("in float16", lifted(DType::F16, false))));
    ways.extend(
        plain.gradient(&names).ok().map(|own| ("with its gradient", (own, inputs.clone()))),
    );
    // An operator need not take `float16`, nor have a gradient.
    ways.retain(|(_, (model, inputs))| run(model, &reference(), inputs).is_ok());
    ways.insert(0, ("with its literals as inputs", (plain, inputs)));
    let check = |(way, (model, inputs)): &(&str, (Model, Vec<Array>))| {
        agrees(model, options, inputs).map_err(|failure| failure.during(way))
    };
    ways.iter().map(check).sum()
}

fn agrees(model: &Model, options: &Options, inputs: &[Array]) -> Result<usize, Failure> {
    let found = model.compile(options).and_then(|own| Ok((own.run(inputs)?, own.device_kernels())));
    match (found, run(model, &reference(), inputs)) {
        (Ok((found, count)), Ok(expected)) => {
            compare(&found, &expected, Tolerance::Rounding).map(|()| count)
        }
        (Err(found), Err(expected))
            if found.fault() == expected.fault() && !matches!(found, crate::Error::Adapter(_)) =>
        {
            Ok(0)
        }
        (Err(found), _) => Err(found.into()),
        (Ok(_), Err(expected)) => Err(Failure::Mismatch(format!("it is not refused: {expected}"))),
    }
}
