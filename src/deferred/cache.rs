//! The compiled forms of a deferred model, one for each answer to its demand.

use std::sync::{Arc, Mutex};

use tenon_lower::Recent;
use tenon_onnx::Form;
use tenon_runtime::lock;

use super::{Answer, Deferred};
use crate::{Compiled, Error, Options, View};

pub(crate) struct DemandCache {
    deferred: Arc<Deferred>,
    options: Options,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    forms: Recent<Answer, Compiled>,
    evicted_compilations: usize,
}

impl DemandCache {
    pub fn new(deferred: Arc<Deferred>, options: &Options) -> Self {
        Self { deferred, options: options.clone(), state: Mutex::default() }
    }

    /// The form for these inputs, unless the model's own body serves them. It may itself be
    /// deferred, if one answer raises another demand.
    pub fn form_for(&self, inputs: &[View]) -> Result<Option<Compiled>, Error> {
        if self.deferred.onnx().is_some_and(|own| own.plainly_serves(inputs)) {
            return Ok(None);
        }
        let Some(given) =
            self.deferred.answers(&inputs.iter().cloned().map(Some).collect::<Vec<_>>())?
        else {
            return Ok(None);
        };
        self.compiled_for(given).map(Some)
    }

    /// The import of an ONNX model for inputs that have these forms.
    pub fn import_for_forms(&self, forms: Vec<Form>) -> Result<Compiled, Error> {
        let mut given = self.deferred.onnx().map(|own| own.given().clone()).unwrap_or_default();
        given.forms = forms;
        self.compiled_for(Answer::Onnx(given))
    }

    fn compiled_for(&self, given: Answer) -> Result<Compiled, Error> {
        if let Some(form) = lock(&self.state).forms.get(&given) {
            return Ok(form.clone());
        }
        // Compiling runs on the thread pool, so the lock is not held meanwhile.
        let form = self.deferred.resume(given.clone())?.compile(&self.options)?;
        let mut state = lock(&self.state);
        state.evicted_compilations +=
            state.forms.insert(given, form.clone()).map_or(0, |left| left.compilations());
        Ok(form)
    }

    /// How many compilations all its forms have needed.
    pub fn compilations(&self) -> usize {
        let state = lock(&self.state);
        state.evicted_compilations + state.forms.values().map(Compiled::compilations).sum::<usize>()
    }
}
