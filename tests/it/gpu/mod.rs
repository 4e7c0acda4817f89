//! The tests that need an adapter. Without one they fail.

mod arithmetic;
mod command;
mod layers;
mod running;
mod schedules;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use tenon::{Array, Device, Model, OptLevel, Options, Registry, Scalar, testing};

fn on_gpu() -> Options {
    Options::new().device(Device::Gpu)
}

/// Numbers between -2 and 2 for each input. Its named dimensions take `extents` in turn.
fn inputs_for(model: &Model, extents: &[usize]) -> Vec<Array> {
    let (mut numbers, mut names) = (StdRng::seed_from_u64(7), Vec::new());
    let mut input = |ty: tenon::TensorType| {
        let mut extent = |dim: &tenon::Dim| match dim.as_const() {
            Some(extent) => extent as usize,
            None => {
                names.extend((!names.contains(dim)).then(|| dim.clone()));
                extents[names.iter().position(|own| own == dim).unwrap()]
            }
        };
        let shape: Vec<usize> = ty.shape.iter().map(&mut extent).collect();
        let values: Vec<f64> =
            (0..shape.iter().product()).map(|_| numbers.random_range(-2.0..2.0)).collect();
        let value = |at: usize| {
            Scalar::from(if ty.dtype.is_float() { values[at] } else { values[at].floor() })
        };
        Array::from_fn(ty.dtype, &shape, value).unwrap()
    };
    model.inputs().into_iter().map(|port| input(port.ty)).collect()
}

#[test]
fn every_operator_passes_its_examples_on_the_device() {
    let registry = Registry::new();
    let names: Vec<_> = registry.iter().map(|definition| &definition.name).collect();
    let check = |name: &&String| testing::check_operator_on(&registry, name, Device::Gpu);
    let outcomes: Vec<_> = names.par_iter().map(check).collect();
    let failures: Vec<_> =
        outcomes.iter().filter_map(|own| Some(own.as_ref().err()?.to_string())).collect();
    assert!(failures.is_empty(), "{} operators fail:\n{}", failures.len(), failures.join("\n"));
    let on_device = outcomes.iter().filter(|own| matches!(own, Ok(1..))).count();
    assert!(on_device * 4 > names.len() * 3, "only {on_device} operators ran there");
}

#[test]
fn shaders_agree_with_the_interpreter() {
    crate::random::check_programs(0..200, |turn| {
        let level = [OptLevel::Exact, OptLevel::Full, OptLevel::None, OptLevel::Full][turn % 4];
        let (flags, options) =
            (format!("--opt {} --device gpu", level as usize), on_gpu().opt(level));
        vec![crate::random::Way { flags, level, for_this_machine: Some(options.clone()), options }]
    });
}
