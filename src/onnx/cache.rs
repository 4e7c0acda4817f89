//! The compiled forms of a deferred model, one for each answer to its demand.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon_onnx::Specialization;

use super::Deferred;
use crate::{Compiled, Error, Options, View};

/// How many forms are kept. The one that has gone unused for longest makes room.
const CAPACITY: usize = 32;

pub(crate) struct DemandCache {
    deferred: Arc<Deferred>,
    options: Options,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The most recently used first.
    forms: VecDeque<(Specialization, Compiled)>,
    evicted_compilations: usize,
}

impl DemandCache {
    pub fn new(deferred: Arc<Deferred>, options: &Options) -> Self {
        Self { deferred, options: options.clone(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The form for these inputs, unless the model's own body serves them. It may itself be
    /// deferred, if one answer raises another demand.
    pub fn form_for(&self, inputs: &[View]) -> Result<Option<Compiled>, Error> {
        let Some(given) =
            self.deferred.answers(&inputs.iter().cloned().map(Some).collect::<Vec<_>>())?
        else {
            return Ok(None);
        };
        let cached =
            self.state().forms.iter().find(|(key, _)| *key == given).map(|(_, form)| form.clone());
        // Compiling runs on the thread pool, so the lock is not held meanwhile.
        let form = cached
            .map_or_else(|| self.deferred.resume(given.clone())?.compile(&self.options), Ok)?;
        let mut state = self.state();
        state.forms.retain(|(key, _)| *key != given);
        state.forms.push_front((given, form.clone()));
        if state.forms.len() > CAPACITY {
            state.evicted_compilations +=
                state.forms.pop_back().map_or(0, |(_, oldest)| oldest.compilations());
        }
        Ok(Some(form))
    }

    /// How many compilations all its forms have needed.
    pub fn compilations(&self) -> usize {
        let state = self.state();
        state.evicted_compilations
            + state.forms.iter().map(|(_, form)| form.compilations()).sum::<usize>()
    }
}
