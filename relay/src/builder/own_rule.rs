//! Whether a composite is kept whole for its gradient.

use crate::{Backward, Builder, Graph, NodeId, NodeKind, Op, Type, TypeError};

/// Whether a call is differentiated by its own rule, though it expands to the nodes of `graph` from
/// `first_new` on. One that expands to its canonical form leaves that to the canonical call.
pub(super) fn has_own_rule(
    op: &Op,
    operands: &[NodeId],
    result: &Type,
    graph: &Graph,
    first_new: usize,
) -> bool {
    let mut expansion = graph.ids().rev().take(graph.len() - first_new);
    let is_same = |id: NodeId| graph[id].as_call().is_some_and(|(own, _)| own.name() == op.name());
    // The built-in rules are written only for the calls that do not expand.
    if op.is_built_in() || expansion.any(is_same) {
        return false;
    }
    let mut b = Builder::new();
    let stand_in = |&id: &NodeId| {
        b.push(
            graph[id]
                .as_constant()
                .cloned()
                .map_or(NodeKind::Variable("x".into()), NodeKind::Constant),
            graph[id].ty.clone(),
        )
    };
    let operands: Vec<NodeId> = operands.iter().map(stand_in).collect();
    let [result, gradient] = ["result", "gradient"].map(|name| b.variable(name, result.clone()));
    let call = Backward { operands: &operands, result, gradient };
    (0..operands.len()).any(|operand| {
        b.ty(operands[operand]).has_floats()
            && !op
                .gradient(&mut b, call, operand)
                .is_err_and(|fault| *fault.cause == TypeError::NoGradient)
    })
}
