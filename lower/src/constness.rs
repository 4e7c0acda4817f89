//! Which nodes can be computed once, when compiling.

use tenon_relay::{Node, NodeId, NodeKind};

/// Whether a node has the same value on every run, given which of its operands do.
pub(crate) fn is_constant(node: &Node, operand_is: &dyn Fn(NodeId) -> bool) -> bool {
    let is_fixed =
        || node.ty.symbols().is_empty() && node.kind.operands().into_iter().all(operand_is);
    match &node.kind {
        NodeKind::Constant(_) => true,
        NodeKind::Call(op, _) => !op.is_random() && op.symbols().is_empty() && is_fixed(),
        NodeKind::Field(..) => is_fixed(),
        _ => false,
    }
}
