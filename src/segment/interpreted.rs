//! The reference way to run a graph: each call by itself, through the interpreter.

use tenon_relay::{Dataflow, NodeId, NodeKind, TensorType, computation_of};
use tenon_te::{self as te, Array, Bindings, Computation};

use crate::Error;

/// A graph with the compute of each of its calls.
pub(crate) struct Interpreted {
    flow: Dataflow,
    /// By node; `None` for what is not a call.
    computations: Vec<Option<Computation>>,
    use_counts: Vec<usize>,
}

impl Interpreted {
    pub(crate) fn new(flow: Dataflow) -> Result<Self, Error> {
        let graph = &flow.graph;
        let computation = |id: NodeId| {
            let node = &graph[id];
            let Some((op, operands)) = node.as_call() else { return Ok(None) };
            let operands: Vec<_> = operands.iter().map(|&x| graph.tensor_type(x).clone()).collect();
            let results: Vec<TensorType> = node.ty.tensors().into_iter().cloned().collect();
            let blamed = |cause| tenon_relay::Error::from(cause).in_call(op.name(), &node.origin);
            Ok(Some(computation_of(op, &operands, &results).map_err(blamed)?))
        };
        let computations = graph.ids().map(computation).collect::<Result<_, Error>>()?;
        Ok(Self { computations, use_counts: flow.use_counts(), flow })
    }

    pub(crate) fn run(&self, inputs: &[Array], bindings: &Bindings) -> Result<Vec<Array>, Error> {
        self.run_observed(inputs, bindings, &mut |_, _| {})
    }

    /// Runs it, and shows `observe` the results of each call.
    pub(crate) fn run_observed(
        &self,
        inputs: &[Array],
        bindings: &Bindings,
        observe: &mut dyn FnMut(NodeId, &[Array]),
    ) -> Result<Vec<Array>, Error> {
        let mut values: Vec<Vec<Array>> = vec![Vec::new(); self.flow.graph.len()];
        let mut uses_left = self.use_counts.clone();
        for (parameter, input) in self.flow.parameters.iter().zip(inputs) {
            values[parameter.index()].push(input.clone());
        }
        for (id, node) in self.flow.graph.iter() {
            values[id.index()] = match (&node.kind, &self.computations[id.index()]) {
                (NodeKind::Constant(array), _) => vec![array.clone()],
                (NodeKind::Field(call, index), _) => vec![values[call.index()][*index].clone()],
                (NodeKind::Call(op, operands), Some(computation)) => {
                    let operands: Vec<_> =
                        operands.iter().map(|x| values[x.index()][0].clone()).collect();
                    let results = te::interp::run(computation, &operands, bindings)
                        .map_err(|fault| Error::run(fault, Some(op.name()), &node.origin))?;
                    observe(id, &results);
                    results
                }
                _ => continue,
            };
            for operand in node.kind.operands() {
                uses_left[operand.index()] -= 1;
                if uses_left[operand.index()] == 0 {
                    values[operand.index()].clear();
                }
            }
        }
        Ok(self.flow.results.iter().map(|result| values[result.index()][0].clone()).collect())
    }
}
