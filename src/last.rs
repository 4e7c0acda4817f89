//! Models that give only the end of an output.

use std::sync::Arc;

use tenon_relay::{Builder, resolve_axis};

use crate::session::positions;
use crate::{Error, Model};

impl Model {
    /// The model in which an output has only its last position along `axis`, as a language model's logits
    /// need when it generates. What serves only the other positions is not computed.
    ///
    /// ```
    /// let model = tenon::Model::parse("fn (%x: Tensor[(n, 3), float32]) { exp(%x) }")?;
    /// assert_eq!(model.with_last("out0", 0)?.outputs()[0].ty.static_shape(), Some(vec![1, 3]));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn with_last(&self, output: &str, axis: i64) -> Result<Self, Error> {
        self.clone().resolved_for(&[])?;
        match self.deferred.as_ref().and_then(|own| own.onnx()) {
            Some(import) => import.with_last(output, axis),
            None => self.last_of(output, axis),
        }
    }

    /// The same for just this body.
    pub(crate) fn last_of(&self, output: &str, axis: i64) -> Result<Self, Error> {
        self.check_entry()?;
        let (position, module) = (positions(&self.outputs(), &[output])?[0], &*self.module);
        let (mut b, main) =
            (Builder::continuing(&module.graph), module.main().expect("it was checked"));
        let mut sliced = || {
            let mut results = b.flatten(&[main.body])?;
            let axis = resolve_axis(axis, b.tensor(results[position])?.rank())?;
            let last = b.compose(&results[position..=position], |_, [whole]| {
                let whole = whole.with_named_extents();
                whole.slice(axis, whole.dim(axis) - 1, whole.dim(axis))
            })?;
            results.splice(position..=position, last);
            Ok::<_, tenon_relay::Error>(b.tuple(&results))
        };
        let result = sliced().map_err(|fault| self.locate(fault))?;
        let mut sliced = b.finish_in(module, &main.parameters, result);
        sliced.result_names.clone_from(&module.result_names);
        Ok(Self { module: Arc::new(sliced), deferred: None, ..self.clone() })
    }
}
