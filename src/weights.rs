//! Binds weights to a model's inputs by name.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::{Array, Bindings};

use crate::files::{Access, Weights};
use crate::{Error, InputError, Model, Port};

/// The inputs that a weight can stand for.
pub(crate) struct WeightNames<'a>(FxHashSet<&'a str>);

impl<'a> WeightNames<'a> {
    /// The input that takes a file's entry of this name. TVM prints a name that does not start with a
    /// letter with a `v` before it.
    pub fn taking(&self, entry: &str) -> Option<&'a str> {
        let printed = || {
            self.0.get(&*format!("v{entry}")).filter(|_| !entry.starts_with(char::is_alphabetic))
        };
        self.0.get(entry).or_else(printed).copied()
    }

    /// The weights that are taken, by the names of their inputs.
    fn select<'w>(
        &self,
        weights: &'w [(String, Array)],
    ) -> Result<FxHashMap<&'a str, &'w Array>, InputError> {
        let mut selected = FxHashMap::default();
        for (entry, array) in weights {
            let Some(name) = self.taking(entry) else { continue };
            if selected.insert(name, array).is_some_and(|earlier| earlier != array) {
                return Err(InputError::Repeated { name: name.to_owned() });
            }
        }
        Ok(selected)
    }
}

impl Model {
    /// The model with inputs replaced by constants, so that they are folded and packed when it is
    /// compiled. Weights that match no input are left out, but at least one must match. An ONNX
    /// initializer that is also an input is replaced too.
    ///
    /// ```
    /// use tenon::{Array, Model, Options};
    ///
    /// let model = Model::parse("fn (%x: int32, %w: int32) { %x * %w }")?;
    /// // `tenon::files::read_weights` gives such a list.
    /// let tripled = model.with_weights(&[("w".to_owned(), Array::scalar(3))])?;
    /// assert_eq!(tripled.compile(&Options::new())?.run(&[Array::scalar(5)])?, [Array::scalar(15)]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn with_weights(&self, weights: &[(String, Array)]) -> Result<Self, Error> {
        let Some((first, _)) = weights.first() else { return Ok(self.clone()) };
        let weights = self.weight_names().select(weights)?;
        if weights.is_empty() {
            return Err(self.unknown_input(first).into());
        }
        if let Some(deferred) = &self.deferred {
            return deferred.with_weights(&weights);
        }
        let (mut constants, mut bindings) = (FxHashMap::default(), Bindings::new());
        for &id in self.parameters() {
            let node = &self.module.graph[id];
            let name = node.variable_name().unwrap_or_default();
            if let (Some(&array), Some(ty)) = (weights.get(name), node.ty.as_tensor()) {
                Port { name: name.to_owned(), ty: ty.clone() }.accept(array, &mut bindings)?;
                constants.insert(id, array.clone());
            }
        }
        Ok(self.specialized_to(&constants, &bindings))
    }

    /// As [`with_weights`](Self::with_weights), for those of a `.safetensors`, `.npz` or `.params`
    /// file. An entry of a type that tenon lacks is an error if the model takes it.
    pub fn with_weights_from(&self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.with_weights(&self.weights_in(path.as_ref(), Access::Read)?)
    }

    /// The entries of a file that it takes, under the names of their inputs.
    pub(crate) fn weights_in(
        &self,
        path: &Path,
        access: Access,
    ) -> Result<Vec<(String, Array)>, Error> {
        let names = self.weight_names();
        let all = Weights::read(path, access)?.supported(|entry| names.taking(entry).is_some())?;
        let taken =
            names.select(&all)?.into_iter().map(|(name, array)| (name.to_owned(), array.clone()));
        match (taken.collect::<Vec<_>>(), all.first()) {
            (taken, Some((first, _))) if taken.is_empty() => Err(self.unknown_input(first).into()),
            (taken, _) => Ok(taken),
        }
    }

    pub(crate) fn weight_names(&self) -> WeightNames<'_> {
        let nodes = self.parameters().iter().map(|&id| &self.module.graph[id]);
        let tensors = nodes.filter(|node| node.ty.as_tensor().is_some());
        WeightNames(
            tensors.filter_map(|node| node.variable_name()).chain(self.defaults()).collect(),
        )
    }

    /// The inputs that need no value, because they have an ONNX initializer or a Caffe2 fill.
    pub(crate) fn defaults(&self) -> impl Iterator<Item = &str> {
        self.deferred.iter().flat_map(|deferred| deferred.defaults())
    }
}
