//! `tenon verify`: the compiled program against the interpreter.

use std::io::Write;

use tenon_lower::planning;
use tenon_relay::{Builder, Module, NodeId, Scopes};
use tenon_runtime::{Fault, RunError};
use tenon_te::Array;

use super::Outcome;
use super::arguments::Job;
use crate::testing::{Tolerance, difference};
use crate::{Backend, Error, Model, OptLevel, Options};

const TOLERANCE: f64 = 1e-3;
const HALF_TOLERANCE: f64 = 2e-2;

pub(super) fn verify(job: &Job, out: &mut dyn Write) -> Outcome {
    let model = job.model()?;
    model.require_only_tensors("verified")?;
    let comparison = Comparison {
        options: job.options()?.repeating_draws(),
        inputs: job.input_values(&model.inputs(), true)?,
    };
    let Some(difference) = comparison.difference(&model)? else {
        return Ok(writeln!(
            out,
            "the compiled program agrees with the interpreter on {} result(s)",
            model.outputs().len()
        )?);
    };
    let module = model.specialized().module;
    let culprit = comparison.first_to_differ(&model, &module)?;
    let (node, difference) =
        culprit.map_or((None, difference), |(id, why)| (Some(&module.graph[id]), why));
    let operator = node.and_then(|node| node.as_call()).map(|(op, _)| op.name());
    let origin = node.map(|node| planning::origin(&node.origin)).unwrap_or_default();
    let message = format!("the compiled program differs from the interpreter: {difference}");
    let failure = tenon_runtime::Failure {
        fault: Fault::Invalid(message),
        operator: operator.map(Into::into),
        origin,
    };
    Err(model.locate(RunError::from(failure)).into())
}

struct Comparison {
    options: Options,
    inputs: Vec<Array>,
}

impl Comparison {
    /// How the results differ, if they do.
    fn difference(&self, model: &Model) -> Result<Option<String>, Error> {
        let reference = self.options.clone().backend(Backend::Interpreter).opt(OptLevel::None);
        let expected = model.compile(&reference)?.run(&self.inputs)?;
        let found = model.compile(&self.options)?.run(&self.inputs)?;
        let differs = |(position, (found, expected)): (usize, (&Array, &Array))| {
            let is_narrow = expected.dtype().float_format().is_some();
            let fraction = if is_narrow { HALF_TOLERANCE } else { TOLERANCE };
            let why = difference(found, expected, Tolerance::OfLargest(fraction))?;
            Some(format!("tensor {position}: {why}"))
        };
        Ok(found.iter().zip(&expected).enumerate().find_map(differs))
    }

    /// A call that differs when it is the program's only result, though none of its operands does.
    /// Making every call a result at once would undo the fusion that may be at fault.
    fn first_to_differ(
        &self,
        model: &Model,
        module: &Module,
    ) -> Result<Option<(NodeId, String)>, Error> {
        let (graph, main) = (&module.graph, module.functions["main"]);
        let scopes = Scopes::new(graph, main)?;
        let is_candidate =
            |id: &NodeId| scopes.home(*id) == Some(1) && graph[*id].as_call().is_some();
        let differs_at = |id: NodeId| {
            let part =
                Builder::continuing(graph).finish_in(module, &graph[main].kind.binders(), id);
            Ok::<_, Error>(
                self.difference(&part.into())
                    .map_err(|fault| model.locate(fault))?
                    .map(|why| (id, why)),
            )
        };
        let (mut calls, mut culprit) = (graph.ids().filter(is_candidate).collect::<Vec<_>>(), None);
        while !calls.is_empty() {
            let middle = calls.len() / 2;
            match differs_at(calls[middle])? {
                Some(found) => (calls, culprit) = (calls[..middle].to_vec(), Some(found)),
                None => calls = calls.split_off(middle + 1),
            }
        }
        // A difference need not spread to every later call, so halving may have passed its source.
        while let Some((id, _)) = &culprit {
            let operands = graph[*id].kind.operands().into_iter().filter(is_candidate);
            let Some(earlier) = operands.filter_map(|id| differs_at(id).transpose()).next() else {
                break;
            };
            culprit = Some(earlier?);
        }
        Ok(culprit)
    }
}
