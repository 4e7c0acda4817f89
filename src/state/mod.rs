//! State: outputs that a session hands to inputs of its next run.

mod pairing;

pub(crate) use pairing::Paired;
use std::sync::Arc;

use tenon_lower::passes::with_axis_first;
use tenon_relay::Origin;
use tenon_relay::ops::{Transpose, inverse_permutation, permuted};
use tenon_runtime::plan::State;
use tenon_runtime::{Tag, Value};
use tenon_te::{Bindings, interp};

use crate::compiled::Steering;
use crate::{Array, Compiled, Error, InputError, Port, Scalar, Session, TensorType, View};

/// A session's states.
#[derive(Clone, Default)]
pub(crate) struct Held {
    /// Each as the plan holds it. One that has no value starts afresh.
    values: Vec<Option<View<'static>>>,
    /// A run has the values. One that panics never gives them back.
    is_lent: bool,
}

/// A compiled model whose ports include those of its states.
pub(crate) struct Stateful {
    pub whole: Compiled,
    pub states: Vec<State>,
}

fn refused(port: &Port, reason: impl Into<String>) -> Error {
    InputError::State { name: port.name.clone(), reason: reason.into() }.into()
}

fn transposed(array: &Array, order: &[usize]) -> Result<Array, Error> {
    let (ty, internal) =
        (TensorType::of(array), |fault: String| Error::program(fault, &Origin::Unknown));
    let result = ty.with_shape(permuted(&ty.shape, order));
    let op =
        Transpose { axes: order.iter().map(|&axis| axis as i64).collect::<Vec<_>>().into() }.into();
    let computation = tenon_relay::computation_of(&op, &[ty], &[result])
        .map_err(|own| internal(own.to_string()))?;
    let results = interp::run(&computation, std::slice::from_ref(array), &Bindings::new());
    Ok(results.map_err(|own| internal(own.to_string()))?.remove(0))
}

impl Stateful {
    /// The inputs and the outputs that callers see.
    pub fn ports(&self) -> [Arc<[Port]>; 2] {
        let others = |ports: &[Port], position: fn(&State) -> usize| {
            let is_other = |own: &usize| self.states.iter().all(|state| position(state) != *own);
            (0..ports.len()).filter(is_other).map(|own| ports[own].clone()).collect()
        };
        [
            others(self.whole.inputs(), |own| own.input),
            others(self.whole.outputs(), |own| own.output),
        ]
    }

    fn port(&self, state: &State) -> &Port {
        &self.whole.inputs()[state.input]
    }

    /// The order in which the plan holds the axes of a state.
    fn order(&self, state: &State) -> Vec<usize> {
        with_axis_first(
            state.axis.filter(|_| state.is_appended).unwrap_or(0),
            self.port(state).ty.rank(),
        )
    }

    /// The growing axis, as the plan holds it.
    fn held_axis(state: &State) -> Option<usize> {
        state.axis.map(|axis| if state.is_appended { 0 } else { axis })
    }

    /// Zeros, or nothing along the growing axis.
    fn initial(&self, state: &State, bindings: &Bindings) -> Result<View<'static>, Error> {
        let port = self.port(state);
        let extent = |(axis, dim): (usize, &crate::Dim)| match Self::held_axis(state) {
            Some(growing) if growing == axis => Some(0),
            _ => usize::try_from(dim.eval(bindings)?).ok(),
        };
        let shape: Option<Vec<usize>> = port.ty.shape.iter().enumerate().map(extent).collect();
        let shape = shape.ok_or_else(|| {
            refused(port, "has a shape that no other input tells; give it a value with `set_state`")
        })?;
        Ok(Array::from_fn(port.ty.dtype, &shape, |_| Scalar::from_bits(port.ty.dtype, 0))?.into())
    }

    /// Runs it on the caller's inputs and the states, which are unchanged if that fails.
    pub fn run<'a>(
        &self,
        ports: &[Port],
        inputs: &[View<'a>],
        held: &mut Held,
        steering: Steering,
    ) -> Result<Value<'a>, Error> {
        held.values.resize(self.states.len(), None);
        let mut initial = Vec::new();
        if let Some(missing) = held.values.iter().position(Option::is_none) {
            if held.is_lent {
                let reason = "was lost in a run that panicked; reset the session, or set the state";
                return Err(refused(self.port(&self.states[missing]), reason));
            }
            let mut bindings = Bindings::new();
            ports
                .iter()
                .zip(inputs)
                .try_for_each(|(port, own)| port.accept(own.clone(), &mut bindings))?;
            for (state, value) in self.states.iter().zip(&held.values) {
                value
                    .iter()
                    .try_for_each(|own| self.port(state).accept(own.clone(), &mut bindings))?;
            }
            for (number, state) in
                self.states.iter().enumerate().filter(|(own, _)| held.values[*own].is_none())
            {
                initial.push((number, self.initial(state, &bindings)?));
            }
        }
        let fresh: Vec<usize> = initial.iter().map(|(number, _)| *number).collect();
        initial.into_iter().for_each(|(number, value)| held.values[number] = Some(value));
        let mut all: Vec<Option<View<'a>>> = vec![None; self.whole.inputs().len()];
        self.states
            .iter()
            .zip(&mut held.values)
            .for_each(|(state, own)| all[state.input] = own.take());
        let mut given = inputs.iter().cloned();
        let mut all: Vec<View<'a>> =
            all.into_iter().filter_map(|own| own.or_else(|| given.next())).collect();

        let names = self.states.iter().map(|state| &*self.whole.outputs()[state.output].name);
        let kept: Vec<&str> = names.chain(steering.kept.iter().copied()).collect();
        let growing: Vec<usize> =
            self.states.iter().filter(|own| own.is_appended).map(|own| own.input).collect();
        let steering = Steering { kept: &kept, growing: &growing, rooms: &mut [], ..steering };
        held.is_lent = true;
        let outcome = self.whole.steered(&mut all, steering);
        held.is_lent = false;
        match outcome {
            Ok((value, _)) => {
                let mut results: Vec<_> = value.views().into_iter().map(Some).collect();
                for (state, own) in self.states.iter().zip(&mut held.values) {
                    *own = results[state.output].take().map(View::into_owned);
                }
                Ok(Value::compound(
                    Tag::Tuple,
                    results.into_iter().flatten().map(Value::Tensor).collect(),
                ))
            }
            Err(fault) => {
                for (number, state) in
                    self.states.iter().enumerate().filter(|(own, _)| !fresh.contains(own))
                {
                    held.values[number] = Some(all[state.input].clone().into_owned());
                }
                Err(fault)
            }
        }
    }
}

impl Compiled {
    /// The inputs that are [state](crate::Options::state), with the types that the model gives them.
    pub fn states(&self) -> Vec<Port> {
        let Some(stateful) = self.stateful() else { return Vec::new() };
        let declared = |state: &State| {
            let Port { name, ty } = stateful.port(state);
            let shape = permuted(&ty.shape, &inverse_permutation(&stateful.order(state)));
            Port { name: name.clone(), ty: ty.with_shape(shape) }
        };
        stateful.states.iter().map(declared).collect()
    }

    fn state_named(&self, name: &str) -> Result<(&Stateful, usize), InputError> {
        let found = self.stateful().and_then(|stateful| {
            Some((
                stateful,
                stateful.states.iter().position(|own| stateful.port(own).name == name)?,
            ))
        });
        found.ok_or_else(|| {
            let known = self.states().into_iter().map(|port| port.name).collect();
            InputError::Unknown { kind: "state", name: name.to_owned(), known }
        })
    }
}

/// A state is known by the name of its input.
impl Session {
    /// A copy of a state, unless it has been neither set nor run since the start or a [`reset`](Self::reset).
    pub fn state(&self, name: &str) -> Result<Option<Array>, Error> {
        let (stateful, number) = self.compiled.state_named(name)?;
        let Some(Some(value)) = self.held.values.get(number) else { return Ok(None) };
        value.fetch()?;
        let order = inverse_permutation(&stateful.order(&stateful.states[number]));
        transposed(&value.clone().into_array(), &order).map(Some)
    }

    /// Gives a state the value that the next run starts from.
    pub fn set_state(&mut self, name: &str, value: &Array) -> Result<(), Error> {
        let (stateful, number) = self.compiled.state_named(name)?;
        self.compiled.states()[number].accept(value, &mut Bindings::new())?;
        self.held.values.resize(stateful.states.len(), None);
        self.held.values[number] =
            Some(transposed(value, &stateful.order(&stateful.states[number]))?.into());
        Ok(())
    }

    /// Keeps the first `length` positions of each state, along the axis that it grows on. It is an error,
    /// and changes nothing, if one has fewer or does not grow.
    pub fn truncate(&mut self, length: usize) -> Result<(), Error> {
        let Some(stateful) = self.compiled.stateful() else { return Ok(()) };
        self.held.values.resize(stateful.states.len(), None);
        for (state, value) in stateful.states.iter().zip(&self.held.values) {
            let port = stateful.port(state);
            let axis = Stateful::held_axis(state)
                .ok_or_else(|| refused(port, "does not grow, so it cannot be cut back"))?;
            let own = value.as_ref().map_or(0, |own| own.shape()[axis]);
            if own < length {
                return Err(refused(
                    port,
                    format!("has {own} positions, so it cannot be cut back to {length}"),
                ));
            }
        }
        for (state, value) in stateful.states.iter().zip(&mut self.held.values) {
            let (Some(value), Some(axis)) = (value, Stateful::held_axis(state)) else { continue };
            if axis == 0 {
                value.truncate(length)?;
                continue;
            }
            value.fetch()?;
            let order = with_axis_first(axis, value.shape().len());
            let mut moved = View::from(transposed(&value.clone().into_array(), &order)?);
            moved.truncate(length)?;
            *value = transposed(&moved.into_array(), &inverse_permutation(&order))?.into();
        }
        Ok(())
    }

    /// Has every state start afresh.
    pub fn reset(&mut self) {
        self.held = Held::default();
    }
}
