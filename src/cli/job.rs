//! The model and the inputs that a command line describes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tenon_te::{Array, Bindings};

use super::arguments::{Job, Settings};
use super::json::{self, is_json};
use crate::caffe2::{self, Untyped};
use crate::files::{self, Access, FileError};
use crate::port::{all_given, by_position};
use crate::saved::Opened;
use crate::{
    Backend, Compiled, Error, InputError, Model, Options, Port, Registry, TensorType, Value,
    ValuePort, ValueType, random,
};

impl Job {
    pub(super) fn options(&self) -> Result<Options, Error> {
        let options = self.settings.options()?;
        if !self.is_saved() {
            return Ok(options);
        }
        let kept = self.opened()?.numerics()?;
        let level = if self.settings.opt.is_some() { options.level } else { kept.level };
        Ok(kept.applied_to(options).opt(level))
    }

    fn access(&self) -> Access {
        if self.map { Access::Map } else { Access::Read }
    }

    pub(super) fn is_saved(&self) -> bool {
        tenon_runtime::saved::is_saved(&self.path)
    }

    pub(super) fn opened(&self) -> Result<Opened, Error> {
        Opened::new(&self.path, self.access())
    }

    /// The first flag that asks for other code than a saved model has.
    fn compiling_flag(&self) -> Option<&'static str> {
        let Settings { opt, no_rules, bfloat16_products, backend, isa, tuning, .. } =
            &self.settings;
        let flags = [
            ("--params", !self.params.is_empty()),
            ("--type", !self.types.is_empty()),
            ("--dim", !self.dimensions.is_empty()),
            ("--grad", !self.gradients.is_empty()),
            ("--opt", opt.is_some()),
            ("--no-rules", *no_rules),
            ("--bfloat16-products", *bfloat16_products),
            ("--backend", *backend != Backend::Jit),
            ("--isa", isa != "auto"),
            ("--tuning", tuning.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    /// The model, ready to run. If it is a saved one that has to be compiled, that is said.
    pub(super) fn compiled(&self) -> Result<Compiled, Error> {
        let say =
            |why: &str| super::report::note(&format!("{} is compiled: {why}", self.path.display()));
        if !self.is_saved() {
            return self.model()?.into_compiled(&self.options()?);
        }
        if let Some(flag) = self.compiling_flag() {
            say(&format!("{flag} asks for other code than it holds"));
            return self.model()?.into_compiled(&self.options()?);
        }
        // SAFETY: whoever gives the command a `.tenon` file runs it, as they would any other program.
        #[allow(unsafe_code)]
        let compiled = unsafe { self.opened()?.load(&self.settings.options()?, &Registry::new()) }?;
        compiled.why_compiled_on_load().into_iter().for_each(say);
        let is_port = |name: &String| compiled.inputs().iter().any(|port| port.name == *name);
        if let Some((name, _)) = self.inputs.iter().find(|(name, _)| !is_port(name))
            && self.load()?.defaults().any(|own| own == name)
        {
            say(&format!("the input {name:?} replaces a constant"));
            return self.model()?.into_compiled(&self.options()?);
        }
        Ok(compiled)
    }

    pub(super) fn is_net(&self) -> bool {
        caffe2::is_net(&self.path)
    }

    fn load(&self) -> Result<Model, Error> {
        if self.is_net() {
            return self.net();
        }
        if !self.types.is_empty() {
            return Err(
                self.not_a_net("--type is only for nets, since other models declare their types")
            );
        }
        if self.is_saved() {
            return self.opened()?.model(&Registry::new());
        }
        Model::open(&self.path, &Registry::new(), self.access())
    }

    fn not_a_net(&self, reason: &str) -> Error {
        let (path, reason) = (self.path.clone(), reason.to_owned());
        FileError::Contents { path, format: "a Caffe2 net", reason }.into()
    }

    /// A Caffe2 net with its weights, and with the types that are stated or that the inputs have.
    fn net(&self) -> Result<Model, Error> {
        let (inits, weights): (Vec<_>, Vec<_>) =
            self.params.iter().partition(|path| caffe2::is_net(path));
        if inits.len() > 1 {
            return Err(self.not_a_net("--params names more than one init net"));
        }
        let mut net = Untyped::read(&self.path, inits.first().map(|own| &***own), self.access())?;
        let weights = self.weights(&net.interface(), &weights, &[])?;
        net = net.with_weights(weights.iter().map(|(name, array)| (&**name, array)));
        let is_stated = |name: &String| self.types.iter().any(|(own, _)| own == name);
        let unstated = self.arrays()?.iter().filter(|(name, _)| !is_stated(name));
        let types = unstated.map(|(name, array)| (name.clone(), TensorType::of(array)));
        net.with_types(self.types.iter().cloned().chain(types))?.into_model()
    }

    fn arrays(&self) -> Result<&[(String, Array)], Error> {
        if let Some(arrays) = self.arrays.get() {
            return Ok(arrays);
        }
        let read = |(name, path): &(String, PathBuf)| Ok((name.clone(), files::read_tensor(path)?));
        let arrays = self
            .inputs
            .iter()
            .filter(|(_, path)| !is_json(path))
            .map(read)
            .collect::<Result<_, Error>>()?;
        Ok(self.arrays.get_or_init(|| arrays))
    }

    /// What these files of weights bind, and what these inputs give to those that have an initializer.
    fn weights(
        &self,
        model: &Model,
        params: &[&PathBuf],
        inputs: &[(String, PathBuf)],
    ) -> Result<Vec<(String, Array)>, Error> {
        let mut found: BTreeMap<String, (&PathBuf, Array)> = BTreeMap::new();
        let mut add = |path, (name, array): (String, Array)| match found
            .insert(name.clone(), (path, array.clone()))
        {
            Some((first, other)) if other != array => {
                Err(InputError::Conflict { name, first: first.clone(), second: path.clone() })
            }
            _ => Ok(()),
        };
        for &path in params {
            model
                .weights_in(path, self.access())?
                .into_iter()
                .try_for_each(|own| add(path, own))?;
        }
        let replacing = inputs.iter().filter(|(_, path)| !is_json(path)).zip(self.arrays()?);
        for ((name, path), named) in
            replacing.filter(|((name, _), _)| model.defaults().any(|own| own == name))
        {
            add(path, named.clone())?;
            self.bound_inputs.borrow_mut().push(name.clone());
        }
        Ok(found.into_iter().map(|(name, (_, array))| (name, array)).collect())
    }

    /// The model, with its weights and dimensions bound.
    pub(super) fn model(&self) -> Result<Model, Error> {
        self.bound_model(true)
    }

    /// As [`model`](Self::model), but one that waits for its inputs is left so.
    pub(super) fn open_model(&self) -> Result<Model, Error> {
        self.bound_model(false)
    }

    fn bound_model(&self, resolves: bool) -> Result<Model, Error> {
        let mut model = self.load()?;
        for (name, value) in &self.dimensions {
            model = model.with_dimension(name, *value)?;
        }
        // A Caffe2 net has had its weights.
        let params: Vec<_> = self.params.iter().filter(|_| !self.is_net()).collect();
        // A weight whose gradient is wanted stays an input until that gradient has been built.
        let (differentiated, weights): (Vec<_>, Vec<_>) =
            self.weights(&model, &params, &self.inputs)?.into_iter().partition(|(name, _)| {
                self.gradients.contains(name) && model.defaults().all(|own| own != name)
            });
        model = model.with_weights(&weights)?;
        if model.has_only_tensors() && !self.has_json() {
            // A misspelt name is an error even where no input is needed.
            self.given_inputs(&model.inputs())?;
        }
        if resolves && model.waits_for_inputs() && model.has_only_tensors() && !self.has_json() {
            let inputs = self.given_inputs(&model.inputs())?;
            model = model.resolved_for(&inputs)?;
        }
        if self.gradients.is_empty() {
            return Ok(model);
        }
        model.gradient(&self.gradients)?.with_weights(&differentiated)
    }

    /// As [`model`](Self::model), but one that waits for its inputs is left so if none is given.
    pub(super) fn described_model(&self) -> Result<Model, Error> {
        let is_bare =
            self.inputs.is_empty() && self.params.is_empty() && self.dimensions.is_empty();
        let is_bare = is_bare || self.is_net() && self.dimensions.is_empty();
        if is_bare && self.gradients.is_empty() { self.load() } else { self.model() }
    }

    pub(super) fn has_json(&self) -> bool {
        self.inputs.iter().any(|(_, path)| is_json(path))
    }

    /// A value of any kind for each port. An optional that is not given is absent.
    pub(super) fn values(&self, ports: &[ValuePort]) -> Result<Vec<Value>, Error> {
        let mut values = vec![None; ports.len()];
        for (name, path) in
            self.inputs.iter().filter(|(name, _)| !self.bound_inputs.borrow().contains(name))
        {
            let position = ports.iter().position(|port| port.name == *name).ok_or_else(|| {
                let known = ports.iter().map(|port| port.name.clone()).collect();
                InputError::Unknown { kind: "input", name: name.clone(), known }
            })?;
            let value = match self.arrays()?.iter().find(|(own, _)| own == name) {
                Some((_, array)) => array.clone().into(),
                None => json::read(path, &ports[position].ty)?,
            };
            if values[position].replace(value).is_some() {
                return Err(InputError::Repeated { name: name.clone() }.into());
            }
        }
        let is_missing = |(port, value): &(&ValuePort, &Option<Value>)| {
            value.is_none() && !matches!(port.ty, ValueType::Optional(_))
        };
        let names: Vec<_> = ports
            .iter()
            .zip(&values)
            .filter(is_missing)
            .map(|(port, _)| port.name.clone())
            .collect();
        if !names.is_empty() {
            return Err(InputError::Missing { names }.into());
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(Value::Absent)).collect())
    }

    /// The inputs that were given, in the order of `ports`.
    pub(super) fn given_inputs(&self, ports: &[Port]) -> Result<Vec<Option<Array>>, Error> {
        if let Some((_, path)) = self.inputs.iter().find(|(_, path)| is_json(path)) {
            let reason = "only `run` takes JSON".to_owned();
            return Err(
                FileError::Contents { path: path.clone(), format: "a tensor", reason }.into()
            );
        }
        let is_unbound = |name: &String| !self.bound_inputs.borrow().contains(name);
        by_position(ports, self.arrays()?.iter().filter(|(name, _)| is_unbound(name)).cloned())
    }

    /// A value for each port. Those not given are random if that was asked for, or if `always`,
    /// which is then said.
    pub(super) fn input_values(&self, ports: &[Port], always: bool) -> Result<Vec<Array>, Error> {
        let given = self.given_inputs(ports)?;
        let missing = given.iter().filter(|value| value.is_none()).count();
        if missing == 0 || !(always || self.random_inputs) {
            return all_given(ports, given);
        }
        if !self.random_inputs {
            super::report::note(&format!(
                "{missing} input(s) not given are filled with random values"
            ));
        }
        random::fill(ports, given, Bindings::new(), self.settings.seed.unwrap_or(0))
    }
}
