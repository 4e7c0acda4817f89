//! A model that is ready to run.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_relay::{TensorType, Type};
use tenon_te::{Array, Bindings};

use crate::host::{self, Keys, Program, Runner, Runs, Value};
use crate::onnx::DemandCache;
use crate::segment::Segment;
use crate::{Buffer, Cancel, Error, InputError, Model, Options, Port, Source};

/// A compiled model. It can be called from many threads at once, which share its weights and code.
/// Cloning is cheap, and dropping the last clone frees both.
///
/// ```
/// use tenon::{Array, Model, Options};
///
/// let total = Model::parse("fn (%x: Tensor[(n), int32]) { sum(%x) }")?.compile(&Options::new())?;
/// assert_eq!(total.run(&[vec![1, 2].into()])?, [Array::scalar(3)]);
/// assert_eq!(total.run_named([("x", vec![1, 2, 3].into())])?, [Array::scalar(6)]);
/// assert_eq!(total.compilations(), 1);
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone)]
pub struct Compiled {
    program: Arc<Program>,
    parameter_types: Vec<Type>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    pub(crate) source: Option<Arc<Source>>,
    /// For a model whose types depend on its inputs, the forms that it has been compiled to.
    forms: Option<Arc<DemandCache>>,
    runs: Arc<Runs>,
}

impl Compiled {
    pub(crate) fn new(model: Model, options: &Options) -> Result<Self, Error> {
        let program = Program::new(&model.specialized(), options)?;
        let parameters = model.module.main().into_iter().flat_map(|main| &main.parameters);
        let mut compiled = Self {
            program: Arc::new(program),
            runs: Arc::new(Runs::new(options)),
            parameter_types: parameters.map(|&id| model.module.graph[id].ty.clone()).collect(),
            inputs: model.inputs(),
            outputs: model.outputs(),
            source: model.source.clone(),
            forms: model
                .deferred
                .clone()
                .filter(|deferred| deferred.depends_on_inputs())
                .map(|deferred| Arc::new(DemandCache::new(deferred, options))),
        };
        // It may be the last holder of weights that are about to be packed.
        drop(model);
        Arc::get_mut(&mut compiled.program).expect("it is not shared yet").compile_regions()?;
        Ok(compiled)
    }

    /// The tensors that it takes, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The tensors that it gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// How many times a stretch of operators has been compiled. Running adds to it only when a
    /// value decides an axis, when a symbolic dimension broadcasts by being 1, or when an operator
    /// or a limit needs numbers in place of symbols.
    pub fn compilations(&self) -> usize {
        let own: usize = self.program.regions().map(|region| region.compilations()).sum();
        own + self.forms.as_ref().map_or(0, |forms| forms.compilations())
    }

    /// Why its runs have needed more code.
    pub(crate) fn causes_of_recompiling(&self) -> Vec<String> {
        let imported = self.forms.iter().filter(|forms| forms.compilations() > 0);
        let imported =
            imported.map(|_| "the file is imported again for the values or shapes of its inputs");
        let own = self.program.regions().filter_map(|region| region.cause_of_recompiling());
        imported.chain(own).map(str::to_owned).collect()
    }

    /// The segments that it has been compiled to for its symbolic types.
    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.program.regions().flat_map(|region| region.segments())
    }

    /// Runs it on inputs in the order of [`inputs`](Self::inputs).
    pub fn run(&self, inputs: &[Array]) -> Result<Vec<Array>, Error> {
        self.run_with(inputs, &Segment::run)
    }

    /// Runs it on inputs given by name.
    pub fn run_named<S: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (S, Array)>,
    ) -> Result<Vec<Array>, Error> {
        self.run(&all_given(&self.inputs, by_position(&self.inputs, inputs)?)?)
    }

    /// As [`run`](Self::run), but ends with [`Error::Cancelled`] soon after `cancel` is switched on.
    pub fn run_cancellable(&self, inputs: &[Array], cancel: &Cancel) -> Result<Vec<Array>, Error> {
        let mut results = Vec::with_capacity(self.outputs.len());
        self.evaluate_until(inputs, &cancel.runner(), cancel, self.runs.next())?
            .flatten_into(&mut results);
        Ok(results)
    }

    /// Runs it, copies each result into a buffer of the caller's, and gives the results' shapes. A
    /// buffer may be longer than its result. If one does not fit, none is written.
    ///
    /// ```
    /// # use tenon::{Array, Model, Options};
    /// let compiled = Model::parse("fn (%x: Tensor[(n), int32]) { %x + 1 }")?.compile(&Options::new())?;
    /// let mut sums = [0; 3];
    /// let shapes = compiled.run_into(&[Array::vector(vec![4, 5])], &mut [&mut sums])?;
    /// assert_eq!((sums, &shapes[0][..]), ([5, 6, 0], &[2][..]));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn run_into(
        &self,
        inputs: &[Array],
        buffers: &mut [&mut dyn Buffer],
    ) -> Result<Vec<Vec<usize>>, Error> {
        let results = self.run(inputs)?;
        if results.len() != buffers.len() {
            return Err(
                InputError::Buffers { expected: results.len(), found: buffers.len() }.into()
            );
        }
        for (position, (result, buffer)) in results.iter().zip(&*buffers).enumerate() {
            let (dtype, length) = buffer.room();
            if dtype != result.dtype() || length < result.len() {
                return Err(InputError::Buffer {
                    position,
                    ty: TensorType::of(result),
                    length,
                    dtype,
                }
                .into());
            }
        }
        buffers.iter_mut().zip(&results).try_for_each(|(buffer, result)| buffer.receive(result))?;
        Ok(results.iter().map(|result| result.shape().to_vec()).collect())
    }

    /// Runs it, with `runner` in charge of each segment.
    pub(crate) fn run_with(&self, inputs: &[Array], runner: Runner) -> Result<Vec<Array>, Error> {
        let mut results = Vec::with_capacity(self.outputs.len());
        self.evaluate(inputs, runner)?.flatten_into(&mut results);
        Ok(results)
    }

    /// Runs it, and gives the result as it is, whatever its type.
    pub(crate) fn evaluate(&self, inputs: &[Array], runner: Runner) -> Result<Value, Error> {
        self.evaluate_until(inputs, runner, &Cancel::new(), self.runs.next())
    }

    fn evaluate_until(
        &self,
        inputs: &[Array],
        runner: Runner,
        cancel: &Cancel,
        keys: Keys,
    ) -> Result<Value, Error> {
        if inputs.len() != self.inputs.len() {
            return Err(
                InputError::Count { expected: self.inputs.len(), found: inputs.len() }.into()
            );
        }
        if let Some(forms) = &self.forms
            && let Some(form) = forms.form_for(inputs)?
        {
            return form.evaluate_until(inputs, runner, cancel, keys);
        }
        let mut bindings = Bindings::new();
        for (port, input) in self.inputs.iter().zip(inputs) {
            port.accept(input, &mut bindings)?;
        }
        let mut tensors = inputs.iter().cloned();
        let arguments =
            self.parameter_types.iter().map(|ty| Value::assemble(ty, &mut tensors)).collect();
        let main = self.program.global("main").expect("a model without @main is not compiled");
        host::call(&main, arguments, runner, cancel, keys)
            .map_err(|fault| fault.in_source(self.source.as_ref()))
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Compiled");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// Puts named values in the order of `ports`.
pub(crate) fn by_position<S: AsRef<str>>(
    ports: &[Port],
    named: impl IntoIterator<Item = (S, Array)>,
) -> Result<Vec<Option<Array>>, Error> {
    let positions: FxHashMap<&str, usize> = ports.iter().map(|port| &*port.name).zip(0..).collect();
    let mut values = vec![None; ports.len()];
    for (name, array) in named {
        let name = name.as_ref();
        let Some(&position) = positions.get(name) else {
            let known = ports.iter().map(|port| port.name.clone()).collect();
            return Err(InputError::Unknown { kind: "input", name: name.to_owned(), known }.into());
        };
        if values[position].replace(array).is_some() {
            return Err(InputError::Repeated { name: name.to_owned() }.into());
        }
    }
    Ok(values)
}

/// The values, if there is one for every port.
pub(crate) fn all_given(ports: &[Port], values: Vec<Option<Array>>) -> Result<Vec<Array>, Error> {
    let missing = ports.iter().zip(&values).filter(|(_, value)| value.is_none());
    let names: Vec<_> = missing.map(|(port, _)| port.name.clone()).collect();
    if names.is_empty() {
        Ok(values.into_iter().flatten().collect())
    } else {
        Err(InputError::Missing { names }.into())
    }
}
