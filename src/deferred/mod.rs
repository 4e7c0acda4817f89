//! Models that may have to be imported when they run, because their inputs decide their types.

mod cache;

use std::sync::Arc;

pub(crate) use cache::DemandCache;
use rustc_hash::FxHashMap;
use tenon_onnx::Specialization;

use crate::boundary::Boundary;
use crate::caffe2::Untyped;
use crate::onnx::Repeatable;
use crate::{Array, Dim, Error, Model, TensorType, View};

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a model has one, behind an `Arc`")]
pub(crate) enum Deferred {
    Onnx(Repeatable),
    Caffe2(Untyped),
}

/// What some inputs tell an import.
#[derive(Clone, PartialEq)]
enum Answer {
    Onnx(Specialization),
    Caffe2(Vec<(String, TensorType)>),
}

impl Deferred {
    /// What to import the model with for `inputs`, which are in its order, unless its body serves
    /// them already. It is an error if one that it waits for is absent.
    fn answers(&self, inputs: &[Option<View>]) -> Result<Option<Answer>, Error> {
        Ok(match self {
            Self::Onnx(import) => import.answers(inputs)?.map(Answer::Onnx),
            Self::Caffe2(nets) => Some(Answer::Caffe2(nets.missing_types(inputs)?)),
        })
    }

    fn resume(&self, answer: Answer) -> Result<Model, Error> {
        match (self, answer) {
            (Self::Onnx(import), Answer::Onnx(given)) => import.resume(given),
            (Self::Caffe2(nets), Answer::Caffe2(types)) => {
                nets.clone().with_types(types)?.into_model()
            }
            _ => unreachable!("a model is given only its own answers"),
        }
    }

    pub(crate) fn onnx(&self) -> Option<&Repeatable> {
        match self {
            Self::Onnx(import) => Some(import),
            Self::Caffe2(_) => None,
        }
    }

    /// Whether some inputs need another import.
    pub(crate) fn depends_on_inputs(&self) -> bool {
        self.onnx().is_none_or(Repeatable::depends_on_inputs)
    }

    /// Whether several axes have one name, though they need not be equally long.
    pub(crate) fn shares_dimensions(&self) -> bool {
        self.onnx().is_some_and(Repeatable::shares_dimensions)
    }

    /// The pairs of dimensions that the model's body takes to be equal.
    pub(crate) fn assumed_equal(&self) -> &[[Dim; 2]] {
        self.onnx().map_or(&[], Repeatable::assumed_equal)
    }

    /// The inputs that need no value, and may be given one.
    pub(crate) fn defaults(&self) -> Vec<&str> {
        match self {
            Self::Onnx(import) => import.defaults().collect(),
            Self::Caffe2(nets) => nets.defaults().collect(),
        }
    }

    pub(crate) fn with_dimension(&self, name: &str, value: i64) -> Result<Model, Error> {
        match self {
            Self::Onnx(import) => import.with_dimension(name, value),
            Self::Caffe2(nets) => nets.clone().with_dimension(name, value).into_model(),
        }
    }

    /// The model with some of its inputs, or of their defaults, replaced by constants.
    pub(crate) fn with_weights(&self, weights: &FxHashMap<&str, &Array>) -> Result<Model, Error> {
        match self {
            Self::Onnx(import) => import.with_weights(weights),
            Self::Caffe2(nets) => nets.clone().with_weights(weights.clone()).into_model(),
        }
    }
}

impl Model {
    /// How its values relate to its tensors, unless the ports of those tell all.
    pub(crate) fn boundary(&self) -> Option<Arc<Boundary>> {
        self.deferred.as_ref()?.onnx()?.boundary.clone()
    }

    /// The same model for a use in which it cannot be imported again: where that would be needed, it fails.
    /// The body is imported anew, so this comes before any change to it.
    pub(crate) fn self_contained(&self) -> Result<Self, Error> {
        let again = self.deferred.as_ref().and_then(|own| own.onnx()?.checking_guesses());
        let Some(again) = again else { return Ok(self.clone()) };
        Ok(Self { module: again?.resolved_for(&[])?.module, ..self.clone() })
    }

    /// Whether it has no body until some of its inputs are known.
    pub(crate) fn waits_for_inputs(&self) -> bool {
        self.deferred.as_ref().is_some_and(|own| own.onnx().is_none_or(Repeatable::waits))
    }

    /// The inputs of a Caffe2 net that have no type yet.
    pub(crate) fn untyped_inputs(&self) -> Vec<String> {
        match self.deferred.as_deref() {
            Some(Deferred::Caffe2(nets)) => nets.untyped().cloned().collect(),
            _ => Vec::new(),
        }
    }

    /// The model with a body for just these inputs. Only those that it waits for need be present,
    /// and it is right only while they keep their values.
    pub(crate) fn resolved_for(mut self, inputs: &[Option<Array>]) -> Result<Self, Error> {
        let inputs: Vec<_> = inputs.iter().map(|own| own.as_ref().map(View::from)).collect();
        while let Some(deferred) = self.deferred.as_ref().filter(|_| self.waits_for_inputs())
            && let Some(given) = deferred.answers(&inputs)?
        {
            self = deferred.resume(given)?;
        }
        Ok(self)
    }

    /// The import that serves these inputs, and the names of those whose values it has taken as given.
    pub(crate) fn imported_for(
        mut self,
        inputs: &[Option<Array>],
    ) -> Result<(Self, Vec<String>), Error> {
        let views: Vec<_> = inputs.iter().map(|own| own.as_ref().map(View::from)).collect();
        let mut decided = Vec::new();
        while let Some(deferred) = &self.deferred
            && let Some(answer) = deferred.answers(&views)?
        {
            if let Answer::Onnx(given) = &answer {
                let names = self.inputs().into_iter().map(|port| port.name);
                decided = names.filter(|name| given.values.contains_key(name)).collect();
            }
            self = deferred.resume(answer)?;
        }
        Ok((self, decided))
    }
}
