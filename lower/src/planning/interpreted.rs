//! The reference way to run a graph: each call by itself, through the interpreter.

use tenon_codegen::Symbols;
use tenon_relay::{Dataflow, HostFunction, NodeId, NodeKind, TensorType, computation_of};
use tenon_runtime::plan::Routine;
use tenon_runtime::{self as runtime, Failure, Fault, RunError};
use tenon_te::interp::{self, InterpError};
use tenon_te::{Array, ArrayError, Bindings, Computation, element_count};

use super::{Compiler, origin};
use crate::Error;
use crate::Threads;

fn fault(cause: InterpError) -> Fault {
    match cause {
        InterpError::IndexOutOfRange { index, extent } => Fault::Index { index, extent },
        InterpError::Overflow(index) => Fault::Overflow { index },
        InterpError::Array(ArrayError::Memory { dtype, shape }) => Fault::Memory {
            bytes: element_count(&shape).map_or(usize::MAX, |n| n.saturating_mul(dtype.size())),
        },
        other => Fault::Invalid(other.to_string()),
    }
}

/// A kernel that is not worth compiling.
pub(super) struct InterpretedKernel(pub Computation, pub Symbols);

impl Routine for InterpretedKernel {
    fn run(&self, inputs: &[Array], bindings: &runtime::Bindings) -> Result<Vec<Array>, RunError> {
        Ok(interp::run(&self.0, inputs, &self.1.of_vars(bindings)).map_err(fault)?)
    }
}

/// Calls that are done on the host.
pub(super) struct HostCalls<F>(pub F, pub Symbols);

impl<F> Routine for HostCalls<F>
where
    F: Fn(&[Array], &Bindings) -> Result<Vec<Array>, String> + Send + Sync,
{
    fn run(&self, inputs: &[Array], bindings: &runtime::Bindings) -> Result<Vec<Array>, RunError> {
        Ok(self.0(inputs, &self.1.of_vars(bindings)).map_err(Fault::Invalid)?)
    }
}

enum Evaluation {
    Compute(Computation),
    Host(HostFunction),
}

/// A graph with the compute of each of its calls.
pub(super) struct InterpretedGraph {
    symbols: Symbols,
    threads: Threads,
    flow: Dataflow,
    /// By node; `None` for what is not a call.
    computations: Vec<Option<Evaluation>>,
    use_counts: Vec<usize>,
}

impl Routine for InterpretedGraph {
    fn run(&self, inputs: &[Array], bindings: &runtime::Bindings) -> Result<Vec<Array>, RunError> {
        self.threads.install(|| self.evaluate(inputs, &self.symbols.of_vars(bindings)))
    }
}

impl InterpretedGraph {
    pub(super) fn new(flow: Dataflow, compiler: &Compiler) -> Result<Self, Error> {
        let graph = &flow.graph;
        let computation = |id: NodeId| {
            let node = &graph[id];
            let Some((op, operands)) = node.as_call() else { return Ok(None) };
            if let Some(function) = op.on_host() {
                return Ok(Some(Evaluation::Host(function)));
            }
            let operands: Vec<_> = operands.iter().map(|&x| graph.tensor_type(x).clone()).collect();
            let results: Vec<TensorType> = node.ty.tensors().into_iter().cloned().collect();
            let blamed = |cause| tenon_relay::Error::from(cause).in_call(op.name(), &node.origin);
            Ok(Some(Evaluation::Compute(computation_of(op, &operands, &results).map_err(blamed)?)))
        };
        let computations = graph.ids().map(computation).collect::<Result<_, Error>>()?;
        let (symbols, threads) = (compiler.symbols.clone(), compiler.settings.threads.clone());
        Ok(Self { symbols, threads, computations, use_counts: flow.use_counts(), flow })
    }

    fn evaluate(&self, inputs: &[Array], bindings: &Bindings) -> Result<Vec<Array>, RunError> {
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
                    let results = match computation {
                        Evaluation::Compute(own) => {
                            interp::run(own, &operands, bindings).map_err(fault)
                        }
                        Evaluation::Host(function) => function(&operands).map_err(Fault::Invalid),
                    };
                    results.map_err(|fault| Failure {
                        fault,
                        operator: Some(op.name().into()),
                        origin: origin(&node.origin),
                    })?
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
