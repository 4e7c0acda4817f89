//! Runs an operator's examples in every way that it can be run.

use tenon_relay::{Builder, Definition, Example, NodeKind, Outcome, Registry, TensorType, Type};
use tenon_te::{Array, DType, Scalar, Var};

use super::{Failure, Tolerance, check_gradient, compare, fusion, host_isas, layout};
use crate::{Backend, Error, Model, OptLevel, Options};

/// Checks an operator's relation, compute, fusion class, layouts, schedule and gradient on its examples.
///
/// An example with a value is run as written, and with its literals as inputs: on the interpreter,
/// on each instruction set that the processor has, with symbolic shapes, between other operators,
/// and in the other float types. Its gradient is compared with finite differences, unless the
/// operator says it has none. An operator fails if it has no documentation or no example.
pub fn check_operator(registry: &Registry, name: &str) -> Result<(), Failure> {
    let fail = |message: &str| Err(Failure::Mismatch(message.to_owned()).during(name));
    let Some(definition) = registry.get(name) else { return fail("it is not registered") };
    if definition.doc.is_empty() || definition.fields.iter().any(|field| field.doc.is_empty()) {
        return fail("it or one of its attributes has no documentation");
    }
    if !definition.examples.iter().any(|example| example.expression.contains(&format!("{name}("))) {
        return fail("it has no example");
    }
    let mut gradients = Gradients::default();
    for example in &definition.examples {
        check_example(registry, definition, example, &mut gradients)
            .map_err(|failure| failure.during(&example.expression))?;
    }
    if gradients.are_needed && !gradients.were_checked {
        return fail(
            "no example with finite float operands checks its gradient, and it does not say that it has none",
        );
    }
    Ok(())
}

/// What an operator's examples have shown about its gradient.
#[derive(Default)]
struct Gradients {
    are_needed: bool,
    were_checked: bool,
}

pub(super) fn reference() -> Options {
    Options::new().backend(Backend::Interpreter).opt(OptLevel::None)
}

/// The interpreter, and machine code for each instruction set with and without the optimiser.
fn every_way() -> Vec<(String, Options)> {
    let mut ways = vec![("on the interpreter".to_owned(), reference())];
    ways.push(("without the optimiser".to_owned(), Options::new().opt(OptLevel::None)));
    ways.extend(host_isas().into_iter().map(|isa| (format!("on {isa}"), Options::new().isa(isa))));
    ways
}

pub(super) fn run(model: &Model, options: &Options, inputs: &[Array]) -> Result<Vec<Array>, Error> {
    model.compile(options)?.run(inputs)
}

fn check_example(
    registry: &Registry,
    definition: &Definition,
    example: &Example,
    gradients: &mut Gradients,
) -> Result<(), Failure> {
    let parsed = Model::parse_with(
        &format!("fn ({}) {{ {} }}", example.parameters, example.expression),
        registry,
    );
    if let Ok(model) = &parsed {
        let printed = model.to_string();
        if Model::parse_with(&printed, registry)?.to_string() != printed {
            return Err(Failure::Mismatch(format!(
                "this does not read back as it is printed:\n{printed}"
            )));
        }
    }
    match &example.outcome {
        Outcome::Value(value) => {
            let expected = run(&Model::parse(value)?, &reference(), &[])?;
            check_value(&parsed?, &expected, definition, gradients)
        }
        Outcome::Type(expected) => {
            let module = parsed?.module;
            let found = module
                .main()
                .map(|main| module.graph[main.body].ty.to_string())
                .unwrap_or_default();
            if found == *expected {
                Ok(())
            } else {
                Err(Failure::Mismatch(format!("it has type {found}, not {expected}")))
            }
        }
        Outcome::Error(words) => {
            let refused = |outcome: Result<Vec<Array>, Error>| match outcome {
                Err(error) if error.to_string().contains(words) => Ok(()),
                Err(error) => {
                    Err(Failure::Mismatch(format!("the message lacks {words:?}: {error}")))
                }
                Ok(_) => Err(Failure::Mismatch("it is not refused".to_owned())),
            };
            let Ok(model) = &parsed else { return refused(parsed.map(|_| Vec::new())) };
            let (lifted, inputs) =
                with_literals_as_inputs(model, &|array| Some(array.clone()), false);
            refused(run(model, &reference(), &[]))?;
            every_way().iter().try_for_each(|(way, options)| {
                refused(run(&lifted, options, &inputs)).map_err(|f| f.during(way))
            })
        }
        _ => Ok(()),
    }
}

fn check_value(
    model: &Model,
    expected: &[Array],
    definition: &Definition,
    gradients: &mut Gradients,
) -> Result<(), Failure> {
    let check = |model: &Model, options: &Options, inputs: &[Array], expected: &[Array]| {
        compare(&run(model, options, inputs)?, expected, Tolerance::Rounding)
    };
    check(model, &reference(), &[], expected).map_err(|failure| failure.during("as written"))?;
    check(model, &Options::new(), &[], expected).map_err(|failure| failure.during("folded"))?;
    let (lifted, inputs) = with_literals_as_inputs(model, &|array| Some(array.clone()), false);
    for (way, options) in every_way() {
        check(&lifted, &options, &inputs, expected).map_err(|failure| failure.during(way))?;
    }
    let (symbolic, _) = with_literals_as_inputs(model, &|array| Some(array.clone()), true);
    check(&symbolic, &Options::new(), &inputs, expected)
        .map_err(|failure| failure.during("with symbolic shapes"))?;
    // A call that is compiled only once its operands' values are known has no graph yet.
    for flow in [&lifted, &symbolic].into_iter().flat_map(Model::dataflows).flatten() {
        fusion::check_class(&flow, &definition.name)?;
    }
    if let Some(rotated) = layout::with_axes_rotated(&lifted, &definition.name)? {
        check(&rotated, &reference(), &inputs, expected)
            .map_err(|failure| failure.during("in another layout, as its `transposed` allows"))?;
    }
    let (surrounded, transposed) = fusion::between_neighbours(&lifted, &inputs)?;
    check(&surrounded, &Options::new(), &transposed, expected)
        .map_err(|failure| failure.during("between other operators, as its fusion class allows"))?;

    let has_floats = |arrays: &[Array]| arrays.iter().any(|array| array.dtype().is_float());
    let has_gradient =
        definition.not_differentiable.is_none() && has_floats(&inputs) && has_floats(expected);
    gradients.are_needed |= has_gradient;
    if inputs.iter().all(|array| array.dtype() != DType::F32) {
        return Ok(());
    }
    // An operator that takes only float32 does not compile in the other types, and is left at that.
    for dtype in [DType::F16, DType::BF16, DType::F64] {
        let (model, inputs) =
            with_literals_as_inputs(model, &|array| Some(converted(array, dtype, |_, x| x)), false);
        let Ok(interpreted) = model.compile(&reference()) else { continue };
        let interpreted = interpreted.run(&inputs)?;
        check(&model, &Options::new(), &inputs, &interpreted)
            .map_err(|failure| failure.during(format!("in {dtype}")))?;
    }
    gradients.were_checked |= has_gradient && check_example_gradient(model)?;
    Ok(())
}

/// Checks the gradient near an example's operands, and says whether that was possible.
fn check_example_gradient(model: &Model) -> Result<bool, Failure> {
    let is_single = |array: &Array| array.dtype() == DType::F32;
    // Each element is raised by a different amount, so that none lies on a kink or ties with another.
    let golden_ratio = (1.0 + 5f64.sqrt()) / 2.0;
    let nudged = |number: usize, x: f64| {
        (if x.is_finite() { x } else { 1.0 })
            + 0.001
            + 0.01 * (number as f64 * golden_ratio).fract()
    };
    let in_double = |array: &Array| is_single(array).then(|| converted(array, DType::F64, nudged));
    let (double, inputs) = with_literals_as_inputs(model, &in_double, false);
    match run(&double, &reference(), &inputs) {
        Ok(results) if results.iter().flat_map(Array::scalars).any(|x| !x.to_f64().is_finite()) => {
            Ok(false)
        }
        Ok(results) if !results.iter().any(is_single) => {
            check_gradient(&double, &inputs).map(|()| true)
        }
        _ => has_single_gradient(model),
    }
}

/// Differences are too coarse in `float32`, so an operator that works only in that type must just
/// have a gradient that runs.
fn has_single_gradient(model: &Model) -> Result<bool, Failure> {
    let (model, inputs) =
        with_literals_as_inputs(model, &|x| (x.dtype() == DType::F32).then(|| x.clone()), false);
    let names: Vec<_> = model.inputs().into_iter().map(|port| port.name).collect();
    run(&model.gradient(&names)?, &reference(), &inputs)?;
    Ok(true)
}

/// A `float32` tensor in another type, with `change` applied to each element and a number that
/// differs between them. Other tensors stay as they are.
pub(super) fn converted(array: &Array, dtype: DType, change: impl Fn(usize, f64) -> f64) -> Array {
    let element = |position: usize| {
        Scalar::from(change(position + array.len(), array.get(position).to_f64()))
    };
    let converted =
        (array.dtype() == DType::F32).then(|| Array::from_fn(dtype, array.shape(), element).ok());
    converted.flatten().unwrap_or_else(|| array.clone())
}

/// The model with a parameter in place of each constant that `change` gives a value for, and those
/// values. With `symbolic`, each extent above 1 of a float parameter is a symbol.
pub(crate) fn with_literals_as_inputs(
    model: &Model,
    change: &dyn Fn(&Array) -> Option<Array>,
    symbolic: bool,
) -> (Model, Vec<Array>) {
    let (mut b, mut parameters, mut inputs) = (Builder::new(), Vec::new(), Vec::new());
    let module = model.module();
    for (_, node) in module.graph.iter() {
        b.set_origin(node.origin.clone());
        let Some(array) = node.as_constant().and_then(change) else {
            let retyped = match &node.kind {
                NodeKind::Call(op, operands) => op
                    .result_type(&operands.iter().map(|&x| b.ty(x).clone()).collect::<Vec<_>>())
                    .ok(),
                NodeKind::Tuple(fields) => {
                    Some(Type::tuple(fields.iter().map(|&x| b.ty(x).clone())))
                }
                NodeKind::Field(tuple, index) => b.ty(*tuple).parts().nth(*index).cloned(),
                _ => None,
            };
            b.push(node.kind.clone(), retyped.unwrap_or_else(|| node.ty.clone()));
            continue;
        };
        let mut ty = TensorType::of(&array);
        for (dim, &extent) in ty.shape.iter_mut().zip(array.shape()) {
            if symbolic && extent > 1 && array.dtype().is_float() {
                *dim = Var::fresh().into();
            }
        }
        parameters.push(b.variable(&format!("x{}", inputs.len()), ty));
        inputs.push(array);
    }
    let body = module.main().map(|main| main.body).expect("an example is a function");
    (Model { module: b.finish(&parameters, body).into(), ..model.clone() }, inputs)
}
