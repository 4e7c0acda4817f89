//! What a translation is lent, to run the random fills of an init net.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use tenon_relay::Module;

use crate::{Array, Model, Options};

/// It generates machine code, since the interpreter takes seconds over a large network's weights.
pub(super) struct Evaluator;

impl tenon_onnx::Environment for Evaluator {
    fn external_data(&self, _: &Path, _: Range<u64>) -> Result<Bytes, String> {
        Err("cannot be found, because a net has no external data".to_owned())
    }

    fn evaluate(&self, module: Module) -> Result<Array, String> {
        let results = Model::from(module).compile(&Options::new()).and_then(|own| own.run(&[]));
        results
            .map_err(|fault| fault.to_string())?
            .pop()
            .ok_or_else(|| "it has no value".to_owned())
    }
}
