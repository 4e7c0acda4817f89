//! Models whose inputs and outputs need not be tensors of numbers.

use std::sync::Arc;

use tenon_onnx::{Assembly, Form, Numbering, RunStrings};
use tenon_relay::Origin;

use crate::carriers::{Carriers, form_of};
use crate::port::check_count;
use crate::{Array, Cancel, Compiled, Error, InputError, Model, Port, Value, ValueType, View};

/// An input or an output of any kind.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ValuePort {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: ValueType,
}

/// What [`Compiled::run_values`] takes and gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Signature {
    /// The inputs, in order.
    pub inputs: Vec<ValuePort>,
    /// The outputs, in order.
    pub outputs: Vec<ValuePort>,
}

/// How the values of an ONNX model relate to the tensors of one import of it.
#[derive(Debug)]
pub(crate) struct Boundary {
    /// As the file has it, without the inputs that have become weights.
    pub declared: Signature,
    /// There are none while the model waits for its inputs.
    pub assemblies: Option<Vec<Assembly>>,
    pub strings: Option<Arc<Numbering>>,
    /// For each input that the file declares, whether it has become a weight.
    pub is_weight: Vec<bool>,
}

impl Boundary {
    /// Whether the tensors are the values themselves.
    pub fn is_plain(&self) -> bool {
        let is_tensor =
            |port: &ValuePort| matches!(port.ty, ValueType::Tensor { .. } | ValueType::Unknown);
        self.strings.is_none()
            && self.declared.inputs.iter().chain(&self.declared.outputs).all(is_tensor)
            && self.assemblies.iter().flatten().all(|own| *own == Assembly::Tensor)
    }

    /// The assemblies, if every other import of the model has the same.
    fn settled(&self) -> Option<&[Assembly]> {
        let is_settled = |own: &Assembly| matches!(own, Assembly::Tensor | Assembly::Maps(_));
        self.assemblies.as_deref().filter(|all| all.iter().all(is_settled))
    }

    /// The forms of all that the file declares, given those of the inputs, if an import needs them.
    fn forms_to_import(&self, forms: Vec<Form>) -> Option<Vec<Form>> {
        let is_open =
            |port: &ValuePort| matches!(port.ty, ValueType::Sequence(_) | ValueType::Optional(_));
        let mut forms = forms.into_iter();
        let form = |&is_weight: &bool| if is_weight { Some(Form::Tensor) } else { forms.next() };
        self.declared
            .inputs
            .iter()
            .any(is_open)
            .then(|| self.is_weight.iter().map(form).collect())?
    }
}

/// The declarations, with the exact types of the tensors that are ports too.
fn signature(boundary: Option<&Boundary>, [inputs, outputs]: [&[Port]; 2]) -> Signature {
    let of_port = |port: &Port| ValuePort { name: port.name.clone(), ty: port.ty.clone().into() };
    let Some(Boundary { declared, assemblies, .. }) = boundary else {
        let [inputs, outputs] = [inputs, outputs].map(|own| own.iter().map(of_port).collect());
        return Signature { inputs, outputs };
    };
    let refined = |declared: &[ValuePort], ports: &[Port]| {
        let port = |own: &ValuePort| match own.ty {
            ValueType::Tensor { shape: None, .. } if assemblies.is_none() => None,
            ValueType::Tensor { .. } | ValueType::Unknown => {
                ports.iter().find(|port| port.name == own.name)
            }
            _ => None,
        };
        declared.iter().map(|own| port(own).map_or_else(|| own.clone(), of_port)).collect()
    };
    Signature {
        inputs: refined(&declared.inputs, inputs),
        outputs: refined(&declared.outputs, outputs),
    }
}

impl Model {
    /// Whether all its inputs and outputs are tensors of numbers, and it has no strings within. If
    /// not, it runs through [`Compiled::run_values`], and its [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs) are the tensors that carry the values of its [signature](Self::signature).
    pub fn has_only_tensors(&self) -> bool {
        self.boundary().is_none_or(|own| own.is_plain())
    }

    /// The values that it takes and gives.
    pub fn signature(&self) -> Signature {
        signature(self.boundary().as_deref(), [&self.inputs(), &self.outputs()])
    }

    /// Refuses a model whose values would be lost in what is `done` to it.
    pub(crate) fn require_only_tensors(&self, done: &str) -> Result<(), Error> {
        if self.has_only_tensors() {
            return Ok(());
        }
        let message = format!(
            "a model with strings, or that takes or gives a sequence, a map or an optional, cannot be {done}"
        );
        Err(Error::program(message, &Origin::Unknown))
    }
}

impl Compiled {
    /// As [`Model::has_only_tensors`].
    pub fn has_only_tensors(&self) -> bool {
        self.boundary.as_ref().is_none_or(|own| own.is_plain())
    }

    /// The values that it takes and gives.
    pub fn signature(&self) -> Signature {
        signature(self.boundary.as_deref(), [self.inputs(), self.outputs()])
    }

    /// Runs it on values of any kind, in the order of its [signature](Self::signature).
    ///
    /// ```no_run
    /// use tenon::{Model, Options, Strings};
    ///
    /// let classifier = Model::load("topics.onnx")?.compile(&Options::new())?;
    /// let results = classifier.run_values(&[Strings::vector(["Saw the oak"]).into()])?;
    /// println!("{} {}", results[0], results[1]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn run_values(&self, inputs: &[Value]) -> Result<Vec<Value>, Error> {
        self.carry(inputs, &|compiled, tensors| compiled.run(tensors))
    }

    /// As [`run_values`](Self::run_values), but ends with [`Error::Cancelled`] soon after `cancel` is switched on.
    pub fn run_values_cancellable(
        &self,
        inputs: &[Value],
        cancel: &Cancel,
    ) -> Result<Vec<Value>, Error> {
        self.carry(inputs, &|compiled, tensors| compiled.run_cancellable(tensors, cancel))
    }

    fn carry(&self, inputs: &[Value], run: Run) -> Result<Vec<Value>, Error> {
        let Some(boundary) = &self.boundary else { return self.carry_tensors(inputs, run) };
        let (ports, strings) =
            (&boundary.declared.inputs, boundary.strings.clone().map(RunStrings::new));
        check_count(ports, inputs.len())?;
        let form = |(value, port): (&Value, &ValuePort)| {
            form_of(value, &port.ty).ok_or_else(|| wrong_kind(&port.name, &port.ty, value))
        };
        let forms: Vec<Form> = inputs.iter().zip(ports).map(form).collect::<Result<_, _>>()?;
        let (mut table, mut tensors) =
            (strings.as_ref().map(RunStrings::table), Vec::with_capacity(inputs.len() + 1));
        let mut carriers = Carriers { table: table.as_deref_mut() };
        inputs
            .iter()
            .zip(&forms)
            .try_for_each(|(value, form)| carriers.take_apart(value, form, &mut tensors))?;
        drop(table);
        tensors.extend(strings.as_ref().map(RunStrings::key));

        let import = match boundary.settled() {
            Some(_) => None,
            None => Some(self.import_for(boundary.forms_to_import(forms), &tensors)?),
        };
        let serving = import.as_ref().unwrap_or(self);
        let mut results = run(serving, &tensors)?.into_iter();
        let Some(assemblies) = serving.boundary.as_ref().and_then(|own| own.assemblies.as_ref())
        else {
            return Ok(results.map(Value::from).collect());
        };
        let mut table = strings.as_ref().map(RunStrings::table);
        let carriers = Carriers { table: table.as_deref_mut() };
        assemblies.iter().map(|assembly| carriers.assemble(assembly, &mut results)).collect()
    }

    fn carry_tensors(&self, inputs: &[Value], run: Run) -> Result<Vec<Value>, Error> {
        check_count(self.inputs(), inputs.len())?;
        let tensor = |(value, port): (&Value, &Port)| match value {
            Value::Tensor(array) => Ok(array.clone()),
            _ => Err(wrong_kind(&port.name, &port.ty.clone().into(), value)),
        };
        let tensors: Vec<_> =
            inputs.iter().zip(self.inputs()).map(tensor).collect::<Result<_, _>>()?;
        Ok(run(self, &tensors)?.into_iter().map(Value::from).collect())
    }

    /// The import that serves these tensors, which carry inputs in these forms.
    fn import_for(&self, forms: Option<Vec<Form>>, tensors: &[Array]) -> Result<Self, Error> {
        let mut serving = match self.imports().zip(forms) {
            Some((imports, forms)) => imports.import_for_forms(forms)?,
            None => self.clone(),
        };
        let views: Vec<View> = tensors.iter().map(View::from).collect();
        while let Some(next) =
            serving.imports().map(|own| own.form_for(&views)).transpose()?.flatten()
        {
            serving = next;
        }
        Ok(serving)
    }
}

/// Runs a compiled program on tensors.
type Run<'a> = &'a dyn Fn(&Compiled, &[Array]) -> Result<Vec<Array>, Error>;

fn wrong_kind(name: &str, expected: &ValueType, found: &Value) -> InputError {
    InputError::Kind { name: name.to_owned(), expected: expected.to_string(), found: found.kind() }
}
