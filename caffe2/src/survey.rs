//! Finds everything in the nets that cannot be translated, before any of it is.

use tenon_onnx::Unsupported;

use crate::net::Operator;
use crate::{Error, operators};

/// Arguments that only choose how a device computes the same result. So does `order` for an operator
/// that has no use for it: Caffe2's helpers give it to all.
const HINTS: &str = "algo convolution_transform_strategy cudnn_exhaustive_search cudnn_state \
    deterministic enable_tensor_core exhaustive_search float16_compute force_algo force_algo_dgrad \
    force_algo_fwd force_algo_wgrad net_pos order shared_buffer use_cudnn ws_nbytes_limit";

pub(crate) fn check<'n>(all: impl Iterator<Item = &'n Operator>) -> Result<(), Error> {
    let mut found = Unsupported::default();
    for operator in all {
        unsupported(operator).into_iter().for_each(|what| found.report(what, || operator.place()));
    }
    if found.is_empty() { Ok(()) } else { Err(Error::Unsupported(found)) }
}

fn unsupported(operator: &Operator) -> Vec<String> {
    let Operator { kind, engine, arguments, .. } = operator;
    let Some(row) = operators::find(kind) else {
        return vec![format!("operator {}", kind.escape_debug())];
    };
    let is_known = |name: &str| row.accepts(name) || HINTS.split(' ').any(|hint| hint == name);
    let unknown = arguments.iter().filter(|(name, _)| !is_known(name));
    // These engines round to fewer bits. Any other computes what the default one does.
    let rounds = ["DNNLOWP", "FAKE"].iter().any(|family| engine.contains(family));
    unknown
        .map(|(name, _)| format!("argument {name:?} of {kind}"))
        .chain(rounds.then(|| format!("engine {engine:?}")))
        .collect()
}
