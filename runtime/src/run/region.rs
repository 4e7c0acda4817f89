//! Runs a region: by its general form if that serves, and otherwise by one that a compiler supplies.

use tenon_tensor::Scalar;

use super::{Program, Run};
use crate::plan::{Check, Condition, Form, KnownElement, Region, RegionInput};
use crate::{Bindings, Failure, Fault, Formula, Origin, RunError, Symbol, Value, View};

/// Why a form cannot serve a run.
pub struct Violation {
    /// What to report if no other form is left.
    pub failure: Failure,
    /// The symbols of each extent that is 1 where it was taken to equal another. With their values
    /// known, it may broadcast.
    pub broadcasting: Vec<Symbol>,
}

/// A run of a region that the general form has not served.
pub struct Unmet<'a> {
    /// The number of the region.
    pub region: usize,
    /// Its input tensors.
    pub inputs: &'a [View<'a>],
    /// The values of its symbols.
    pub bindings: &'a Bindings,
    /// Whether the inputs are what the region's types promise.
    pub is_as_typed: bool,
    /// What the general form met, if it was tried.
    pub violation: Option<Violation>,
}

/// A compiler that stands by while a plan runs.
pub trait Specializer: Send + Sync {
    /// Gives forms of the region to `attempt` until one meets no violation.
    fn serve(
        &self,
        unmet: Unmet,
        attempt: &mut dyn FnMut(&Form) -> Result<Option<Violation>, RunError>,
    ) -> Result<(), RunError>;
}

impl Region {
    /// Fetches the inputs whose elements it has to compare with what it took them to be.
    pub(super) fn fetch_known(&self, inputs: &[View]) -> Result<(), RunError> {
        let mut known = self.inputs.iter().zip(inputs).filter(|(own, _)| own.known.is_some());
        known.try_for_each(|(_, input)| input.fetch())
    }

    /// The values of its symbols, and whether the inputs are what its types promise.
    pub(super) fn bindings(&self, inputs: &[View], frame: &Bindings) -> (Bindings, bool) {
        let mut bindings = Bindings::default();
        for symbol in &self.symbols {
            frame.get(symbol).into_iter().for_each(|value| bindings.bind(symbol, value));
        }
        let typed = || self.inputs.iter().zip(inputs);
        typed().for_each(|(expected, input)| expected.ty.bind(input.shape(), &mut bindings));
        let is_as_typed = typed().all(|(expected, input)| expected.describes(input, &bindings));
        (bindings, is_as_typed)
    }
}

impl Program {
    /// Runs a region, and gives the frame the values of the symbols that it reads. `is_last` says that
    /// its results are those of the run.
    pub(super) fn run_region<'a>(
        &self,
        number: usize,
        mut inputs: Vec<View<'a>>,
        is_last: bool,
        frame: &mut Bindings,
        run: &mut Run,
    ) -> Result<Vec<Value<'a>>, RunError> {
        let region = &self.plan.regions[number];
        region.fetch_known(&inputs)?;
        let (bindings, is_as_typed) = region.bindings(&inputs, frame);
        let mut tensors = Vec::new();
        let mut attempt = |form: &Form, inputs: &mut Vec<View<'a>>| {
            Ok(form.run(inputs, &bindings, is_last, run)?.map(|results| tensors = results).err())
        };
        let general = region.general.as_ref().filter(|_| is_as_typed);
        let violation = general.map(|form| attempt(form, &mut inputs)).transpose()?.flatten();
        if general.is_none() || violation.is_some() {
            let Some(specializer) = &self.specializer else {
                let failure =
                    violation.map_or(Fault::NotCompiled.at(&Origin::Unknown), |own| own.failure);
                return Err(RunError::Unmet(failure.into()));
            };
            let unmet = Unmet {
                region: number,
                inputs: &inputs,
                bindings: &bindings,
                is_as_typed,
                violation,
            };
            specializer.serve(unmet, &mut |form| attempt(form, &mut inputs.clone()))?;
        }

        let mut tensors = tensors.into_iter();
        let mut values = Vec::with_capacity(region.results.len());
        for result in &region.results {
            let value = Value::assemble(&result.structure, &mut tensors);
            if let (Some(symbol), Value::Tensor(tensor)) = (&result.reads, &value) {
                frame.bind(symbol, tensor.extent()?);
            }
            values.push(value);
        }
        Ok(values)
    }
}

impl RegionInput {
    fn describes(&self, input: &View, bindings: &Bindings) -> bool {
        let agrees = |(element, actual): (&KnownElement, Scalar)| match element {
            KnownElement::Bits(bits) => *bits == actual.bits(),
            KnownElement::Formula(formula) => formula.eval(bindings) == Some(actual.to_i64()),
            KnownElement::Unknown => true,
        };
        self.ty.has_shape(input.shape(), bindings)
            && self.known.as_ref().is_none_or(|(shape, elements)| {
                shape == input.shape() && elements.iter().zip(input.scalars()).all(agrees)
            })
    }
}

impl Condition {
    /// What is wrong, if it does not hold.
    pub(super) fn fault(&self, bindings: &Bindings) -> Option<Fault> {
        let too_large = Fault::Size { limit: Self::MAX_ELEMENTS };
        let value = |formula: &Formula| {
            formula.eval(bindings).ok_or_else(|| {
                let unbound = formula.symbols().into_iter().find(|own| bindings.get(own).is_none());
                unbound
                    .map_or(too_large.clone(), |symbol| Fault::Unbound { name: symbol.to_string() })
            })
        };
        match self {
            Self::Equal(left, right) => match (value(left), value(right)) {
                (Ok(left), Ok(right)) => (left != right).then_some(Fault::Unequal { left, right }),
                (Err(fault), _) | (_, Err(fault)) => Some(fault),
            },
            Self::NonNegative(formula) => match value(formula) {
                Ok(0..) => None,
                Ok(_) => Some(too_large),
                Err(fault) => Some(fault),
            },
        }
    }
}

pub(super) fn violation(checks: &[Check], bindings: &Bindings) -> Option<Violation> {
    let (check, fault) =
        checks.iter().find_map(|check| Some((check, check.condition.fault(bindings)?)))?;
    let mut broadcasting = Vec::new();
    for check in checks.iter().filter(|check| check.condition.fault(bindings).is_some()) {
        if let Condition::Equal(left, right) = &check.condition {
            let units = [left, right].into_iter().filter(|side| side.eval(bindings) == Some(1));
            broadcasting.extend(units.flat_map(Formula::symbols).cloned());
        }
    }
    let failure = Failure { operator: Some(check.operator.clone()), ..fault.at(&check.origin) };
    Some(Violation { failure, broadcasting })
}
