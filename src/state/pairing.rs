//! From the names of outputs and inputs to a model whose state grows in place.

use std::sync::Arc;

use tenon_lower::passes::append_in_place;
use tenon_lower::planning::Emitted;
use tenon_runtime::plan::{Condition, State};
use tenon_te::Var;

use super::refused;
use crate::session::positions;
use crate::{Dim, Error, InputError, Model, Options, Port};

/// A model as it is compiled with the states that the options ask for.
pub(crate) struct Paired {
    pub model: Model,
    states: Vec<State>,
    /// The pairs of dimensions that its body takes to be equal, though it can no longer be imported again.
    assumed: Vec<[Dim; 2]>,
}

/// The symbols that the inputs other than states give values to.
fn told(inputs: &[Port], options: &Options) -> Vec<Var> {
    let others =
        inputs.iter().filter(|port| options.states.iter().all(|[_, input]| *input != port.name));
    others.flat_map(|port| &port.ty.shape).filter_map(Dim::as_var).cloned().collect()
}

fn assumed_equal(model: &Model) -> Vec<[Dim; 2]> {
    model.deferred.iter().flat_map(|own| own.assumed_equal()).cloned().collect()
}

/// A dimension that only states have, and the number that the model takes it for.
fn settled(model: &Model, options: &Options) -> Option<(Var, usize)> {
    let (told, known) = (told(&model.inputs(), options), model.dimensions());
    assumed_equal(model).iter().flat_map(|[a, b]| [(a, b), (b, a)]).find_map(|(symbol, number)| {
        let symbol = symbol
            .as_var()
            .filter(|own| !told.contains(own) && known.iter().any(|name| name == own.name()))?;
        Some((symbol.clone(), usize::try_from(number.as_const()?).ok()?))
    })
}

fn states(model: &Model, options: &Options) -> Result<Vec<State>, Error> {
    let (inputs, outputs, mut states) = (model.inputs(), model.outputs(), Vec::<State>::new());
    let told = told(&inputs, options);
    for [output, input] in &options.states {
        let output = positions(&outputs, &[output])?[0];
        let input = inputs
            .iter()
            .position(|own| own.name == *input)
            .ok_or_else(|| model.unknown_input(input))?;
        let (port, Port { name, ty: next }) = (&inputs[input], &outputs[output]);
        if states.iter().any(|own| own.input == input || own.output == output) {
            return Err(refused(port, format!("or its output {name:?} is in two pairs")));
        }
        let extents = || port.ty.shape.iter().zip(&next.shape);
        let conflict = |(a, b): (&Dim, &Dim)| a != b && a.as_const().zip(b.as_const()).is_some();
        if (port.ty.dtype, port.ty.rank()) != (next.dtype, next.rank()) || extents().any(conflict) {
            return Err(refused(
                port,
                format!("has type {}, but the output {name:?} has {next}", port.ty),
            ));
        }
        let grows = |(a, b): (&Dim, &Dim)| a != b && a.vars().iter().any(|own| !told.contains(own));
        let growing: Vec<usize> =
            (0..).zip(extents()).filter(|(_, own)| grows(*own)).map(|own| own.0).collect();
        let axis = if let [only] = growing[..] { Some(only) } else { None };
        states.push(State { output, input, axis, is_appended: false });
    }
    Ok(states)
}

/// Whether the model has to be imported again for states that are empty, as they are at first.
fn starts_otherwise(model: &Model, states: &[State]) -> bool {
    let inputs = model.inputs();
    let growing = states.iter().filter_map(|own| inputs[own.input].ty.shape[own.axis?].as_var());
    let empty = growing.map(|symbol| (symbol.clone(), 0)).collect();
    assumed_equal(model)
        .iter()
        .any(|[a, b]| a.eval(&empty).zip(b.eval(&empty)).is_some_and(|(a, b)| a != b))
}

impl Paired {
    pub fn new(mut model: Model, options: &Options) -> Result<Self, Error> {
        if options.states.is_empty() {
            return Ok(Self { model, states: Vec::new(), assumed: Vec::new() });
        }
        model = model.resolved_for(&[])?;
        model.check_entry()?;
        if !model.has_only_tensors() {
            let (name, reason) = (
                options.states[0][1].clone(),
                "needs a model whose inputs and outputs are all tensors".to_owned(),
            );
            return Err(InputError::State { name, reason }.into());
        }
        while let Some((symbol, value)) = settled(&model, options) {
            model = model.with_dimension(symbol.name(), value)?;
        }
        let mut states = states(&model, options)?;
        // Appending in place is a serial procedure, which would bring the state back from a device.
        let appended =
            match options.settings().gpu()?.is_some() || starts_otherwise(&model, &states) {
                true => None,
                false => {
                    let inlined = model.specialized_to(&Default::default(), &Default::default());
                    append_in_place(&inlined.module, &mut states)
                        .map_err(|fault| model.locate(fault))?
                }
            };
        Ok(match appended {
            Some(module) => {
                let assumed = assumed_equal(&model);
                Self {
                    model: Model { module: Arc::new(module), deferred: None, ..model },
                    states,
                    assumed,
                }
            }
            None => Self { model, states, assumed: Vec::new() },
        })
    }

    /// Its instructions and its ports.
    pub fn emitted(&self) -> Result<Emitted, Error> {
        let mut emitted = self.model.emitted()?;
        emitted.plan.interface.states.clone_from(&self.states);
        assume(&mut emitted, &self.assumed);
        Ok(emitted)
    }

    /// The same for a plan that no importer will stand by for.
    pub fn emitted_alone(&self) -> Result<Emitted, Error> {
        let mut emitted = self.emitted()?;
        assume(&mut emitted, &assumed_equal(&self.model));
        Ok(emitted)
    }
}

fn assume(emitted: &mut Emitted, pairs: &[[Dim; 2]]) {
    let formula = |dim| emitted.symbols.formula(dim);
    let conditions = pairs.iter().map(|[a, b]| Condition::Equal(formula(a), formula(b)));
    emitted.plan.interface.assumptions.extend(conditions);
}
