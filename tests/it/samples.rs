//! Programs with made-up weights and inputs, and the check of a fast kernel on them.

use rayon::prelude::*;
use tenon::testing::{self, Tolerance, compare};
use tenon::{Array, Backend, DType, Model, OptLevel, Options, Port, Scalar, Stage};

use crate::support::parse;

/// Varied values for a port. Each of its named dimensions is `extent`.
pub fn values(port: &Port, extent: usize) -> Array {
    let fixed = |dim: &tenon::Dim| dim.eval_with(&|_| Some(extent as i64)).unwrap() as usize;
    let (shape, dtype): (Vec<usize>, _) =
        (port.ty.shape.iter().map(fixed).collect(), port.ty.dtype);
    let mut state = port.name.bytes().map(u32::from).sum::<u32>();
    let element = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        match dtype.is_float() {
            true => Scalar::from(f64::from(state >> 24) / 128.0 - 1.0).cast(dtype),
            false if dtype == DType::Bool => Scalar::from(state >> 30 > 0),
            false => Scalar::from(state >> 24).cast(dtype),
        }
    };
    Array::from_fn(dtype, &shape, element).unwrap()
}

/// The program, with the parameters whose names start with `w` as constants.
pub fn with_weights(parameters: &str, body: &str) -> Model {
    let model = parse(&format!("def @main({parameters}) {{ {body} }}"));
    let weights = model.inputs().into_iter().filter(|port| port.name.starts_with('w'));
    let weights: Vec<_> = weights.map(|port| (port.name.clone(), values(&port, 1))).collect();
    model.with_weights(&weights).unwrap()
}

pub fn inputs(model: &Model, extent: usize) -> Vec<Array> {
    model.inputs().iter().map(|port| values(port, extent)).collect()
}

/// Parameters of one element type, from their shapes: `x: 2, n; y: 3`.
pub fn parameters(shapes: &str, dtype: &str) -> String {
    let declared = |tensor: &str| {
        let (name, shape) = tensor.split_once(':').unwrap();
        format!("%{}: Tensor[({shape}), {dtype}]", name.trim())
    };
    shapes.split(';').map(declared).collect::<Vec<_>>().join(", ")
}

pub fn wave(shape: &[usize]) -> Array {
    Array::from_fn(DType::F32, shape, |at| (at as f64 * 0.7).sin().into()).unwrap()
}

/// Checks that `kernel` is chosen, and that one compilation is right for all the `extents`.
#[track_caller]
pub fn check(kernel: &str, parameters: &str, body: &str, extents: &[usize]) {
    let model = with_weights(parameters, body);
    let reference = Options::new().backend(Backend::Interpreter).opt(OptLevel::None);
    let reference = model.compile(&reference).unwrap();
    testing::host_isas().into_par_iter().for_each(|isa| {
        let options = Options::new().isa(isa);
        let fused = model.show(Stage::Fused, &options).unwrap();
        assert!(fused.contains(&format!("{kernel}(")), "{isa} has no {kernel}:\n{fused}");
        let compiled = model.compile(&options).unwrap();
        for &extent in extents {
            let inputs = inputs(&model, extent);
            let (found, expected) = (compiled.run(&inputs), reference.run(&inputs).unwrap());
            let same = compare(&found.unwrap(), &expected, Tolerance::OfLargest(2e-5));
            same.unwrap_or_else(|failure| panic!("{body} on {isa} with {extent}: {failure}"));
        }
        assert_eq!(compiled.compilations(), 1);
    });
}
